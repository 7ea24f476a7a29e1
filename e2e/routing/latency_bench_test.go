package routing

import (
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// BenchmarkProbeToDNS drains instances one at a time, and times each from the
// probe's answer to the first DNS answer without it.
func BenchmarkProbeToDNS(b *testing.B) {
	const samples = 15
	pool := equalPool(24, limited.Config{Limit: roomyLimit})
	median := report.Figure{Name: "median, ms", Decimals: 1}
	slowest := report.Figure{Name: "slowest, ms", Decimals: 1}
	// Consul alone notices nothing short of a 429.
	for setup, pct := range map[report.Setup]float64{report.ConsulsBest: 0, report.Capsync: 2} {
		r := newRig(b, setup)
		prepare(b, "", pool, r)
		var ms []float64
		for _, m := range pool[:samples] {
			ms = append(ms, r.timeLeaving(b, r.servers[m.id], pct).Seconds()*1000)
		}
		slices.Sort(ms)
		median.Values[setup], slowest.Values[setup] = &ms[samples/2], &ms[samples-1]
	}
	conclude(b, "latency", "Probe answer to changed DNS", median.Want("< 25", median.Of(report.Capsync) < 25), slowest)
}

func (r *rig) timeLeaving(b *testing.B, server *limited.Server, pct float64) time.Duration {
	answered := make(chan time.Time, 1)
	server.OnProbe(func(remaining int) {
		if remaining < roomyLimit/2 {
			server.OnProbe(nil)
			answered <- time.Now()
		}
	})
	server.SetHeadroom(pct)
	select {
	case at := <-answered:
		for time.Since(at) < testbed.Patience {
			if !slices.Contains(testbed.Must(r.resolve(b.Context())), server.Addr()) {
				return time.Since(at)
			}
		}
	case <-time.After(testbed.Patience):
	}
	b.Fatalf("%v: a drained instance stayed in DNS", r.setup)
	return 0
}
