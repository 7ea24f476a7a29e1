package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/journal"
)

// overridesGrace is how long a new pool waits to hear of overrides.
const overridesGrace = time.Second

// pool is the core's pool of one service in one registry, with the means to probe it.
type pool struct {
	*core.Pool
	registry *registry
	journal  *journal.Service

	view []adapters.Instance
	// instances holds those that the config covers, and blocks the service blocks that cover them.
	instances map[guard.Key]*instance
	blocks    []*config.Service
	copied    map[guard.Key]bool
	// A pool that is not watched was read for a caller of Route, last at lookedUpAt. A caller last asked for room at askedAt.
	watched             bool
	lookedUpAt, askedAt time.Time
}

func (d *Daemon) pool(r *registry, service string, now time.Time) *pool {
	p := r.pools[service]
	if p == nil {
		p = &pool{Pool: d.core.NewPool(r.Name(), service, now.Add(overridesGrace)), registry: r, journal: d.journal.Service(service, r.listed(), d.log)}
		r.pools[service], d.pools[p.Pool.Pool] = p, p
		if r.overrides != nil {
			p.SetOverrides(r.overrides[r.fold(service)], now)
		}
	}
	return p
}

// sync brings a pool in line with a view of the registry, and with the config.
func (d *Daemon) sync(p *pool, view []adapters.Instance, now time.Time) {
	instances := make(map[guard.Key]*instance, len(p.instances))
	var covered, touched []*instance
	p.blocks = nil
	for _, v := range view {
		if block := d.settings.match(p.registry, cmp.Or(v.Service, p.Service), v.Tags); block != nil && instances[v.Key] == nil {
			in := p.instances[v.Key]
			if in == nil {
				in = &instance{Instance: journal.Instance{Service: p.journal, Key: v.Key}, pool: p}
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
			if touched = append(touched, in); in.owned {
				in.Gone(now)
			}
			in.Adopt(guard.Record{}, now)
		}
	}
	if slices.ContainsFunc(covered, func(in *instance) bool { return in.owned }) {
		p.journal.SetObserve(!slices.ContainsFunc(covered, func(in *instance) bool { return in.owned && !in.observe }), now)
	}
	p.journal.ExpectReports(slices.ContainsFunc(covered, func(in *instance) bool { return in.owned && in.block.Reports }), now)
	if p.view, p.instances = view, instances; len(touched) > 0 {
		d.assignJobs(touched, now)
		d.readdress()
		d.settleEarly(now)
	}
	if !slices.ContainsFunc(d.registries, func(r *registry) bool { return r.pools[p.Service] != nil && len(r.pools[p.Service].instances) > 0 }) {
		d.journal.Forget(p.Service)
	}
}

// drop forgets a pool that nobody waits for.
func (d *Daemon) drop(p *pool, now time.Time) {
	d.sync(p, nil, now)
	p.Close()
	delete(p.registry.pools, p.Service)
	delete(d.pools, p.Pool.Pool)
	if !slices.ContainsFunc(d.registries, func(r *registry) bool { return r.pools[p.Service] != nil }) {
		d.meter.ServiceGone(p.Service)
	}
}
