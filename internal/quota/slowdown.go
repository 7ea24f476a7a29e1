package quota

// Slowing down is in vain once refusals have come at inVain paces in a row, each a tenth below the last.
const inVain = 4

// slowdown follows a learned rate that keeps falling. Some servers refuse a share of their calls at any pace, and to
// follow those would slow the traffic to nothing. So learning rests, unless refusals then come much thicker, as a limiter's do.
type slowdown struct {
	// It has fallen so many steps. The last was to lowPerS, when so many had been served.
	steps              int
	lowPerS, steppedAt float64
	// refused counts the refusals since so many had been served: at the first step, or at the start of the rest.
	refused, servedBefore float64
	// The rest lasts for so many requests. Before it, refusedEach came for each that was served.
	resting           bool
	rest, refusedEach float64
}

func (s *slowdown) step(perS, served float64) {
	if served < s.steppedAt+pacedSample || s.steps > 0 && perS >= 0.9*s.lowPerS {
		return
	}
	if s.steps == 0 {
		s.refused, s.servedBefore = 0, served
	}
	s.steps, s.lowPerS, s.steppedAt = s.steps+1, perS, served
	if s.steps == inVain {
		rest := min(max(4*s.rest, mostPatience), 25*mostPatience)
		*s = slowdown{resting: true, rest: rest, servedBefore: served, refusedEach: s.refused / (served - s.servedBefore)}
	}
}

// rests takes a refusal, and reports whether no rate is to be learned from it.
func (s *slowdown) rests(served float64) bool {
	const byChance = 6
	s.refused++
	since := served - s.servedBefore
	s.resting = s.resting && since < s.rest && s.refused <= byChance+2*s.refusedEach*since
	return s.resting
}
