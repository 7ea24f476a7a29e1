package scale

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

var (
	beside = flag.String("beside", "", "measure these capsync `binaries` too, by absolute paths with commas between; the first is the baseline")
	shrink = flag.Int("shrink", 1, "divide BenchmarkCost's fleets by `n`, to try it out")
)

// BenchmarkCost measures today's daemon at rest beside other builds, each on a fleet and a registry of its own.
func BenchmarkCost(b *testing.B) {
	for _, r := range registries {
		for _, s := range []shape{{10_000, 20, false}, {10_000, 20, true}, {100_000, 200, false}} {
			row := fmt.Sprintf("%s/instances=%d/distinct=%v/", r.name, s.instances, s.distinct)
			s.instances /= *shrink
			held := s.instances == 10_000
			var baseline cost
			for i, binary := range strings.FieldsFunc(*beside, func(r rune) bool { return r == ',' }) {
				b.Run(row+filepath.Base(binary), func(b *testing.B) {
					if c := costOf(b, binary, r.start, s); i == 0 {
						baseline = c
					}
				})
			}
			b.Run(row+"today", func(b *testing.B) {
				c := costOf(b, testbed.Must(capsyncbed.Binary()), r.start, s)
				if baseline == (cost{}) {
					return
				}
				for unit, ratio := range map[string]float64{"CPU": c.corePct / baseline.corePct, "memory": c.rssMiB / baseline.rssMiB} {
					if report(b, 100*ratio, "%baseline-"+unit); held {
						atMost(b, unit+" as a percentage of the baseline's", 100*ratio, 120)
					}
				}
			})
		}
	}
}

func costOf(b *testing.B, binary string, start func(testing.TB) registry, s shape) cost {
	f, r := startFleet(b, s), start(b)
	r.register(f.instances...)
	d := &capsyncbed.Daemon{Addr: testbed.FreeAddr(), Config: filepath.Join(b.TempDir(), "capsync.hcl")}
	testbed.Check(b, d.WriteConfig(r.Block()+serviceBlock(fmt.Sprintf("interval = %q", interval))))
	began := time.Now()
	d.Process = testbed.Run(b, exec.Command(binary, "run", "--config", d.Config))
	// Counting the records loads the registry, so it is done seldom.
	testbed.Check(b, testbed.Await(15*time.Minute, func() error {
		select {
		case <-d.Done():
			b.Fatal("the daemon has exited")
		case <-time.After(time.Duration(s.instances) * 200 * time.Microsecond):
		}
		return is(r.records, s.instances)()
	}))
	report(b, time.Since(began).Seconds(), "s-to-publish")
	f.awaitProbes(b, 2)
	c := measure(d.Pid(), f, interval)
	c.report(b)
	return c
}
