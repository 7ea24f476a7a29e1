package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/timetable"
)

// probeWait is the longest that a caller waits for fresh readings.
const probeWait = 2 * time.Second

// Knows lists the fields that this release takes, and afd00d3 refuses or misreads.
func Knows() []string { return []string{"session", "open", "avoid"} }

// Route finds room for a task, and reserves what it grants. It first probes where it has no fresh
// reading and the budget allows, and then waits its turn, for as long as the request says.
func (d *Daemon) Route(ctx context.Context, req client.RouteRequest) (client.RouteAnswer, error) {
	w, err := newWaiter(req)
	if err != nil {
		return client.RouteAnswer{}, fmt.Errorf("%w: %w", ErrBadRequest, err)
	}
	t := d.term.Load()
	if d.peered && !t.valid() {
		return client.RouteAnswer{}, ErrNotGranter
	}
	if err := d.enter(ctx, w); err != nil {
		return client.RouteAnswer{}, err
	}
	select {
	case <-w.answered:
		err = cmp.Or(w.stored.Wait(ctx), ctx.Err())
		if err == nil && d.peered && !t.valid() {
			err = ErrNotGranter
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		// The caller will never learn of a grant, so it holds nothing.
		_ = d.call(context.WithoutCancel(ctx), w.Withdraw)
		return client.RouteAnswer{}, err
	}
	return w.Answer, w.Err
}

// enter puts a request in its service's queue, once the readings are as fresh as they can be had.
func (d *Daemon) enter(ctx context.Context, w *waiter) error {
	var patience <-chan struct{}
	// A second round of probes catches one that was already under way in the first, and so came too early.
	for lookedUp, roundsLeft := false, 2; ; {
		var probes []<-chan struct{}
		var refusal error
		known := true
		if err := d.call(ctx, func(now time.Time) {
			if d.peered && d.term.Load() == nil {
				refusal = ErrNotGranter
				return
			}
			if known = lookedUp || d.knows(w.service, now); !known {
				return
			}
			var p *pool
			if p, refusal = d.routable(w); refusal != nil {
				return
			}
			if roundsLeft > 0 {
				probes = d.refresh(p, &w.Request, now)
			}
			if len(probes) > 0 {
				return
			}
			if p.askedAt, refusal = now, p.Grants.Ask(&w.Request, now); refusal == nil {
				d.waiters[&w.Request] = w
			}
		}); err != nil {
			return err
		}
		if !known {
			if lookedUp, refusal = true, d.lookUp(ctx, w.service); refusal != nil {
				return refusal
			}
			continue
		}
		if len(probes) == 0 {
			return refusal
		}
		if roundsLeft--; patience == nil {
			timed, cancel := context.WithTimeout(ctx, probeWait)
			defer cancel() // this is reached once
			patience = timed.Done()
		}
		for _, ended := range probes {
			select {
			case <-ended:
			case <-patience:
				roundsLeft = 0
			}
		}
	}
}

// answer wakes the callers whose wait has ended.
func (d *Daemon) answer(requests []*granting.Request, now time.Time) {
	for _, r := range requests {
		w, service := d.waiters[r], r.Service()
		delete(d.waiters, r)
		if p := d.pools[service.Pool]; p != nil {
			p.noteAnswer(w, now)
		}
		// The next granter's first probe would show a single call, but not a task that goes on.
		task := d.peered && (r.Split || r.Need[guard.UnitRequests] > 1)
		if r.Answer.Reservation != "" && (task || service.Counted()) {
			w.stored = d.keeper.Covering(task || d.core.Book.Unsaved())
		}
		r.Answer.Budget = new(service.HasBudget())
		r.Answer.Knows = Knows()
		close(w.answered)
	}
}

// dismiss tells all that wait for a pool to ask again, here or of the next granter.
func (d *Daemon) dismiss(p *pool, now time.Time) {
	var err error
	if d.peered {
		err = ErrNotGranter
	}
	for _, r := range p.Grants.Waiting() {
		r.Dismiss(err, now)
	}
}

// reconsider lets a caller keep its place after a reload, if its request still makes sense.
func (d *Daemon) reconsider(w *waiter, now time.Time) {
	if p, err := d.routable(w); err != nil {
		w.Dismiss(err, now)
	} else if p.Grants == w.Service() {
		w.HaltIfHopeless(now)
	}
}

// Unreserve gives a reservation back. Its grants count until the next reading, as they may have been spent.
func (d *Daemon) Unreserve(ctx context.Context, id string) error {
	if d.peered && !d.term.Load().valid() {
		return ErrNotGranter
	}
	d.fetchInherited(ctx, id)
	var refusal error
	err := d.call(ctx, func(now time.Time) {
		if _, inherited := d.inherit(id, now); !inherited && !d.core.Granter.Release(id, now) {
			refusal = fmt.Errorf("%w %.64q: it has expired, was given back, or is another daemon's", ErrUnknownReservation, id)
		}
	})
	return errors.Join(err, refusal)
}

// routable gives the pool for a request, or says what is wrong with the request.
func (d *Daemon) routable(w *waiter) (*pool, error) {
	p := d.poolOf(w.service)
	if p == nil {
		return nil, fmt.Errorf("%w %.64q: no instance that the config covers is registered", ErrUnknownService, w.service)
	}
	if d.Alone() && p.HasBudget() {
		return nil, fmt.Errorf("%w: %.64q has a budget, and no granter can be elected", ErrNotGranter, w.service)
	}
	// Tags can put a pool's instances under several blocks. A tier that any of them knows will do.
	var err error
	for _, block := range p.blocks {
		if err = w.Validate(block.Policy); err == nil {
			w.UseReserve = w.Priority >= block.ReservePriority
			return p, nil
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrBadRequest, err)
}

// refresh has probed each candidate whose reading won't do, and gives the probes worth waiting for.
func (d *Daemon) refresh(p *pool, r *granting.Request, now time.Time) (probes []<-chan struct{}) {
	if p == nil || !slices.ContainsFunc(p.blocks, func(b *config.Service) bool { return b.Probed }) {
		return nil
	}
	for _, c := range p.Grants.Candidates(r.MaxTier, now) {
		if in := p.instances[c.Key]; d.renew(in, r.Reserve > 0, now) && !in.job.Stalled() {
			probes = append(probes, in.job.ended)
		}
	}
	return probes
}

// renew has an instance probed, if its reading won't do and the budget soon allows. No question, and no probe that may be billed, comes before its time.
func (d *Daemon) renew(in *instance, forGrant bool, now time.Time) (asked bool) {
	j, plan := in.job, in.job.pacer.Plan()
	if !forGrant || in.block.Probe.MayBeBilled() {
		plan.Outdated = plan.Next
	}
	if !in.block.Probed || now.Before(timetable.Latest(plan.Outdated, j.borrowAfter)) || !j.Running() && plan.Earliest.Sub(now) > probeWait/2 {
		return false
	}
	if d.lanes.Set(&j.Job, timetable.Earliest(j.Due(), timetable.Latest(plan.Earliest, now))); j.ended == nil {
		j.ended = make(chan struct{})
	}
	return true
}
