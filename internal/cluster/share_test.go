package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fleet is daemons on one server, in a bubble. It fails if two whose sessions stand hold a service at once.
type fleet struct {
	*testing.T
	*server

	sharesMu sync.Mutex
	members  []*member
}

type member struct {
	*Share
	*link
	stop func()
	// latest is guarded by the fleet's lock.
	latest Shares
}

func inBubble(t *testing.T, test func(*fleet)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(&fleet{T: t, server: newServer()}) })
}

// pass lets time go by, and all that it causes happen.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// background runs work until the test ends, or stop is called.
func (f *fleet) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}

func (f *fleet) join(interests map[string]Interest) *member {
	m := &member{link: &link{server: f.server}}
	m.Share = NewShare(Sharing{Store: m.link, FoldsCase: true, Member: &Name{}, Changed: func(s Shares) { f.note(m, s) }})
	f.sharesMu.Lock()
	f.members = append(f.members, m)
	f.sharesMu.Unlock()
	if interests != nil {
		m.Want(interests)
	}
	m.stop = f.background(m.Run)
	pass(time.Second)
	return m
}

func (f *fleet) note(m *member, s Shares) {
	f.sharesMu.Lock()
	defer f.sharesMu.Unlock()
	m.latest = s
	for _, other := range f.members {
		// One that has lost its session can't know at once. Its writes are fenced.
		if other == m || !f.get(MemberPrefix+s.Member).Held || !f.get(MemberPrefix+other.latest.Member).Held {
			continue
		}
		for service, index := range s.Mine {
			if index != 0 && other.latest.Mine[service] != 0 {
				f.Errorf("%s and %s both own %s", s.Member, other.latest.Member, service)
			}
		}
	}
}

func (f *fleet) sharesOf(m *member) Shares {
	f.sharesMu.Lock()
	defer f.sharesMu.Unlock()
	return m.latest
}

// owned is the services whose lock a member holds, by its own account and the server's.
func (f *fleet) owned(m *member) (services []string) {
	f.Helper()
	s := f.sharesOf(m)
	for service, index := range s.Mine {
		if index == 0 {
			continue
		}
		if lock := f.get(LockPrefix + service); lock.Modified != index || string(lock.Value) != s.Member {
			f.Errorf("%s holds %s at %d, but the lock is %+v", s.Member, service, index, lock)
		}
		services = append(services, service)
	}
	slices.Sort(services)
	return services
}

func (f *fleet) expectOwned(m *member, want ...string) {
	f.Helper()
	if got := f.owned(m); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		f.Errorf("%s owns %q, want %q", f.sharesOf(m).Member, got, want)
	}
}

// expectSpread checks that members with the same blocks own what the hash gives them.
func (f *fleet) expectSpread(services []string, members ...*member) {
	f.Helper()
	for _, m := range members {
		s := f.sharesOf(m)
		if !s.Settled || s.Problem != nil || len(s.Members) != len(members) {
			f.Errorf("the shares are %+v", s)
		}
		f.expectOwned(m, slices.DeleteFunc(slices.Clone(services), func(service string) bool { return Owner(service, s.Members) != s.Member })...)
	}
}

func names(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

// interests has a block for the guarded services, and the given interest in the others.
func interests(guarded []string, rest Interest, others ...string) map[string]Interest {
	all := map[string]Interest{}
	for _, service := range others {
		all[service] = rest
	}
	for _, service := range guarded {
		all[service] = Guard
	}
	return all
}

func TestAJoinOrALeaveMovesOnlyThatShare(t *testing.T) {
	inBubble(t, func(f *fleet) {
		services := names("s", 60)
		a, b := f.join(interests(services, 0)), f.join(interests(services, 0))
		f.expectSpread(services, a, b)
		before := f.sharesOf(a).Mine
		c := f.join(interests(services, 0))
		f.expectSpread(services, a, b, c)
		for service, index := range f.sharesOf(a).Mine {
			if index != before[service] {
				f.Errorf("the join moved the lock of %s", service)
			}
		}
		c.stop()
		pass(time.Second)
		f.expectSpread(services, a, b)

		writes := f.writes()
		if pass(time.Hour); f.writes() != writes {
			f.Errorf("an hour at rest took %d writes", f.writes()-writes)
		}
	})
}

func TestAServiceGoesOnlyToADaemonWithABlockForIt(t *testing.T) {
	for name, n := range map[string]int{"short lists": 20, "a long list": 2 * longList} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(f *fleet) {
				many, few := names("a", n), names("b", 20)
				a, b, none := f.join(interests(many, Keep, few...)), f.join(interests(few, Keep, many...)), f.join(interests(nil, Keep, slices.Concat(many, few)...))
				f.expectOwned(a, many...)
				f.expectOwned(b, few...)
				f.expectOwned(none)
				if size := len(f.get(offerPrefix + f.sharesOf(a).Member).Value); size == 0 || size > 200 {
					f.Errorf("an offer has %d bytes", size)
				}

				// A reload moves the blocks.
				none.Want(interests(few, Keep, many...))
				b.Want(interests(nil, Keep, slices.Concat(many, few)...))
				pass(time.Second)
				f.expectOwned(none, few...)
				f.expectOwned(b)
			})
		})
	}
}

