package quota

import (
	"cmp"
	"math"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
)

// What an instance can bear is judged over at least soon, and at most over ahead. What a bucket holds is spread over bucketLasts.
const soon, bucketLasts, ahead = 5 * time.Second, 15 * time.Second, time.Minute

// Supply is a quota in requests, so that quotas of any unit and kind compare.
type Supply struct {
	Limit, Left float64
	// Window is the time in which the limit applies, and ResetIn that until all comes back at once. Both are 0 if unknown.
	Window, ResetIn time.Duration
	// RefillPerS is what comes back by the second, between resets.
	RefillPerS float64
	Kind       limiter.Kind
}

// Supply takes a quota that has not shown its whole window to have the one that others have shown, if that is longer.
func (q *Quota) Supply(othersWindowS float64, now time.Time) Supply {
	windowS, each := q.gauge.WindowS(), q.PerRequest()
	switch {
	case q.count != nil:
		windowS = q.count.Window.Seconds()
	case q.gauge.WindowShown():
		windowS = cmp.Or(q.gauge.SeenWindowS(), windowS)
	default:
		windowS = max(q.gauge.SeenWindowS(), othersWindowS)
	}
	s := Supply{Limit: q.Limit / each, Left: min(q.Left(now), q.Limit) / each, Window: limiter.Seconds(windowS), Kind: q.gauge.Kind()}
	switch {
	case s.Kind == limiter.Bucket && windowS > 0:
		s.RefillPerS = s.Limit / windowS
	case s.Kind == limiter.Sliding && windowS > 0:
		s.RefillPerS = (s.Limit - s.Left) / windowS // what was used in the last window comes back evenly
	case s.Kind <= limiter.Fixed && !q.Reset().IsZero():
		s.ResetIn = max(time.Millisecond, q.Reset().Sub(q.HeldAt))
	}
	return s
}

// SupplyShown is the Supply of a quota in another daemon's record, which may be old.
func SupplyShown(figure guard.Quota, othersWindowS float64) Supply {
	q := Quota{Quota: figure}
	if figure.WindowS != nil {
		othersWindowS = *figure.WindowS
	}
	s := Supply{Limit: q.Limit / q.PerRequest(), Left: q.Remaining / q.PerRequest(), Window: limiter.Seconds(othersWindowS), Kind: limiter.Sliding}
	if q.IsLevel() {
		s.Kind = limiter.Level
	}
	return s
}

// SeenWindowS is the window that a measured quota seems to have, where it states none.
func (q *Quota) SeenWindowS() float64 { return q.gauge.SeenWindowS() }

// WindowShown reports whether the window of a measured quota is more than a guess.
func (q *Quota) WindowShown() bool { return q.gauge.WindowShown() }

// KnownWindow is the window that is declared or shown, and 0 for any other.
func (q *Quota) KnownWindow() time.Duration {
	if q.count == nil && !q.WindowShown() {
		return 0
	}
	return q.Supply(0, q.HeldAt).Window
}

// WindowsS gives the window that a measured quota has stated or seems to have, and a longer one that it may have. Each is 0 if nothing points to one.
func (q *Quota) WindowsS() (likely, possible float64) {
	return max(q.gauge.WindowS(), q.gauge.SeenWindowS()), q.gauge.PossibleWindowS(q.figure())
}

// Rate is the requests a second that the quota allows for good.
func (s Supply) Rate() float64 {
	if s.Kind == limiter.Level {
		return s.Limit
	}
	return s.Limit / cmp.Or(s.Window, limiter.AssumedWindow).Seconds()
}

// Bears is the requests a second that the quota can serve from now on, given what is left of it.
func (s Supply) Bears() float64 {
	switch {
	case s.Kind == limiter.Level:
		return s.Limit
	case s.ResetIn >= soon:
		return s.Left / min(s.ResetIn, ahead).Seconds()
	case s.ResetIn > 0:
		return (s.Left + s.Rate()*(soon-s.ResetIn).Seconds()) / soon.Seconds()
	case s.Kind == limiter.Bucket:
		return s.RefillPerS + s.Left/bucketLasts.Seconds()
	case s.Window > 0 && s.Window <= ahead:
		return s.Rate()
	}
	return s.RefillPerS + s.Left/ahead.Seconds()
}

// DrainPct is the part of the quota that some traffic takes in a time, net of what comes back.
func (s Supply) DrainPct(perS float64, within time.Duration) float64 {
	if s.Kind == limiter.Level {
		return 0
	}
	if s.ResetIn > 0 {
		within = min(within, s.ResetIn)
	}
	return math.Max(0, 100*(perS-s.RefillPerS)*within.Seconds()/s.Limit)
}
