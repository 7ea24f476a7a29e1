package adaptertest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/testbed"
)

// ElectionBed is one fresh cluster of a registry that is an adapters.Elector.
type ElectionBed interface {
	// OpenVia makes one more daemon's registry, which dials what via gives for its server's host:port.
	// It is closed when the test ends.
	OpenVia(t *testing.T, dryRun bool, via func(server string) string) adapters.Registry
	// RaftIndex changes with every write of any kind.
	RaftIndex(t *testing.T) uint64
}

// RunElection runs the suite of an adapters.Elector, each case in parallel on a bed of its own.
func RunElection(t *testing.T, newBed func(*testing.T) ElectionBed) {
	for name, run := range map[string]func(*race){
		"the first of three grants until it leaves": firstGrantsUntilItLeaves,
		"state outlasts every daemon and a cleanup": stateOutlastsDaemons,
		"a granter that is cut off is replaced":     cutOffIsReplaced,
		"a dry run watches and rest writes nothing": electionAtRest,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(&race{T: t, bed: newBed(t)})
		})
	}
}

// race is one case on its bed. It fails if a term begins while an earlier one is valid.
type race struct {
	*testing.T
	bed ElectionBed

	mu    sync.Mutex
	terms []adapters.Term
}

// runner is a candidate behind a relay of its own.
type runner struct {
	*Candidate
	registry adapters.Registry
	relay    *testbed.Relay
}

const addrA, addrB, addrC = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"

func (s *race) enter(address string, dryRun bool) (r runner) {
	r.registry = s.bed.OpenVia(s.T, dryRun, func(server string) string {
		r.relay = testbed.StartRelay(s, server)
		return r.relay.Addr
	})
	r.Candidate = campaign(s, r.registry, address, func(roster adapters.Roster) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if roster.Term == nil || slices.Contains(s.terms, roster.Term) {
			return
		}
		if slices.ContainsFunc(s.terms, adapters.Term.Valid) {
			s.Errorf("a term of %s began while another was valid", address)
		}
		s.terms = append(s.terms, roster.Term)
	})
	return r
}

// agree waits until each daemon sees this granter and these peers, and no problem.
func (s *race) agree(granter string, peers []string, daemons ...runner) {
	s.Helper()
	for _, d := range daemons {
		d.Await(s, fmt.Sprintf("%q grants among %q", granter, peers), func(r adapters.Roster) bool {
			return r.Granter == granter && r.Problem == "" &&
				slices.EqualFunc(r.Peers, peers, func(p adapters.Peer, address string) bool { return p.Address == address })
		})
	}
}

func (s *race) expectTerms(want int) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.terms) != want {
		s.Errorf("there have been %d terms, want %d", len(s.terms), want)
	}
}

func (s *race) store(term adapters.Term, state string) {
	s.Helper()
	if err := term.Store(s.Context(), []byte(state)); err != nil {
		s.Fatal(err)
	}
}

func (s *race) expectState(term adapters.Term, want string) {
	s.Helper()
	if got, err := term.Load(s.Context()); err != nil || string(got) != want || want == "" && got != nil {
		s.Fatalf("loaded %.40q, %v, want %.40q", got, err, want)
	}
}

func (s *race) expectDeposed(term adapters.Term) {
	s.Helper()
	if err := term.Store(s.Context(), []byte("stale")); term.Valid() || !errors.Is(err, adapters.ErrDeposed) {
		s.Fatalf("a term that has ended is valid: %t, and stores with %v", term.Valid(), err)
	}
}

