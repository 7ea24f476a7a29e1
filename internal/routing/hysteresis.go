package routing

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// leastExhausted keeps an instance from changing its rank with each unit that comes back and goes again.
const leastExhausted = time.Second

// phase is where an instance is on its way out of rotation and back:
//
//	sound, recovering → short       its headroom is below the threshold
//	short → recovering              it has room again
//	short → sound                   a reset has refilled it, or the evidence is gone
//	recovering → sound              the hold is over, or the evidence is gone
type phase uint8

const (
	sound phase = iota
	short
	recovering
)

// hysteresis keeps routing still while a headroom hovers about its threshold.
type hysteresis struct {
	phase     phase
	holdUntil time.Time
	// fellOn is the time of the evidence that made it short.
	fellOn time.Time
	// shortSince is when it last became short.
	shortSince time.Time
	// lowPct is its last headroom below the threshold, and refillsAt the reset that would restore all of it, if one does.
	lowPct    float64
	refillsAt time.Time
	// Its evidence has shown no room from emptySince to seenEmptyAt, with no long gap. It last had none at emptyAt, and is spent until spentUntil.
	emptySince, seenEmptyAt, emptyAt, spentUntil time.Time
}

// step moves to the next phase.
func (h *hysteresis) step(a *assessment, in *quota.Instance, now time.Time) {
	p, last := in.Policy, in.Account.Last
	// A limiter that sends no figures shows that it has room by serving a probe.
	served := !p.NoProbe && last.State == guard.Unknown && last.Answered
	switch {
	case a.below():
		if h.phase == sound {
			h.fellOn = a.heldAt
		}
		if h.phase != short {
			h.shortSince = now
		}
		h.phase, h.lowPct, h.refillsAt = short, a.headroom, a.resetAt
		if a.binding != nil && a.binding.Gradual() {
			h.refillsAt = time.Time{}
		}
	case h.phase == sound:
	case !a.known && !served:
		h.phase = sound
	case h.phase == short && h.refilled(a, now) && !p.HoldAfterReset:
		h.phase = sound
	case h.phase == short:
		h.phase, h.holdUntil = recovering, now.Add(p.Hold)
	}
	if h.phase == recovering && !now.Before(h.holdUntil) {
		h.phase = sound
	}
	if h.phase == recovering {
		a.wake = timetable.Earliest(a.wake, h.holdUntil)
	}
}

// refilled reports whether the reset that it waited for has come, and has restored it.
func (h *hysteresis) refilled(a *assessment, now time.Time) bool {
	passed := !h.refillsAt.IsZero() && !now.Add(limiter.Rounding).Before(h.refillsAt)
	return passed && (!a.known || limiter.Restores(h.lowPct, a.headroom, 100))
}

// marginPct is what a return takes beyond the threshold. The evidence that makes an instance short is judged without it.
func (h *hysteresis) marginPct(evidenceAt time.Time, p *guard.Policy) float64 {
	if h.phase == sound || evidenceAt.Equal(h.fellOn) {
		return 0
	}
	return p.RecoverMarginPct
}

// stepSpent says whether an exhausted instance is spent: by the wait for room where that is sure, and else by how long it has been seen to have none.
func (h *hysteresis) stepSpent(a *assessment, in *quota.Instance, now time.Time) {
	if !a.exhausted {
		h.emptySince, h.spentUntil = time.Time{}, time.Time{}
		if until := h.emptyAt.Add(leastExhausted); h.phase == short && a.source != guard.EvidenceProbe && now.Before(until) {
			a.exhausted, a.wake = true, timetable.Earliest(a.wake, until)
		}
		return
	}
	long := followTime(in.Policy)
	if h.emptySince.IsZero() || a.heldAt.Sub(h.seenEmptyAt) > long {
		h.emptySince = a.heldAt
	}
	h.seenEmptyAt, h.emptyAt = a.heldAt, now
	switch last := in.Account.Last; {
	case a.source == guard.EvidenceReport && last.Answered && now.Sub(last.At) < leastExhausted:
		// It still serves some requests, as a sliding window does whatever wait it states.
		h.spentUntil, a.wake = time.Time{}, timetable.Earliest(a.wake, last.At.Add(leastExhausted))
	case a.emptyUntil.Sub(now) > long:
		h.spentUntil = a.emptyUntil
	case a.emptyUntil.IsZero() && a.heldAt.Sub(h.emptySince) >= long && a.source != guard.EvidenceCount:
		h.spentUntil = a.heldAt.Add(long)
	}
	if a.spent = now.Before(h.spentUntil); a.spent {
		a.wake = timetable.Earliest(a.wake, h.spentUntil)
	}
}
