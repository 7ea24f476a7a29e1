package worlds

import (
	"math"
	"slices"
	"time"
)

// limiter is a true limit. It shares no code with capsync's models of one. Time never goes back.
type limiter interface {
	size() float64
	left(now time.Duration) float64
	// until is how long it is before some amount is left, if no more is taken.
	until(amount float64, now time.Duration) time.Duration
	// take spends an amount for a call that lasts some time.
	take(amount float64, now, lasts time.Duration)
}

// tiny absorbs rounding errors.
const tiny = 1e-6

func (w *World) newLimiter(m member) limiter {
	used, perS := math.Floor(m.limit*m.used), m.limit/w.window.Seconds()
	switch w.limiter {
	case fixed:
		return &fixedWindow{limit: m.limit, used: used, window: w.window, ends: m.firstReset}
	case sliding:
		l := &slidingWindow{limit: m.limit, window: w.window}
		steps := min(used, 1000)
		for i := range int(steps) {
			l.take(used/steps, seconds(w.window.Seconds()*((float64(i)+0.5)/steps-1)), 0)
		}
		return l
	case bucket:
		return &tokenBucket{capacity: m.limit, tokens: m.limit - used, perS: perS}
	case nginx:
		// limit_req with burst=N nodelay lets N+1 through at once.
		return &tokenBucket{capacity: w.burst + 1, tokens: w.burst + 1, perS: perS}
	}
	return make(slots, int(m.limit))
}

type fixedWindow struct {
	limit, used  float64
	window, ends time.Duration
}

func (l *fixedWindow) size() float64 { return l.limit }

func (l *fixedWindow) left(now time.Duration) float64 {
	if now >= l.ends {
		l.used = 0
		l.ends += (now - l.ends).Truncate(l.window) + l.window
	}
	return l.limit - l.used
}

func (l *fixedWindow) until(amount float64, now time.Duration) time.Duration {
	if l.left(now) >= amount {
		return 0
	}
	return l.ends - now
}

func (l *fixedWindow) take(amount float64, now, _ time.Duration) {
	l.used = l.limit - l.left(now) + amount
}

type slidingWindow struct {
	limit, used float64
	window      time.Duration
	// log is oldest first.
	log []spent
}

type spent struct {
	amount float64
	backAt time.Duration
}

func (l *slidingWindow) size() float64 { return l.limit }

func (l *slidingWindow) left(now time.Duration) float64 {
	for len(l.log) > 0 && l.log[0].backAt <= now {
		l.used -= l.log[0].amount
		l.log = l.log[1:]
	}
	return l.limit - l.used
}

func (l *slidingWindow) until(amount float64, now time.Duration) time.Duration {
	left, at := l.left(now), now
	if amount >= l.limit && len(l.log) > 0 {
		return l.log[len(l.log)-1].backAt - now
	}
	for i := 0; i < len(l.log) && left+tiny < amount; i++ {
		left, at = left+l.log[i].amount, l.log[i].backAt
	}
	return at - now
}

func (l *slidingWindow) take(amount float64, now, _ time.Duration) {
	l.used += amount
	l.log = append(l.log, spent{amount, now + l.window})
}

type tokenBucket struct {
	capacity, tokens, perS float64
	at                     time.Duration
}

func (l *tokenBucket) size() float64 { return l.capacity }

func (l *tokenBucket) left(now time.Duration) float64 {
	return min(l.capacity, l.tokens+l.perS*(now-l.at).Seconds())
}

func (l *tokenBucket) until(amount float64, now time.Duration) time.Duration {
	return seconds(max(0, amount-l.left(now)) / l.perS)
}

func (l *tokenBucket) take(amount float64, now, _ time.Duration) {
	l.tokens, l.at = l.left(now)-amount, now
}

// slots holds when each slot is next free. A call that finds none free goes behind the one that is free first.
type slots []time.Duration

func (l slots) size() float64 { return float64(len(l)) }

func (l slots) left(now time.Duration) (free float64) {
	for _, at := range l {
		if at <= now {
			free++
		}
	}
	return free
}

// until is for one slot, whatever the amount.
func (l slots) until(_ float64, now time.Duration) time.Duration { return max(0, slices.Min(l)-now) }

func (l slots) take(_ float64, now, lasts time.Duration) {
	first := slices.Min(l)
	l[slices.Index(l, first)] = max(first, now) + lasts
}