func firstGrantsUntilItLeaves(s *race) {
	b := s.enter(addrB, false)
	first := b.AwaitTerm(s)
	a, c := s.enter(addrA, false), s.enter(addrC, false)
	s.agree(addrB, []string{addrA, addrB, addrC}, a, b, c)

	// A Run that starts later gives the peer its member's name, and leaves the term as it is.
	d := Start(s, b.registry, GuardAll)
	d.AwaitReady(s)
	a.Await(s, "the peer has its member's name, or else its node's", func(r adapters.Roster) bool {
		return len(r.Peers) == 3 && r.Peers[1].Member == d.LastStatus().Member && (r.Peers[1].Member == "") != (r.Peers[1].Node == "")
	})
	if members := d.LastStatus().Members; len(members) > 1 {
		s.Errorf("peers were taken for members: %q", members)
	}
	s.store(first, "first")
	s.expectTerms(1)

	b.Stop()
	// Its key is gone at once, not when its session lapses.
	late := s.enter(addrB, true)
	if r := late.Await(s, "it has read the peers", func(r adapters.Roster) bool { return len(r.Peers) > 0 }); len(r.Peers) != 2 {
		s.Errorf("after a stop the peers are %+v", r.Peers)
	}
	next := a.Await(s, "another grants", func(r adapters.Roster) bool { return r.Granter == addrA || r.Granter == addrC }).Granter
	s.agree(next, []string{addrA, addrC}, a, c)
	s.expectDeposed(first)
	s.expectState(map[string]runner{addrA: a, addrC: c}[next].AwaitTerm(s), "first")
	s.expectTerms(2)
}

func stateOutlastsDaemons(s *race) {
	a := s.enter(addrA, false)
	term := a.AwaitTerm(s)
	s.expectState(term, "")
	large := strings.Repeat("\x00\xff", 190<<10)
	for _, state := range []string{"small", "small", large} {
		s.store(term, state)
		s.expectState(term, state)
	}
	if err := term.Store(s.Context(), bytes.Repeat([]byte("x"), 2<<20)); err == nil || !strings.Contains(err.Error(), "takes at most") || !term.Valid() {
		s.Errorf("too large a state gave %v, and the term is valid: %t", err, term.Valid())
	}
	// A peer is no member, so it doesn't hold up a cleanup, and a cleanup doesn't end its term.
	if err := a.registry.Cleanup(s.Context(), false); err != nil {
		s.Fatal(err)
	}
	s.store(term, "spent")
	a.Stop()
	if err := errors.Join(a.registry.Release(s.Context()), a.registry.Cleanup(s.Context(), true)); err != nil {
		s.Fatal(err)
	}
	s.expectState(s.enter(addrB, false).AwaitTerm(s), "spent")
}

func cutOffIsReplaced(s *race) {
	a := s.enter(addrA, false)
	first := a.AwaitTerm(s)
	b := s.enter(addrB, false)
	s.agree(addrA, []string{addrA, addrB}, a, b)
	s.store(first, "first")

	a.relay.SetCut(true)
	cut := time.Now()
	second := b.AwaitTerm(s)
	s.Logf("the takeover took %v", time.Since(cut))
	s.expectState(second, "first")
	s.store(second, "second")
	a.Await(s, "it knows that it doesn't grant, and why", func(r adapters.Roster) bool { return r.Term == nil && r.Granter == "" && r.Problem != "" })

	a.relay.SetCut(false)
	s.agree(addrB, []string{addrA, addrB}, a, b)
	s.expectDeposed(first)
	b.Stop()
	s.expectState(a.AwaitTerm(s), "second")
	s.expectDeposed(first)
	s.expectTerms(3)
}

func electionAtRest(s *race) {
	// rest is longer than any pause between two renewals or two reads.
	const rest = 6 * time.Second
	dry := s.enter(addrC, true)
	a := s.enter(addrA, false)
	a.AwaitTerm(s)
	b := s.enter(addrB, false)
	s.agree(addrA, []string{addrA, addrB}, a, b, dry)
	last, since := s.bed.RaftIndex(s.T), time.Now()
	testbed.Eventually(s, "nothing is written", func() error {
		if now := s.bed.RaftIndex(s.T); now != last {
			last, since = now, time.Now()
		}
		if time.Since(since) < rest {
			return fmt.Errorf("the Raft index has just become %d", last)
		}
		return nil
	})
	b.Stop()
	a.Stop()
	s.agree("", nil, dry)
	testbed.Throughout(s, quiet, "a dry run doesn't stand", func() error {
		if r := dry.roster.Load(); r.Term != nil || len(r.Peers) > 0 {
			return fmt.Errorf("its roster is %+v", r)
		}
		return nil
	})
	s.expectTerms(1)
}
