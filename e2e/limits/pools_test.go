package limits

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const dnsName = service + ".service.consul."

// member is an instance of a pool. Its size is its limit, or its slots.
type member struct {
	id, addr string
	size     int
}

// uneven is a pool of three, each started by a function that gives its address.
func uneven(large, medium, small int, start func(size int) string) []member {
	return []member{{"large-1", start(large), large}, {"medium-1", start(medium), medium}, {"small-1", start(small), small}}
}

// guard registers a pool with a new Consul, and starts capsync with a config in which $FRONT and $CONSUL stand for the two DNS addresses.
// It gives the front's.
func (t *trial) guard(pool []member, config string) string {
	r, front := rig.New(t, rig.Agent), testbed.FreeAddr()
	for _, m := range pool {
		r.Register(consulbed.Service{Name: service, ID: m.id, Addr: m.addr})
	}
	t.add(r.Guard(strings.NewReplacer("$FRONT", front, "$CONSUL", r.Consul.DNSAddr).Replace(config)))
	for _, m := range pool {
		r.Await(m.id, "is known", capsyncbed.Known)
	}
	return front
}

// weighted is the config of a service with weights.
func weighted(lines ...string) string {
	return rig.DNSBlock("$FRONT", "$CONSUL") + rig.Service(service, append(lines, "weights = true")...)
}

// haproxy starts HAProxy on a pool: with the shipped files if it has a resolver to follow, and else as the rival set-up says.
func (t *trial) haproxy(pool []member, cfg proxybed.Config) load.Resolver {
	if cfg.Resolver == "" {
		cfg.Backend = map[setup]string{
			equal: "balance roundrobin\n", fixedWeights: "balance roundrobin\n", leastConn: "balance leastconn\n",
			retries: "balance roundrobin\nretries 3\nretry-on 503\noption redispatch 1\n",
		}[t.setup]
		for _, m := range pool {
			cfg.Servers = append(cfg.Servers, fmt.Sprint(m.addr, " weight ", t.weight(m)))
		}
	}
	addr := proxybed.HAProxy(t, cfg)
	testbed.Eventually(t, "HAProxy reaches the pool", func() error {
		resp, err := http.Get("http://" + addr + limited.HealthPath)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return testbed.Holds(resp.Status, "200")
	})
	return load.Fixed(addr)
}

// weight is a rival's.
func (t *trial) weight(m member) int {
	if t.setup == fixedWeights {
		return m.size
	}
	return 1
}

// drawn is a rival's client, which draws an instance by its weight.
func (t *trial) drawn(pool []member) load.Resolver {
	var addrs []string
	for _, m := range pool {
		addrs = append(addrs, slices.Repeat([]string{m.addr}, t.weight(m))...)
	}
	return load.Fixed(addrs...)
}

// offer sends a client's requests, with independent arrivals, from a time on. With report, it tells capsync of each response.
func (t *trial) offer(c *load.Client, from time.Duration, report bool) {
	c.Poisson, c.Seed, c.Timeout = true, seed, testbed.Patience
	c.Answered = func(ctx context.Context, addr string, sent time.Time, status int, header http.Header) error {
		t.log(addr, sent, status)
		if !report {
			return nil
		}
		answer, err := t.askers[0].Report(ctx, capsyncbed.ReportOf(addr, sent, status, header))
		return errors.Join(err, answer.Lost())
	}
	counts := c.Run(t.Context(), t.start.Add(from))
	if unanswered := counts.Sent() - len(t.sent(from, t.now())); unanswered > 0 || counts.Errors > 0 {
		t.Fatalf("%d requests had no answer, and %d ended in an error such as %q", unanswered, counts.Errors, counts.FirstError)
	}
	t.late.Add(int64(counts.Late))
}

// changes is how often capsync has changed a routing.
func (t *trial) changes() (n float64) {
	for _, daemon := range t.askers {
		summary, err := daemon.Summary(t.Context())
		testbed.Check(t, err)
		n += float64(summary.Services[0].Changes)
	}
	return n
}

var writesMetric = regexp.MustCompile(`(?m)^capsync_registry_writes_total\{.*\} (\d+)$`)

// writes is how often capsync has written to Consul. Consul's own index would not do: for some
// minutes after a check has changed, its agent sends that check again, unchanged.
func (t *trial) writes() float64 {
	metrics, err := t.daemons[0].Get("/metrics")
	testbed.Check(t, err)
	return testbed.Must(strconv.ParseFloat(string(writesMetric.FindSubmatch(metrics)[1]), 64))
}
