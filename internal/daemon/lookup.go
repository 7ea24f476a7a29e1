package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// lookupLasts is how long a pool that is not watched counts as read.
	lookupLasts   = time.Second
	lookupTimeout = 5 * time.Second
	// keepLookedUp is how long such a pool is kept after its last caller.
	keepLookedUp = 10 * time.Minute
)

// knows reports whether the daemon watches a service, or has just read it. Cut off from the registry, it goes by what it last read.
func (d *Daemon) knows(service string, now time.Time) bool {
	p := d.poolOf(service)
	return p != nil && (p.watched || now.Sub(p.lookedUpAt) < lookupLasts || d.Alone())
}

// Read looks a service up, unless the daemon watches it, so that it has its instances if it comes to grant alone.
func (d *Daemon) Read(ctx context.Context, service string) {
	watched := true
	_ = d.call(ctx, func(time.Time) {
		p := d.poolOf(service)
		watched = p != nil && p.watched
	})
	if !watched {
		_ = d.lookUp(ctx, service) // what was read before stays
	}
}

// lookUp reads a service from the registries that may have it.
func (d *Daemon) lookUp(ctx context.Context, service string) error {
	cfg := d.config.Load()
	listed := cfg.WithEndpoints(service) != nil
	registries := slices.DeleteFunc(slices.Clone(d.registries), func(r *registry) bool {
		return r.listed() != listed || !listed && !cfg.Covers(service, r.foldsCase)
	})
	if len(registries) == 0 {
		return fmt.Errorf("%w %.64q: no service block of the config matches it", ErrUnknownService, service)
	}
	read := d.lookups.DoChan(service, func() (any, error) {
		// Other callers share this read, so it must not end with the first of them.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		var errs []error
		for _, r := range registries {
			found, err := d.lookUpIn(ctx, r, service)
			if found {
				return nil, nil
			}
			errs = append(errs, err)
		}
		return nil, errors.Join(errs...)
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-read:
		if result.Err != nil && d.peered {
			// It may be cut off from the registry, and about to have a successor.
			return fmt.Errorf("%w: %w", ErrNotGranter, result.Err)
		}
		return result.Err
	}
}

// unwatch lets go of a pool that its registry no longer shows. One that has callers stays, so that their calls are still charged.
// With peers it may only have changed owner, so it keeps what it knows of its quotas, and has those that wait read it anew.
func (d *Daemon) unwatch(p *pool, now time.Time) {
	p.watched, p.lookedUpAt = false, time.Time{}
	switch {
	case !p.inDemand(now):
		d.drop(p, now)
		return
	case d.peered && !p.registry.listed():
		d.sync(p, unowned(p.view), now)
	default:
		d.sync(p, nil, now)
	}
	d.dismiss(p, now)
}

// unowned is a view as a lookup has it: only a watch gives ownership.
func unowned(view []adapters.Instance) []adapters.Instance {
	view = slices.Clone(view)
	for i := range view {
		view[i].Owned = false
	}
	return view
}

func (p *pool) inDemand(now time.Time) bool {
	return p.Grants.Busy() || now.Sub(timetable.Latest(p.lookedUpAt, p.askedAt)) < keepLookedUp
}

func (d *Daemon) lookUpIn(ctx context.Context, r *registry, service string) (found bool, err error) {
	read, err := r.Lookup(ctx, service)
	if err != nil {
		return false, fmt.Errorf("look up %.64q in %s: %w", service, r.Name(), err)
	}
	view := unowned(read.Instances)
	err = d.call(ctx, func(now time.Time) {
		p := r.find(service)
		if p == nil && len(view) > 0 {
			p = d.pool(r, cmp.Or(read.Service, service), now)
		}
		if p != nil && !p.watched {
			p.lookedUpAt = now
			d.sync(p, view, now)
		}
		found = p != nil && len(p.instances) > 0
	})
	return found, err
}

// abandoned reports whether a pool that was only looked up can go. While a
// budget holds its probes back it stays, or the next caller would get a new one.
func (d *Daemon) abandoned(p *pool, now time.Time) bool {
	if p.watched || p.inDemand(now) {
		return false
	}
	for _, in := range p.instances {
		if in.job.pacer.Plan().Earliest.After(now) {
			return false
		}
	}
	return true
}

// poolOf is the service's pool in the first registry that has a covered instance of it. Endpoints come before all.
func (d *Daemon) poolOf(service string) *pool {
	for _, r := range d.registries {
		if p := r.find(service); p != nil && r.listed() == (d.settings.WithEndpoints(service) != nil) && len(p.instances) > 0 {
			return p
		}
	}
	return nil
}
