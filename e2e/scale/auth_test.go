package scale

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

// slowest calls f every 20 ms until stop, which gives the longest call and the number that failed.
func slowest(b *testing.B, f func(context.Context) error) (stop func() (longest time.Duration, failed int)) {
	ctx, cancel := context.WithCancel(b.Context())
	var longest time.Duration
	var failed int
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			began := time.Now()
			if f(b.Context()) != nil {
				failed++
			}
			longest = max(longest, time.Since(began))
		}
	}()
	return func() (time.Duration, int) {
		cancel()
		<-done
		return longest, failed
	}
}

// writeTimes is in seconds: from a daemon's start until every record is stored, from a tenth
// of the fleet running short until it is withheld, and the longest put of another client meanwhile.
type writeTimes struct{ publish, withhold, otherPut float64 }

func timeWrites(b *testing.B, start func(testing.TB) registry, s shape) writeTimes {
	f, r := startFleet(b, s), start(b)
	r.register(f.instances...)
	stop := slowest(b, func(ctx context.Context) error {
		_, err := r.Etcd.Client.Put(ctx, "/elsewhere", "")
		return err
	})
	var times writeTimes
	began := time.Now()
	d := capsyncbed.Start(b, r.Block()+serviceBlock(`interval = "3s"`))
	awaitSlowly(b, is(r.records, s.instances))
	times.publish = time.Since(began).Seconds()

	began = time.Now()
	for _, in := range f.instances[:s.instances/10] {
		in.drain()
	}
	awaitSlowly(b, is(r.withheld, s.instances/10))
	times.withhold = time.Since(began).Seconds()
	longest, failed := stop()
	times.otherPut = longest.Seconds()
	atMost(b, "failed puts of another client", float64(failed), 0)
	d.Kill()
	r.Etcd.Close()
	return times
}

// BenchmarkEtcdAuth times a fleet's writes as the user of role.sh, beside the same with no auth.
func BenchmarkEtcdAuth(b *testing.B) {
	for _, s := range []shape{{5000, 20, false}, {10_000, 20, false}, {10_000, 2000, false}} {
		b.Run(fmt.Sprintf("instances=%d/names=%d", s.instances, s.names), func(b *testing.B) {
			_, _ = capsyncbed.Binary() // built outside the timing; Start reports a failure
			open, auth := timeWrites(b, startEtcd, s), timeWrites(b, startEtcdWithAuth, s)
			for name, times := range map[string]writeTimes{"no-auth": open, "auth": auth} {
				report(b, times.publish, "s-publish/"+name)
				report(b, times.withhold, "s-withhold/"+name)
				report(b, 1000*times.otherPut, "ms-other-put/"+name)
			}
			atMost(b, "the time to publish, against that with no auth", auth.publish/open.publish, 2)
			atMost(b, "the time to withhold, against that with no auth", auth.withhold/open.withhold, 2)
			atMost(b, "ms of another client's longest put", 1000*auth.otherPut, 500)
		})
	}
}
