package quota

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// So many requests make a rate: few where grants pace them, and more where they come as they will.
	pacedSample, unpacedSample = 20.0, 100.0
	// telling is the part of its time that an instance must have spent refusing, for a rate to be learned from that.
	telling = 0.02
)

// history is when an instance has served and refused, as far as that still tells of its rate.
type history struct {
	// last is as of the last request that it served.
	last mark
	// speedups holds the marks at which the traffic sped up: the lower hull of what was served over time.
	speedups []mark
	// It has refused from refusedSince to refusedAt, and asks to wait until waitUntil. It has no room before until, as that may be rounded up.
	refusedSince, refusedAt, waitUntil, until time.Time
	servedAtRefusal                           float64
	// succeeded is true once a call from after refusedSince is known to have been served. The first since refusedAt was sent at triedAt.
	succeeded bool
	triedAt   time.Time
	// A run of successes lasts from one refusal to the next. The last that has ended began at began, and the next at next.
	began, next mark
	// Rates are measured from the start of some run, and will be from that of a later one once that makes a sample.
	from, later mark
}

// mark is how many had been served before some time, and for how long in all no caller had been waiting.
type mark struct {
	at     time.Time
	served float64
	idle   time.Duration
}

func (m mark) perSUntil(later mark) float64 {
	return (later.served - m.served) / max(later.at.Sub(m.at), time.Microsecond).Seconds()
}

// add takes requests that have been wanted since some time.
func (h *history) add(n float64, wantedAt, now time.Time) {
	m := mark{now, h.last.served, h.last.idle}
	if h.last.served <= h.servedAtRefusal {
		h.triedAt = now
		// There may have been room for a while: a stated wait is rounded up, and any other is a guess.
		h.next = mark{now.Add(-max(h.waitUntil.Sub(h.until), min(now.Sub(h.until)/2, h.overhang()))), m.served, m.idle}
	}
	if !h.last.at.IsZero() {
		m.idle += max(0, wantedAt.Sub(timetable.Latest(h.last.at, h.refusedAt)))
	}
	// A speedup of a fiftieth is none, which keeps them few.
	for i := len(h.speedups) - 1; i > 0 && h.speedups[i].perSUntil(m) <= 1.02*h.speedups[i-1].perSUntil(h.speedups[i]); i-- {
		h.speedups = h.speedups[:i]
	}
	h.speedups, h.last = append(h.speedups, m), m
	h.last.served += n
}

// endRun takes a refusal, of which so much was added when it was granted, and reports whether it is the first since a success.
func (h *history) endRun(added float64, o outcome, now time.Time) (first bool) {
	sample := unpacedSample
	if added > 0 {
		h.last.served, sample = h.last.served-added, pacedSample
	}
	// A grant counts as served until it is refused. So either one must have been seen to succeed, or the first must have had ample time to be refused.
	recovered := added == 0 || h.succeeded || o.sentAt.Sub(h.triedAt) > 2*now.Sub(o.sentAt)
	if first = h.last.served > h.servedAtRefusal && (recovered || h.refusedAt.IsZero()); first {
		h.began, h.refusedSince, h.succeeded = h.next, now, false
		if h.later.at.IsZero() || h.last.served-h.began.served >= sample {
			h.later = h.began
		}
		// A limiter that refuses is empty, so what it served before then may have been saved up.
		if h.from.at.IsZero() || h.last.served-h.later.served >= sample {
			h.from, h.later = h.later, mark{}
			h.speedups = slices.Insert(slices.DeleteFunc(h.speedups, func(m mark) bool { return !m.at.After(h.from.at) }), 0, h.from)
		}
	}
	h.servedAtRefusal, h.refusedAt = h.last.served, now
	h.waitUntil, h.until = timetable.Latest(now, o.until), timetable.Latest(now, o.until.Add(-limiter.Rounding))
	return first
}

// mostPerS bounds the rate of the limiter that has just refused. Over some span it has served at least its
// rate, or it would have room. So the rate is at most the highest of any span. tells is false for a passing refusal.
func (h *history) mostPerS() (perS float64, tells bool) {
	for _, m := range h.speedups {
		perS = max(perS, m.perSUntil(mark{at: h.until, served: h.last.served - 0.5}))
	}
	perS = cmp.Or(perS, math.Inf(1))
	return perS, h.waitUntil.Sub(h.refusedSince).Seconds()+1/perS >= telling*h.until.Sub(h.began.at).Seconds()
}

// busyPerS is the rate that it has served while callers were waiting. It is infinite if refusals came so late that none is left.
func (h *history) busyPerS() float64 {
	if h.last.served <= h.from.served {
		return math.Inf(1)
	}
	return h.from.perSUntil(mark{at: h.until.Add(h.overhang() + h.from.idle - h.last.idle), served: h.last.served + 0.5})
}

// overhang is how long a limiter that states no wait is likely to stay empty. The pauses between tries double, up to LongestRest.
func (h *history) overhang() time.Duration {
	if h.waitUntil.After(h.refusedAt) {
		return 0
	}
	return min(h.refusedAt.Sub(h.refusedSince), LongestRest) * 2 / 5
}