func TestAServiceThatNobodyGuardsIsLockedOnlyForWork(t *testing.T) {
	inBubble(t, func(f *fleet) {
		services := names("s", 20)
		a, b := f.join(interests(nil, Look, services...)), f.join(interests(nil, Look, services...))
		f.expectOwned(a)
		if n := len(f.sharesOf(a).Mine) + len(f.sharesOf(b).Mine); n != len(services) || !f.sharesOf(a).Settled {
			f.Errorf("%d of %d services fall to a daemon", n, len(services))
		}
		a.Want(interests(nil, Keep, services...))
		b.Want(interests(nil, Keep, services...))
		pass(time.Second)
		f.expectSpread(services, a, b)
	})
}

func TestADaemonJoinsOnlyOnceItKnowsItsServices(t *testing.T) {
	inBubble(t, func(f *fleet) {
		if f.join(nil); f.writes() > 0 {
			f.Error("it has written")
		}
	})
}

func TestAMemberThatMakesNoOfferGetsWhatItPicksItselfFor(t *testing.T) {
	inBubble(t, func(f *fleet) {
		services := names("s", 60)
		f.hold(MemberPrefix+"earlier", []byte("earlier"))
		able, unable := f.join(interests(services, 0)), f.join(interests(nil, Keep, services...))
		members := f.sharesOf(able).Members
		f.expectOwned(able, slices.DeleteFunc(services, func(s string) bool { return Owner(s, members) == "earlier" })...)
		f.expectOwned(unable)
	})
}

func TestALockOfAnotherSpellingIsRespected(t *testing.T) {
	inBubble(t, func(f *fleet) {
		m := f.join(interests([]string{"orders"}, 0))
		f.hold(LockPrefix+"Orders", []byte("other"))
		pass(time.Second)
		f.expectOwned(m)
		if s := f.sharesOf(m); s.Owners["orders"] != "other" || !s.Settled || f.get(LockPrefix+"orders").Held {
			f.Errorf("the shares are %+v", s)
		}
		f.hold(LockPrefix+"Orders", nil)
		pass(time.Second)
		f.expectOwned(m, "orders")
	})
}

func TestADaemonThatIsCutOffIsReplacedAndComesBack(t *testing.T) {
	inBubble(t, func(f *fleet) {
		services := names("s", 60)
		a, b := f.join(interests(services, 0)), f.join(interests(services, 0))
		before := f.sharesOf(a)
		a.setCut(true)
		pass(ttl)
		if s := f.sharesOf(a); !errors.Is(s.Problem, errCut) || !maps.Equal(s.Mine, before.Mine) {
			f.Errorf("in a short outage its shares are %+v", s)
		}
		pass(ttl + time.Second)
		f.expectOwned(a)
		f.expectSpread(services, b)
		a.setCut(false)
		pass(ttl)
		f.expectSpread(services, a, b)
	})
}

func TestALoneDaemonKeepsItsServicesThroughAnOutage(t *testing.T) {
	inBubble(t, func(f *fleet) {
		m := f.join(interests([]string{"api"}, 0))
		m.setCut(true)
		if pass(time.Minute); f.sharesOf(m).Mine["api"] == 0 {
			f.Errorf("its shares are %+v", f.sharesOf(m))
		}
		m.setCut(false)
		pass(ttl)
		f.expectSpread([]string{"api"}, m)
	})
}

func TestARevokedSessionIsReplacedAtOnce(t *testing.T) {
	inBubble(t, func(f *fleet) {
		m := f.join(interests([]string{"api"}, 0))
		before := f.sharesOf(m)
		f.revoke(MemberPrefix + before.Member)
		pass(100 * time.Millisecond)
		f.expectSpread([]string{"api"}, m)
		if now := f.sharesOf(m); now.Member == before.Member || now.Mine["api"] == before.Mine["api"] {
			f.Errorf("its shares went from %+v to %+v", before, now)
		}
	})
}

func TestLeaveEndsASessionThatRunCouldNot(t *testing.T) {
	inBubble(t, func(f *fleet) {
		m := f.join(interests([]string{"api"}, 0))
		m.setCut(true)
		m.stop()
		if err := m.Leave(f.Context()); !errors.Is(err, errCut) {
			f.Errorf("while cut off, Leave gave %v", err)
		}
		m.setCut(false)
		if err := m.Leave(f.Context()); err != nil {
			f.Error(err)
		}
		if members, err := Members(f.Context(), m.link); len(members) > 0 || err != nil {
			f.Errorf("the members are %q, %v", members, err)
		}
	})
}

func TestTheHashIsThatOfEveryRelease(t *testing.T) {
	got := ""
	for _, service := range names("s", 20) {
		got += Owner(service, []string{"a", "b", "c"})
	}
	if want := "abbacabaabcabcbacacc"; got != want {
		t.Errorf("the owners are %s, want %s", got, want)
	}
}
