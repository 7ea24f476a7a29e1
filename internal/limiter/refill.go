package limiter

import (
	"cmp"
	"time"
)

// longReset is one whose rounding is too small a part of it to hide the window.
const longReset = 5 * Rounding

// refillTiming is what a bucket's resets have told of the time that a whole refill takes.
// They are short while it is nearly full, so the longest of them says little.
type refillTiming struct {
	// long is set once a long reset has grown in step with use.
	long bool
	// Some figure was just that of a bucket of so much a minute, and some figure can't have been.
	likeAMinute, unlike bool
	// mostS is the longest that a whole refill can take, or 0 if no figure has bounded that.
	mostS float64
}

func (r refillTiming) perMinute() bool { return r.likeAMinute && !r.unlike }

// note takes a figure that has a reset.
func (r *refillTiming) note(f Figure) {
	const tolerance = 0.1
	unitS := time.Minute.Seconds() / f.Limit
	wantS := f.used() * unitS
	offS, slackS := *f.ResetS-wantS, tolerance*wantS+time.Millisecond.Seconds()
	r.likeAMinute = r.likeAMinute || f.refillsInAMinute() && offS >= -slackS
	// What remains is rounded down, so up to a unit less may have been used.
	r.unlike = r.unlike || offS > slackS || offS < -slackS-unitS
	if f.used() > 1 && *f.ResetS > 0 {
		mostS := *f.ResetS * f.Limit / (f.used() - 1)
		r.mostS = min(cmp.Or(r.mostS, mostS), mostS)
	}
}
