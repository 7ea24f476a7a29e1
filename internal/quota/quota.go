package quota

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
)

// leastStep is the least time over which use is measured. Over less, a few requests would look like a flood.
const leastStep = 200 * time.Millisecond

// Quota is one limit: either measured, by the figures in answers, or declared, and then counted.
type Quota struct {
	// Quota is the latest figure, of a request sent at sentAt, which held at HeldAt. A count has no Remaining or reset here.
	guard.Quota
	Source         guard.Evidence
	HeldAt, sentAt time.Time
	// Still is true if nothing but a probe has moved it since the figure before.
	Still bool
	// alias is its name as a unit.
	alias  string
	ledger *ledger
	// count is nil for a measured quota.
	count *count
	// describedBy is what the config says of a measured quota, and zero if it says nothing.
	describedBy guard.DeclaredQuota
	// missed counts the served requests in a row that have left it out.
	missed int
	// upFront counts the figures that have shown calls to be charged as they arrive, less those that have not.
	upFront int

	ownLevel float64
	gauge    limiter.Gauge
	// limiter follows it up to now, and base up to its figure. A measured quota has neither until something is granted.
	limiter, base *limiter.Limiter
	use           use
}

// Of is how much of the quota some amounts take, as guard.Amounts.Spends gives them. They may name it, or its unit.
func (q *Quota) Of(amounts guard.Amounts) float64 {
	if q.alias == q.Unit || guard.IsTokens(q.alias) && guard.IsTokens(q.Unit) {
		return amounts[q.Unit]
	}
	return amounts[q.Unit] + amounts[q.alias]
}

// Counts reports whether a unit is drawn from the quota.
func (q *Quota) Counts(unit string) bool {
	return unit == q.Unit || unit == q.alias || guard.IsTokens(unit) && guard.IsTokens(q.Unit)
}

// IsLevel reports whether it is how full something is, and no allowance over time.
func (q *Quota) IsLevel() bool { return isLevel(q.Unit) }

func isLevel(unit string) bool { return unit == guard.UnitConcurrency || unit == guard.UnitUtilization }

// AllLevels reports whether some quotas have no rate among them. Only then do levels stand for traffic.
func AllLevels(quotas []*Quota) bool {
	return !slices.ContainsFunc(quotas, func(q *Quota) bool { return !q.IsLevel() && !q.OfService() })
}

// IsBudget reports whether it must never be granted twice.
func (q *Quota) IsBudget() bool { return q.count != nil && q.count.IsBudget() }

// OfService reports whether all of a service's instances draw on it.
func (q *Quota) OfService() bool { return q.count != nil && q.count.Budget }

// Left is what its figure says is left, or its count does now.
func (q *Quota) Left(now time.Time) float64 {
	switch {
	case q.count == nil:
		return q.Remaining
	case q.IsLevel():
		return max(0, q.Limit-q.Held(now))
	}
	return max(0, q.limiter.Remaining(now))
}

// LeftPct is Left, as a headroom.
func (q *Quota) LeftPct(now time.Time) float64 {
	return guard.Quota{Limit: q.Limit, Remaining: q.Left(now)}.HeadroomPct()
}

// Figure is the quota as a record shows it.
func (q *Quota) Figure(now time.Time) guard.Quota {
	figure := q.Quota
	figure.Remaining = q.Left(now)
	if q.count != nil && q.limiter.Kind == limiter.Calendar && figure.Remaining < q.Limit {
		figure.ResetS = new(q.limiter.Fits(q.Limit, now).Sub(now).Seconds())
	}
	return figure
}

// Reset is the best statement of its next reset, or the zero time.
func (q *Quota) Reset() time.Time { return q.gauge.Reset() }

// RefillGuessed reports whether it may refill sooner than its limiter says: it has shown no window, and states no reset beyond what may be rounding.
func (q *Quota) RefillGuessed(now time.Time) bool {
	return q.count == nil && !q.IsLevel() && !q.gauge.WindowShown() && (!q.Reset().After(now) || *q.ResetS <= limiter.Rounding.Seconds())
}

// Uncharged reports whether a real call's own answer shows no tokens used, as where they are charged
// only when they are made. Such a figure tells of no refill and no new window.
func (q *Quota) Uncharged() bool {
	return q.Source == guard.EvidenceReport && guard.IsTokens(q.Unit) && q.Remaining >= q.Limit
}

