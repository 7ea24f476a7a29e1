// Package limiter models one quota over time: what remains, and when an amount
// fits. A Gauge tells from a quota's figures which kind of limiter it has.
package limiter

import (
	"slices"
	"time"
)

const (
	// Rounding is how late a stated reset can be: most are rounded up to whole seconds.
	Rounding = time.Second
	// MaxSeconds bounds resets and windows at ten years, well inside a time.Duration.
	MaxSeconds = 10 * 365 * 24 * 3600
	// slots is how many parts a window's spending is kept in.
	slots = 100
	// unknownParts is how many parts use of unknown age comes back in.
	unknownParts = 5
)

// Kind is a way to limit.
type Kind uint8

// The kinds. Each says when an amount that was spent comes back.
const (
	// Assumed has not shown its kind yet. It looks like Fixed, and is counted on for no more than Sliding.
	Assumed Kind = iota
	// Fixed gives all back at its stated reset.
	Fixed
	// Sliding gives each amount back one window after it was spent.
	Sliding
	// Bucket refills all the time, by its limit in each window.
	Bucket
	// Level is how full something is, such as a cache. What is taken comes back when the work ends.
	Level
	// Calendar gives all back at the end of each window, which WindowEnd tells.
	Calendar
)

// Seconds converts without overflow.
func Seconds(s float64) time.Duration {
	return time.Duration(min(s, MaxSeconds) * float64(time.Second))
}

// Spent is an amount that was taken at a time.
type Spent struct {
	At     time.Time
	Amount float64
}

// debit is a Spent that comes back at some time.
type debit struct {
	Spent
	back time.Time
	// inferred is true for what only a figure has shown. Its age is unknown, so the next figure replaces it.
	inferred bool
}

// Shape is how a quota behaves. Window and Reset are zero where they are unknown.
type Shape struct {
	Kind   Kind
	Limit  float64
	Window time.Duration
	Reset  time.Time
	// WindowEnd is set for a Calendar.
	WindowEnd func(time.Time) time.Time
}

// Limiter follows a quota, if nothing is used but what it is told of. With only its Shape set, it is full.
type Limiter struct {
	Shape
	// used is what had not come back at some time. For all but a bucket it is the sum of debits, which come back in order.
	used   float64
	at     time.Time
	debits []debit
	// fullAt is when a bucket was last seen full.
	fullAt time.Time
}

// Clone gives a copy that changes by itself.
func (l *Limiter) Clone() *Limiter {
	clone := *l
	clone.debits = slices.Clone(l.debits)
	return &clone
}

func (l *Limiter) refillPerS() float64 {
	if l.Kind != Bucket || l.Window == 0 {
		return 0
	}
	return l.Limit / l.Window.Seconds()
}

// Remaining is what is left at a time. It is negative if the quota is overdrawn.
func (l *Limiter) Remaining(at time.Time) float64 {
	used := l.used - l.refillPerS()*max(0, at.Sub(l.at).Seconds())
	for i := 0; i < len(l.debits) && !l.debits[i].back.After(at); i++ {
		used -= l.debits[i].Amount
	}
	return l.Limit - max(0, used)
}

// Fits is when so much is left: from, if it is then. It is the zero time if the limiter can't tell.
func (l *Limiter) Fits(amount float64, from time.Time) time.Time {
	lacking := amount - l.Remaining(from)
	switch {
	case lacking <= 0:
		return from
	case amount > l.Limit:
		return time.Time{}
	case l.refillPerS() > 0:
		return from.Add(Seconds(lacking/l.refillPerS()) + 1)
	}
	for i, d := range l.debits {
		if d.back.After(from) {
			lacking -= d.Amount
		}
		if lacking <= 0 || i == len(l.debits)-1 {
			return known(d.back, from)
		}
	}
	return time.Time{}
}

// known turns the time that stands for never into the zero time.
func known(back, now time.Time) time.Time {
	if back.Sub(now) > Seconds(MaxSeconds/2) {
		return time.Time{}
	}
	return back
}

// advance gives back what is due by some time.
func (l *Limiter) advance(to time.Time) {
	if !to.After(l.at) {
		return
	}
	l.used, l.at = l.Limit-l.Remaining(to), to
	for len(l.debits) > 0 && !l.debits[0].back.After(to) {
		l.debits = l.debits[1:]
	}
	if l.Kind != Bucket && l.Kind != Level && len(l.debits) == 0 {
		l.used = 0 // with its rounding errors
	}
	if l.used == 0 {
		l.fullAt = to
	}
}

// backAt is when an amount that was spent at some time comes back. The time is exact if it ends a window.
func (l *Limiter) backAt(spent time.Time) (back time.Time, exact bool) {
	switch {
	case l.Kind == Calendar:
		return l.WindowEnd(spent), true
	case l.Kind == Fixed && l.Reset.Sub(spent) > Rounding:
		// Any nearer to the stated reset, the true one may have passed.
		return l.Reset, true
	case l.Window == 0:
		return spent.Add(Seconds(MaxSeconds)), false
	}
	return spent.Add(l.Window), false
}

