package probing

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

const costlyConfig = `
consul {
  address = %q
  mode    = "catalog"
}
service "headers" {
  probe "headers" { max_quota_pct = 100 }
}
service "json" {
  probe "json" {
    quota "requests" {
      limit     = 100
      remaining = "left"
    }
  }
}
service "*" {
  probe "prometheus" {
    quota "requests" {
      limit     = 100
      remaining = "left"
    }
  }
}
`

func zipped(body string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	fmt.Fprint(w, body)
	w.Close()
	return b.Bytes()
}

// BenchmarkCostlyProbes has many instances answer with 40 MB of metrics, gzipped, and times the verdicts of
// others: from running short to withheld in Consul. On time is within one interval, the wait for the next probe.
// Each is one run of fixed length: use -benchtime 1x. The run with none is the baseline.
func BenchmarkCostlyProbes(b *testing.B) {
	const interval, rounds = 2 * time.Second, 4
	const line = "http_requests_total{code=\"200\",handler=\"/api\"} 1027\n"
	huge, usual := zipped(strings.Repeat(line, 40e6/len(line))), strings.Repeat(line, 500e3/len(line))
	// The service "costly" has a cheap instance too, and "usual" answers with 500 kB.
	cheap := []string{"headers", "json", "prometheus", "usual", "costly"}
	for _, costly := range []int{0, 600, 2000} {
		b.Run(fmt.Sprint("costly=", costly), func(b *testing.B) {
			var short sync.Map
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				service, id, _ := strings.Cut(r.URL.Path[1:], "/")
				left := 90
				if _, ok := short.Load(service + "-" + id); ok {
					left = 1
				}
				switch service {
				case "huge":
					w.Header().Set("Content-Encoding", "gzip")
					_, _ = w.Write(huge)
				case "headers":
					w.Header().Set("RateLimit", fmt.Sprint("limit=100, remaining=", left))
				case "json":
					fmt.Fprintf(w, `{"left":%d}`, left)
				case "usual":
					fmt.Fprint(w, usual, "left ", left, "\n")
				default:
					fmt.Fprint(w, "left ", left, "\n")
				}
			}))
			b.Cleanup(server.Close)

			var services []consulbed.Service
			add := func(name, kind string, i int) {
				services = append(services, consulbed.Service{
					Name: name, ID: fmt.Sprint(kind, "-", i), Node: fmt.Sprint("node-", len(services)/20),
					Addr: server.Listener.Addr().String(), Meta: map[string]string{"capsync-path": fmt.Sprintf("/%s/%d", kind, i)},
				})
			}
			for _, name := range cheap {
				for i := range 2 * rounds {
					add(name, name, i)
				}
			}
			for i := range costly {
				add("costly", "huge", i)
			}
			agent := consulbed.Start(b, consulbed.Options{})
			testbed.Check(b, agent.RegisterExternal(services...))
			capsyncbed.StartReady(b, fmt.Sprintf(costlyConfig, agent.Addr))
			<-time.After(2 * interval) // by when each has been probed

			var slowest time.Duration
			for round := range rounds {
				began := time.Now()
				for _, name := range cheap {
					short.Store(fmt.Sprint(name, "-", round), true)
				}
				testbed.Eventually(b, "the short instances are withheld", func() error {
					<-time.After(50 * time.Millisecond) // so that the polling is not the load
					withheld, _, err := agent.Client.Health().State(api.HealthCritical, nil)
					if err == nil && len(withheld) != (round+1)*len(cheap) {
						err = fmt.Errorf("%d are", len(withheld))
					}
					return err
				})
				slowest = max(slowest, time.Since(began))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slowest.Seconds(), "s/verdict")
			if slowest > 2*interval {
				b.Errorf("target missed: a verdict took %v, over one interval late", slowest)
			}
		})
	}
}