// Gradual reports whether it refills all the time, and not at its reset.
func (q *Quota) Gradual() bool {
	return q.gauge.Kind() == limiter.Bucket || q.gauge.Kind() == limiter.Sliding
}

// Limiter is the quota from its figure on, less what has been granted since. The caller must not change it.
func (q *Quota) Limiter() *limiter.Limiter {
	if q.limiter != nil {
		return q.limiter
	}
	l := &limiter.Limiter{}
	l.Correct(q.gauge.Shape(q.figure()), q.used(), 0, q.HeldAt)
	return l
}

// used is what its figure shows as taken. A level shows the grants that were open then, and those count as held.
func (q *Quota) used() float64 { return max(0, q.Limit-q.Remaining-q.ownLevel) }

func (q *Quota) figure() limiter.Figure {
	return limiter.Figure{At: q.HeldAt, Limit: q.Limit, Remaining: q.Remaining, ResetS: q.ResetS, WindowS: q.WindowS}
}

// standsInFor reports whether a measured quota is a truer account of a count of its name.
func (q *Quota) standsInFor(c *Quota) bool {
	return !c.IsLevel() && q.describedBy.Equal(c.count.DeclaredQuota)
}

// isOf reports whether a figure is of a quota that the config declares. With another limit or window it is a second quota of that name.
func (q *Quota) isOf(d guard.DeclaredQuota, figure guard.Quota) bool {
	if d.Name != figure.Name || d.Budget || d.Limit == 0 {
		return d.Name == figure.Name && !d.Budget
	}
	longest := (d.Window + 2*limiter.Rounding).Seconds()
	return figure.Limit == d.Limit && (figure.WindowS == nil || *figure.WindowS == d.Window.Seconds()) &&
		(figure.ResetS == nil || *figure.ResetS <= longest || figure.Remaining <= 0) && (q.describedBy.Equal(d) || q.gauge.WindowS() <= longest)
}

// outdates reports whether the figure in hand is truer than one that has just come.
func (q *Quota) outdates(figure guard.Quota, r guard.Reading) bool {
	sent, rises := r.Sent(), figure.Remaining > q.Remaining && figure.Limit == q.Limit
	switch {
	case sent.Before(q.sentAt):
		return true
	case !r.Reported || !rises:
		return false
	case !r.SentAt.IsZero():
		return sent.Equal(q.sentAt)
	}
	// It doesn't say how old it is. Before the reset, no limiter gives back faster than a bucket.
	reset := q.Reset().Add(-limiter.Rounding)
	return r.At.Before(reset) && r.At.Sub(q.HeldAt) < FeedLasts &&
		figure.Remaining-q.Remaining > 1+(q.Limit-q.Remaining)*r.At.Sub(q.HeldAt).Seconds()/reset.Sub(q.HeldAt).Seconds()
}

// take makes a figure the latest, as the config describes its quota.
func (q *Quota) take(figure guard.Quota, r guard.Reading, p *guard.Policy, requestsPerS float64) {
	var d guard.DeclaredQuota
	if i := slices.IndexFunc(p.Quotas, func(d guard.DeclaredQuota) bool { return q.isOf(d, figure) }); i >= 0 {
		d = p.Quotas[i]
	}
	q.describedBy, figure.Unit = d, cmp.Or(d.Unit, figure.Unit)
	if d.Window > 0 {
		figure.WindowS = new(d.Window.Seconds())
	}
	q.gauge.Declared = kindOf(d.Limiter)
	if isLevel(figure.Unit) {
		q.gauge.Declared, q.ownLevel = limiter.Level, q.ledger.held[figure.Unit]
	}
	q.Still = figure.Limit == q.Limit && figure.Remaining <= q.Remaining && figure.Remaining >= q.Remaining-1
	q.Quota, q.sentAt, q.HeldAt, q.Source, q.missed = figure, r.Sent(), r.Held(), r.Source(), 0
	// A probe that came early, as for a caller, must not make a burst look like the traffic.
	span := leastStep
	if !r.Reported {
		span = max(span, p.Interval*3/4)
	}
	if step, ok := q.gauge.Observe(q.figure(), span); ok {
		q.measure(step, requestsPerS)
	}
}

func kindOf(k guard.LimiterKind) limiter.Kind {
	switch k {
	case guard.FixedWindow:
		return limiter.Fixed
	case guard.SlidingWindow:
		return limiter.Sliding
	case guard.TokenBucket:
		return limiter.Bucket
	}
	return limiter.Assumed
}
