package daemon

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

const storeTimeout = 5 * time.Second

// term is a time in which a peered daemon grants: for all, if it was elected, and else for its own callers alone.
type term struct {
	elected adapters.Term
	began   time.Time
	// added belongs to the loop, and is as in counts.State.
	added map[string]time.Time
}

func (t *term) alone() bool { return t != nil && t.elected == nil }

func (t *term) valid() bool { return t != nil && (t.alone() || t.elected.Valid()) }

func (t *term) store(state counts.State) error {
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	content, err := state.Encode()
	if err == nil {
		err = t.elected.Store(ctx, content)
	}
	if err != nil {
		return fmt.Errorf("%w: store %d bytes of state: %w", ErrNotGranter, len(content), err)
	}
	return nil
}

// Granting reports whether the daemon is its peers' granter.
func (d *Daemon) Granting() bool {
	t := d.term.Load()
	return t.valid() && !t.alone()
}

// Alone reports whether it is between GrantAlone and the next Lead or EndAlone.
func (d *Daemon) Alone() bool { return d.term.Load().alone() }

// Lead makes a peered daemon grant, from the state that the last granter left, with the counts of its own data_dir added.
func (d *Daemon) Lead(ctx context.Context, elected adapters.Term, own Earlier) error {
	content, err := elected.Load(ctx)
	if err != nil {
		return fmt.Errorf("%w: read the granter's state: %w", ErrNotGranter, err)
	}
	stored, err := counts.DecodeState(content)
	if err != nil {
		return err
	}
	// A daemon that is only slow must not pass for one whose state can't be read.
	return d.call(context.WithoutCancel(ctx), func(now time.Time) {
		t := &term{elected: elected, began: now, added: map[string]time.Time{}}
		maps.Copy(t.added, stored.Added)
		if d.Alone() {
			stored.Counts = d.core.Book.KeepLarger(stored.Counts, now)
		}
		d.stepDown(now)
		d.restore(stored, t.store, now)
		d.add(t, own, now)
		d.begin(t, now)
	})
}

// GrantAlone has a daemon that can reach neither the registry nor a granter serve its own callers, until Lead or EndAlone.
// It grants from its part of each quota, as one of so many peers, and never from a budget.
func (d *Daemon) GrantAlone(ctx context.Context, peers int) error {
	return d.call(ctx, func(now time.Time) {
		if d.term.Load() == nil {
			d.stepDown(now)
			d.core.Book.Sharers = peers
			d.begin(&term{began: now}, now)
		}
	})
}

// EndAlone ends what GrantAlone began, unless Lead has.
func (d *Daemon) EndAlone(ctx context.Context) error {
	return d.call(ctx, func(now time.Time) {
		if d.Alone() {
			d.stepDown(now)
		}
	})
}

// begin trusts no figure from before the term: that may lack the last granter's calls.
func (d *Daemon) begin(t *term, now time.Time) {
	for _, j := range d.jobs {
		j.pacer.Outdate(now)
	}
	d.term.Store(t)
}

// StepDown ends a term. Callers that wait get ErrNotGranter, and the reservations are the next granter's.
func (d *Daemon) StepDown(ctx context.Context) error { return d.call(ctx, d.stepDown) }

func (d *Daemon) stepDown(now time.Time) {
	d.term.Store(nil)
	d.keeper.Stop(ErrNotGranter)
	for _, p := range d.pools {
		d.dismiss(p, now)
	}
	d.core.Granter.Begin(now)
	d.core.Book.Sharers, d.early = 0, nil
}

// Earlier is what a daemon counted in its data_dir, before it had peers.
type Earlier struct {
	// Digest tells it from any other, so that it is added once.
	Digest string                 `json:"digest"`
	Counts map[string]quota.Count `json:"counts"`
}

func (d *Daemon) add(t *term, e Earlier, now time.Time) {
	var until time.Time
	for _, c := range e.Counts {
		until = timetable.Latest(until, c.Until)
	}
	if _, added := t.added[e.Digest]; !added && until.After(now) {
		t.added[e.Digest] = until
		d.core.Book.Add(e.Counts, now)
		d.core.Recounted(now)
	}
}

// Counts gives the granter's counts that concern a node, once a peer's earlier ones are added and stored.
func (d *Daemon) Counts(ctx context.Context, node string, theirs Earlier) (all map[string]quota.Count, err error) {
	var stored *counts.Save
	if err := d.call(ctx, func(now time.Time) {
		if d.Granting() {
			if d.add(d.term.Load(), theirs, now); len(theirs.Counts) > 0 {
				stored = d.covering()
			}
			all = d.core.Book.Spent(node, now)
		}
	}); err != nil {
		return nil, err
	}
	if all == nil {
		return nil, ErrNotGranter
	}
	return all, stored.Wait(ctx)
}

// Follow takes the granter's counts, by which a daemon that doesn't grant judges its own instances.
func (d *Daemon) Follow(ctx context.Context, all map[string]quota.Count) error {
	return d.call(ctx, func(now time.Time) {
		if d.term.Load() == nil && d.core.Book.Follow(all, now) {
			d.core.Recounted(now)
		}
	})
}
