package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/internal/pause"
)

const (
	// sharesEvery bounds how long a change that the watches lost goes unnoticed.
	sharesEvery = 30 * time.Second
	// lockRest paces the tries for a lock that was refused.
	lockRest = 10 * time.Millisecond
)

// Sharing is how the daemons of one store share out its services.
type Sharing struct {
	Store Store
	// Label is the value of the member's key, for whoever browses the store. It defaults to the member's name.
	Label string
	// Escape, if it is set, makes a name fit to be part of a key.
	Escape func(string) string
	// FoldsCase is true if names that differ in case are one service, which then has one lock.
	FoldsCase bool
	// Member is told the daemon's name, and Changed its shares after each look at them. Changed must not block.
	Member  *Name
	Changed func(Shares)
}

// Shares is who owns what, as one daemon last saw it. It is never changed.
type Shares struct {
	// Member is this daemon's name among Members, and empty while it is not one.
	Member  string
	Members []string
	// Owners has the member for each service that this daemon has a block for.
	Owners map[string]string
	// Mine has the services that fall to this daemon, each with the index of its lock, or 0 while it holds none.
	// Only a write that is conditional on that index is safe: the lock may be lost at any time.
	Mine map[string]uint64
	// Settled is true if the daemon holds every lock that it should.
	Settled bool
	Problem error
}

// Share is one daemon among those that share out the services. Each lists itself with the services that it has
// a block for. All work out from that to whom a service falls, and that member owns it once it holds the lock.
type Share struct {
	Sharing
	presence
	interests atomic.Pointer[map[string]Interest]

	// name is the member's in the session named.
	name  string
	named *life
	// members and locks are the keys as last read.
	members, locks []Entry
	shares         Shares
}

// NewShare does no I/O.
func NewShare(s Sharing) *Share {
	if s.Escape == nil {
		s.Escape = func(name string) string { return name }
	}
	wake := pause.NewSignal()
	// An owner's writes are fenced, so it goes on until its session has surely lapsed: in Consul, after twice the TTL.
	return &Share{Sharing: s, presence: presence{store: s.Store, trustFor: 2 * s.Store.TTL(), wake: wake, changed: wake.Raise}}
}

// Want replaces the daemon's interests, and keeps the map. The daemon joins only after the first
// call, so that it is never taken for one that has no block for a service.
func (s *Share) Want(interests map[string]Interest) {
	if last := s.interests.Swap(&interests); last == nil || !maps.Equal(*last, interests) {
		s.wake.Raise()
	}
}

// Run keeps the daemon's locks equal to its share until ctx ends, and then leaves.
func (s *Share) Run(ctx context.Context) {
	s.follow(ctx, func(ctx context.Context) (time.Duration, error) {
		interests := s.interests.Load()
		if interests == nil {
			return sharesEvery, nil
		}
		rest, err := s.step(ctx, *interests)
		s.shares.Problem = s.problem(err)
		if ctx.Err() == nil {
			s.Changed(s.shares)
		}
		return rest, err
	}, memberKeys, LockPrefix)
}

// Leave tries again to end the session, if Run could not when it returned. Until then the daemon counts as a member.
func (s *Share) Leave(ctx context.Context) error { return s.end(ctx) }

func (s *Share) step(ctx context.Context, interests map[string]Interest) (rest time.Duration, err error) {
	listed := false
	if err = s.read(ctx); err == nil {
		name := s.member()
		listed, err = s.stay(ctx, s.members,
			Entry{Key: offerPrefix + name, Value: encode(newOffer(interests))},
			Entry{Key: MemberPrefix + name, Value: []byte(cmp.Or(s.Label, name))})
	}
	take, free := s.plan(interests)
	if !listed {
		s.shares.Settled = false
		return 0, err
	}
	if len(take)+len(free) == 0 {
		return sharesEvery, nil
	}
	s.Changed(s.shares) // it stops working on a service before the next owner starts
	if err := s.life.Unlock(ctx, free...); err != nil {
		return 0, err
	}
	return lockRest, s.lock(ctx, take...)
}

func (s *Share) read(ctx context.Context) error {
	members, err := s.store.List(ctx, memberKeys)
	if err != nil {
		return err
	}
	locks, err := s.store.List(ctx, LockPrefix)
	if err == nil {
		s.members, s.locks = members, locks
	}
	return err
}

// member is the daemon's name. Each session has its own, so a lock with that name in it is the session's.
func (s *Share) member() string {
	if s.life != nil && s.life != s.named {
		host, _ := os.Hostname()
		s.named, s.name = s.life, s.Escape(cmp.Or(host, "capsync"))+"-"+strings.ToLower(rand.Text()[:8])
		s.Member.set(s.name)
	}
	return s.name
}

// plan works out the shares from the keys as last read, and gives the locks to take and to free.
func (s *Share) plan(interests map[string]Interest) (take, free []Entry) {
	members, offers := readMembers(s.members)
	self := s.member()
	s.shares = Shares{Members: members, Problem: s.shares.Problem}
	// Cut off from the others, it must stop probing what they have taken over.
	if _, listed := offers[self]; !listed || s.life == nil || s.life.lapsed.Load() || !s.life.trusted() && len(members) > 1 {
		return nil, nil
	}
	s.shares.Member, s.shares.Owners, s.shares.Mine, s.shares.Settled = self, map[string]string{}, map[string]uint64{}, true
	// held has the others' locks, by folded key: a daemon that knows a service by another spelling has locked it under that one.
	locks, held, own := map[string]Entry{}, map[string]Entry{}, map[string]Entry{}
	for _, lock := range s.locks {
		locks[lock.Key] = lock
		if lock.Held && string(lock.Value) == self {
			own[lock.Key] = lock
		} else if lock.Held {
			held[s.fold(lock.Key)] = lock
		}
	}
	for service, interest := range interests {
		key := LockPrefix + s.Escape(service)
		owner := fallsTo(service, members, offers)
		rival := held[s.fold(key)]
		if interest == Guard {
			s.shares.Owners[service] = cmp.Or(string(rival.Value), string(own[key].Value), owner)
		}
		switch {
		case owner != self || rival.Held && rival.Key != key:
		case interest == Look:
			s.shares.Mine[service] = 0
		default:
			s.shares.Mine[service] = own[key].Modified
			s.shares.Settled = s.shares.Settled && own[key].Held
			delete(own, key)
			if !locks[key].Held {
				take = append(take, Entry{Key: key, Value: []byte(self), Modified: locks[key].Modified})
			}
		}
	}
	return take, slices.Collect(maps.Values(own))
}

func (s *Share) fold(key string) string {
	if s.FoldsCase {
		return strings.ToLower(key)
	}
	return key
}

// readMembers leaves out a key that has lost its session, as by an import from a backup: it would never go.
func readMembers(entries []Entry) (names []string, offers map[string]offer) {
	offers = map[string]offer{}
	for _, e := range entries {
		if name, ok := strings.CutPrefix(e.Key, MemberPrefix); ok && e.Held {
			var o offer
			_ = json.Unmarshal(find(entries, offerPrefix+name).Value, &o) // a daemon of an earlier release makes none
			offers[name] = o
		}
	}
	return slices.Sorted(maps.Keys(offers)), offers
}

// Members lists the daemons that share out a store's services, those that were killed but have not lapsed among them.
func Members(ctx context.Context, store Store) ([]string, error) {
	entries, err := store.List(ctx, MemberPrefix)
	names, _ := readMembers(entries)
	return names, err
}
