package daemon

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/queue"
)

const (
	// retryWithin is how soon waiting callers try again, where the limiters can't say when their need fits.
	retryWithin = 250 * time.Millisecond
	// showQueueEvery bounds how often a busy queue is shown anew.
	showQueueEvery = 100 * time.Millisecond
)

// waitingRoom is the callers that wait for room in one pool.
type waitingRoom struct {
	waiters queue.Queue[*waiter]
	// turn is when they next try, and roomAt when the first of them expects to fit.
	turn   slot[*pool]
	roomAt time.Time

	shownQueue   atomic.Pointer[client.Queue]
	queueShownAt time.Time
}

func (d *Daemon) enqueue(p *pool, w *waiter, now time.Time) error {
	if w.Waits && len(d.deadlines.slots) >= client.MaxWaiters {
		return fmt.Errorf("%w: %d requests are waiting", ErrTooManyWaiters, client.MaxWaiters)
	}
	entry, err := p.waiters.Add(queue.Ticket{Caller: w.Caller, Lane: strings.ToLower(w.MaxTier), Priority: w.Priority}, w, now)
	if err != nil {
		return fmt.Errorf("%w: %d callers are waiting for this service", ErrTooManyWaiters, client.MaxCallers)
	}
	w.pool, w.entry, p.askedAt = p, entry, now
	d.deadlines.set(&w.deadline, w.arrivedAt.Add(w.wait))
	d.wakeWaiters(p, now)
	if p.waiters.Len() > 1 {
		d.haltIfHopeless(w, now)
	}
	return nil
}

// haltIfHopeless answers a caller whom no turn would help.
func (d *Daemon) haltIfHopeless(w *waiter, now time.Time) {
	if placement := w.pool.Place(w.Task, nil, now); placement.Directive.Action == guard.ActionHalt {
		placement.Grants, placement.Unplaced = []guard.Grant{}, w.Need
		d.answer(w, placement, now)
	}
}

// reconsider lets a caller keep its place after a reload, if its request still makes sense.
func (d *Daemon) reconsider(w *waiter, now time.Time) {
	if p, err := d.routable(w); err != nil {
		w.err = err
		d.answer(w, guard.Placement{}, now)
	} else if p == w.pool {
		d.haltIfHopeless(w, now)
	}
}

// wakeWaiters has a pool's callers try again at some time, or sooner if they already would.
func (d *Daemon) wakeWaiters(p *pool, at time.Time) {
	if p.turn.value = p; p.turn.in == nil || at.Before(p.turn.due) {
		d.turns.set(&p.turn, at)
	}
}

// serveWaiters grants what fits, and then ends the waits whose time is up.
func (d *Daemon) serveWaiters(now time.Time) {
	for p, ok := d.turns.take(now); ok; p, ok = d.turns.take(now) {
		d.serve(p, now)
	}
	for w, ok := d.deadlines.take(now); ok; w, ok = d.deadlines.take(now) {
		d.putOff(w, now)
		d.wakeWaiters(w.pool, now) // it may have held up the others
	}
}

// serve goes through a pool's callers in their turn. The first whose need doesn't fit
// keeps the instances that it may go to from all behind it, so that small needs can't starve it.
func (d *Daemon) serve(p *pool, now time.Time) {
	closed, kept := map[string]bool{}, map[guard.Key]bool{}
	p.roomAt = time.Time{}
	for e := p.waiters.First(closed); e != nil; e = p.waiters.First(closed) {
		w := e.Value
		if w.hungUp() {
			d.answer(w, guard.Placement{}, now)
			continue
		}
		placement := p.Place(w.Task, func(k guard.Key) guard.Amounts {
			if !kept[k] {
				return nil
			}
			all := guard.Amounts{}
			for unit := range w.Need {
				all[unit] = guard.MaxNeed
			}
			return all
		}, now)
		if action := placement.Directive.Action; !w.Waits || action != guard.ActionDefer && action != guard.ActionThrottle && !d.readingIsLate(w, placement) {
			d.answer(w, placement, now)
			continue
		}
		p.roomAt = earliest(p.roomAt, placement.Directive.Until)
		d.refresh(p, w.MaxTier, now)
		if w.MaxTier == "" {
			break
		}
		closed[e.Lane] = true
		for _, k := range p.Candidates(w.MaxTier, now) {
			kept[k] = true
		}
	}
	if p.waiters.Len() > 0 {
		d.wakeWaiters(p, latest(earliest(p.roomAt, now.Add(retryWithin)), now.Add(time.Millisecond)))
	}
	if next := p.queueShownAt.Add(showQueueEvery); now.Before(next) {
		d.wakeWaiters(p, next)
	} else {
		p.showQueue(now)
	}
}

// answer ends a wait, and reserves what is granted.
func (d *Daemon) answer(w *waiter, placement guard.Placement, now time.Time) {
	p, share := w.pool, 0.0
	if w.answer.Placement = placement; len(placement.Grants) > 0 {
		p.noteGrant(now)
	}
	switch {
	case w.reserve == 0 || len(placement.Grants) == 0:
	case p.open >= client.MaxReservations:
		w.answer = client.RouteAnswer{}
		w.err = fmt.Errorf("%w: %d are open for this service; give some back, or reserve for less time", ErrTooManyReservations, client.MaxReservations)
	default:
		until := now.Add(w.reserve)
		w.answer.Reservation, w.answer.ExpiresAt = d.reservations.add(p, placement.Grants, now, until), until.UTC().Truncate(time.Millisecond)
		for _, g := range placement.Grants {
			share += p.Share(g.Amount)
		}
		if d.peered || p.countsQuotas() {
			w.stored = d.keeper.covering(&d.accounts)
		}
	}
	w.answer.Budget = new(p.hasBudget())
	p.waiters.Remove(w.entry, share, now)
	w.entry = nil
	w.deadline.leave()
	close(w.answered)
}

// putOff tells a caller that did not get its turn when to ask again.
func (d *Daemon) putOff(w *waiter, now time.Time) {
	placement := w.pool.Place(w.Task, nil, now)
	if placement.Grants, placement.Unplaced = []guard.Grant{}, w.Need; placement.Largest == nil && placement.Directive.Action != guard.ActionVerify {
		until := latest(latest(placement.Directive.Until, w.pool.roomAt), now.Add(retryWithin))
		placement.Directive = guard.Directive{Action: guard.ActionDefer, Until: until.UTC().Truncate(time.Millisecond)}
	}
	d.answer(w, placement, now)
}

// dismiss tells all that wait for a pool to ask again.
func (d *Daemon) dismiss(p *pool, now time.Time) {
	again := guard.Directive{Action: guard.ActionDefer, Until: now.UTC().Truncate(time.Millisecond)}
	for _, e := range p.waiters.Entries() {
		d.answer(e.Value, guard.Placement{Grants: []guard.Grant{}, Unplaced: e.Value.Need, Directive: again}, now)
	}
}

// abandon forgets a caller that has hung up, and whatever it was granted.
func (d *Daemon) abandon(w *waiter, now time.Time) {
	if w.entry != nil {
		d.answer(w, guard.Placement{}, now)
		d.wakeWaiters(w.pool, now)
	}
	d.withdraw(w.answer.Reservation, now)
}

func (p *pool) showQueue(now time.Time) {
	var shown *client.Queue
	if callers := p.waiters.Callers(now); len(callers) > 0 {
		shown = &client.Queue{Service: p.service, Waiting: p.waiters.Len(), Callers: callers}
	}
	p.shownQueue.Store(shown)
	p.queueShownAt = now
}
