package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

// rosterEvery bounds how long an outage, or a change that the watch lost, goes unnoticed.
const rosterEvery = 5 * time.Second

// Election is one daemon's part in choosing the one that grants. Each daemon lists itself in a key
// that ends with its session, and the granter is the listed daemon that the term's key names.
type Election struct {
	Store Store
	// MaxState is the most bytes that a term can store.
	MaxState int
	// DryRun only watches.
	DryRun bool
	// OwnsHost is true if the daemon owns the instances of its session's host.
	OwnsHost bool
	// Member is the daemon's name among those that share out the services.
	Member *Name
}

// Name carries a member's name from its Share to its Election. The zero value is empty.
type Name struct {
	mu      sync.Mutex
	name    string
	renamed func()
}

func (n *Name) set(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.name = name
	if n.renamed != nil {
		n.renamed()
	}
}

// get gives the name, and has the next set call renamed.
func (n *Name) get(renamed func()) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.renamed = renamed
	return n.name
}

// campaign is one call of Campaign.
type campaign struct {
	*Election
	presence
	address string
	// claimed is the last claim that was sent, until its term begins.
	claimed string
	// vacant is the index of the last claim that was found to have ended, and vacantSince is when.
	vacant      uint64
	vacantSince time.Time

	// mu guards the rest, and is held while tell runs.
	mu        sync.Mutex
	tell      func(adapters.Roster)
	told      *adapters.Roster
	seen      snapshot
	term      *term
	stepFault error
}

// Campaign implements adapters.Elector.
func (e *Election) Campaign(ctx context.Context, address string, changed func(adapters.Roster)) {
	c := &campaign{Election: e, address: address, tell: changed}
	// A fifth of the TTL is the margin for clocks that run apart, and for a grant under way.
	c.presence = presence{store: e.Store, trustFor: e.Store.TTL() * 4 / 5, wake: pause.NewSignal(), changed: func() {
		c.update(func() {})
		c.wake.Raise()
	}}
	c.update(func() {})
	c.follow(ctx, func(ctx context.Context) (time.Duration, error) {
		rest, err := c.step(ctx)
		if ctx.Err() == nil {
			c.update(func() { c.stepFault = err })
		}
		return rest, err
	}, rosterPrefix)
}

// step reads the keys, does the one thing that they call for, and says when to read them next.
func (c *campaign) step(ctx context.Context) (rest time.Duration, err error) {
	want := listing{V: formatVersion, Address: c.address, Member: c.Member.get(c.wake.Raise)}
	entries, err := c.store.List(ctx, rosterPrefix)
	if err != nil {
		return 0, err
	}
	seen, l := newSnapshot(entries), c.life
	var own Entry
	if l != nil {
		own = find(entries, peerKey(l))
		if c.OwnsHost {
			want.Node = l.Host()
		}
	}
	var granting bool
	c.update(func() {
		c.seen = seen
		if c.term != nil && (!own.Held || seen.term.Modified != c.term.fence.Modified) {
			c.term.ended.Store(true)
		}
		if own.Held && c.claimed != "" && c.claimed == seen.claim.Term && seen.claim.Session == l.ID() {
			c.claimed, c.term = "", &term{election: c.Election, session: l, trust: l.trust.Load(), fence: seen.term, storing: make(chan struct{}, 1)}
		}
		granting = c.term != nil && c.term.Valid()
	})
	if c.DryRun {
		return rosterEvery, nil
	}
	if settled, err := c.stay(ctx, entries, Entry{Key: own.Key, Value: encode(want)}); !settled {
		return 0, err
	}
	if _, stands := seen.sessions[seen.claim.Session]; granting || !l.trusted() || stands && seen.claim.Session != l.ID() {
		return rosterEvery, nil
	}
	return c.claim(ctx, seen)
}

func peerKey(s Session) string { return peerPrefix + s.ID() }

func encode[T listing | claim | offer](value T) []byte {
	encoded, _ := json.Marshal(value) // they hold only strings and numbers
	return encoded
}

// claim stands for the term after the one seen. The next step shows who has it, even if the answer is lost.
func (c *campaign) claim(ctx context.Context, seen snapshot) (rest time.Duration, err error) {
	if c.vacant != seen.term.Modified {
		c.vacant, c.vacantSince = seen.term.Modified, time.Now()
	}
	// A granter whose session was taken from it may not know, and trusts it for up to a TTL more.
	if wait := c.store.TTL() - time.Since(c.vacantSince); wait > 0 && seen.claim.Host != "" {
		if early, err := c.store.EndedEarly(ctx, seen.claim.Host, seen.term.Modified); early || err != nil {
			return wait, err
		}
	}
	l := c.life
	c.claimed = cmp.Or(c.claimed, rand.Text())
	err = l.Put(ctx, termKey, encode(claim{V: formatVersion, Term: c.claimed, Session: l.ID(), Host: l.Host()}), peerKey(l), seen.term)
	if errors.Is(err, ErrChanged) {
		return 0, nil
	}
	return 0, err
}

// update makes a change under the lock, and tells the roster if that is now different.
func (c *campaign) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	if c.term != nil && !c.term.Valid() {
		c.term = nil
		c.wake.Raise()
	}
	r := c.seen.roster(c.address)
	if c.term != nil {
		r.Granter, r.Term = c.address, c.term
	}
	if fault := c.problem(c.stepFault); fault != nil {
		r.Problem = fault.Error()
	} else if c.seen.shared(c.address) {
		r.Problem = fmt.Sprintf("another daemon is listed at %s: unless it was killed just now, give each its own advertise address", c.address)
	}
	if old := c.told; old == nil || old.Granter != r.Granter || old.Term != r.Term || old.Problem != r.Problem || !slices.Equal(old.Peers, r.Peers) {
		c.told = new(r)
		r.Peers = slices.Clone(r.Peers)
		c.tell(r)
	}
}
