package consul

import (
	"context"
	"maps"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/pause"
)

// This file finds out which pools have changed. Up to maxWatches each have
// a blocking query. The rest are covered by small lists that name what changed,
// and by sweeps that ask for one pool's index at a time.

const (
	maxWatches = 32
	// The time between two pools of a sweep: always, for those with an instance
	// held back, and after a registration that no list could pin down.
	slowStep, urgentStep, quickStep = 100 * time.Millisecond, 25 * time.Millisecond, 10 * time.Millisecond
	// The rests between sweeps.
	slowRest, urgentRest = 5 * time.Second, time.Second
)

// watchPools is one of the maxWatches. It leaves a pool only between
// queries, and never hangs up early: an old agent would count the connection
// against its limit until the query had run out.
func (v *view) watchPools(ctx context.Context) {
	for v.watchable.Wait(ctx) {
		if p := v.adoptUnwatched(); p != nil {
			var read uint64
			v.client.watchClosely(ctx, func(q *api.QueryOptions) (*api.QueryMeta, error) {
				if q.WaitIndex != 0 {
					q.WaitIndex = max(read, q.WaitIndex) // a streamed copy's index can be ahead of a read's
				}
				return v.checkIndex(p, q)
			}, func(error) bool {
				read = v.awaitRead(ctx, p)
				return v.release(p)
			}, p.nearlyEmpty.Load)
		}
	}
}

// awaitRead waits while a read of the pool is due, and gives the index last
// read. A query costs the server a pass over the pool, so a watch must keep to
// the readers' pace.
func (v *view) awaitRead(ctx context.Context, p *pool) uint64 {
	for {
		v.mu.Lock()
		index, due := p.index, p.scheduled
		v.mu.Unlock()
		if !due || !p.wasRead.Wait(ctx) {
			return index
		}
	}
}

// neediest is an active pool with no watch, if there is one: by preference, one that is nearly empty.
func (v *view) neediest() (found *pool) {
	for _, p := range v.pools {
		if p.active && !p.watched {
			if found = p; p.nearlyEmpty.Load() {
				break
			}
		}
	}
	return found
}

func (v *view) adoptUnwatched() *pool {
	v.mu.Lock()
	defer v.mu.Unlock()
	p := v.neediest()
	if p != nil {
		p.watched = true
		v.unwatched--
		v.watchable.Raise()
	}
	return p
}

// release ends a pool's watch if it is idle, or another pool needs that more.
func (v *view) release(p *pool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if p.active {
		if other := v.neediest(); other == nil || !other.nearlyEmpty.Load() || p.nearlyEmpty.Load() {
			return false
		}
		v.unwatched++
	}
	p.watched = false
	v.watchable.Raise()
	return true
}

// checkIndex marks a pool as stale if its index is not the one last read. A
// fault does so too: the reader then meets it, and reports it.
func (v *view) checkIndex(p *pool, q *api.QueryOptions) (*api.QueryMeta, error) {
	meta, err := v.client.poolIndex(p.name, q)
	v.mu.Lock()
	defer v.mu.Unlock()
	if err != nil || meta.LastIndex != p.index {
		v.markStale(p)
	}
	return meta, err
}

// sweep asks once for the index of each matching pool.
func (v *view) sweep(ctx context.Context, step time.Duration, match func(*pool) bool) {
	for _, p := range v.poolsWhere(func(p *pool) bool { return !p.scheduled && match(p) }) {
		err := v.client.call(ctx, func(q *api.QueryOptions) error {
			_, err := v.checkIndex(p, q)
			return err
		})
		if err != nil || !pause.Sleep(ctx, step) {
			return
		}
	}
}

// sweepSlowly covers watched pools too. A current agent answers a blocking query
// from a streamed copy, which can go stale with no error. It passes other queries to a server.
func (v *view) sweepSlowly(ctx context.Context) {
	for pause.Sleep(ctx, slowRest) {
		v.sweep(ctx, slowStep, func(*pool) bool { return true })
	}
}

func (v *view) sweepUrgent(ctx context.Context) {
	for pause.Sleep(ctx, urgentRest) {
		v.sweep(ctx, urgentStep, func(p *pool) bool { return p.urgent && !p.watched })
	}
}

// crowded reports whether some active pool has no watch.
func (v *view) crowded() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.unwatched > 0
}

// watchChecks follows a list of checks while the view is crowded, and marks the
// pools of those that come, go or change.
func (v *view) watchChecks(ctx context.Context, path func() string, filter string) {
	type subject struct{ service, node string }
	var last map[subject]uint64
	ask := func(q *api.QueryOptions) (*api.QueryMeta, error) {
		var checks []struct{ Node, CheckID, ServiceName, Status, Notes, Name string }
		q.Filter = filter
		meta, err := v.client.Raw().Query(path(), &checks, q)
		if err != nil {
			return nil, err // the sweeps cover for it, and report it
		}
		now := map[subject]uint64{}
		for _, c := range checks {
			s := subject{service: c.ServiceName}
			if s.service == "" {
				s.node = c.Node
			}
			now[s] += digest(c.Node, c.CheckID, c.Status, c.Notes, c.Name)
		}
		changed := maps.Clone(now)
		for s, sum := range last {
			changed[s] -= sum
		}
		services, nodes := map[string]bool{}, map[string]bool{}
		for s, difference := range changed {
			if difference != 0 && s.node == "" {
				services[s.service] = true
			} else if difference != 0 {
				nodes[s.node] = true
			}
		}
		last = now
		v.markAll(services, nodes)
		return meta, nil
	}
	for pause.Sleep(ctx, urgentRest) {
		if v.crowded() {
			v.client.watch(ctx, ask, func(error) bool { return !v.crowded() })
		}
	}
}

// markAll marks these services as stale, and those with an instance on these nodes.
func (v *view) markAll(services, nodes map[string]bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for name := range services {
		if p := v.pools[poolKey(name)]; p != nil && p.active {
			v.markStale(p)
		}
	}
	if len(nodes) == 0 {
		return
	}
	for _, p := range v.pools {
		for key := range p.members {
			if nodes[key.Node] {
				v.markStale(p)
				break
			}
		}
	}
}