// Spend takes an amount at some time, which may be past.
func (l *Limiter) Spend(amount float64, at time.Time) {
	l.advance(at)
	switch {
	case amount <= 0 || l.Kind == Level:
	case l.Kind == Bucket:
		l.used += amount
	default:
		back, exact := l.backAt(at)
		slot := max(l.Window/slots, time.Millisecond)
		if exact {
			slot = 0
		} else if l.Window == 0 {
			slot = Seconds(MaxSeconds / slots)
		}
		l.add(debit{Spent{at, amount}, back, false}, slot)
	}
}

// add joins a debit to one that comes back at most a slot later. A new one is dated a slot late, for others to join.
func (l *Limiter) add(d debit, slot time.Duration) {
	if !d.back.After(l.at) {
		return
	}
	l.used += d.Amount
	i := l.firstBackFrom(d.back)
	if i < len(l.debits) && l.debits[i].back.Sub(d.back) <= slot && l.debits[i].inferred == d.inferred {
		l.debits[i].Amount += d.Amount
		if d.At.After(l.debits[i].At) {
			l.debits[i].At = d.At
		}
		return
	}
	d.back = d.back.Add(slot)
	l.debits = slices.Insert(l.debits, l.firstBackFrom(d.back), d)
}

func (l *Limiter) firstBackFrom(t time.Time) int {
	i, _ := slices.BinarySearchFunc(l.debits, t, func(d debit, t time.Time) int { return d.back.Compare(t) })
	return i
}

// Refund gives back a part of what was spent at some time, unless that has come back by itself. It returns how much.
func (l *Limiter) Refund(amount float64, spentAt, now time.Time) float64 {
	l.advance(now)
	back, _ := l.backAt(spentAt)
	switch {
	case !back.After(now):
		return 0
	case l.Kind != Bucket:
		return l.giveBack(amount, l.firstBackFrom(back))
	case l.fullAt.After(spentAt):
		return 0
	}
	amount = min(amount, l.used)
	l.used -= amount
	return amount
}

// giveBack takes an amount from the debits, from one of them on.
func (l *Limiter) giveBack(amount float64, from int) (given float64) {
	for i := from; i < len(l.debits) && given < amount; i++ {
		part := min(amount-given, l.debits[i].Amount)
		l.debits[i].Amount -= part
		given += part
	}
	l.used -= given
	l.debits = slices.DeleteFunc(l.debits, func(d debit) bool { return d.Amount <= 0 })
	return given
}

// Correct takes a figure: the quota had some shape, and so much used, at some time.
// A figure may not show calls that were granted but had not arrived. So up to doubtful
// of what the limiter was told of stays spent, though the figure lacks it.
func (l *Limiter) Correct(shape Shape, used, doubtful float64, at time.Time) {
	first := l.at.IsZero()
	l.advance(at)
	used = max(used, min(l.used, used+doubtful))
	if l.Shape = shape; l.Kind == Bucket || l.Kind == Level {
		l.used, l.debits = used, nil
		return
	}
	// What is known of the debits' ages is kept, under the new shape.
	old := l.debits
	l.used, l.debits = 0, make([]debit, 0, len(old)+1)
	for _, d := range old {
		if !d.inferred {
			l.add(debit{d.Spent, l.backAfterFigure(d.At, at), false}, l.Window/slots/2)
		}
	}
	switch unseen := used - l.used; {
	case unseen <= 0:
		l.giveBack(-unseen, 0)
	case (l.Kind == Assumed || first && l.Kind != Fixed) && !l.Reset.IsZero():
		// Use of unknown age comes back from the reset on, over one window.
		for part := range unknownParts {
			back := l.Reset.Add(l.Window * time.Duration(part) / unknownParts)
			l.add(debit{Spent{back.Add(-l.Window), unseen / unknownParts}, back, true}, 0)
		}
	default:
		l.add(debit{Spent{at, unseen}, l.backAfterFigure(at, at), true}, l.Window/slots/2)
	}
}

// backAfterFigure is backAt for an amount that a figure has shown to be still out.
func (l *Limiter) backAfterFigure(spent, figureAt time.Time) time.Time {
	if spent.After(figureAt) {
		spent = figureAt
	}
	back, _ := l.backAt(spent)
	if l.Kind == Fixed && l.Reset.After(figureAt) || l.Kind == Assumed && back.Before(l.Reset.Add(-Rounding)) {
		return l.Reset
	}
	return back
}

// Outstanding is what to spend of a full limiter, to have this one as it stands now.
func (l *Limiter) Outstanding(now time.Time) (spent []Spent) {
	if used := l.Limit - l.Remaining(now); l.Kind == Bucket && used > 0 {
		return []Spent{{now, used}}
	}
	for _, d := range l.debits {
		if d.back.After(now) {
			spent = append(spent, d.Spent)
		}
	}
	return spent
}
