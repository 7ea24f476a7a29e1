package guard

import (
	"math"
	"time"
)

const (
	never = time.Duration(math.MaxInt64)
	// leastThreshold keeps an exhausted instance short when min_headroom_pct is 0.
	leastThreshold = 0.1
	// unprovenPct is the highest that inherited traffic may push a standby's threshold
	// when no primary is left to measure it. A past burst must not keep out a
	// standby that is more than half free.
	unprovenPct = 50
)

// assessment is how one instance stands by itself, before its pool has a say.
type assessment struct {
	// known is true when there is fresh evidence, and only then is there a headroom.
	known                         bool
	headroom, threshold, estimate float64
	// capped is true when the threshold should be higher than it can be.
	capped bool
	// exhausted is true when it is below the threshold and the next request would be refused.
	exhausted bool
	// untilShort is how long after the reading the headroom meets the threshold.
	untilShort time.Duration
	// wake is when the assessment changes even with no new reading.
	wake time.Time
}

func (a assessment) below() bool { return a.known && a.headroom < a.threshold }

func (a assessment) verdict() Verdict {
	switch {
	case !a.known:
		return LivenessOnly
	case a.below():
		return InsufficientHeadroom
	}
	return CapacityVerified
}

// inheritance is the traffic that an idle standby would take over, per second by unit.
type inheritance struct {
	perS Amounts
	// measuredAt is the latest measurement behind it, zero if no primary can make another.
	measuredAt time.Time
}

// assess judges the evidence, and moves the instance into or out of being short.
func (t *tracker) assess(p *Policy, tier string, inherit inheritance, now time.Time) assessment {
	a := assessment{threshold: p.minHeadroom(tier), untilShort: never}
	if t.fresh(now) {
		t.forecast(&a, p, inherit, now)
		a.wake = t.expires
		// Only a new reading clears an instance. Else the return of peers, which
		// lowers the threshold, could swing a pool back and forth between probes.
		if a.threshold < t.failed.threshold {
			a.threshold, a.estimate = t.failed.threshold, t.failed.estimate
		}
	}
	switch {
	case a.below():
		a.exhausted, t.recoveredAt = t.exhausted(), time.Time{}
		t.short, t.failed.threshold, t.failed.estimate = true, a.threshold, a.estimate
	case !t.short:
	case !a.known && (t.evidence.State != "" || !t.answered):
		t.short, t.recoveredAt = false, time.Time{} // being short rested on evidence that is gone
	default:
		if t.recoveredAt.IsZero() {
			t.recoveredAt = now
		}
		if back := t.recoveredAt.Add(p.Hold); now.Before(back) {
			a.wake = earliest(a.wake, back)
		} else {
			t.short, t.recoveredAt = false, time.Time{}
			return t.assess(p, tier, inherit, now) // without the margin
		}
	}
	if t.short {
		a.untilShort = never
	}
	return a
}

// forecast sets the headroom and raises the threshold by the traffic to expect.
//
// Each quota has its own bar, but a manifest has one headroom and one
// threshold. So a quota's bar is lowered by its lead over the binding quota,
// and the highest result is the threshold: the headroom is below it exactly
// when some quota is below its own bar.
func (t *tracker) forecast(a *assessment, p *Policy, inherit inheritance, now time.Time) {
	a.known, a.headroom = true, *t.evidence.HeadroomPct()
	reserve, base := a.threshold, a.threshold
	// The reading that makes an instance short is judged by the bar that it failed, with no margin.
	if t.short && t.readWhileShort {
		base += p.RecoverMarginPct
	}
	a.threshold = 0
	if t.evidence.State == Throttled {
		a.threshold = min(base, highestPct)
	}
	if t.exhausted() {
		a.threshold = max(a.threshold, leastThreshold)
	}
	interval := t.pace(p).interval
	horizon := interval + p.ClientLag
	for _, q := range t.evidence.Quotas {
		tr := t.trend(q.Name)
		burn := tr.burnAmong(t.among)
		estimate := tr.estimatePct(burn, horizon)
		if perS, ok := inherit.perS[q.Unit]; ok {
			inherited := tr.estimatePct(perS-tr.refillPerS(), horizon)
			if now.Sub(inherit.measuredAt) > freshFor*interval {
				inherited = min(inherited, unprovenPct-base)
			}
			estimate = max(estimate, inherited)
		}
		lead, ceiling := q.HeadroomPct()-a.headroom, max(tr.capPct(p, interval), min(reserve, highestPct))
		bar := min(base+estimate, ceiling)
		a.capped = a.capped || estimate > 0 && base+estimate > ceiling
		a.estimate = max(a.estimate, estimate-lead)
		a.threshold = max(a.threshold, bar-lead)
		if burn > 0 && t.inRotation {
			a.untilShort = min(a.untilShort, seconds(max(0, q.HeadroomPct()-bar)/100*q.Limit/burn))
		}
	}
}
