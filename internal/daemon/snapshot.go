package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// showShare keeps snapshots to a small part of the loop's time: after each, it goes on for this many times as long.
const showShare = 10

// publishWithin is how long a write may take to show in the registry's view before Status calls it unpublished.
const publishWithin = 2 * time.Second

// snapshot is what other goroutines know of the loop's state. It never changes,
// nor does what its pools' and their instances' shown point to. Each is replaced by itself.
type snapshot struct {
	registries []client.Registry
	pools      []*pool
	overrides  []shownOverride
	// changes is oldest first.
	changes []loggedChange
	// directory is built by the first report that needs it.
	directory func() directory
}

type shownOverride struct {
	guard.Override
	registry *registry
}

// unshown is what has changed since the snapshot, which is not renewed before next.
type unshown struct {
	frame bool
	pools map[*pool]bool
	jobs  []*job
	// reports are settled once their effect is shown.
	reports []*batch
	next    time.Time
}

func (u *unshown) job(j *job) {
	if !j.unshown {
		j.unshown, u.jobs = true, append(u.jobs, j)
	}
}

func (u *unshown) pool(p *pool) {
	if u.pools == nil {
		u.pools = map[*pool]bool{}
	}
	u.pools[p] = true
}

// show renews the snapshot, or says when it will.
func (d *Daemon) show(now time.Time) (again time.Time) {
	u := d.unshown
	if !u.frame && len(u.pools)+len(u.jobs)+len(u.reports) == 0 {
		return time.Time{}
	}
	if now.Before(u.next) {
		return u.next
	}
	began := time.Now()
	for p := range u.pools {
		instances := slices.Collect(maps.Values(p.instances))
		for _, in := range instances {
			in.show(now)
		}
		p.shown.Store(&instances)
	}
	for _, j := range u.jobs {
		j.unshown = false
		for in := range d.sharers(j) {
			if !u.pools[in.pool] {
				in.show(now)
			}
		}
	}
	if u.frame {
		d.shown.Store(d.snapshot())
	}
	for _, b := range u.reports {
		close(b.applied)
	}
	d.unshown = unshown{next: began.Add(showShare * time.Since(began))}
	return time.Time{}
}

func (in *instance) show(now time.Time) {
	p, key := in.pool, in.target.Key
	record, owned := p.Record(key, now)
	if !owned {
		in.shown.Store(nil)
		return
	}
	if p.Failing(key) && !slices.Contains([]guard.Reason{guard.ReasonOverride, guard.ReasonUnhealthy, guard.ReasonStandbyIdle, guard.ReasonLastResort}, record.Reason) {
		record.Reason = guard.ReasonFailing
	}
	s := in.schedule()
	if !in.block.Probed {
		s = guard.Schedule{}
	}
	published := guard.Advertise
	if in.record != nil {
		published = in.record.Routing
	}
	if in.observe || published == record.Routing {
		published = ""
	}
	in.shown.Store(&client.Instance{
		Since: in.routedAt.UTC().Truncate(time.Millisecond), Published: published,
		Record: record, Registry: p.registry.Name(), Observe: in.observe, History: in.job.history,
		ProbeIntervalS: s.Interval.Seconds(), IntervalStretched: s.Stretched, ThresholdCapped: in.block.Probed && p.ThresholdCapped(key),
	})
}

func (d *Daemon) snapshot() *snapshot {
	s := &snapshot{registries: []client.Registry{}, pools: slices.Collect(maps.Values(d.pools)), changes: slices.Clone(d.changes.entries)}
	if d.directory == nil {
		d.directory = sync.OnceValue(func() directory { return newDirectory(s.pools) })
	}
	s.directory = d.directory
	for _, r := range d.registries {
		if r.listed() && !d.settings.HasEndpoints() {
			continue
		}
		s.registries = append(s.registries, client.Registry{
			Name: r.Name(), Ready: r.status.Ready, Problem: r.status.Problem, Member: r.status.Member, Members: r.status.Members, Owners: r.status.Owners,
		})
		for _, service := range slices.Sorted(maps.Keys(r.overrides)) {
			for _, o := range r.overrides[service] {
				s.overrides = append(s.overrides, shownOverride{o, r})
			}
		}
	}
	return s
}

// Ready is nil when every registry is being watched and written and the counts can be stored, and else names the problem.
func (d *Daemon) Ready() error {
	var errs []error
	if err := d.unstored.Load(); err != nil {
		errs = append(errs, *err)
	}
	for _, r := range d.shown.Load().registries {
		if !r.Ready {
			errs = append(errs, fmt.Errorf("%s: %s", r.Name, cmp.Or(r.Problem, "not read yet")))
		}
	}
	return errors.Join(errs...)
}

// Status gives the live view, without waiting for the loop. The caller must not change what it points to.
func (d *Daemon) Status(_ context.Context, q client.Query) (client.Status, error) {
	s, now := d.shown.Load(), time.Now()
	status := client.Status{Registries: s.registries}
	asked := func(r *registry, service string) bool { return q.Service == "" || r.fold(q.Service) == r.fold(service) }
	var instances []*instance
	spellings := map[string]bool{q.Service: true}
	for _, p := range s.pools {
		if asked(p.registry, p.service) {
			instances, spellings[p.service] = append(instances, *p.shown.Load()...), true
			if queue := p.shownQueue.Load(); queue != nil {
				status.Queues = append(status.Queues, *queue)
			}
			if reported := p.shownTraffic.Load(); reported != nil {
				status.Services = append(status.Services, *reported)
			}
		}
	}
	status.Instances = make([]client.Instance, 0, len(instances))
	for _, in := range instances {
		if shown := in.shown.Load(); shown != nil {
			own := *shown
			if !q.History {
				own.History = nil
			}
			if now.Sub(own.Since) < publishWithin {
				own.Published = ""
			}
			status.Instances = append(status.Instances, own)
		}
	}
	slices.SortFunc(status.Instances, func(a, b client.Instance) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.ResourceID, b.ResourceID), cmp.Compare(a.Registry, b.Registry))
	})
	slices.SortFunc(status.Services, func(a, b client.Service) int { return cmp.Compare(a.Service, b.Service) })
	slices.SortFunc(status.Queues, func(a, b client.Queue) int { return cmp.Compare(a.Service, b.Service) })
	for _, o := range s.overrides {
		if asked(o.registry, o.Service) && now.Before(o.Until) && !slices.Contains(status.Overrides, o.Override) {
			status.Overrides = append(status.Overrides, o.Override)
		}
	}
	for _, c := range slices.Backward(s.changes) {
		if q.Service == "" || spellings[c.Service] {
			status.Changes = append(status.Changes, *c.Change)
		}
	}
	return status, nil
}
