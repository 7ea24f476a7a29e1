package scale

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// Each benchmark is one run of fixed length: use -benchtime 1x.

const (
	interval = 10 * time.Second
	span     = 30 * time.Second
)

// guarded is a fleet that a daemon has published in full.
type guarded struct {
	*fleet
	registry
	tap *tap
}

func guard(b *testing.B, start func(testing.TB) registry, s shape, every time.Duration) guarded {
	g := guarded{fleet: startFleet(b, s), registry: start(b)}
	g.register(g.instances...)
	g.tap = startTap(b, g.Addresses[0])
	g.Addresses = []string{g.tap.addr}
	g.Guard(serviceBlock(fmt.Sprintf("interval = %q", every)))
	g.awaitProbes(b, 2)
	awaitRecords(b, g.registry, s.instances)
	return g
}

// awaitProbes waits until each instance has been probed n times.
func (f *fleet) awaitProbes(t testing.TB, n int) {
	for _, in := range f.instances {
		testbed.Eventually(t, "every instance is probed", is(func() int { return min(in.probed(), n) }, n))
	}
}

func atMost(b *testing.B, what string, got, most float64) {
	if got > most {
		b.Errorf("target missed: %s is %.1f, and should be at most %.1f", what, got, most)
	}
}

// BenchmarkConsulAgent is the baseline: a Consul client agent that runs the same 10,000 HTTP checks.
func BenchmarkConsulAgent(b *testing.B) {
	f := startFleet(b, shape{instances: 10_000, names: 20})
	var config strings.Builder
	config.WriteString("services = [\n")
	for _, in := range f.instances {
		host, port, _ := net.SplitHostPort(in.addr)
		fmt.Fprintf(&config, "{ name = %q, id = %q, address = %q, port = %s, check = { http = %q, interval = %q, status = \"passing\" } },\n",
			in.service, in.id, host, port, "http://"+in.addr+in.path, interval)
	}
	config.WriteString("]\n")
	server := consulbed.Start(b, consulbed.Options{})
	agent := consulbed.Start(b, consulbed.Options{Node: "n2", Join: server, Config: config.String()})
	f.awaitProbes(b, 4) // by when it has synced them all to the server
	measure(agent.Pid(), f, interval).report(b)
}

// BenchmarkFleet measures a daemon at rest, and then what single changes cost it.
func BenchmarkFleet(b *testing.B) {
	for _, r := range registries {
		var small cost
		for _, s := range []shape{{1000, 20, false}, {10_000, 20, false}, {10_000, 2000, false}, {10_000, 20, true}} {
			name := fmt.Sprintf("%s/instances=%d/names=%d/distinct=%v", r.name, s.instances, s.names, s.distinct)
			b.Run(name, func(b *testing.B) {
				g := guard(b, r.start, s, interval)
				writes, read := g.writes(), g.tap.got.Load()
				c := measure(g.Daemon.Pid(), g.fleet, interval)
				writes, read = g.writes()-writes, g.tap.got.Load()-read
				c.report(b)
				report(b, float64(writes), "writes")
				report(b, float64(read)/1024/span.Seconds(), "KiB-read/s")
				g.reportChanges(b)
				report(b, memoryMiB(g.Daemon.Pid(), "VmHWM"), "peak-MiB")
				report(b, float64(g.tap.peak.Load()), "connections")

				atMost(b, "writes at rest", float64(writes), 0)
				atMost(b, "% of probes late", 100-c.onTimePct, 1)
				atMost(b, "connections to the registry", float64(g.tap.peak.Load()), 49)
				switch {
				case s.instances == 1000:
					small = c
				case s.distinct:
					atMost(b, "descriptors", float64(c.descriptors), 2048)
				case small != cost{}:
					atMost(b, "CPU against a tenth of the fleet's", c.corePct/small.corePct, 10)
					atMost(b, "memory against a tenth of the fleet's", c.rssMiB/small.rssMiB, 10)
				}
			})
		}
	}
}

// reportChanges measures what the daemon reads from its registry when one
// instance runs short, and when one is registered, and how soon that one is probed.
func (g guarded) reportChanges(b *testing.B) {
	const n = 10
	read := g.tap.got.Load()
	for _, in := range g.instances[:n] {
		in.drain()
	}
	awaitSlowly(b, is(g.withheld, n))
	report(b, float64(g.tap.got.Load()-read)/1024/n, "KiB-read/verdict")

	in := g.instances[len(g.instances)-1]
	newcomer := &instance{service: in.service, node: in.node, id: "new", addr: in.addr, path: in.path}
	read, began := g.tap.got.Load(), time.Now()
	g.register(newcomer)
	testbed.Eventually(b, "the newcomer is known", func() error {
		status, err := g.Daemon.Get("/v1/status?service=" + in.service)
		if err == nil && !strings.Contains(string(status), `"resource_id":"new"`) {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("%s has no instance new", in.service)
		}
		return err
	})
	report(b, time.Since(began).Seconds(), "s/registration")
	time.Sleep(2 * time.Second) // for its record to be written and read back
	report(b, float64(g.tap.got.Load()-read)/1024, "KiB-read/registration")
}

// awaitSlowly polls seldom, so that the polling is not what loads the registry.
func awaitSlowly(b *testing.B, check func() error) {
	testbed.Eventually(b, "the verdicts are published", func() error { time.Sleep(80 * time.Millisecond); return check() })
}

// awaitRecords is for set-up. To count a fleet's records costs Consul as much as to write hundreds.
func awaitRecords(b *testing.B, r registry, n int) {
	testbed.Eventually(b, "every record is published", func() error { time.Sleep(2 * time.Second); return is(r.records, n)() })
}

// BenchmarkThousandRunShort drains half of 2,000 instances that are probed every second.
func BenchmarkThousandRunShort(b *testing.B) {
	for _, r := range registries {
		b.Run(r.name, func(b *testing.B) {
			g := guard(b, r.start, shape{instances: 2000, names: 20}, time.Second)
			g.awaitProbes(b, 5)
			began := time.Now()
			for _, in := range g.instances[:1000] {
				in.drain()
			}
			awaitSlowly(b, is(g.withheld, 1000))
			took := time.Since(began).Seconds()
			report(b, took, "s")
			atMost(b, "seconds from running short to published, the wait for a probe included", took, 2)
		})
	}
}

// BenchmarkTenthHanging has 1,000 of 10,000 instances stop answering at once.
func BenchmarkTenthHanging(b *testing.B) {
	g := guard(b, startConsul, shape{instances: 10_000, names: 20}, interval)
	for _, in := range g.instances[:1000] {
		in.hang()
	}
	c := measure(g.Daemon.Pid(), g.fleet, interval)
	c.report(b)
	atMost(b, "% of the others' probes late", 100-c.onTimePct, 1)
}
