package guard

import (
	"math"
	"time"
)

const (
	// rounding is how far off a stated reset can be: most are whole seconds.
	rounding = time.Second
	// memory is how many probe intervals a falling burn rate takes to be mostly believed.
	memory = 3
	// patience is how many readings an estimate keeps an instance out with no
	// refill in sight, before it fades for want of proof.
	// burstPatience is the same for an estimate that rests on one reading.
	patience, burstPatience = 60, 10
	// refilledPct is the rise in headroom that counts as a refill and not as noise.
	refilledPct = 5
)

// trend is what successive readings have shown about one quota.
type trend struct {
	last    Quota
	at      time.Time
	resetAt time.Time

	// burn is per second and net of refill, as measured at burnAt while among instances served.
	burn   float64
	burnAt time.Time
	among  int
	refill float64
	// burst is true when burn leapt at its last measurement, and nothing has borne it out.
	burst bool

	// A bucket's reset is the time until it is full, which recedes as it is used.
	// A gradual quota, such as a sliding window, is not restored at its reset.
	// Neither reset ends the burn.
	bucket, gradual bool
	// longest is the least that the window can be, in seconds.
	longest float64

	// falls counts the readings since the remainder last did not fall, at fallsFrom.
	falls     int
	fallsFrom time.Time
	// lowPct and rests are the least headroom, and the readings, since it was last in rotation.
	lowPct float64
	rests  int

	// owed is how many probes the budget has yet to pay off, and paysPerS how fast it does.
	owed, paysPerS float64
}

// observe learns from the next reading of the quota. keptOut says that the
// instance is short, so that an estimate may be what keeps it out.
func (t *trend) observe(q Quota, at time.Time, e exposure, interval time.Duration, keptOut bool) {
	if t.at.IsZero() || q.Limit != t.last.Limit {
		t.longest, t.falls, t.fallsFrom, t.lowPct = 0, 0, at, q.HeadroomPct()
	} else if at.After(t.at) {
		t.learnShape(q, at)
		t.learnRates(q, at, e, interval, keptOut)
	}
	t.noteReset(q, at)
	t.last, t.at = q, at
}

// continuous reports whether the quota refills all the time, and not at its reset.
func (t *trend) continuous() bool { return t.bucket || t.gradual }

// refillsWithin reports whether a hundredth of the quota, and at least one unit, comes back in d.
func (t *trend) refillsWithin(d time.Duration) bool {
	window := valueOr(t.last.WindowS, t.longest)
	return t.continuous() && d.Seconds()/window*t.last.Limit >= max(1, t.last.Limit/100)
}

// mayHaveReset reports whether the last stated reset can have passed by at.
func (t *trend) mayHaveReset(at time.Time) bool {
	return !t.resetAt.IsZero() && !at.Add(rounding).Before(t.resetAt)
}

// restored reports whether q has at least half of what was used back again.
func (t *trend) restored(q Quota) bool {
	rise := q.Remaining - t.last.Remaining
	return rise > 0 && rise >= (q.Limit-t.last.Remaining)/2
}

// learnShape tells fixed windows, sliding windows and token buckets apart.
func (t *trend) learnShape(q Quota, at time.Time) {
	drop := t.last.Remaining - q.Remaining
	if drop > 0 {
		t.falls++
	} else {
		t.falls, t.fallsFrom = 0, at
	}
	if q.ResetS == nil || t.last.ResetS == nil {
		return
	}
	if t.mayHaveReset(at) {
		// Only a reading soon after a reset shows what the reset did.
		late := at.Sub(t.resetAt)
		passed := late > 0 || *q.ResetS > *t.last.ResetS+rounding.Seconds()
		if passed && late.Seconds() < t.longest/4 && t.last.HeadroomPct() < 75 {
			t.gradual = !t.restored(q)
		}
		return
	}
	t.gradual = t.gradual || drop < -1 && !t.restored(q)
	used, growth := q.Limit-q.Remaining, *q.ResetS-*t.last.ResetS
	if drop <= 0 || used <= 0 {
		return
	}
	switch perUnit := *q.ResetS / used; {
	case growth > 0 && math.Abs(growth-perUnit*drop) <= rounding.Seconds()+growth/5:
		// The reset grew in step with use, so it tells how long a whole refill takes.
		t.bucket = true
		t.longest = max(t.longest, min((*q.ResetS-rounding.Seconds())*q.Limit/used, maxSeconds))
	case growth < 0 && t.bucket:
		t.bucket, t.longest = false, 0
	}
}

