package scale

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// BenchmarkBesideReleases measures 10,000 instances at rest under earlier daemons, which `make bench-scale` builds, and then under this one.
func BenchmarkBesideReleases(b *testing.B) {
	today := capsyncbed.Binary
	b.Cleanup(func() { capsyncbed.Binary = today })
	for _, distinct := range []bool{false, true} {
		var first cost
		for _, build := range []string{"941659c", "afd00d3", "today"} {
			b.Run(fmt.Sprintf("distinct=%v/%s", distinct, build), func(b *testing.B) {
				if capsyncbed.Binary = today; build != "today" {
					capsyncbed.Binary = func() (string, error) { return filepath.Abs("../../bin/capsync-" + build) }
				}
				g := guard(b, startConsul, shape{instances: 10_000, names: 20, distinct: distinct}, interval)
				c := measure(g.Daemon.Pid(), g.fleet, interval)
				c.report(b)
				switch {
				case build == "941659c":
					first = c
				case build == "today" && first != cost{}:
					atMost(b, "CPU, as a % of 941659c's", 100*c.corePct/first.corePct, 120)
					atMost(b, "memory, as a % of 941659c's", 100*c.rssMiB/first.rssMiB, 120)
				}
			})
		}
	}
}

// BenchmarkHundredThousand probes every minute, since two cores can't both send and answer 10,000 probes a second.
func BenchmarkHundredThousand(b *testing.B) {
	const instances, every = 100_000, time.Minute
	g := guarded{fleet: startFleet(b, shape{instances: instances, names: 200}), registry: startEtcd(b)}
	g.register(g.instances...)
	began := time.Now()
	g.Guard(serviceBlock(fmt.Sprintf("interval = %q", every)))
	if err := testbed.Await(15*time.Minute, func() error { time.Sleep(2 * time.Second); return is(g.records, instances)() }); err != nil {
		b.Fatal(err)
	}
	report(b, time.Since(began).Seconds(), "s-to-publish")
	time.Sleep(every)
	measure(g.Daemon.Pid(), g.fleet, every).report(b)
}
