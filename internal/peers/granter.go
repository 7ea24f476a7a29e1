package peers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/pause"
)

// followEvery is how often a daemon that counts quotas takes the granter's counts.
const followEvery = time.Second

// granter is a peer that has said that it grants. Its context ends when another says so.
type granter struct {
	address string
	client  *client.Client
	ctx     context.Context
	replace context.CancelFunc
}

// standing is how this daemon stands with the granter.
type standing struct {
	// granter is the last that was found, nil before the first.
	*granter
	// knows is the newer fields that it said it takes.
	knows []string
	// reached is false from a call that failed until it, or another, says that it grants.
	reached bool
	// missed is why the last look failed, and fault the same if waiting won't mend that.
	missed, fault error
}

// granterState lets one goroutine look for the granter, while any number wait for it.
type granterState struct {
	look pause.Signal

	mu sync.Mutex
	standing
	// changed is closed, and replaced, when a granter is reached, a fault is found, or this daemon begins to grant alone.
	changed chan struct{}
}

func (s *granterState) now() standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.standing
}

func (s *granterState) set(next standing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.granter != nil && s.granter != next.granter {
		s.replace()
	}
	if s.standing = next; next.reached || next.fault != nil {
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

func (s *granterState) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// lose notes that a call found no granter.
func (s *granterState) lose(g *granter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.granter == g && s.reached {
		s.reached = false
		s.look.Raise()
	}
}

// await gives the granter, or a fault, or neither if there is none by some time. With orAlone, this daemon will do while it grants alone.
func (p *Daemon) await(ctx context.Context, until time.Time, orAlone bool) (*granter, error) {
	for s := &p.granter; ; {
		s.mu.Lock()
		now, changed := s.standing, s.changed
		s.mu.Unlock()
		switch {
		case ctx.Err() != nil || !time.Now().Before(until):
			return nil, nil
		case now.reached:
			return now.granter, nil
		case orAlone && p.Alone():
			return &granter{address: p.self, ctx: context.Background()}, nil
		case now.fault != nil:
			return nil, now.fault
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-time.After(time.Until(until)):
		}
	}
}

// followGranter finds the granter whenever it is lost or the roster changes, and keeps up with its counts.
func (p *Daemon) followGranter(ctx context.Context) {
	var checked *roster
	for tries, found := 0, 0; ctx.Err() == nil; tries++ {
		r, was := p.roster.Load(), p.granter.now()
		if r != checked || !was.reached || p.CountsQuotas() && was.address != p.self {
			checked = r
			p.greet(ctx, r, candidate(r, was, tries), was)
		}
		if p.granter.now().reached {
			found = tries
		}
		// A granter that is still there has had its chance to answer: each peer has been asked.
		p.setAlone(ctx, r, r.Problem != "" && r.Term == nil && tries-found > len(r.Peers))
		next := followEvery
		if now := p.granter.now(); !now.reached && now.fault == nil {
			next = retryEvery
		}
		select {
		case <-ctx.Done():
		case <-r.ctx.Done():
		case <-time.After(next):
		case <-p.granter.look:
			pause.Sleep(ctx, retryEvery/4) // a granter that fails each call must not be called in a loop
		}
	}
}

// candidate is the peer to ask whether it grants. Cut off from the registry, a daemon tries all that it knew.
func candidate(r *roster, was standing, tries int) string {
	switch {
	case r.Problem == "" || r.Term != nil || len(r.Peers) == 0:
		return r.Granter
	case was.reached:
		return was.address
	}
	return r.Peers[tries%len(r.Peers)].Address
}

// greet asks a peer whether it grants, and for its counts. It hands over data_dir's first, so no grant through this daemon misses them.
func (p *Daemon) greet(ctx context.Context, r *roster, address string, was standing) {
	if address == "" {
		p.granter.set(standing{granter: was.granter, knows: was.knows})
		return
	}
	hello := greeting{Counts: p.CountsQuotas() && address != p.self}
	for _, peer := range r.Peers {
		if peer.Address == p.self && peer.Member == "" {
			hello.Node = peer.Node
		}
	}
	if !was.reached || was.address != address {
		hello.Earlier = p.earlier
	}
	bounded, cancel := both(ctx, r.ctx, callTimeout)
	defer cancel()
	answer, err := p.ask(bounded, address, message{Greeting: &hello})
	next := standing{granter: was.granter, knows: answer.Knows, reached: true}
	if err == nil && (was.granter == nil || was.address != address) {
		next.granter = &granter{address: address}
		next.ctx, next.replace = context.WithCancel(context.Background())
		next.client, err = client.New(client.Config{Address: p.transport.url(address), Transport: p.transport})
		p.log.Info("found the granter", "address", address)
	}
	switch {
	case err != nil && errors.Is(bounded.Err(), context.Canceled):
		return // the roster has changed
	case err != nil:
		next = standing{granter: was.granter, knows: was.knows, missed: fmt.Errorf("ask the granter at %.300q: %w", address, err)}
		if lasting(err) && address == r.Granter {
			// Its status is not for this daemon's callers: their token, for one, was right.
			if next.fault = errors.New(next.missed.Error()); was.fault == nil {
				p.log.Error("no grant can be had through this daemon", "error", next.fault)
			}
		}
	case hello.Counts:
		p.mirror.save(answer.Counts, granting.Settled{})
		_ = p.Follow(ctx, answer.Counts) // it fails only if the daemon is stopping
	}
	p.granter.set(next)
}

// lasting reports whether a call failed for a reason that no takeover will mend.
func lasting(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, wrongScheme := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || wrongScheme || errors.Is(err, errNotAllowed) || errors.Is(err, http.ErrSchemeMismatch) || !absent(err)
}

// absent reports whether a call found no granter, and not its answer.
func absent(err error) bool {
	if failure, ok := errors.AsType[*client.Failure](err); ok {
		return failure.StatusCode == http.StatusMisdirectedRequest || failure.StatusCode == http.StatusTooManyRequests
	}
	return true
}
