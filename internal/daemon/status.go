package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
)

const (
	// publishWithin is how long a write may take to show in the registry's view before Status calls it unpublished.
	publishWithin = 2 * time.Second
	// liveWithin is how long LiveRecords waits for the loop.
	liveWithin = 100 * time.Millisecond
)

// registryStatus says how each registry is faring, without waiting for the loop.
func (d *Daemon) registryStatus() []client.Registry {
	all := []client.Registry{}
	for _, r := range d.registries {
		if s := cmp.Or(r.status.Load(), &adapters.Status{}); !r.listed() || d.config.Load().HasEndpoints() {
			all = append(all, client.Registry{Name: r.Name(), Ready: s.Ready, Problem: s.Problem, Member: s.Member, Members: s.Members, Owners: s.Owners})
		}
	}
	return all
}

// Ready is nil when every registry is being watched and written and the counts can be stored, and else names the problem.
func (d *Daemon) Ready() error {
	var errs []error
	if err := d.unstored.Load(); err != nil {
		errs = append(errs, *err)
	}
	for _, r := range d.registryStatus() {
		if !r.Ready {
			errs = append(errs, fmt.Errorf("%s: %s", r.Name, cmp.Or(r.Problem, "not read yet")))
		}
	}
	return errors.Join(errs...)
}

// Status gives the live view. The caller must not change what it points to.
func (d *Daemon) Status(ctx context.Context, q client.Query) (status client.Status, err error) {
	if err := d.call(ctx, func(now time.Time) { status = d.status(q, now) }); err != nil {
		return client.Status{Registries: d.registryStatus()}, fmt.Errorf("the reconcile loop does not answer: %w", err)
	}
	for i := range status.Instances {
		status.Instances[i].Seal()
	}
	slices.SortFunc(status.Instances, func(a, b client.Instance) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.ResourceID, b.ResourceID), cmp.Compare(a.Registry, b.Registry))
	})
	slices.SortFunc(status.Services, func(a, b client.Service) int { return cmp.Compare(a.Service, b.Service) })
	slices.SortFunc(status.Queues, func(a, b client.Queue) int { return cmp.Compare(a.Service, b.Service) })
	slices.SortStableFunc(status.Budgets, func(a, b client.Budget) int { return cmp.Compare(a.Service, b.Service) })
	return status, nil
}

func (d *Daemon) status(q client.Query, now time.Time) client.Status {
	status := client.Status{Registries: d.registryStatus(), Instances: []client.Instance{}, StartedAt: d.journal.Began()}
	spellings := map[string]bool{q.Service: true}
	for _, r := range d.registries {
		asked := func(service string) bool { return q.Service == "" || r.fold(q.Service) == r.fold(service) }
		for service, p := range r.pools {
			if asked(service) {
				spellings[service] = true
				p.show(&status, q.History, now)
				if !d.peered || d.Granting() { // only the granter has the counts
					status.Budgets = append(status.Budgets, p.budgets(now)...)
				}
			}
		}
		for _, service := range slices.Sorted(maps.Keys(r.overrides)) {
			for _, o := range r.overrides[service] {
				if asked(service) && now.Before(o.Until) && !slices.Contains(status.Overrides, o) {
					status.Overrides = append(status.Overrides, o)
				}
			}
		}
	}
	status.Changes = d.journal.Changes(func(service string) bool { return q.Service == "" || spellings[service] })
	return status
}

// show adds a pool to a status.
func (p *pool) show(status *client.Status, history bool, now time.Time) {
	if queue := p.Grants.Queue(now); len(queue.Callers) > 0 {
		status.Queues = append(status.Queues, queue)
	}
	if traffic, expected := p.journal.Traffic(); expected {
		status.Services = append(status.Services, traffic)
	}
	elsewhere := 0
	for _, in := range p.Instances {
		if !in.Owned && in.Live && (in.Record == nil || in.Record.Routing != guard.Withhold) {
			elsewhere++
		}
	}
	for key, in := range p.instances {
		record, owned := p.Routing.Record(key, now)
		if !owned {
			continue
		}
		if p.Grants.Failing(key) && !slices.Contains([]guard.Reason{guard.ReasonOverride, guard.ReasonUnhealthy, guard.ReasonStandbyIdle, guard.ReasonLastResort}, record.Reason) {
			record.Reason = guard.ReasonFailing
		}
		// Only here, since an older daemon would take them for the instance's own in a registry's record.
		record.Quotas = slices.Concat(record.Quotas, p.Instance(key).Account.OtherResources(cmp.Or(record.ObservedAt, now), now))
		if record.HeadroomPct == nil && p.Counted() {
			// A count of slots verifies nothing while no reports come, but its grants are known.
			for _, q := range p.Instance(key).Quotas(nil, now) {
				if q.IsLevel() && q.Source == guard.EvidenceCount {
					record.Quotas = append(record.Quotas, q.Figure(now))
				}
			}
		}
		shown := client.Instance{Record: record, Since: guard.Stamp(in.Since), Registry: p.Registry, Observe: in.observe, ServingElsewhere: elsewhere}
		if record.Reason == guard.ReasonOverride {
			shown.Override = p.Instance(key).Override(now)
		}
		published := guard.Advertise
		if in.record != nil {
			published = in.record.Routing
		}
		if !in.observe && published != record.Routing && now.Sub(in.Since) >= publishWithin {
			shown.Published = published
		}
		if history {
			shown.History = in.History()
		}
		if in.block.Probed {
			plan := in.job.pacer.Plan()
			shown.ProbeIntervalS, shown.IntervalStretched, shown.ThresholdCapped = plan.Interval.Seconds(), plan.Stretched, p.Routing.ThresholdCapped(key)
		}
		status.Instances = append(status.Instances, shown)
	}
}

// budgets gives each once, however many instances draw on it.
func (p *pool) budgets(now time.Time) (budgets []client.Budget) {
	places := map[*quota.Quota]int{}
	for _, in := range p.Instances {
		if !p.HasBudget() || in.Account == nil {
			continue
		}
		for _, q := range in.Budgets() {
			if _, listed := places[q]; !listed {
				b := client.Budget{
					Service: p.Service, Name: q.Name, Unit: q.Unit, Limit: q.Limit, Remaining: q.Left(now), Reserve: q.Limit * in.ReservePct() / 100,
					WindowS: *q.WindowS, RenewsAt: guard.Stamp(q.RenewsAt(now)), Gradual: q.Gradual(),
				}
				if !q.OfService() {
					b.Node, b.ResourceID = in.Node, in.ID
				}
				places[q], budgets = len(budgets), append(budgets, b)
			}
			if p.instances[in.Key].Used && !q.Charged() {
				budgets[places[q]].NoAmounts = true
			}
		}
	}
	return budgets
}

// LiveRecords gives the live records of the instances of one pool that this daemon guards, and none if the loop is slow to say.
func (d *Daemon) LiveRecords(registry, service string) map[guard.Key]*guard.Record {
	ctx, cancel := context.WithTimeout(context.Background(), liveWithin)
	defer cancel()
	records := map[guard.Key]*guard.Record{}
	_ = d.call(ctx, func(now time.Time) {
		for _, r := range d.registries {
			if p := r.find(service); p != nil && r.Name() == registry {
				for key, in := range p.instances {
					if record, owned := p.Routing.Record(key, now); owned && !in.observe {
						records[key] = &record
					}
				}
			}
		}
	})
	return records
}
