package etcd_test

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// history is every change of a key after a revision. Unlike polling, it misses no blip.
func (s *scene) history(key string, after int64) (events []*clientv3.Event) {
	s.Helper()
	const end = "/~end-of-history"
	last := s.Etcd.Do(s, clientv3.OpPut(end, "")).Put().Header.Revision
	ctx, cancel := context.WithTimeout(s.Context(), testbed.Patience)
	defer cancel()
	for resp := range s.Etcd.Client.Watch(ctx, "/", clientv3.WithPrefix(), clientv3.WithRev(after+1)) {
		for _, event := range resp.Events {
			if event.Kv.ModRevision >= last {
				return events
			}
			if string(event.Kv.Key) == key {
				events = append(events, event)
			}
		}
	}
	s.Fatalf("the history of %s could not be read", key)
	return nil
}

// watchStaysOut gives a check that a withheld instance has not been in the mirror since this call.
func (s *scene) watchStaysOut(id string) func() {
	since := s.Etcd.Revision(s)
	return func() {
		s.Helper()
		for _, event := range s.history(rig.Mirror+"api/"+id, since) {
			if event.Type == mvccpb.PUT {
				s.Errorf("%s was put back at revision %d, with the records %v", id, event.Kv.ModRevision, s.history(records+"api/"+id, since))
			}
		}
	}
}

// awaitJudged waits until the daemon has a reading of its own for a, and a is withheld for it.
func (s *scene) awaitJudged(d *capsyncbed.Daemon) {
	s.Helper()
	d.Await(s, "a", "is judged", func(in client.Instance) bool { return in.HeadroomPct != nil && in.Routing == guard.Withhold })
	s.awaitVerdict("a", guard.InsufficientHeadroom, guard.Withhold)
}
