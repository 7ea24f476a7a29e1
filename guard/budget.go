package guard

import (
	"math"
	"time"
)

const (
	// soonest is how many times more often than its interval an instance may be probed.
	soonest = 4
	// assumedWindow stands in for a window that a quota neither states nor shows.
	assumedWindow = time.Minute
	// longestInterval bounds what one absurd reset can do to the schedule.
	longestInterval = 24 * time.Hour
	// highestPct caps every threshold.
	highestPct = 99
)

// pace is the spacing of an instance's probes.
type pace struct {
	// interval is the steady time between them.
	interval time.Duration
	// gap is the least time from the last to the next, and advance the least
	// if the one after that waits the longer for it.
	gap, advance time.Duration
}

// ProbeCostPct is the share of a quota that probes at an interval would spend.
// It is judged from one reading, so a reset stands in for a window that is not
// stated, which can only understate it. ok is false for a quota that probes
// don't spend, or that has neither.
func ProbeCostPct(q Quota, interval time.Duration) (pct float64, ok bool) {
	window := valueOr(q.WindowS, valueOr(q.ResetS, 0))
	if q.Unit != UnitRequests || window <= 0 || interval <= 0 || q.Validate() != nil {
		return 0, false
	}
	return 100 * max(1, window/interval.Seconds()) / q.Limit, true
}

// spentByProbes reports whether the quota is one that the budget protects.
func (t *trend) spentByProbes(p *Policy) bool {
	return p.MaxQuotaPct < 100 && t.last.Unit == UnitRequests && !t.at.IsZero()
}

// window is the seconds in which the quota's limit applies, or 0 while
// nothing says that probes cost anything.
func (t *trend) window(p *Policy) float64 {
	switch {
	case valueOr(t.last.WindowS, 0) > 0:
		return *t.last.WindowS
	case t.longest > 0:
		return t.longest
	case t.refill > 0:
		return t.last.Limit / t.refill
	case float64(t.falls) > t.allowance(p)/2:
		// Half of the allowance is gone with no refill seen: the other half must last.
		return 2 * max(assumedWindow, t.at.Sub(t.fallsFrom)).Seconds()
	}
	return 0
}

// allowance is how many probes a window may hold.
func (t *trend) allowance(p *Policy) float64 { return t.last.Limit * p.MaxQuotaPct / 100 }

// budget is the probes a second that the quota affords, and how many may be
// taken early. Together they fit the allowance in any window: what the usual
// interval leaves over is split between the two.
func (t *trend) budget(p *Policy) (perS, early float64) {
	window := t.window(p)
	if window == 0 || !t.spentByProbes(p) {
		return math.Inf(1), 0
	}
	early = max(0, t.allowance(p)-window/p.Interval.Seconds()) / 2
	return max((t.allowance(p)-early)/window, 1/longestInterval.Seconds()), early
}

// charge books a probe, elapsed after the one before.
func (t *trend) charge(elapsed time.Duration, p *Policy) {
	perS, early := t.budget(p)
	// What was owed is paid off at the rate that held when it was booked.
	left := 0.0
	if !math.IsInf(t.paysPerS, 1) {
		left = max(0, t.owed-max(elapsed.Seconds(), 0)*t.paysPerS)
	}
	t.owed, t.paysPerS = min(left, early+1)+1, perS
}

// pace is how the budget spaces probes.
func (t *trend) pace(p *Policy) pace {
	perS, early := t.budget(p)
	return pace{
		interval: seconds(1 / perS).Round(time.Millisecond),
		gap:      seconds(max(0, t.owed-early) / perS),
		advance:  seconds(max(0, t.owed-early-1) / perS),
	}
}

// capPct is the highest that a threshold may go for this quota: just under
// what it reads when only probes use it, so that a refilled instance returns.
func (t *trend) capPct(p *Policy, interval time.Duration) float64 {
	if t.last.Unit != UnitRequests || p.MaxQuotaPct >= 100 {
		return highestPct
	}
	probes := max(1, math.Ceil(t.window(p)/interval.Seconds()))
	return max(0, min(highestPct, 100*(1-(probes+0.5)/t.last.Limit)))
}
