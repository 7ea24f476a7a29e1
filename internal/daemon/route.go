package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/config"
)

// probeWait is the longest that a caller waits for fresh readings.
const probeWait = 2 * time.Second

// Route finds room for a task, and reserves what it grants. It first probes where it has no fresh
// reading and the budget allows, and then waits its turn, for as long as the request says.
func (d *Daemon) Route(ctx context.Context, req client.RouteRequest) (client.RouteAnswer, error) {
	w, err := newWaiter(ctx, req)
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
		err = cmp.Or(w.stored.wait(ctx), ctx.Err())
		if err == nil && d.peered && !t.valid() {
			err = ErrNotGranter
		}
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		// The caller will never learn of a grant, so it holds nothing.
		_ = d.call(context.WithoutCancel(ctx), func(now time.Time) { d.abandon(w, now) })
		return client.RouteAnswer{}, err
	}
	return w.answer, w.err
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
			if known = lookedUp || d.knows(w.Service, now); !known {
				return
			}
			var p *pool
			if p, refusal = d.routable(w); refusal != nil {
				return
			}
			if roundsLeft > 0 {
				probes = d.refresh(p, w.MaxTier, now)
			}
			if len(probes) == 0 {
				refusal = d.enqueue(p, w, now)
			}
		}); err != nil {
			return err
		}
		if !known {
			if lookedUp, refusal = true, d.lookUp(ctx, w.Service); refusal != nil {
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

// Unreserve gives a reservation back. Its grants count until the next reading, as they may have been spent.
func (d *Daemon) Unreserve(ctx context.Context, id string) error {
	if d.peered && !d.term.Load().valid() {
		return ErrNotGranter
	}
	if d.reservations.find(id) == nil && d.endInherited(ctx, id) {
		return nil
	}
	var refusal error
	err := d.call(ctx, func(now time.Time) {
		if r := d.reservations.findOpen(id); r != nil {
			d.end(r, now, now)
		} else {
			refusal = fmt.Errorf("%w %.64q: it has expired, was given back, or is another daemon's", ErrUnknownReservation, id)
		}
	})
	return errors.Join(err, refusal)
}

// routable gives the pool for a request, or says what is wrong with the request.
func (d *Daemon) routable(w *waiter) (*pool, error) {
	p := d.poolOf(w.Service)
	if p == nil {
		return nil, fmt.Errorf("%w %.64q: no instance that the config covers is registered", ErrUnknownService, w.Service)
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
func (d *Daemon) refresh(p *pool, maxTier string, now time.Time) (probes []<-chan struct{}) {
	if !slices.ContainsFunc(p.blocks, func(b *config.Service) bool { return b.Probed }) {
		return nil
	}
	seen := map[*job]bool{}
	for _, key := range p.Candidates(maxTier, now) {
		if in := p.instances[key]; !seen[in.job] {
			if ended, asked := d.renew(in, now); asked {
				if seen[in.job] = true; !in.job.stalled {
					probes = append(probes, ended)
				}
			}
		}
	}
	return probes
}

// renew has an instance probed, if its reading won't do and the budget soon allows.
func (d *Daemon) renew(in *instance, now time.Time) (ended <-chan struct{}, asked bool) {
	j, s := in.job, in.schedule()
	if in.block.Probe.MayBeBilled() {
		s.Outdated = s.Next // no caller brings such a probe forward
	}
	if !in.block.Probed || now.Before(latest(s.Outdated, j.borrowAfter)) || !j.running && s.Earliest.Sub(now) > probeWait/2 {
		return nil, false
	}
	d.probes.request(j, latest(s.Earliest, now))
	return j.await(), true
}
