package etcd

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

// lockedEngine holds the lock of every service. It has made no other write, and hears of no later change of its shares.
func lockedEngine(t *testing.T, r *Registry, o *adaptertest.Recorder) *engine {
	e := newEngine(r, o)
	settled := make(chan cluster.Shares, 1)
	var once sync.Once
	e.share = cluster.NewShare(cluster.Sharing{Store: r.members, Member: &r.member, Changed: func(s cluster.Shares) {
		if s.Settled {
			once.Do(func() { settled <- s })
		}
	}})
	var running sync.WaitGroup
	running.Go(func() { e.share.Run(t.Context()) })
	t.Cleanup(running.Wait)
	testbed.Must(e.view.list(t.Context(), r.conn))
	if err := e.step(t.Context()); err != nil {
		t.Fatal(err)
	}
	e.takeShares(<-settled)
	return e
}

// The engine has no watches here, so it acts on what it last listed, as one does that wakes from a freeze.
func TestAnEngineWithAnOldViewWritesNothing(t *testing.T) {
	t.Parallel()
	catalog := Catalog{Format: Plain, Source: "/s/", Advertise: "/m/"}
	for name, key := range map[string]string{
		"another daemon has the lock": newLayout(catalog).locks + "api",
		"the source key has changed":  "/s/api/a",
		"the mirror key has changed":  "/m/api/a",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := etcdbed.Start(t, etcdbed.Options{})
			server.Put(t, "/s/api/a", "a:1")
			r := testbed.Must(New(Config{Endpoints: server.Endpoints(), LeaseTTL: time.Minute}, catalog, nil))
			t.Cleanup(r.conn.close)
			r.Select(adaptertest.GuardAll)
			var observer adaptertest.Recorder
			e := lockedEngine(t, r, &observer)
			step := func() {
				if err := e.step(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			for range 2 { // mirror, rest
				testbed.Must(e.view.list(t.Context(), r.conn))
				step()
			}

			// A lock with no lease is nobody's, and would be taken again.
			server.Put(t, key, "other:1", clientv3.WithLease(testbed.Must(server.Client.Grant(t.Context(), 600)).ID))
			before := server.Dump(t, "/")
			r.Publish(adaptertest.NextRecord("api", testbed.Must(observer.Instance("api", "a")), guard.Withhold))
			step()
			if after := server.Dump(t, "/"); after != before {
				t.Errorf("etcd went from\n%sto\n%s", before, after)
			}
		})
	}
}

func TestServicesTakeTurnsAtWriting(t *testing.T) {
	t.Parallel()
	const size = 2*maxTurn + 1
	server := etcdbed.Start(t, etcdbed.Options{})
	puts := []clientv3.Op{clientv3.OpPut("/s/small/0", "a:1"), clientv3.OpPut("/s/small/1", "a:1")}
	for i := range size {
		puts = append(puts, clientv3.OpPut(fmt.Sprint("/s/large/", i), "a:1"))
	}
	for batch := range slices.Chunk(puts, maxTxnOps) {
		server.Do(t, clientv3.OpTxn(nil, batch, nil))
	}
	r := testbed.Must(New(Config{Endpoints: server.Endpoints(), LeaseTTL: time.Minute}, Catalog{Format: Plain, Source: "/s/", Advertise: "/m/"}, nil))
	t.Cleanup(r.conn.close)
	r.Select(adaptertest.GuardAll)
	var observer adaptertest.Recorder
	e := lockedEngine(t, r, &observer)
	steps := func(n int) {
		for range n {
			testbed.Must(e.view.list(t.Context(), r.conn))
			e.view.dirtyAll()
			if err := e.step(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
	}
	route := func(service string, id int, routing guard.Routing) {
		r.Publish(adaptertest.NextRecord(service, testbed.Must(observer.Instance(service, fmt.Sprint(id))), routing))
	}
	mirrored := func(key string) int { return strings.Count(server.Dump(t, "/m/"), key) }
	steps(3) // three turns to mirror
	e.resume()
	route("large", size-1, guard.Withhold)
	steps(1)

	for i := range size - 1 {
		route("large", i, guard.Withhold)
	}
	route("large", size-1, guard.Advertise)
	route("small", 0, guard.Withhold)
	steps(1)
	returned, large, small := mirrored(fmt.Sprint("large/", size-1)), mirrored("large/"), mirrored("small/")
	if returned != 1 || large != size-(maxTurn-1) || small != 1 {
		t.Errorf("one step left %d returned, %d of the large service and %d of the small; want 1, %d and 1", returned, large, small, size-(maxTurn-1))
	}
	if len(e.deferred) > 0 {
		t.Error("a backlog of verdicts would keep the daemon from being ready")
	}
	steps(2)
	if large := mirrored("large/"); large != 1 {
		t.Errorf("%d of the large service are left, want 1", large)
	}
}
