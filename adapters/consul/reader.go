package consul

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
)

const (
	readers = 4
	// lostAfter is how long a pool can't be read before its other instances no
	// longer count. It outlasts an election.
	lostAfter = 10 * time.Second
	// fewServing is as many instances as one step of a deploy may well take away.
	fewServing = 3
)

// read is one reader: it refreshes stale pools until ctx ends.
func (v *view) read(ctx context.Context) {
	var backoff pause.Backoff
	for v.readable.Wait(ctx) {
		v.mu.Lock()
		p := v.stale.pop()
		v.mu.Unlock()
		if p == nil {
			continue
		}
		v.readable.Raise()
		if err := v.refresh(ctx, p); isOutage(err) {
			v.client.pause(ctx, backoff.Next())
		} else {
			backoff.Reset()
		}
	}
}

func (v *view) refresh(ctx context.Context, p *pool) error {
	v.mu.Lock()
	tenure, clock, dropped := p.tenure, v.clock, p.dropped
	retract := p.retract
	p.isStale, p.retract = false, false
	v.mu.Unlock()
	if retract {
		v.report(p, nil)
	}

	var err error
	if !dropped {
		var seen []sighting
		var index uint64
		seen, index, err = v.client.readPool(ctx, p.name, nil, func(key guard.Key, sum uint64) *guard.Record {
			v.mu.Lock()
			defer v.mu.Unlock()
			if m := p.members[key]; m != nil && m.seenSum == sum {
				return m.seen
			}
			return nil
		})
		if ctx.Err() != nil {
			return nil
		}
		if err != nil {
			v.loseSight(p, err)
		} else if instances, current := v.apply(p, seen, index, tenure, clock); current {
			v.report(p, instances)
		}
	}
	badName := errors.Is(err, errBadName)
	v.board.set("read "+p.name, err, badName)

	v.mu.Lock()
	defer v.mu.Unlock()
	if badName {
		v.setUnread(p, false)
		v.checkReady()
	}
	if err != nil {
		v.schedule(p, p.backoff.Next())
		return err
	}
	p.scheduled, p.failingSince = false, time.Time{}
	p.backoff.Reset()
	p.wasRead.Raise()
	if p.tenure == tenure {
		v.setUnread(p, false)
		v.checkReady()
		if dropped {
			delete(v.pools, poolKey(p.name))
		}
	}
	if p.isStale {
		v.markStale(p)
	}
	return nil
}

// loseSight handles a pool that can't be read although the agent answers, and
// so may still take writes. Its other instances could be gone by now: reported
// as not live, they no longer keep this daemon's own withheld.
func (v *view) loseSight(p *pool, err error) {
	if p.failingSince.IsZero() || errors.Is(err, errUnreachable) && !errors.Is(err, context.DeadlineExceeded) {
		p.failingSince = time.Now()
	}
	if time.Since(p.failingSince) < lostAfter {
		return
	}
	instances := slices.Clone(p.reported)
	for i := range instances {
		instances[i].Live = instances[i].Live && instances[i].Owned
	}
	v.report(p, instances)
}

// apply takes in a read that began in this tenure, at this clock. It gives the
// instances to report, unless the tenure has ended since.
func (v *view) apply(p *pool, seen []sighting, index, tenure, clock uint64) (instances []adapters.Instance, current bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if p.tenure != tenure {
		return nil, false
	}
	members := make(map[guard.Key]*member, len(seen))
	instances = make([]adapters.Instance, len(seen))
	var active, owned, urgent bool
	serving := 0
	for i, s := range seen {
		m := p.members[s.Key]
		if m == nil {
			m = &member{pool: p, key: s.Key}
		}
		var r role
		if s.ownable {
			r = v.role(s)
		}
		mode := adapters.Ignore
		if r.owns {
			mode = v.selector(s.Service, s.Tags)
		}
		active = active || mode != adapters.Ignore || r.tidies && len(s.checks) > 0
		if p.claim.fence == 0 {
			r, mode = role{}, adapters.Ignore
		}
		m.observe(s, r, mode, clock)
		s.Owned = mode != adapters.Ignore
		s.Orphaned = v.orphaned(s)
		owned = owned || s.Owned
		urgent = urgent || s.Owned && s.Record != nil && (s.Record.Rank > guard.RankPrimary || s.Record.Routing == guard.Withhold)
		serving += count(s.Live && (s.Record == nil || s.Record.Routing != guard.Withhold))
		members[s.Key], instances[i] = m, s.Instance
	}
	if !active || p.claim.fence == 0 {
		members = nil
	}
	// There is a lock to take, or one to give up.
	if active != p.active && (p.claim.fence == 0 || !active) {
		v.reclaim.Raise()
	}
	v.setActive(p, active)
	v.size += len(members) - len(p.members)
	p.members, p.index, p.urgent = members, index, urgent
	p.nearlyEmpty.Store(urgent && serving <= fewServing)
	v.considerAll(p)
	if !owned {
		return nil, true
	}
	return instances, true
}

// report tells the observer of a pool that has changed. Only the pool's reader calls it.
func (v *view) report(p *pool, instances []adapters.Instance) {
	same := slices.EqualFunc(p.reported, instances, func(a, b adapters.Instance) bool {
		return a.Key == b.Key && a.Service == b.Service && a.Host == b.Host && a.Port == b.Port && a.TLS == b.TLS && a.Live == b.Live && a.Owned == b.Owned &&
			a.Weight == b.Weight && a.Record == b.Record && a.Orphaned == b.Orphaned && slices.Equal(a.Tags, b.Tags) && maps.Equal(a.Meta, b.Meta)
	})
	if !same {
		p.reported = instances
		v.observer.Pool(adapters.Pool{Service: p.name, Instances: slices.Clone(instances)})
	}
}
