package core

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
)

// valid takes a reading with a figure out of range for unknown.
func valid(r guard.Reading) guard.Reading {
	if err := r.Validate(); err != nil {
		return guard.Reading{State: guard.Unknown, At: r.At, Reported: r.Reported, Answered: r.Answered, Reason: guard.ReasonInvalidReading, Detail: err.Error()}
	}
	return r
}

// Probed takes the reading of a probe, for all that share the instance's account.
func (p *Pool) Probed(k guard.Key, r guard.Reading) {
	in := p.Instance(k)
	if in == nil || in.Account == nil || r.At.Before(p.core.pacers[in.Account].ProbedAt()) {
		return
	}
	r = valid(r)
	in.Read(r)
	p.core.pacers[in.Account].Probed(in, r)
	p.core.changed[in.Account] = true
	p.Routing.Probed(k)
}

// Reported takes what some calls to one instance said.
func (p *Pool) Reported(k guard.Key, calls *Calls, now time.Time) {
	in := p.Instance(k)
	if in == nil || in.Account == nil {
		return
	}
	if len(calls.ungranted) > 0 {
		in.Spend(calls.ungranted, calls.SentAt, now)
		p.core.noteSpent(in, now)
	}
	for _, r := range calls.readings {
		r = valid(r)
		in.Read(r)
		p.core.pacers[in.Account].Reported(r)
		in.Learn(r, calls.granted, now)
	}
	in.Count(calls.Tally, calls.used, now)
	for _, c := range calls.outcomes {
		p.Grants.Hear(k, c.health, c.sentAt, now)
	}
	p.core.changed[in.Account] = true
}

// Settle takes the report on a reservation that the granter has Reserved. It gives the call's
// instance, which is nil if that is gone, or if the report says nothing of it, as a later one doesn't.
func (c *Core) Settle(id string, call granting.Call, now time.Time) (*quota.Instance, *Calls) {
	service, key, _, reported, _ := c.Granter.Reserved(id)
	calls := &Calls{granted: c.Granter.Granted(id)}
	if !call.Open {
		c.Granter.Settle(id, call, now)
	} else if !c.Granter.Renew(id, call, now) {
		call.Reading = guard.Reading{State: guard.Unknown}
	}
	in := service.Successor(key)
	if in == nil || reported || call.Unsent && call.Inconclusive {
		return nil, nil
	}
	call.Used = call.Used.Spends(nil)
	calls.add(call)
	c.pools[in.Pool].Reported(in.Key, calls, now)
	return in, calls
}
