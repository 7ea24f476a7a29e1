package guard

import "time"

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
