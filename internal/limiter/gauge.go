package limiter

import (
	"cmp"
	"math"
	"time"
)

// AssumedWindow stands in for a window that a quota neither states nor shows.
const AssumedWindow = time.Minute

const (
	// A reset shows its kind only if there was much to give back, and if it is
	// read before new use can have hidden that: a quarter of the limit, and of the window.
	tellingUse, tellingDelay = 0.25, 0.25
	// Resets count as stepwise once so many in a row have given little back.
	stepwiseAfter = 2
	// stepTolerance is how far a bucket's reset may be out of step with its use, beside rounding.
	stepTolerance = 0.2
)

// Figure is what was left of a quota at one time.
type Figure struct {
	At               time.Time
	Limit, Remaining float64
	// ResetS and WindowS are nil where they were not stated.
	ResetS, WindowS *float64
}

func (f Figure) used() float64 { return f.Limit - f.Remaining }

// Restores reports whether at least half of what was used is back, from one headroom to another.
func Restores(before, after, limit float64) bool {
	return after > before && after-before >= (limit-before)/2
}

// Step is how a quota moved between two figures.
type Step struct {
	From, To time.Time
	// Used is net of what came back.
	Used float64
	// OverReset is true when a reset may have hidden some of the use.
	OverReset bool
}

// Gauge follows the figures of one quota. The zero value knows nothing of it.
type Gauge struct {
	// Declared, if it is set, replaces the kind that the figures suggest.
	Declared Kind

	seen Kind
	// renewed is set once a window has been seen to begin, and deep once much of it has been seen used.
	renewed, deep bool
	// meagre counts the resets in a row that have given little back.
	meagre int
	refill refillTiming
	// from is the figure that the next step starts at.
	from  Figure
	reset time.Time
	// leastWindowS is a bound from the resets, and fastestRise the best refill seen where there are none.
	statedWindowS, leastWindowS, fastestRise float64
	// restoredAt is when a quota that states no reset was last seen to have one.
	restoredAt time.Time
}

// Kind is what the quota is taken for.
func (g *Gauge) Kind() Kind { return cmp.Or(g.Declared, g.seen) }

// Reset is the best statement of the next reset, or the zero time.
func (g *Gauge) Reset() time.Time { return g.reset }

// WindowS is the time in which the limit applies, or 0 if nothing has shown it. Where none is stated, it is the
// longest reset seen; for a token bucket, or a quota with no reset, the time that a whole refill takes.
func (g *Gauge) WindowS() float64 {
	if g.statedWindowS == 0 && g.refill.perMinute() {
		return time.Minute.Seconds()
	}
	window := cmp.Or(g.statedWindowS, g.leastWindowS)
	if window == 0 && g.fastestRise > 0 {
		return min(g.from.Limit/g.fastestRise, MaxSeconds)
	}
	return window
}

// WindowShown reports whether the window was stated, seen from its start, or timed by a
// bucket's refill. Any other may be far longer than it looks.
func (g *Gauge) WindowShown() bool {
	seen := g.renewed && !g.stepwise()
	if g.Kind() == Bucket {
		seen = g.refill.long
	}
	return seen || g.statedWindowS > 0 || g.refill.perMinute()
}

// stepwise reports whether its resets only say when the oldest use comes back.
func (g *Gauge) stepwise() bool {
	return g.meagre >= stepwiseAfter && g.Kind() != Fixed && g.Kind() != Bucket
}

// PossibleWindowS is how long the window may be where the resets are stepwise: all that is used comes back about one reset apart. Elsewhere it is 0.
func (g *Gauge) PossibleWindowS(f Figure) float64 {
	if !g.stepwise() || g.statedWindowS > 0 || f.ResetS == nil {
		return 0
	}
	return max(AssumedWindow.Seconds(), f.used()*(*f.ResetS-Rounding.Seconds()/2))
}

