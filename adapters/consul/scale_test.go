package consul_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// BenchmarkCatalog measures the adapter alone on 10,000 instances, beside the
// same 1,000 changes sent to Consul as one request each.
func BenchmarkCatalog(b *testing.B) {
	const nodes, perNode, changed = 500, 20, 1000
	for _, names := range []int{20, 2000} {
		b.Run(fmt.Sprint(names, "-names"), func(b *testing.B) {
			bed := newBed(b, consul.ModeCatalog, consulbed.Options{Persistent: true})
			var services []consulbed.Service
			for i := range nodes * perNode {
				services = append(services, consulbed.Service{Name: fmt.Sprint("s", i%names), ID: fmt.Sprint("i", i), Node: fmt.Sprint("node", i/perNode), Addr: "127.0.0.1:80"})
			}
			bed.add(b, services...)
			heap, cpu := liveHeap(), cpuTime()
			d := bed.start(b)
			route := func(services []consulbed.Service, routing guard.Routing, seq uint64) time.Duration {
				began, want := time.Now(), d.Written()+len(services)
				for _, s := range services {
					record := adaptertest.NextRecord(s.Name, adapters.Instance{Key: guard.Key{Node: s.Node, ID: s.ID}}, routing)
					record.Seq, record.Quotas = seq, []guard.Quota{{Name: "requests", Unit: "requests", Limit: 1000, Remaining: 800}}
					d.Publish(record)
				}
				testbed.Eventually(b, "the records are written", func() error {
					if d.Written() < want {
						return fmt.Errorf("%d are left", want-d.Written())
					}
					return nil
				})
				return time.Since(began)
			}
			first := route(services, guard.Advertise, 1)
			time.Sleep(10 * time.Second) // for the reads that follow the writes
			startCPU := cpuTime() - cpu
			held := liveHeap() - heap

			const rest = 30 * time.Second
			cpu = cpuTime()
			time.Sleep(rest)
			restCPU := cpuTime() - cpu

			var burst time.Duration
			seq := uint64(1)
			for b.Loop() {
				seq++
				burst = max(burst, route(services[:changed], guard.Withhold, seq))
			}
			d.Stop()
			began := time.Now()
			for _, s := range services[:changed] {
				must(b, bed.SetExternalLive(s.Node, s.ID, false))
			}
			b.ReportMetric(time.Since(began).Seconds(), "s/1000-unbatched")
			b.ReportMetric(burst.Seconds(), "s/1000-worst")
			b.ReportMetric(first.Seconds(), "s/first-10000")
			b.ReportMetric(startCPU.Seconds(), "cpu-s/start")
			b.ReportMetric(100*restCPU.Seconds()/rest.Seconds(), "%core-at-rest")
			b.ReportMetric(held/(1<<20), "MiB-held")
		})
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
