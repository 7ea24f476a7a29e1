package quota

// Each learned slot is used slotPatience times before one more call at once is tried.
const slotPatience = 16

// slots tells a limit on calls at once from a rate: it refuses only calls beyond the most that it has served at once, and always at the same number.
type slots struct {
	// bore is the most calls at once that were served since the last refusal.
	bore int
	// So many bouts in a row have refused the call after refusedPast others.
	bouts, refusedPast int
}

// Slots is how many calls at once the instance bears, and 0 if that is not what limits it.
func (s *slots) Slots() int {
	if s.bouts < 2 {
		return 0
	}
	return max(s.refusedPast, s.bore)
}

// admits reports whether a call may join some that are open, once so many have been sent since the last refusal.
func (s *slots) admits(open int, since float64) bool {
	n := s.Slots()
	// Each that has been served beyond the limit lets in two more.
	return n == 0 || open < 2*n-s.refusedPast || open == n && since >= float64(slotPatience*max(3, n))
}

func (s *slots) refuse(atOnce int, underWay, firstOfBout bool) {
	switch {
	case underWay:
		s.refusedPast = min(s.refusedPast, max(1, atOnce-1))
	case atOnce <= max(1, s.refusedPast), atOnce <= s.bore && s.Slots() == 0:
		*s = slots{bouts: -2} // a rate can mimic it by chance, so now it takes more
		return
	case s.Slots() > 0 || firstOfBout && atOnce-1 <= s.refusedPast:
		s.bouts, s.refusedPast = s.bouts+1, atOnce-1
	default:
		s.bouts, s.refusedPast = min(s.bouts+1, 1), atOnce-1
	}
	s.bore = s.refusedPast
}
