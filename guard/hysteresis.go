package guard

import (
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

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
	// fellOn is the version of the evidence that made it short.
	fellOn uint64
	// failed is the last assessment that was below its threshold, nil while it is sound.
	failed *assessment
	// exhaustedUntil keeps it from counting as refilled on the first unit that comes back.
	exhaustedUntil time.Time
	// emptySince is when it last ran out of room, and spentUntil the end of a long wait for more.
	emptySince, spentUntil time.Time
}

// step moves to the next phase.
func (h *hysteresis) step(a assessment, p *Policy, now time.Time) {
	switch {
	case a.below():
		if h.phase == sound {
			h.fellOn = a.version
		}
		h.phase, h.failed = short, new(a)
	case h.phase == sound:
	case !a.known && !a.relieved:
		h.phase = sound
	case h.phase == short && h.refilled(a, now) && p.Hold == defaultHold && !p.HoldAfterReset:
		h.phase = sound
	case h.phase == short:
		h.phase, h.holdUntil = recovering, now.Add(p.Hold)
	}
	if h.phase == recovering && !now.Before(h.holdUntil) {
		h.phase = sound
	}
	if h.phase == sound {
		h.failed = nil
	}
}

// refilled reports whether the reset that it waited for has come, and has restored it.
func (h *hysteresis) refilled(a assessment, now time.Time) bool {
	if h.failed == nil {
		return false
	}
	reset := h.failed.resetAt
	return !reset.IsZero() && !h.failed.gradual && !now.Add(limiter.Rounding).Before(reset) && (!a.known || limiter.Restores(h.failed.headroom, a.headroom, 100))
}

// marginPct is what a return takes beyond the threshold. The evidence that makes an instance short is
// judged by the bar that it failed, without it. So is a relapse on continuous evidence, which would else chatter.
func (h *hysteresis) marginPct(a assessment, p *Policy) float64 {
	if h.phase == sound || a.version == h.fellOn || a.continuous && h.phase == recovering {
		return 0
	}
	return p.RecoverMarginPct
}

// latch keeps a failed threshold from falling until there is new evidence, and a period has passed.
// Else the return of peers, which lowers it, could swing a pool back and forth.
func (h *hysteresis) latch(a *assessment, now time.Time) {
	failed := h.failed
	if failed == nil {
		return
	}
	same := failed.version == a.version && failed.headroom == a.headroom
	if h.phase == short && a.threshold < failed.threshold && (same || now.Before(failed.barUntil)) {
		a.threshold, a.estimate, a.barUntil, a.othersFull = failed.threshold, failed.estimate, failed.barUntil, false
	}
}

// unlatch lets go of a failed threshold, as one that other settings gave.
func (h *hysteresis) unlatch() {
	if h.failed != nil {
		h.failed.threshold = 0
	}
}
