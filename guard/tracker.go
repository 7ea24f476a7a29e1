package guard

import (
	"slices"
	"time"
)

const (
	// freshFor is how many probe intervals evidence lasts.
	freshFor = 3
	// pastReset keeps a probe from arriving just before the reset that it is meant to see.
	pastReset = 20 * time.Millisecond
	// freeGap is the least time between probes that spend nothing.
	freeGap = 100 * time.Millisecond
)

// tracker holds the evidence about one instance and paces its probes.
type tracker struct {
	// evidence is the last measured or throttled reading, good until expires.
	evidence Reading
	expires  time.Time
	// trends follows the quotas of the last measured reading, and those that came with refusals since.
	trends []trend

	// probedAt, answered, unknown and detail describe the last probe, whatever it gave.
	probedAt time.Time
	answered bool
	unknown  Reason
	detail   string

	// tier is from the last verified receipt. It outlives the evidence, so that
	// a premium standby does not turn primary when its probe fails.
	tier string

	// inRotation and among are as of now, and since covers the time since the last evidence.
	inRotation bool
	among      int
	since      exposure

	// shortAt is when it became short, zero while it is not. recoveredAt is
	// when it last began to have enough again.
	shortAt, recoveredAt time.Time
}

// adopt takes over from a record that an earlier daemon published.
func (t *tracker) adopt(r *Record, now time.Time) {
	if r.Rank >= RankShort || r.Rank == 0 && r.Routing == Withhold && r.Reason == "" {
		t.shortAt = now.Add(-time.Nanosecond)
	}
	if r.Receipt != "" {
		t.tier = r.Tier
	}
	for _, q := range r.Quotas {
		if q.BurnPerS != nil && len(t.trends) < MaxQuotas && t.trend(q.Name) == nil {
			t.trends = append(t.trends, trend{last: q, burn: *q.BurnPerS, burnAt: r.ObservedAt})
		}
	}
}

func (t *tracker) trend(name string) *trend {
	for i := range t.trends {
		if t.trends[i].last.Name == name {
			return &t.trends[i]
		}
	}
	return nil
}

// expose notes whether the instance gets traffic, and how many share it.
func (t *tracker) expose(inRotation bool, among int) {
	t.inRotation, t.among = inRotation, among
	t.since.served = t.since.served || inRotation
	t.since.rested = t.since.rested || !inRotation
	if inRotation && (t.since.among == 0 || among < t.since.among) {
		t.since.among = among
	}
}

func (t *tracker) observe(r Reading, p *Policy) {
	if err := r.Validate(); err != nil {
		r = Reading{State: Unknown, At: r.At, Answered: r.Answered, Reason: ReasonInvalidReading, Detail: err.Error()}
	}
	elapsed := r.At.Sub(t.probedAt)
	t.probedAt, t.answered, t.unknown, t.detail = r.At, r.Answered, r.Reason, r.Detail
	if r.State != Unknown {
		t.learn(r, p)
	} else if r.Answered && t.evidence.State == Throttled {
		// Some limiters only ever refuse or serve. Being served ends the refusal.
		t.evidence = Reading{}
	}
	for i := range t.trends {
		t.trends[i].charge(elapsed, p)
	}
	if r.State != Unknown {
		interval, _ := t.pace(p)
		t.expires = r.At.Add(freshFor * interval)
		if rest := t.restUntil(p); !rest.IsZero() {
			t.expires = latest(t.expires, rest.Add(interval))
		}
	}
}

func (t *tracker) learn(r Reading, p *Policy) {
	interval, _ := t.pace(p)
	t.trends = slices.DeleteFunc(t.trends, func(tr trend) bool {
		named := slices.ContainsFunc(r.Quotas, func(q Quota) bool { return q.Name == tr.last.Name })
		return !named && (r.State == Measured || len(t.trends)+len(r.Quotas) > MaxQuotas)
	})
	keptOut := !t.shortAt.IsZero() && t.recoveredAt.IsZero()
	for _, q := range r.Quotas {
		if t.trend(q.Name) == nil {
			t.trends = append(t.trends, trend{last: Quota{Name: q.Name}})
		}
		t.trend(q.Name).observe(q, r.At, t.since, interval, keptOut)
	}
	t.evidence, t.since = r, exposure{}
	if r.Receipt != "" {
		t.tier = r.Tier
	}
	t.expose(t.inRotation, t.among)
}

// fresh reports whether there is evidence that still counts.
func (t *tracker) fresh(now time.Time) bool {
	return t.evidence.State != "" && now.Before(t.expires)
}

// exhausted reports whether the next request would be refused.
func (t *tracker) exhausted() bool {
	return t.evidence.State == Throttled || slices.ContainsFunc(t.evidence.Quotas, func(q Quota) bool { return q.Remaining == 0 })
}

// resetAt is when the evidence says that there is room again, zero if it doesn't say.
func (t *tracker) resetAt() time.Time {
	reset := t.evidence.Reset()
	if reset == nil {
		return time.Time{}
	}
	if t.evidence.State == Measured {
		return t.trend(t.evidence.Quotas[Binding(t.evidence.Quotas)].Name).resetAt
	}
	return t.evidence.At.Add(seconds(*reset))
}

// restUntil is when an exhausted instance is next worth a probe, zero if it is not resting.
func (t *tracker) restUntil(p *Policy) time.Time {
	reset := t.resetAt()
	if !t.exhausted() || !reset.After(t.probedAt) {
		return time.Time{}
	}
	return earliest(reset.Add(pastReset), t.evidence.At.Add(p.MaxCooldown))
}

// pace is the steady time between probes, and the least time from the last to the next.
func (t *tracker) pace(p *Policy) (interval, gap time.Duration) {
	interval, gap = p.Interval, p.Interval/soonest
	if p.MaxQuotaPct >= 100 {
		gap = min(gap, freeGap)
	}
	for i := range t.trends {
		steady, wait := t.trends[i].pace(p)
		interval, gap = max(interval, steady), max(gap, wait)
	}
	return interval, gap
}

// Schedule says when an instance may and should be probed.
type Schedule struct {
	// Next is when the next probe is due, and Earliest the soonest that the
	// budget allows one. Both are zero before the first probe.
	Next, Earliest time.Time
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
	interval, gap := t.pace(p)
	s := Schedule{Interval: interval, Stretched: interval > p.Interval}
	if t.probedAt.IsZero() {
		return s
	}
	s.SpendsQuota = slices.ContainsFunc(t.trends, func(tr trend) bool { return tr.spentByProbes(p) })
	s.Earliest = t.probedAt.Add(gap)
	s.Next = t.probedAt.Add(min(interval, max(untilShort, interval/soonest)))
	s.Outdated = t.probedAt.Add(interval)
	if reset := t.resetAt(); reset.After(t.probedAt) {
		s.Outdated = earliest(s.Outdated, reset)
		if !t.shortAt.IsZero() && t.recoveredAt.IsZero() {
			s.Next = earliest(s.Next, latest(reset.Add(pastReset), t.probedAt.Add(interval/soonest)))
		}
	}
	if rest := t.restUntil(p); rest.After(t.probedAt) {
		s.Earliest = latest(s.Earliest, rest)
		s.Next, s.Outdated = rest, rest.Add(-pastReset)
	}
	s.Next = latest(s.Next, s.Earliest)
	return s
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
