package adaptertest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/testbed"
)

// Candidate runs a campaign as the daemon does.
type Candidate struct {
	// Stop ends the campaign and waits for it.
	Stop func()

	roster atomic.Pointer[adapters.Roster]
}

// Campaign runs in the background until Stop or the end of the test. The registry must be an adapters.Elector.
func Campaign(t testing.TB, r adapters.Registry, address string) *Candidate {
	return campaign(t, r, address, func(adapters.Roster) {})
}

func campaign(t testing.TB, r adapters.Registry, address string, changed func(adapters.Roster)) *Candidate {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c := &Candidate{Stop: func() { cancel(); running.Wait() }}
	c.roster.Store(&adapters.Roster{})
	running.Go(func() {
		r.(adapters.Elector).Campaign(ctx, address, func(roster adapters.Roster) {
			changed(roster)
			c.roster.Store(&roster)
		})
	})
	t.Cleanup(c.Stop)
	return c
}

// Await waits until the roster is one that ok accepts, and gives it.
func (c *Candidate) Await(t testing.TB, what string, ok func(adapters.Roster) bool) (roster adapters.Roster) {
	t.Helper()
	testbed.Eventually(t, what, func() error {
		if roster = *c.roster.Load(); !ok(roster) {
			return fmt.Errorf("the roster is %+v", roster)
		}
		return nil
	})
	return roster
}

// AwaitTerm waits until this daemon grants.
func (c *Candidate) AwaitTerm(t testing.TB) adapters.Term {
	t.Helper()
	return c.Await(t, "the daemon grants", func(r adapters.Roster) bool { return r.Term != nil && r.Term.Valid() }).Term
}
