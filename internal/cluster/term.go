package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/capsync/capsync/adapters"
)

// term implements adapters.Term.
type term struct {
	election *Election
	session  Session
	trust    *trust
	// fence is termKey as it began this term.
	fence Entry
	ended atomic.Bool
	// storing is held during a Store. It is a channel so that a wait for it can end.
	storing chan struct{}
}

// Valid stays false once it has been, even if a late renewal works.
func (t *term) Valid() bool {
	if !t.trust.holds() {
		t.ended.Store(true)
	}
	return !t.ended.Load()
}

func (t *term) read(ctx context.Context) (Entry, error) {
	entries, err := t.election.Store.List(ctx, stateKey)
	return find(entries, stateKey), err
}

func (t *term) Load(ctx context.Context) ([]byte, error) {
	stored, err := t.read(ctx)
	return stored.Value, err
}

// Store replaces only the state that it has just read. So a write that was given up for lost, and
// arrives after a later one, does nothing.
func (t *term) Store(ctx context.Context, state []byte) error {
	if limit := t.election.MaxState; len(state) > limit {
		return fmt.Errorf("store what has been granted: it is %d bytes, and the registry takes at most %d", len(state), limit)
	}
	select {
	case t.storing <- struct{}{}:
		defer func() { <-t.storing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	stored, err := t.read(ctx)
	for err == nil {
		if err = t.session.Put(ctx, stateKey, state, peerKey(t.session), t.fence, stored); !errors.Is(err, ErrChanged) {
			break
		}
		// With the state as it was, only the fence can have refused.
		before := stored.Modified
		if stored, err = t.read(ctx); err == nil && stored.Modified == before {
			t.ended.Store(true)
			return adapters.ErrDeposed
		}
	}
	return err
}
