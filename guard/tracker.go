package guard

import (
	"slices"
	"time"
)

// freshFor is how many probe intervals evidence lasts.
const freshFor = 3

// tracker holds the evidence about one instance.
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

	rotation

	// short lasts from when the headroom is below the threshold until the hold,
	// which runs from recoveredAt, is over. readWhileShort is its value when the evidence came.
	short, readWhileShort bool
	recoveredAt           time.Time
	// failed is the highest bar that the evidence has failed to clear.
	failed struct{ threshold, estimate float64 }
}

// adopt takes over from a record that an earlier daemon published.
func (t *tracker) adopt(r *Record) {
	if r.Receipt != "" {
		t.tier = r.Tier
	}
	// A record is of the last change, however long ago. Its estimate is worth
	// keeping only where it may be what keeps the instance out.
	t.short = r.Rank >= RankShort || r.Rank == 0 && r.Routing == Withhold && r.Reason == ""
	for _, q := range r.Quotas {
		if t.short && q.BurnPerS != nil && len(t.trends) < MaxQuotas && t.trend(q.Name) == nil {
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
		interval := t.pace(p).interval
		t.expires = r.At.Add(freshFor * interval)
		if rest := t.restUntil(p); !rest.IsZero() {
			t.expires = latest(t.expires, rest.Add(interval))
		}
		if t.exhausted() {
			t.expires = earliest(t.expires, r.At.Add(p.cooldown()+freshFor*p.Interval))
		}
	}
}

func (t *tracker) learn(r Reading, p *Policy) {
	interval := t.pace(p).interval
	t.trends = slices.DeleteFunc(t.trends, func(tr trend) bool {
		named := slices.ContainsFunc(r.Quotas, func(q Quota) bool { return q.Name == tr.last.Name })
		return !named && (r.State == Measured || len(t.trends)+len(r.Quotas) > MaxQuotas)
	})
	keptOut := t.short && t.recoveredAt.IsZero()
	for _, q := range r.Quotas {
		if t.trend(q.Name) == nil {
			t.trends = append(t.trends, trend{last: Quota{Name: q.Name}})
		}
		t.trend(q.Name).observe(q, r.At, t.since, interval, keptOut)
	}
	t.evidence, t.failed.threshold, t.readWhileShort = r, 0, t.short
	if r.Receipt != "" {
		t.tier = r.Tier
	}
	t.restart(r.At)
}

// fresh reports whether there is evidence that still counts.
func (t *tracker) fresh(now time.Time) bool {
	return t.evidence.State != "" && now.Before(t.expires)
}

// exhausted reports whether the next request would be refused.
func (t *tracker) exhausted() bool {
	return t.evidence.State == Throttled || slices.ContainsFunc(t.evidence.Quotas, func(q Quota) bool { return q.Remaining == 0 })
}

// refilling reports whether every quota that is used up has a useful part back within one interval.
func (t *tracker) refilling(p *Policy) bool {
	found := false
	for _, q := range t.evidence.Quotas {
		if q.Remaining == 0 {
			if found = true; !t.trend(q.Name).refillsWithin(p.Interval) {
				return false
			}
		}
	}
	return found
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