// SeenWindowS is a window that was not stated, as the usual length that it is near, if there is one.
// It is seldom seen from its very start, and its reset is rounded.
func (g *Gauge) SeenWindowS() float64 {
	seen := g.WindowS()
	if g.statedWindowS > 0 || seen == 0 {
		return 0
	}
	for _, usual := range [...]float64{1, 5, 10, 15, 30, 60, 300, 600, 900, 3600, 86400} {
		if usual >= seen-Rounding.Seconds() && usual <= 1.5*seen {
			return usual
		}
	}
	return seen
}

// Observe takes the next figure. They may come at any pace: it gives a step once
// they span so much time, as over less a few requests would look like a flood.
func (g *Gauge) Observe(f Figure, span time.Duration) (step Step, ok bool) {
	defer g.noteReset(g.from, f)
	g.deep = g.deep || f.used() > tellingUse*f.Limit
	if g.statedWindowS = 0; f.WindowS != nil {
		g.statedWindowS = *f.WindowS
	}
	from := g.from
	if from.At.IsZero() || f.Limit != from.Limit {
		if from.At.IsZero() && f.refillsInAMinute() {
			g.seen = Bucket
		}
		g.from, g.leastWindowS, g.fastestRise, g.refill = f, 0, 0, refillTiming{}
		return Step{}, false
	}
	restored := Restores(from.Remaining, f.Remaining, f.Limit)
	mayHaveReset := !g.reset.IsZero() && !f.At.Add(Rounding).Before(g.reset)
	// The sight of a reset is not put off: the next figure would state the next reset.
	passed := mayHaveReset && g.passes(f)
	if !f.At.After(from.At) || f.At.Sub(from.At) < span && (!passed || g.Kind() > Fixed) {
		if !mayHaveReset {
			g.judgeRecession(f)
		}
		return Step{}, false
	}
	switch {
	case passed:
		g.judgeReset(f, restored)
	case !mayHaveReset:
		g.judgeUse(f, restored)
	}
	g.from = f
	overReset := restored && g.reset.IsZero() || mayHaveReset && g.Kind() <= Fixed
	return Step{From: from.At, To: f.At, Used: from.Remaining - f.Remaining, OverReset: overReset}, true
}

// passes reports whether a figure is from after the reset.
func (g *Gauge) passes(f Figure) bool {
	return f.At.After(g.reset) || f.ResetS != nil && g.from.ResetS != nil && *f.ResetS > *g.from.ResetS+Rounding.Seconds()
}

// judgeReset tells a fixed window, which its reset restores, from a sliding one.
func (g *Gauge) judgeReset(f Figure, restored bool) {
	telling := g.from.used() > tellingUse*f.Limit && f.At.Sub(g.reset).Seconds() < tellingDelay*g.leastWindowS
	switch {
	case !telling || g.seen == Bucket:
	case restored:
		g.seen = Fixed
	default:
		g.seen = Sliding
	}
}

// judgeUse looks between resets, where a fixed window only falls and its reset only nears.
func (g *Gauge) judgeUse(f Figure, restored bool) {
	// One unit either way may be rounding.
	used := g.from.Remaining - f.Remaining
	rose := used < -1 && !restored
	if f.ResetS == nil || g.from.ResetS == nil {
		if restored && f.ResetS == nil && g.seen != Bucket && g.from.used() > tellingUse*f.Limit {
			if !g.restoredAt.IsZero() {
				g.fastestRise = max(g.fastestRise, f.Limit/f.At.Sub(g.restoredAt).Seconds())
			}
			g.restoredAt = f.At
		} else if (rose || used < -1 && g.seen == Bucket) && f.ResetS == g.from.ResetS {
			g.seen, g.fastestRise = Bucket, max(g.fastestRise, -used/f.At.Sub(g.from.At).Seconds())
		}
		return
	}
	if rose && g.seen != Bucket || g.seen == Assumed && used > 0 && g.resetStays(f) {
		g.seen = Sliding
	} else if !g.judgeRecession(f) && used > 0 && *f.ResetS < *g.from.ResetS && g.seen == Bucket {
		g.seen, g.leastWindowS, g.refill.long = Assumed, 0, false
	}
}

