// Package core joins the parts that decide: quotas, routing, granting and the schedule of probes. It has no
// I/O, clock or goroutine, so the daemon and the simulation run the same code: events go in, and work comes out of Tick.
package core

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/routing"
	"github.com/capsync/capsync/internal/schedule"
	"github.com/capsync/capsync/internal/timetable"
)

// Core decides for all the pools of one daemon. It is not safe for concurrent use.
type Core struct {
	Book    quota.Book
	Granter granting.Granter

	pools     map[*quota.Pool]*Pool
	pacers    map[*quota.Account]*schedule.Pacer
	decisions timetable.Table[*Pool]
	// changed holds the accounts that have had news since the last Tick.
	changed map[*quota.Account]bool
}

// New makes a core that begins to grant now.
func New(now time.Time) *Core {
	c := &Core{pools: map[*quota.Pool]*Pool{}, pacers: map[*quota.Account]*schedule.Pacer{}, changed: map[*quota.Account]bool{}}
	c.Granter.Begin(now)
	return c
}

// Pool is one service of one registry.
type Pool struct {
	*quota.Pool
	Routing *routing.Pool
	Grants  *granting.Service

	core *Core
	slot timetable.Slot[*Pool]
	// notBefore puts off its decisions.
	notBefore time.Time
}

// NewPool makes an empty pool. It decides nothing until it has its overrides, or until some time.
// Deciding without them would lift one for a moment at each restart.
func (c *Core) NewPool(registry, service string, overridesBy time.Time) *Pool {
	quotas := c.Book.NewPool(registry, service)
	p := &Pool{Pool: quotas, Routing: routing.NewPool(quotas), Grants: c.Granter.NewService(quotas), core: c, notBefore: overridesBy}
	p.slot.Value, c.pools[quotas] = p, p
	return p
}

// Sync takes one consistent view of the whole pool.
func (p *Pool) Sync(view []guard.Instance, now time.Time) {
	c, accounts := p.core, make(map[*quota.Account]bool, len(view))
	note := func() {
		for _, in := range p.Instances {
			accounts[in.Account] = true
		}
	}
	note()
	p.Pool.Sync(view, now)
	note()
	delete(accounts, nil)
	for a := range accounts {
		if len(a.Instances) == 0 {
			delete(c.pacers, a)
			delete(c.changed, a)
			continue
		}
		if c.pacers[a] == nil {
			c.pacers[a] = &schedule.Pacer{Account: a}
		}
		c.pacers[a].Choose()
	}
	p.Routing.Sync(now)
	p.Grants.Sync(now)
	p.plan(now)
}

// Close forgets a pool that is empty, and whose callers have been answered.
func (p *Pool) Close() {
	p.slot.Leave()
	p.Grants.Close()
	delete(p.core.pools, p.Pool)
}

// SetOverrides replaces the overrides of this service.
func (p *Pool) SetOverrides(overrides []guard.Override, now time.Time) {
	if len(overrides)+len(p.Overrides) > 0 {
		p.Routing.Invalidate()
		p.Grants.Wake(now)
	}
	p.Overrides, p.notBefore = overrides, time.Time{}
	p.plan(now)
}

func (p *Pool) plan(now time.Time) {
	due := p.Routing.Due(now)
	if !due.IsZero() {
		due = timetable.Latest(due, p.notBefore)
	}
	p.core.decisions.Set(&p.slot, due)
}

// Pacer plans the probes of an account. It is nil for one that no instance draws on.
func (c *Core) Pacer(a *quota.Account) *schedule.Pacer { return c.pacers[a] }

// Recounted has every pool judged again, after the counts were replaced.
func (c *Core) Recounted(now time.Time) {
	for _, p := range c.pools {
		if p.Counted() {
			p.Routing.Invalidate()
			p.Grants.Wake(now)
			p.plan(now)
		}
	}
}

// Decision is a pool that has been decided again, with the records to publish.
type Decision struct {
	Pool    *quota.Pool
	Changes []routing.Change
}

// Work is what has come of the events since the last Tick.
type Work struct {
	Decisions []Decision
	// Changed holds the accounts whose figures or probes may have changed.
	Changed []*quota.Account
	// Answered and Blocked are as in granting.Work.
	Answered, Blocked []*granting.Request
}

// Due is when Tick must next be called, and the zero time if nothing is pending.
func (c *Core) Due(now time.Time) time.Time {
	if len(c.changed) > 0 {
		return now
	}
	return timetable.Earliest(c.decisions.Next(), c.Granter.Due(now))
}

// Tick does all that is due.
func (c *Core) Tick(now time.Time) Work {
	granted := c.Granter.Tick(now)
	work := Work{Answered: granted.Answered, Blocked: granted.Blocked}
	for _, in := range granted.Unseen {
		if in.Account != nil {
			c.pacers[in.Account].Spent(now)
		}
	}
	for _, in := range granted.Spent {
		if in.Pool.Counted() {
			c.noteSpent(in, now)
		}
	}
	for a := range c.changed {
		work.Changed = append(work.Changed, a)
		for _, in := range a.Instances {
			p := c.pools[in.Pool]
			p.Routing.Recheck(in.Key, now)
			p.Grants.Wake(now)
			p.wantProbe(in)
			p.plan(now)
		}
	}
	clear(c.changed)
	for p, ok := c.decisions.Take(now); ok; p, ok = c.decisions.Take(now) {
		work.Decisions = append(work.Decisions, Decision{p.Pool, p.Routing.Decide(now)})
		for _, in := range p.Instances {
			if p.wantProbe(in) {
				work.Changed = append(work.Changed, in.Account)
			}
		}
		// What a decision itself makes due can wait a moment, so that no pool holds up the rest.
		p.plan(now)
		if due := p.slot.Due(); !due.IsZero() && !due.After(now) {
			c.decisions.Set(&p.slot, now.Add(time.Millisecond))
		}
	}
	return work
}

// wantProbe passes on the routing's wish for an early probe, and reports whether that is news.
func (p *Pool) wantProbe(in *quota.Instance) bool {
	at := p.Routing.ProbeWanted(in.Key)
	return !at.IsZero() && p.core.pacers[in.Account].Want(at)
}

// noteSpent has all judged again that draw on the counts that an instance has spent of.
func (c *Core) noteSpent(in *quota.Instance, now time.Time) {
	if in.Account != nil {
		for _, a := range in.Account.Siblings() {
			c.changed[a] = true
		}
	}
	if p := c.pools[in.Pool]; p != nil && p.CountedWhole() {
		p.Routing.Invalidate()
		p.plan(now)
	}
}
