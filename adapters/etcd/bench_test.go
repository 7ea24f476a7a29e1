package etcd_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

const fleetSize = 10_000

// fleet is the adapter alone, guarding fleetSize instances in the etcd binary.
type fleet struct {
	*bed
	daemon   *adaptertest.Daemon
	services int
	seq      uint64
}

func (f *fleet) name(i int) (service, id string) {
	return fmt.Sprint("service-", i%f.services), fmt.Sprint("instance-", i)
}

func (f *fleet) putAll(b *testing.B, n int, op func(path string) clientv3.Op) {
	const perTxn = 125
	for first := 0; first < n; first += perTxn {
		var ops []clientv3.Op
		for i := first; i < min(first+perTxn, n); i++ {
			service, id := f.name(i)
			ops = append(ops, op(service+"/"+id))
		}
		f.Do(b, clientv3.OpTxn(nil, ops, nil))
	}
}

// route publishes a record for the first n instances, and waits until all are written.
func (f *fleet) route(b *testing.B, n int, routing guard.Routing, keysEach int) {
	f.seq++
	want := f.daemon.Written() + n*keysEach
	for i := range n {
		service, id := f.name(i)
		record := adaptertest.NextRecord(service, adapters.Instance{Key: guard.Key{ID: id}, Host: "127.0.0.1", Port: 80}, routing)
		record.Seq = f.seq
		f.daemon.Publish(record)
	}
	for deadline := time.Now().Add(time.Minute); f.daemon.Written() < want; {
		if time.Now().After(deadline) {
			b.Fatalf("the records were not written: %+v", f.daemon.LastStatus())
		}
		time.Sleep(100 * time.Microsecond)
	}
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkFleet times changes of routing among 10,000 instances, beside a
// client that only deletes and puts as many keys.
func BenchmarkFleet(b *testing.B) {
	for _, services := range []int{20, 2000} {
		b.Run(fmt.Sprint("services=", services), func(b *testing.B) {
			f := &fleet{bed: newBed(b, etcd.Plain, etcdbed.Options{Binary: true}), services: services}
			f.putAll(b, fleetSize, func(path string) clientv3.Op { return clientv3.OpPut(source+path, "127.0.0.1:80") })
			before, start := liveHeap(), time.Now()
			f.daemon = f.start(b)
			ready := time.Since(start)
			f.route(b, fleetSize, guard.Advertise, 1)
			heap := liveHeap() - before

			for _, n := range []int{1, 1000} {
				b.Run(fmt.Sprint("changes=", n, "/capsync"), func(b *testing.B) {
					for b.Loop() {
						f.route(b, n, guard.Withhold, 3)
						f.route(b, n, guard.Advertise, 3)
					}
					b.ReportMetric(b.Elapsed().Seconds()*1000/float64(2*b.N), "ms/change")
					b.ReportMetric(heap, "heap-MiB")
					b.ReportMetric(ready.Seconds(), "s-to-ready")
				})
				b.Run(fmt.Sprint("changes=", n, "/baseline"), func(b *testing.B) {
					for b.Loop() {
						f.putAll(b, n, func(path string) clientv3.Op { return clientv3.OpPut("/baseline/"+path, "127.0.0.1:80") })
						f.putAll(b, n, func(path string) clientv3.Op { return clientv3.OpDelete("/baseline/" + path) })
					}
					b.ReportMetric(b.Elapsed().Seconds()*1000/float64(2*b.N), "ms/change")
				})
			}
		})
	}
}
