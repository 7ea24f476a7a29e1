package daemon

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// registry is an adapter with what the loop knows of it.
type registry struct {
	adapters.Registry
	inbox inbox

	pools map[string]*pool
	// overrides is by service, and nil until the adapter has reported them.
	overrides map[string][]guard.Override
}

func (d *Daemon) newRegistry(r adapters.Registry) *registry {
	return &registry{
		Registry: r, pools: map[string]*pool{},
		inbox: inbox{name: r.Name(), log: d.log.With("registry", text.Clean(r.Name())), meter: d.meter, mail: d.mail},
	}
}

// inbox is the adapter's observer. It keeps only the latest view of each
// pool, so an adapter never waits for the loop and nothing piles up.
type inbox struct {
	name  string
	log   hclog.Logger
	meter Meter
	mail  chan<- struct{}

	mu        sync.Mutex
	views     map[string]view
	overrides map[string][]guard.Override
	status    adapters.Status
}

type view struct {
	instances []adapters.Instance
	// lapsed holds those that a skipped view showed gone or not owned. The
	// adapter has forgotten their records, so the loop must start them afresh.
	lapsed map[guard.Key]bool
}

func (b *inbox) Pool(p adapters.Pool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := view{instances: p.Instances}
	if skipped, ok := b.views[p.Service]; ok {
		kept := make(map[guard.Key]bool, len(skipped.instances))
		for _, in := range skipped.instances {
			kept[in.Key] = in.Owned && !skipped.lapsed[in.Key]
		}
		next.lapsed = map[guard.Key]bool{}
		for _, in := range p.Instances {
			if in.Owned && !kept[in.Key] {
				next.lapsed[in.Key] = true
			}
		}
	}
	if b.views == nil {
		b.views = map[string]view{}
	}
	b.views[p.Service] = next
	b.ring()
}

func (b *inbox) Overrides(all []guard.Override) {
	byService := map[string][]guard.Override{}
	for _, o := range all {
		if o.Validate() == nil {
			byService[o.Service] = append(byService[o.Service], o)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.overrides = byService
	b.ring()
}

func (b *inbox) Status(s adapters.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch was := b.status; {
	case s.Problem != "" && s.Problem != was.Problem:
		b.log.Warn("registry problem", "ready", s.Ready, "problem", text.Clean(s.Problem))
	case s.Problem == "" && s.Ready && (!was.Ready || was.Problem != ""):
		b.log.Info("registry ready")
	}
	b.status = s
}

func (b *inbox) Wrote(n int, err error) { b.meter.Wrote(b.name, n, err) }

func (b *inbox) ring() {
	select {
	case b.mail <- struct{}{}:
	default:
	}
}

func (b *inbox) currentStatus() adapters.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status
}

func (b *inbox) take() (map[string]view, map[string][]guard.Override) {
	b.mu.Lock()
	defer b.mu.Unlock()
	views, overrides := b.views, b.overrides
	b.views, b.overrides = nil, nil
	return views, overrides
}

// readMail applies all that the adapters have reported.
func (d *Daemon) readMail(now time.Time) {
	for _, r := range d.registries {
		views, overrides := r.inbox.take()
		if overrides != nil {
			r.overrides = overrides
			for _, p := range r.pools {
				p.SetOverrides(overrides[p.service])
				d.plan(p, now)
			}
		}
		for service, v := range views {
			d.applyView(r, service, v, now)
		}
	}
}

func (d *Daemon) applyView(r *registry, service string, v view, now time.Time) {
	if len(v.instances) == 0 {
		if p := r.pools[service]; p != nil {
			d.drop(p, now)
		}
		return
	}
	p := r.pool(service, now)
	p.watched = true
	if len(v.lapsed) > 0 {
		between := slices.Clone(v.instances)
		for i := range between {
			between[i].Owned = between[i].Owned && !v.lapsed[between[i].Key]
		}
		d.sync(p, between, now)
	}
	d.sync(p, v.instances, now)
}
