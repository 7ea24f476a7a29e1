package cluster

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
)

// race fails if a term begins while an earlier one is valid.
type race struct {
	*fleet
	termsMu sync.Mutex
	terms   []adapters.Term
}

type candidate struct {
	*link
	stop   func()
	roster atomic.Pointer[adapters.Roster]
}

func (r *race) enter(address string) *candidate {
	c := &candidate{link: &link{server: r.server}}
	e := Election{Store: c.link, MaxState: 100, Member: &Name{}}
	c.stop = r.background(func(ctx context.Context) {
		e.Campaign(ctx, address, func(roster adapters.Roster) {
			c.roster.Store(&roster)
			r.termsMu.Lock()
			defer r.termsMu.Unlock()
			if roster.Term == nil || slices.Contains(r.terms, roster.Term) {
				return
			}
			if slices.ContainsFunc(r.terms, adapters.Term.Valid) {
				r.Errorf("a term of %s began while another was valid", address)
			}
			r.terms = append(r.terms, roster.Term)
		})
	})
	pass(time.Second)
	return c
}

// granting gives a candidate's term, which must be valid and have this state.
func (r *race) granting(c *candidate, state string) adapters.Term {
	r.Helper()
	term := c.roster.Load().Term
	if term == nil || !term.Valid() {
		r.Fatalf("the roster is %+v", c.roster.Load())
	}
	if got, err := term.Load(r.Context()); err != nil || string(got) != state {
		r.Fatalf("the state is %q, %v, want %q", got, err, state)
	}
	return term
}

func (r *race) store(term adapters.Term, state string, want error) {
	r.Helper()
	if err := term.Store(r.Context(), []byte(state)); !errors.Is(err, want) {
		r.Errorf("storing %q gave %v, want %v", state, err, want)
	}
}

func TestAGranterThatIsCutOffIsReplaced(t *testing.T) {
	inBubble(t, func(f *fleet) {
		r := &race{fleet: f}
		a, b := r.enter("a"), r.enter("b")
		first := r.granting(a, "")
		r.store(first, "first", nil)
		a.setCut(true)
		if pass(ttl); first.Valid() || a.roster.Load().Term != nil || a.roster.Load().Problem == "" {
			r.Errorf("a TTL after the cut, its roster is %+v", a.roster.Load())
		}
		pass(ttl + time.Second)
		r.granting(b, "first")
		a.setCut(false)
		r.store(first, "stale", adapters.ErrDeposed)
		pass(ttl)
		b.stop()
		pass(time.Second)
		r.granting(a, "first")
	})
}

// The path heals before the session has lapsed, so only the daemon's own clock has ended the term.
func TestALoneGranterThatWasCutOffBeginsANewTerm(t *testing.T) {
	inBubble(t, func(f *fleet) {
		r := &race{fleet: f}
		a := r.enter("a")
		first := r.granting(a, "")
		a.setCut(true)
		pass(ttl)
		a.setCut(false)
		pass(ttl)
		r.store(r.granting(a, ""), "second", nil)
		r.store(first, "stale", adapters.ErrDeposed)
	})
}

func TestARestartWaitsForItsDeadSelf(t *testing.T) {
	inBubble(t, func(f *fleet) {
		r := &race{fleet: f}
		dead := r.enter("a")
		r.store(r.granting(dead, ""), "spent", nil)
		dead.setCut(true)
		a := r.enter("a")
		if roster := a.roster.Load(); len(roster.Peers) != 1 || roster.Granter != "" || roster.Problem == "" {
			r.Errorf("the roster is %+v, want one peer, no granter and a problem", roster)
		}
		pass(2 * ttl)
		r.granting(a, "spent")
	})
}

func TestNoTwoTermsOverlapAndNoServiceHasTwoOwnersWhateverIsCut(t *testing.T) {
	inBubble(t, func(f *fleet) {
		r, services := &race{fleet: f}, names("s", 30)
		candidates := []*candidate{r.enter("a"), r.enter("b"), r.enter("c")}
		members := []*member{f.join(interests(services, 0)), f.join(interests(services, 0)), f.join(interests(services, 0))}
		setCut := func(i int, cut bool) {
			candidates[i].setCut(cut)
			members[i].setCut(cut)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 300 {
			setCut(random.IntN(3), random.IntN(2) == 0)
			pass(time.Duration(random.Int64N(int64(2 * ttl))))
		}
		for i := range 3 {
			setCut(i, false)
		}
		pass(3 * ttl)
		f.expectSpread(services, members...)
		r.termsMu.Lock()
		defer r.termsMu.Unlock()
		if len(r.terms) < 10 || !r.terms[len(r.terms)-1].Valid() {
			r.Errorf("there were %d terms, or the last is not valid", len(r.terms))
		}
	})
}
