package daemon

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/text"
)

// overridesGrace is how long a new pool waits to hear of overrides. Deciding
// without them would lift one for a moment at each restart.
const overridesGrace = time.Second

// pool is the guard's pool of one service in one registry, with the means to probe it.
type pool struct {
	*guard.Pool
	slot      slot[*pool]
	registry  *registry
	service   string
	createdAt time.Time

	view []adapters.Instance
	// instances holds those that the config covers.
	instances map[guard.Key]*instance
	// blocks is the service blocks that cover them.
	blocks []*config.Service
	copied map[guard.Key]bool
	// A pool that is not watched was read for a caller of Route, last at lookedUpAt.
	watched    bool
	lookedUpAt time.Time
	// askedAt is when a caller last asked for room in it.
	askedAt time.Time
	// shown is its part of the snapshot: its instances, if it is watched.
	shown atomic.Pointer[[]*instance]
	traffic
	waitingRoom
	booking
}

func (d *Daemon) pool(r *registry, service string, now time.Time) *pool {
	p := r.pools[service]
	if p == nil {
		p = &pool{Pool: d.accounts.NewPool(r.Name(), service), registry: r, service: service, createdAt: now, booking: booking{ended: map[bool][]string{}}}
		p.slot.value, r.pools[service], d.pools[p.Pool], d.unshown.frame = p, p, p, true
		p.SetOverrides(r.overrides[r.fold(service)])
	}
	return p
}

// sync brings a pool in line with a view of the registry, and with the config.
func (d *Daemon) sync(p *pool, view []adapters.Instance, now time.Time) {
	instances := make(map[guard.Key]*instance, len(p.instances))
	var covered, touched []*instance
	p.blocks = nil
	for _, v := range view {
		if block := d.settings.match(p.registry, cmp.Or(v.Service, p.service), v.Tags); block != nil && instances[v.Key] == nil {
			in := p.instances[v.Key]
			if in == nil {
				in = &instance{pool: p}
			}
			if d.update(in, v, block, now) {
				touched = append(touched, in)
			}
			if !slices.Contains(p.blocks, block) {
				p.blocks = append(p.blocks, block)
			}
			instances[v.Key], covered = in, append(covered, in)
		}
	}
	if len(touched) > 0 || len(instances) != len(p.instances) {
		p.copied, touched = findCopies(covered), covered
	}
	members := make([]guard.Instance, len(view))
	for i, v := range view {
		m := guard.Instance{Key: v.Key, Live: v.Live, Weight: v.Weight, Record: v.Record, Orphaned: v.Orphaned}
		if in := instances[v.Key]; in != nil {
			m.Address, m.Policy, m.Owned, m.Observe = in.address, in.policy, in.owned, in.observe
			m.URL, m.Tier, m.Priority, m.SharedQuota = v.URL, in.meta.tier, in.meta.priority, in.meta.quota
			if p.copied[in.original] || in.original != v.Key {
				m.CopyOf = in.original
			}
		}
		members[i] = m
	}
	p.Sync(members, now)
	for key, in := range p.instances {
		if instances[key] == nil {
			touched = append(touched, in)
			d.setWithheld(in, false, now)
		}
	}
	if slices.ContainsFunc(covered, func(in *instance) bool { return in.owned }) {
		observe := !slices.ContainsFunc(covered, func(in *instance) bool { return in.owned && !in.observe })
		d.tallies.count(p.service, now, func(t *tally) { t.Observe = observe })
	}
	p.view, p.instances = view, instances
	d.assignJobs(touched, now)
	if len(touched) > 0 {
		d.readdress(p, now)
	}
	d.plan(p, now)
	d.unshown.pool(p)
	d.settleEarly(now)
}

func (d *Daemon) drop(p *pool, now time.Time) {
	for _, id := range slices.Concat(p.ended[false], p.ended[true]) {
		d.reservations.known.Delete(id)
	}
	d.sync(p, nil, now)
	d.dismiss(p, now)
	p.slot.leave()
	p.turn.leave()
	delete(p.registry.pools, p.service)
	delete(d.pools, p.Pool)
	d.unshown.frame, d.directory = true, nil
	if !slices.ContainsFunc(d.registries, func(r *registry) bool { return r.pools[p.service] != nil }) {
		d.meter.ServiceGone(p.service)
	}
}

// plan queues the pool's next decision, and has its waiting callers try again.
func (d *Daemon) plan(p *pool, now time.Time) {
	if p.waiters.Len() > 0 {
		d.wakeWaiters(p, now)
	}
	due := p.Due(now)
	if grace := p.createdAt.Add(overridesGrace); p.registry.overrides == nil && !due.IsZero() && due.Before(grace) {
		due = grace
	}
	switch {
	case due.IsZero():
		p.slot.leave()
	case p.slot.in == nil || !due.Equal(p.slot.due):
		d.decisions.set(&p.slot, due)
	}
}

func (d *Daemon) decideDue(now time.Time) {
	for p, ok := d.decisions.take(now); ok; p, ok = d.decisions.take(now) {
		jobs := map[*job]bool{}
		for _, change := range p.Decide(now) {
			if !change.Observe {
				p.registry.Publish(change.Record)
			}
			in := p.instances[change.Record.Key()]
			d.announce(in, change, now)
			jobs[in.job] = true
		}
		for j := range jobs {
			d.planProbe(j, now)
		}
		d.plan(p, now)
		d.unshown.pool(p)
	}
}

// announce logs and counts a record, if it changes the routing.
func (d *Daemon) announce(in *instance, c guard.Change, now time.Time) {
	r := c.Record
	if in.routing == "" {
		in.routing = c.From
	}
	from := in.routing
	d.setWithheld(in, countsAsWithheld(r), now)
	if r.Leaving || r.Routing == from {
		return
	}
	in.routing = r.Routing
	log := in.logger(d.log).With("routing", r.Routing, "reason", r.Reason, "directive", text.Clean(r.Directive))
	if r.UnknownReason != "" {
		log = log.With("unknown_reason", r.UnknownReason, "detail", text.Clean(r.Detail))
	}
	if c.Observe {
		log = log.With("observe", true)
	}
	// An instance with no record was advertised already.
	if from == "" && r.Routing == guard.Advertise {
		log.Debug("advertised, as before")
		return
	}
	if in.routedAt = now; from != "" {
		log = log.With("from", from)
	}
	log.Info("routing changed")
	change := client.Change{
		At: now.UTC(), Service: r.Service, Node: r.Node, ResourceID: r.ResourceID,
		From: from, To: r.Routing, Reason: r.Reason, Directive: r.Directive,
	}
	d.changes.add(change)
	d.tallies.count(in.pool.service, now, func(t *tally) { t.Changes++ })
	d.unshown.frame = true
	d.meter.RoutingChanged(change)
}
