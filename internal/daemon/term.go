package daemon

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/counts"
)

const (
	storeTimeout = 5 * time.Second
	// maxListed is how many open reservations the stored state names. The rest hold their room until they expire.
	maxListed = 1000
)

// term is this daemon's time as the granter of its peers.
type term struct {
	adapters.Term
	// The state that it began with was stored at inheritedAt.
	began, inheritedAt time.Time

	// The rest belongs to the loop. listed holds the reservations that were open
	// at inheritedAt, and ended those of earlier granters that have ended since.
	listed, ended map[string]bool
	added         map[string]time.Time
}

func (t *term) valid() bool { return t != nil && t.Valid() }

func (t *term) store(state counts.State) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	content, err := state.Encode()
	if err == nil {
		err = t.Store(ctx, content)
	}
	if err != nil {
		return fmt.Errorf("%w: store %d bytes of state: %w", ErrNotGranter, len(content), err)
	}
	return nil
}

func (d *Daemon) state(t *term, now time.Time, final bool) counts.State {
	maps.DeleteFunc(t.added, func(_ string, until time.Time) bool { return until.Before(now) })
	s := counts.State{Handover: d.accounts.Handover(now, final), Added: maps.Clone(t.added), Settled: d.reservations.toStore(final)}
	for _, slot := range d.reservations.expiries.slots[:min(len(d.reservations.expiries.slots), maxListed)] {
		s.Open = append(s.Open, shortID(slot.value.id))
	}
	for id := range t.listed {
		if len(s.Open) < maxListed && now.Sub(t.began) < client.MaxReserve {
			s.Open = append(s.Open, id)
		}
	}
	return s
}

// Lead makes a peered daemon grant, from the state that the last granter left, with the counts of its own data_dir added.
func (d *Daemon) Lead(ctx context.Context, elected adapters.Term, own Earlier) error {
	content, err := elected.Load(ctx)
	if err != nil {
		return fmt.Errorf("%w: read the granter's state: %w", ErrNotGranter, err)
	}
	state, err := counts.DecodeState(content)
	if err != nil {
		return err
	}
	// A daemon that is only slow must not pass for one whose state can't be read.
	return d.call(context.WithoutCancel(ctx), func(now time.Time) {
		d.stepDown(now)
		t := &term{
			Term: elected, began: now.Truncate(time.Millisecond), inheritedAt: state.At.Truncate(time.Millisecond),
			listed: map[string]bool{}, ended: map[string]bool{}, added: map[string]time.Time{},
		}
		for _, id := range state.Open {
			t.listed[id] = true
		}
		maps.Copy(t.added, state.Added)
		d.accounts.TakeOver(state.Handover, now)
		d.reservations.restore(state.Settled, now)
		d.add(t, own, now)
		d.keeper.term = t
		d.recount(now)
		d.showNow(now)
		d.term.Store(t)
	})
}

// StepDown ends what Lead began. Callers that wait get ErrNotGranter, and the reservations are the next granter's.
func (d *Daemon) StepDown(ctx context.Context) error { return d.call(ctx, d.stepDown) }

func (d *Daemon) stepDown(now time.Time) {
	if d.term.Swap(nil) == nil {
		return
	}
	d.keeper.term = nil
	d.keeper.abandonNext(ErrNotGranter)
	for _, p := range d.pools {
		d.sendOn(p, now)
	}
	d.reservations.known.Range(func(id, _ any) bool {
		d.withdraw(id.(string), now)
		return true
	})
	d.reservations.known.Clear()
	d.accounts.StepDown()
}

// sendOn tells all that wait for a pool to ask the next granter.
func (d *Daemon) sendOn(p *pool, now time.Time) {
	for _, e := range p.waiters.Entries() {
		e.Value.err = ErrNotGranter
		d.answer(e.Value, guard.Placement{}, now)
	}
}

// showNow renews the snapshot, for a caller that is about to read it.
func (d *Daemon) showNow(now time.Time) {
	d.unshown.next = time.Time{}
	d.show(now)
}

// endInherited ends a reservation of an earlier granter, and reports whether it is one that had not ended here.
func (d *Daemon) endInherited(ctx context.Context, id string) (ended bool) {
	t := d.term.Load()
	ticket, ok := TicketOf(id)
	if t == nil || !ok || !ticket.At().Before(t.began) {
		return false
	}
	d.fetch(ctx, ticket.Service)
	id = shortID(id)
	_ = d.call(ctx, func(now time.Time) { // if it fails, the room is held until it expires
		if ended = !t.ended[id] && len(t.ended) < 2*client.MaxReservations; !ended {
			return
		}
		// One that the state neither names nor precedes may have ended before, and its room be another's.
		open := (t.listed[id] || !ticket.At().Before(t.inheritedAt)) && now.Before(ticket.until())
		t.ended[id] = true
		delete(t.listed, id)
		if p := d.poolOf(ticket.Service); p != nil && open && d.term.Load() == t {
			p.EndInherited(ticket.Key(), ticket.Amount, ticket.until(), now)
			d.plan(p, now)
		}
	})
	return ended
}

// Earlier is what a daemon counted in its data_dir, before it had peers.
type Earlier struct {
	// Digest tells it from any other, so that it is added once.
	Digest string                 `json:"digest"`
	Counts map[string]guard.Count `json:"counts"`
}

func (d *Daemon) add(t *term, e Earlier, now time.Time) {
	var until time.Time
	for _, c := range e.Counts {
		until = latest(until, c.Until)
	}
	if _, added := t.added[e.Digest]; !added && until.After(now) {
		t.added[e.Digest] = until
		d.accounts.Add(e.Counts, now)
		d.recount(now)
	}
}

// Counts gives the granter's counts that concern a node, once a peer's earlier ones are added and stored.
func (d *Daemon) Counts(ctx context.Context, node string, theirs Earlier) (all map[string]guard.Count, err error) {
	var stored *save
	if err := d.call(ctx, func(now time.Time) {
		if t := d.term.Load(); t.valid() {
			if d.add(t, theirs, now); len(theirs.Counts) > 0 {
				stored = d.keeper.covering(&d.accounts)
			}
			all = d.accounts.Spent(node, now)
		}
	}); err != nil {
		return nil, err
	}
	if all == nil {
		return nil, ErrNotGranter
	}
	return all, stored.wait(ctx)
}

// Follow takes the granter's counts, by which a daemon that doesn't grant judges its own instances.
func (d *Daemon) Follow(ctx context.Context, all map[string]guard.Count) error {
	return d.call(ctx, func(now time.Time) {
		if d.term.Load() == nil && d.accounts.Follow(all, now) {
			d.recount(now)
		}
	})
}

func (d *Daemon) recount(now time.Time) {
	for _, p := range d.pools {
		if p.countsQuotas() {
			p.Recount()
			d.plan(p, now)
		}
	}
}
