package routing

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const latencySamples = 15

func latencyPool() []member { return equalPool(24, limited.Config{Limit: roomyLimit}) }

// BenchmarkReaction drains instances one at a time, and times each until the first DNS
// answer without it: from the answer to a probe, and from the sending of a report over syslog.
func BenchmarkReaction(b *testing.B) {
	testbed.Must(capsyncbed.Binary())
	b.ReportMetric(0, "ns/op")
	figures := func(s setup, ms []float64) measure {
		return measure{
			{Setup: s.name, Name: "Median, ms", Decimals: 1, Value: ms[latencySamples/2]},
			{Setup: s.name, Name: "Slowest, ms", Decimals: 1, Value: ms[latencySamples-1], Minor: true},
		}
	}
	// Consul alone notices nothing short of a 429.
	probed := slices.Concat(figures(consulsBest, timeProbes(b, consulsBest, 0)), figures(inOrOut, timeProbes(b, inOrOut, 2)))
	const last = 1000 // after the cases of BenchmarkRouting
	conclude(b, report.Result{Section: report.Targets, Case: "Probe to DNS¹", Order: last, Figures: probed.atMost(inOrOut, 25)})
	twice := 2 * probed.under(inOrOut).Value
	conclude(b, report.Result{
		Section: report.Targets, Case: "Report to DNS", Order: last + 1,
		Figures: figures(inOrOut, timeReports(b)).want(inOrOut, "≤ twice a probe's", func(v float64) bool { return v <= twice }),
	})
}

func timeReports(b *testing.B) []float64 {
	r, _ := prepare(b, inOrOut, rig.NoProbe, latencyPool())
	conn := testbed.Must(net.Dial("udp", r.syslog))
	defer conn.Close()
	send := func(server *limited.Server, pct int) {
		const line = `<134>Jan  1 00:00:00 bench: {"address":%q,"status":200,"headers":{"X-RateLimit-Limit":%d,"X-RateLimit-Remaining":%d,"X-RateLimit-Reset":3600}}`
		testbed.Must(fmt.Fprintf(conn, line, server.Addr(), roomyLimit, roomyLimit/100*pct))
	}
	for id, server := range r.Servers {
		send(server, 100)
		r.Daemon.Await(b, id, "is read", capsyncbed.HeadroomIs(100))
	}
	return r.timeEach(b, func(server *limited.Server) time.Time {
		time.Sleep(200 * time.Millisecond) // as between probes, the last change has been written
		defer send(server, 2)
		return time.Now()
	})
}

func timeProbes(b *testing.B, under setup, pct float64) []float64 {
	own := &testbed.Scope{TB: b, Label: under.name}
	defer own.Close()
	r, _ := prepare(own, under, spendingProbe, latencyPool())
	return r.timeEach(b, func(server *limited.Server) time.Time {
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
			return at
		case <-time.After(testbed.Patience):
			b.Fatalf("%s: an instance is not probed", under.name)
			return time.Time{}
		}
	})
}

// timeEach drains instances, and gives the sorted milliseconds from the time that drain gives until DNS lacks each.
func (r *arena) timeEach(b *testing.B, drain func(*limited.Server) time.Time) (ms []float64) {
	for _, m := range latencyPool()[:latencySamples] {
		server := r.Servers[m.id]
		at := drain(server)
		for slices.Contains(testbed.Must(r.resolve(b.Context())), server.Addr()) {
			if time.Since(at) > testbed.Patience {
				b.Fatalf("%s: a drained instance stayed in DNS", r.name)
			}
		}
		ms = append(ms, time.Since(at).Seconds()*1000)
	}
	slices.Sort(ms)
	return ms
}
