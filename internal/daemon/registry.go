package daemon

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/text"
)

// registry is an adapter with what the loop knows of it.
type registry struct {
	adapters.Registry
	inbox inbox

	foldsCase bool

	pools map[string]*pool
	// overrides is by folded service, and nil until the adapter has reported them.
	overrides map[string][]guard.Override
	// status is the adapter's, as of the views that have been applied. Any goroutine reads it.
	status atomic.Pointer[adapters.Status]
}

// listed reports whether its instances are the config's endpoints.
func (r *registry) listed() bool { return r.Name() == endpoints.Name }

// fold is the same for names that the registry's clients take for one.
func (r *registry) fold(service string) string {
	if r.foldsCase {
		return strings.ToLower(service)
	}
	return service
}

// find gives a service's pool, under any spelling that the registry's clients would take.
func (r *registry) find(service string) *pool {
	if p := r.pools[service]; p != nil || !r.foldsCase {
		return p
	}
	for name, p := range r.pools {
		if strings.EqualFold(name, service) {
			return p
		}
	}
	return nil
}

func (d *Daemon) newRegistry(r adapters.Registry) *registry {
	return &registry{
		Registry: r, foldsCase: r.FoldsCase(), pools: map[string]*pool{},
		inbox: inbox{name: r.Name(), log: d.log.With("registry", text.Clean(r.Name())), meter: d.meter, mail: d.mail},
	}
}

// inbox is the adapter's observer. It keeps only the latest view of each
// pool, so an adapter never waits for the loop and nothing piles up.
type inbox struct {
	name  string
	log   hclog.Logger
	meter Meter
	mail  pause.Signal

	mu sync.Mutex
	news
}

// news is what an adapter has said since the loop last looked. The views and overrides are nil if nothing.
type news struct {
	views     map[string]view
	overrides []guard.Override
	status    adapters.Status
	newStatus bool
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
	b.mail.Raise()
}

func (b *inbox) Overrides(all []guard.Override) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.overrides = append([]guard.Override{}, all...)
	b.mail.Raise()
}

func (b *inbox) Status(s adapters.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch was := b.status; {
	case s.Problem != "" && s.Problem != was.Problem:
		b.log.Warn("registry problem", "ready", s.Ready, "problem", text.Clean(s.Problem))
	case s.Problem == "" && s.Ready && (!was.Ready && b.name != endpoints.Name || was.Problem != ""):
		b.log.Info("registry ready")
	}
	b.status, b.newStatus = s, true
	b.mail.Raise()
}

func (b *inbox) Wrote(n int, err error) { b.meter.Wrote(b.name, n, err) }

func (b *inbox) take() news {
	b.mu.Lock()
	defer b.mu.Unlock()
	taken := b.news
	b.news = news{status: b.status}
	return taken
}

// readMail applies all that the adapters have reported.
func (d *Daemon) readMail(now time.Time) {
	for _, r := range d.registries {
		n := r.inbox.take()
		for _, obeying := range d.registries {
			if n.overrides != nil && d.overridesOf(obeying) == r {
				d.setOverrides(obeying, n.overrides, now)
			}
		}
		for service, v := range n.views {
			d.applyView(r, service, v, now)
		}
		if n.newStatus {
			r.status.Store(new(n.status))
		}
	}
}

// overridesOf is the registry that stores the overrides of another. Any peer may come to own the endpoints, so no data_dir can hold theirs.
func (d *Daemon) overridesOf(r *registry) *registry {
	if d.peered && r.listed() {
		return d.registries[0]
	}
	return r
}

func (d *Daemon) setOverrides(r *registry, all []guard.Override, now time.Time) {
	r.overrides = map[string][]guard.Override{}
	for _, o := range all {
		if o.Validate() == nil {
			r.overrides[r.fold(o.Service)] = append(r.overrides[r.fold(o.Service)], o)
		}
	}
	for _, p := range r.pools {
		p.SetOverrides(r.overrides[r.fold(p.Service)], now)
	}
}

func (d *Daemon) applyView(r *registry, service string, v view, now time.Time) {
	if len(v.instances) == 0 {
		if p := r.pools[service]; p != nil {
			d.unwatch(p, now)
		}
		return
	}
	p := d.pool(r, service, now)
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
