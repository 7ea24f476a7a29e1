package guard

import (
	"slices"
	"time"
)

const (
	// pastReset keeps a probe from arriving just before the reset that it is meant to see.
	pastReset = 20 * time.Millisecond
	// leastGap is the least time between probes, unless the interval is shorter still.
	leastGap = 100 * time.Millisecond
)

// Schedule says when an instance may and should be probed.
type Schedule struct {
	// Next is when the next probe is due, and Earliest the soonest that the
	// budget allows one. Both are zero before the first probe.
	Next, Earliest time.Time
	// Advance is the soonest that the next probe may be brought forward to.
	// That adds no probe: the one after it waits the longer.
	Advance time.Time
	// Interval is the steady time between probes. It is Stretched when the
	// budget made it longer than the policy's.
	Interval  time.Duration
	Stretched bool
	// SpendsQuota is true when a probe counts against a request quota.
	SpendsQuota bool
	// Outdated is when the last reading stops being good enough to place a task on.
	Outdated time.Time
}

// schedule paces the probes, given how long the instance has until it is short.
func (t *tracker) schedule(p *Policy, untilShort time.Duration) Schedule {
	pace := t.pace(p)
	interval := pace.interval
	s := Schedule{Interval: interval, Stretched: interval > p.Interval}
	if t.probedAt.IsZero() {
		return s
	}
	s.SpendsQuota = slices.ContainsFunc(t.trends, func(tr trend) bool { return tr.spentByProbes(p) })
	s.Earliest, s.Advance = t.probedAt.Add(pace.gap), t.probedAt.Add(pace.advance)
	s.Next = t.probedAt.Add(min(interval, max(untilShort, interval/soonest)))
	s.Outdated = t.probedAt.Add(interval)
	if reset := t.resetAt(); reset.After(t.probedAt) {
		s.Outdated = earliest(s.Outdated, reset)
		if t.short && t.recoveredAt.IsZero() {
			s.Next = earliest(s.Next, latest(reset.Add(pastReset), t.probedAt.Add(interval/soonest)))
		}
	}
	if rest := t.restUntil(p); rest.After(t.probedAt) {
		s.Earliest, s.Advance = latest(s.Earliest, rest), latest(s.Advance, rest)
		s.Next, s.Outdated = rest, rest.Add(-pastReset)
	}
	s.Next = latest(s.Next, s.Earliest)
	// Not even the budget keeps an exhausted instance unprobed for longer: a refused probe spends nothing.
	if limit := t.probedAt.Add(p.cooldown()); t.exhausted() && t.expires.After(t.probedAt) {
		s.Next, s.Earliest, s.Advance = earliest(s.Next, limit), earliest(s.Earliest, limit), earliest(s.Advance, limit)
	}
	return s
}

// pace is the policy's spacing of probes, widened by the tightest budget.
func (t *tracker) pace(p *Policy) pace {
	all := pace{interval: p.Interval, gap: p.Interval / soonest, advance: min(p.Interval/soonest, leastGap)}
	if p.MaxQuotaPct >= 100 {
		all.gap = all.advance
	}
	for i := range t.trends {
		one := t.trends[i].pace(p)
		all = pace{max(all.interval, one.interval), max(all.gap, one.gap), max(all.advance, one.advance)}
	}
	return all
}

// restUntil is when an exhausted instance is next worth a probe, zero if it is not resting.
func (t *tracker) restUntil(p *Policy) time.Time {
	reset := t.resetAt()
	if !t.exhausted() || !reset.After(t.probedAt) || t.evidence.State == Measured && t.refilling(p) {
		return time.Time{}
	}
	return earliest(reset.Add(pastReset), t.evidence.At.Add(p.cooldown()))
}
