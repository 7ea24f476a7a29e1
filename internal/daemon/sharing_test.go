package daemon_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
)

func TestReportsOfManySharersAreSummed(t *testing.T) {
	const n = 5000
	instances := make([]adapters.Instance, n)
	for i := range instances {
		instances[i] = adapters.Instance{
			Key: guard.Key{ID: fmt.Sprint(i)}, Host: "127.0.0.1", Port: 1 + i, Live: true, Owned: true, Meta: map[string]string{"capsync-quota": "org"},
		}
	}
	r := start(t, fmt.Sprintf(`
		data_dir = %q
		service "api" {
			probe "none" {}
			quota "tokens" {
				limit  = 100000
				window = "24h"
			}
		}`, t.TempDir()))
	r.register("api", instances...)
	r.await("api", slices.Repeat([]guard.Reason{unknown}, n)...)

	// They all come while the loop is stalled.
	r.Resolve(report.Report{}) // the first after a change of instances does wait for it
	before := r.publishes()
	r.publishing.Lock()
	r.observer.Overrides([]guard.Override{{V: 1, Service: "api", Routing: guard.Withhold, Until: time.Now().Add(time.Hour)}})
	r.until("the loop stalls", func() bool { return r.publishes() > before })
	for i, in := range instances {
		header := http.Header{"X-Ratelimit-Limit": {"100000"}, "X-Ratelimit-Remaining": {fmt.Sprint(100000 - i)}}
		if got := r.Report(report.Report{Service: "api", Key: in.Key, Status: 200, Header: header, Used: guard.Amounts{"tokens": 10}}, time.Now()); got != report.Accepted {
			t.Errorf("report %d is %v", i, got)
		}
	}
	r.publishing.Unlock()
	if err := r.Settle(t.Context()); err != nil {
		t.Fatal(err)
	}
	var remaining []float64
	for _, q := range r.status("api").Instances[0].Quotas {
		remaining = append(remaining, q.Remaining)
	}
	if want := []float64{100000 - (n - 1), 100000 - 10*n}; !slices.Equal(remaining, want) {
		t.Errorf("%v remain, want the last figure and the whole count: %v", remaining, want)
	}
}