func (t *trend) noteReset(q Quota, at time.Time) {
	if q.ResetS == nil {
		t.resetAt = time.Time{}
		return
	}
	stated := at.Add(seconds(*q.ResetS))
	pending, later := t.resetAt.After(at), stated.Sub(t.resetAt)
	if pending && later < -2*rounding {
		t.longest = 0 // the earlier statement was wrong
	}
	// The reset of a quota that is used up may be a penalty, and not its window.
	if q.Remaining > 0 || t.longest == 0 {
		t.longest = max(t.longest, *q.ResetS)
	}
	// Resets are rounded up, so the earliest statement of one is the best.
	if !pending || t.bucket || later < 0 || later >= rounding {
		t.resetAt = stated
	}
}

func (t *trend) learnRates(q Quota, at time.Time, e exposure, interval time.Duration, keptOut bool) {
	elapsed := at.Sub(t.at)
	// Over a very short time a few requests would look like a flood.
	sample := (t.last.Remaining - q.Remaining) / max(elapsed, interval/soonest).Seconds()
	weight := 1 - math.Exp(-elapsed.Seconds()/(memory*interval.Seconds()))
	// Across a reset, the difference says nothing about the rate.
	jumped := t.restored(q) && t.resetAt.IsZero() || t.mayHaveReset(at) && !t.continuous()

	if !e.served {
		t.rest(q, sample, weight, jumped, keptOut)
		return
	}
	if t.lowPct, t.rests = min(t.lowPct, q.HeadroomPct()), 0; !e.rested {
		t.lowPct = q.HeadroomPct()
	}
	// Such samples understate the traffic, so they can only raise the estimate.
	partial := jumped || e.rested || q.Remaining < 1
	switch expected := t.burnAmong(e.among); {
	case isLevel(q.Unit):
		// A level goes up and down by itself: only a lasting climb counts.
		t.burn += weight * (sample - t.burn)
	case sample > max(expected, 0):
		t.burn, t.burst = sample, sample > 3*expected
	case !partial:
		t.burn, t.burst = expected+weight*(sample-expected), t.burst && sample < expected/3
	case t.burnAt.IsZero() || !jumped || sample < 0 || e.rested:
		return
	default:
		// Windows shorter than the interval reset between any two readings,
		// and still the estimate must be able to fall.
		t.burn = expected + weight/memory*(sample-expected)
	}
	t.burnAt, t.among = at, e.among
}

// rest learns from a reading taken out of rotation. That says nothing about
// the traffic to expect, so the estimate stays, unless it would keep out for
// good an instance that has refilled as far as it ever will.
func (t *trend) rest(q Quota, sample, weight float64, jumped, keptOut bool) {
	h := q.HeadroomPct()
	t.lowPct, t.rests = min(t.lowPct, h), t.rests+1
	switch {
	case sample < 0 && !jumped && h < 90:
		t.refill = -sample
	case sample >= 0 && keptOut && (h >= t.lowPct+refilledPct || t.rests > patience || t.burst && t.rests > burstPatience):
		t.burn -= weight * max(t.burn, 0)
	}
}

// refillPerS is how fast the quota comes back between resets, 0 if it doesn't or that is unknown.
func (t *trend) refillPerS() float64 {
	if isLevel(t.last.Unit) {
		return 0
	}
	if w := valueOr(t.last.WindowS, t.longest); t.refill == 0 && t.bucket && w > 0 {
		return t.last.Limit / w
	}
	return t.refill
}

// burnAmong is the net burn to expect when n instances share the traffic.
func (t *trend) burnAmong(n int) float64 {
	if t.among == 0 || n == 0 || isLevel(t.last.Unit) {
		return t.burn
	}
	refill := t.refillPerS()
	return max(t.burn+refill, 0)*float64(t.among)/float64(n) - refill
}

// estimatePct is the share of the quota that burn takes within the horizon,
// counting nothing past a reset that restores it.
func (t *trend) estimatePct(burn float64, horizon time.Duration) float64 {
	if !t.resetAt.IsZero() && !t.continuous() {
		horizon = min(horizon, t.resetAt.Sub(t.at))
	}
	if pct := 100 * (burn / t.last.Limit) * horizon.Seconds(); pct > 0 {
		return min(pct, 100)
	}
	return 0
}

func isLevel(unit string) bool { return unit == UnitConcurrency || unit == UnitUtilization }
