package consul

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
)

const (
	sourceWrite = "write "
	// A write that fails once has usually raced with a deregistration, and one that
	// doesn't show, with a re-registration. Only more in a row are a problem.
	maxFailures, maxMisses = 2, 5
	// stopGrace lets a write finish when the daemon stops. Cut off, it could still land, after the cleanup.
	stopGrace = 3 * time.Second
)

// member is one instance of a pool, with what is and should be stored for it.
type member struct {
	pool *pool
	key  guard.Key
	// service is its own spelling of the pool's name, which its stored record keeps.
	service string
	tags    []string
	owns    bool
	// seen is the record that the last read showed, and seenSum stands for its check.
	seen    *guard.Record
	seenSum uint64
	// strays are checks to remove.
	strays []string
	// want is the record to publish, nil until the daemon has given one.
	want    *guard.Record
	wantSum uint64
	// storedSum and storedRouting are what Consul is believed to hold: the later of the last read and the last write.
	storedSum     uint64
	storedRouting guard.Routing

	// queued is true while a write is due, and listed while the member is in the queue of others.
	queued, listed, writing bool
	// wroteAt is the view's clock after the last write, and unconfirmed is true until a later read.
	wroteAt     uint64
	unconfirmed bool
	// failures counts writes in a row that failed, and misses those that worked but did not show.
	failures, misses int
	fault            error
	notBefore        time.Time
}

// observe takes in a read that began at this clock.
func (m *member) observe(s sighting, r role, mode adapters.Mode, clock uint64) {
	m.service, m.tags, m.owns, m.seen, m.seenSum = s.Service, s.Tags, r.owns, s.Record, s.sum
	if mode != adapters.Guard {
		m.want = nil
	}
	if m.writing || m.wroteAt > clock {
		return // the read may be older than the write, which asks for another
	}
	m.strays = nil
	if r.tidies {
		m.strays = slices.DeleteFunc(s.checks, func(id string) bool { return mode == adapters.Guard && id == checkID(s.ID) })
	}
	switch {
	case m.unconfirmed && m.storedSum != s.sum:
		m.miss()
	case m.unconfirmed || m.want == nil:
		m.misses = 0
	}
	m.unconfirmed, m.storedSum, m.storedRouting = false, s.sum, ""
	if s.Record != nil {
		m.storedRouting = s.Record.Routing
	}
	if m.want != nil && m.wantSum == s.sum {
		m.want, m.misses = s.Record, 0 // the same record: keep one copy
	}
	if !m.differs() {
		m.failures = 0
	}
	if m.failures == 0 && m.misses < maxMisses {
		m.fault = nil
	}
}

func (m *member) miss() {
	m.notBefore = time.Now().Add(pause.Delay(m.misses, time.Minute))
	if m.misses++; m.misses >= maxMisses {
		m.fault = fmt.Errorf("the catalog does not show the check of %q as it was written: "+
			"look for sync errors in the agent's log, and leave discard_check_output off and check_output_max_size at %d or more", m.key.ID, maxOutput)
	}
}

func (m *member) differs() bool {
	return len(m.strays) > 0 || m.want != nil && m.wantSum != m.storedSum
}

// change is one write that a mode is to make.
type change struct {
	member  *member
	service string
	key     guard.Key
	claim   claim
	// put is the check to store, if any, and before the routing of the one that it replaces, if any.
	put             *content
	before, routing guard.Routing
	remove          []string
}

func (v *view) publish(r guard.Record) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	var m *member
	if p := v.pools[poolKey(r.Service)]; p != nil {
		m = p.members[r.Key()]
	}
	// The selector is asked afresh: after a reload, the record can come before the next read.
	if m == nil || !v.guards(m) {
		return nil
	}
	check, err := m.render(r)
	if sum := check.sum(); err == nil && (m.want == nil || m.wantSum != sum) {
		m.want, m.wantSum, m.notBefore = &r, sum, time.Time{}
		v.consider(m)
	}
	return err
}

func (m *member) render(r guard.Record) (content, error) {
	r.Service = m.service
	return render(r)
}

func (v *view) guards(m *member) bool {
	return m.owns && v.selector(m.service, m.tags) == adapters.Guard
}

func (v *view) considerAll(p *pool) {
	var first *member
	for _, m := range p.members {
		v.consider(m)
		if m.fault != nil && (first == nil || m.key.String() < first.key.String()) {
			first = m
		}
	}
	if first == nil {
		v.board.fail(sourceWrite+p.name, nil)
	} else {
		v.board.fail(sourceWrite+p.name, first.fault)
	}
}

// consider queues a member whose check is not as it should be.
func (v *view) consider(m *member) {
	if v.dryRun || m.writing || !m.differs() {
		return
	}
	wait := time.Until(m.notBefore)
	if m.queued && (wait > 0 || m.want == nil) {
		return
	}
	// A member can be in the queues twice, as when a new record overtakes a delayed retry. It is taken once.
	m.queued = true
	v.after(wait, func() {
		v.due.push(m, m.storedRouting == guard.Withhold && (m.want == nil || m.want.Routing != guard.Withhold))
		v.pending.Raise()
	})
}

// take gives the next write to make, if there is one. The caller must pass it to finish.
func (v *view) take() (change, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for {
		m := v.due.pop()
		if m == nil {
			return change{}, false
		}
		if !m.queued || m.pool.members[m.key] != m {
			continue
		}
		if m.queued = false; !v.guards(m) {
			m.want = nil
		}
		c := change{member: m, service: m.service, key: m.key, claim: m.pool.claim, before: m.storedRouting, remove: m.strays}
		if m.want != nil && m.wantSum != m.storedSum {
			if put, err := m.render(*m.want); err == nil { // Publish has refused those that don't render
				c.put, c.routing, m.wantSum = &put, m.want.Routing, put.sum()
				c.remove = slices.DeleteFunc(slices.Clone(c.remove), func(id string) bool { return id == checkID(m.key.ID) })
			}
		}
		if m.writing = c.put != nil || len(c.remove) > 0; m.writing {
			v.writing++
			return c, true
		}
	}
}

// finish notes how a write went. Either way the pool is read again: what counts is what Consul holds.
func (v *view) finish(c change, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	m := c.member
	v.clock++
	v.writing--
	m.writing, m.wroteAt = false, v.clock
	if m.pool.members[m.key] != m {
		return
	}
	if err != nil {
		// It may have landed in part, so it is made again unless a read shows that it need not be.
		m.storedSum, m.unconfirmed = 0, false
		m.failures++
		m.notBefore = time.Now().Add(pause.Delay(m.failures, 5*time.Second))
		// A time-out has taken long enough already, and the read that would report it may take as long again.
		if errors.Is(err, context.DeadlineExceeded) {
			v.board.fail(sourceWrite+m.pool.name, err)
			m.fault = err
		} else if m.failures >= maxFailures && !errors.Is(err, errDeposed) {
			m.fault = err
		}
	} else if m.failures, m.strays = 0, nil; c.put != nil {
		m.storedSum, m.storedRouting, m.unconfirmed = c.put.sum(), c.routing, true
	}
	v.markStale(m.pool)
	v.consider(m)
}

// withGrace is a context that ends a little after ctx does.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unlink := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return graced, func() {
		unlink()
		cancel()
	}
}
