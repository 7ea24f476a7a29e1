package scale

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

func TestHangingInstancesDoNotDelayTheOthers(t *testing.T) {
	t.Parallel()
	f, r := startFleet(t, shape{instances: 200, names: 4}), startConsul(t)
	hanging, answering := f.instances[:20], &fleet{instances: f.instances[20:]}
	for _, in := range hanging {
		in.hang()
	}
	r.register(f.instances...)
	// With this time-out, a probe that had to wait for a hanging one would wait out the test.
	r.Guard(serviceBlock("interval = \"500ms\"\ntimeout = \"5m\""))
	f.awaitProbes(t, 1)
	answering.instances[0].drain()
	answering.awaitProbes(t, 5)
	testbed.Eventually(t, "the drained instance is withheld", is(r.withheld, 1))
	for _, in := range hanging {
		if n := in.probed(); n != 1 {
			t.Fatalf("%s got %d probes, want the one that still hangs", in.id, n)
		}
	}
}

// footprint is what a leak would make grow.
type footprint struct{ goroutines, descriptors, series int }

func footprintOf(t *testing.T, d *capsyncbed.Daemon) footprint {
	metrics, err := d.Get("/metrics")
	if err != nil {
		t.Fatal(err)
	}
	goroutines := regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindSubmatch(metrics)
	return footprint{
		goroutines:  testbed.Must(strconv.Atoi(string(goroutines[1]))),
		descriptors: descriptors(d.Pid()),
		series:      strings.Count(string(metrics), "\ncapsync_"),
	}
}

func TestChurnLeaksNothing(t *testing.T) {
	t.Parallel()
	for _, reg := range registries {
		t.Run(reg.name, func(t *testing.T) {
			t.Parallel()
			r := reg.start(t)
			resident := startFleet(t, shape{instances: 2, names: 1})
			r.register(resident.instances...)
			d := r.Guard(serviceBlock(`interval = "200ms"`))

			// Each round brings new service names, ids and addresses, and takes them away again.
			round := func(n int) {
				t.Run(fmt.Sprint("round ", n), func(t *testing.T) {
					f := startFleet(t, shape{instances: 12, names: 3, distinct: true})
					for _, in := range f.instances {
						in.service, in.id = fmt.Sprint(in.service, "-", n), fmt.Sprint(in.id, "-", n)
					}
					f.instances[0].drain()
					f.instances[1].hang()
					r.register(f.instances...)
					f.awaitProbes(t, 1)
					testbed.Eventually(t, "the drained instance is withheld", is(r.withheld, 1))
					for _, in := range f.instances {
						r.Deregister(in.id)
					}
					testbed.Eventually(t, "only the residents have records", is(r.records, 2))
					testbed.Eventually(t, "the daemon has dropped the rest", is(func() int { return len(testbed.Must(d.Status()).Instances) }, 2))
				})
			}
			round(0)
			before := footprintOf(t, d)
			const rounds = 15
			for n := range rounds {
				round(1 + n)
			}
			// Connections to the registry come and go. A leak of one thing per service would be 45.
			const slack = rounds - 1
			testbed.Eventually(t, "the footprint is as before", func() error {
				if now := footprintOf(t, d); now.goroutines > before.goroutines+slack || now.descriptors > before.descriptors+slack || now.series > before.series {
					return fmt.Errorf("it is %+v, and was %+v", now, before)
				}
				return nil
			})
		})
	}
}