// resetStays reports whether the reset is as far off as before, and as ever. A sliding window's may be one window after its last use.
func (g *Gauge) resetStays(f Figure) bool {
	half := Rounding.Seconds() / 2
	return f.At.Sub(g.from.At).Seconds() > 3*half && math.Abs(*f.ResetS-*g.from.ResetS) < half && *f.ResetS > max(g.leastWindowS-half, longReset.Seconds())
}

// judgeRecession reports whether the reset has grown in step with use, as a bucket's does. That tells how long a whole refill takes.
func (g *Gauge) judgeRecession(f Figure) bool {
	used := g.from.Remaining - f.Remaining
	if f.ResetS == nil || g.from.ResetS == nil || used <= 0 || f.used() <= 0 {
		return false
	}
	growth := *f.ResetS - *g.from.ResetS
	if growth <= 0 || math.Abs(growth-*f.ResetS/f.used()*used) > Rounding.Seconds()+stepTolerance*growth {
		return false
	}
	g.seen, g.leastWindowS = Bucket, max(g.leastWindowS, min((*f.ResetS-Rounding.Seconds())*f.Limit/f.used(), MaxSeconds))
	g.refill.long = g.refill.long || *f.ResetS >= longReset.Seconds()
	return true
}

// refillsInAMinute reports whether the reset is, to a fraction of a second, when a bucket of so much a minute
// would be full. LLM vendors state theirs so, and a window's reset would hardly fall there by chance.
func (f Figure) refillsInAMinute() bool {
	const precisionS = 0.05
	return f.ResetS != nil && *f.ResetS != math.Trunc(*f.ResetS) && math.Abs(*f.ResetS-f.used()/f.Limit*time.Minute.Seconds()) < precisionS
}

func (g *Gauge) noteReset(before, f Figure) {
	if f.ResetS == nil {
		g.reset = time.Time{}
		return
	}
	g.refill.note(f)
	stated := f.At.Add(Seconds(*f.ResetS))
	pending, later := g.reset.After(f.At), stated.Sub(g.reset)
	if pending && later < -2*Rounding {
		g.leastWindowS, g.refill.long = 0, false // the earlier statement was wrong
	}
	// A bucket that is nearly full states a second or two, whatever its window.
	g.renewed = g.renewed || !g.reset.IsZero() && later > 3*Rounding && *f.ResetS > 2*Rounding.Seconds() && f.Remaining > 0
	switch passed := !g.reset.IsZero() && !pending && later > Rounding/2; {
	case g.reset.Sub(f.At) > Rounding && f.Remaining > before.Remaining+1:
		g.meagre = math.MinInt // it gives back between its resets
	case passed && Restores(before.Remaining, f.Remaining, f.Limit):
		g.meagre = min(g.meagre, 0)
	case passed && before.used() > stepwiseAfter+1:
		g.meagre++
	}
	// The reset of a quota that is used up may be a penalty, and not its window.
	if f.Remaining > 0 || g.leastWindowS == 0 {
		g.leastWindowS = max(g.leastWindowS, *f.ResetS)
	}
	// Resets are rounded up, so the earliest statement of one is the best.
	if !pending || g.Kind() == Bucket || later < 0 || later >= Rounding {
		g.reset = stated
	}
}

// Shape is the quota as far as it can be counted on, at its latest figure. A window that was only guessed is taken at its longest.
func (g *Gauge) Shape(f Figure) Shape {
	s, windowS := Shape{Kind: g.Kind(), Limit: f.Limit, Reset: g.reset}, g.WindowS()
	switch {
	case g.statedWindowS > 0 || g.refill.perMinute():
	case s.Kind == Bucket && g.refill.mostS > 0:
		windowS = max(windowS, g.refill.mostS)
	case windowS > 0 && !g.deep && !g.renewed:
		windowS = max(windowS, AssumedWindow.Seconds())
	case s.Kind != Fixed && windowS > 0 && windowS <= 2*Rounding.Seconds():
		windowS = max(windowS, g.refill.mostS) // resets so short can't tell a window from a bucket
	}
	s.Window = Seconds(windowS)
	return s
}
