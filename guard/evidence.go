package guard

import (
	"slices"
	"time"
)

// evidence is what counts about one instance at one time.
type evidence struct {
	quotas []*quota
	// binding is the quota with the least headroom. It is nil if there is none, as is refusal.
	binding *quota
	refusal *refusal
	// expires is when the first part of it stops counting.
	expires time.Time
	// vouches is false if it can only speak against the instance, as a count can while no reports come.
	vouches bool
	// changes rises with each change of its quotas that came with no reading.
	changes uint64
}

func (m *member) evidence(now time.Time) evidence {
	a, f := m.account, &m.account.refusal
	if m.unavailable.fresh(now) {
		f = m.unavailable
	}
	measured := a.evidence(f, now)
	if len(a.ledger.counts) == 0 && m.pool.budgets == nil {
		return measured
	}
	e := evidence{refusal: measured.refusal, expires: measured.expires, vouches: measured.known()}
	for _, q := range m.quotas(now) {
		if q.source == EvidenceCount || slices.Contains(measured.quotas, q) {
			e.add(q)
		}
	}
	// Counts alone vouch only for an instance that has nothing else to show.
	if feedEnds := m.pool.reportedAt.Add(feedLasts); !e.vouches && now.Before(feedEnds) && len(e.quotas) == len(m.quotas(now)) {
		e.vouches, e.expires = true, earliest(e.expires, feedEnds)
	}
	return e
}

// quotas gives the member's counts as they stand now, and the measured quotas that no count stands in for.
func (m *member) quotas(now time.Time) []*quota {
	quotas := slices.Clone(m.account.quotas)
	for _, l := range m.ledgers() {
		for _, c := range l.counts {
			if !c.superseded.IsZero() && m.account.quota(c.Name) != nil {
				continue
			}
			if step, ok := c.refresh(now, m.account.interval()); ok && l == m.account.ledger {
				m.account.learn(m, &c.quota, step)
			}
			quotas = append(slices.DeleteFunc(quotas, func(q *quota) bool { return q.Name == c.Name && l == m.account.ledger }), &c.quota)
		}
	}
	return quotas
}

// evidence is what has been measured.
func (a *Account) evidence(f *refusal, now time.Time) (e evidence) {
	if f.fresh(now) {
		e.refusal, e.expires = f, f.expires
	}
	for _, q := range a.quotas {
		// A figure can't vouch for an instance once a later and lower one has lapsed.
		if q.fresh(now) && !slices.ContainsFunc(a.quotas, func(other *quota) bool {
			return !other.fresh(now) && !other.heldAt.Before(q.heldAt) && other.HeadroomPct() < q.HeadroomPct()
		}) {
			e.add(q)
		}
	}
	e.vouches = e.known()
	return e
}

func (e *evidence) add(q *quota) {
	// Among equals, the one that resets last binds.
	if b := e.binding; b == nil || q.HeadroomPct() < b.HeadroomPct() || q.HeadroomPct() == b.HeadroomPct() && q.gauge.Reset().After(b.gauge.Reset()) {
		e.binding = q
	}
	e.quotas, e.expires, e.changes = append(e.quotas, q), earliest(e.expires, q.expires), e.changes+q.changes
}

func (e evidence) known() bool { return e.refusal != nil || e.binding != nil }

func (e evidence) headroomPct() float64 {
	if e.refusal != nil {
		return 0
	}
	return e.binding.HeadroomPct()
}

// exhausted reports whether the next request would be refused.
func (e evidence) exhausted() bool {
	return e.refusal != nil || e.binding != nil && e.binding.Remaining == 0
}

// nextFit reports whether no request fits now, and when one will: zero if nothing says.
// A full level doesn't count, as it has room again whenever a call ends.
func (e evidence) nextFit() (at time.Time, empty bool) {
	if e.refusal != nil {
		at, empty = e.refusal.until, true
	}
	for _, q := range e.quotas {
		if q.Remaining == 0 && q.limiter != nil && !isLevel(q.Unit) && (e.refusal == nil || e.refusal.until.IsZero() || q.source == EvidenceCount) {
			at, empty = latest(at, q.limiter.Fits(min(1, q.Limit))), true
		}
	}
	return at, empty
}

// refilling reports whether some quota is used up, and each that is has a useful part back within d.
func (e evidence) refilling(d time.Duration) bool {
	return e.binding != nil && e.binding.Remaining == 0 &&
		!slices.ContainsFunc(e.quotas, func(q *quota) bool { return q.Remaining == 0 && !q.refillsWithin(d) })
}

// resetAt is when it says that there is room again, zero if it doesn't say.
func (e evidence) resetAt() time.Time {
	switch {
	case e.refusal != nil:
		return e.refusal.until
	case e.binding != nil:
		return e.binding.gauge.Reset()
	}
	return time.Time{}
}

// source gives the time and the kind of what sets the headroom.
func (e evidence) source() (time.Time, Evidence) {
	if e.refusal != nil {
		return e.refusal.heldAt, e.refusal.source
	}
	return e.binding.heldAt, e.binding.source
}
