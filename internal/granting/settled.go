package granting

import (
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// maxSettled is how many costs are stored.
const maxSettled = 1000

// Settled is the latest calls that were charged something other than their estimate. It is stored with
// the counts, so that a report which is sent again after a restart or a takeover is charged once.
type Settled struct {
	// Costs is oldest first.
	Costs []Cost `json:"costs,omitempty"`
	// Since says that any later grant which Costs lacks was charged its estimate, so that a part of that may be given back.
	// Only an orderly stop stores it: after a crash, what was given back may have been granted again.
	Since time.Time `json:"since,omitzero"`
}

// Cost is what the counts hold for one reservation, which is named without its ticket.
type Cost struct {
	Reservation string        `json:"reservation"`
	GrantedAt   time.Time     `json:"granted_at"`
	Amount      guard.Amounts `json:"amount"`
}

// add notes a cost, and forgets the oldest if there are too many. Copies of s don't change.
func (s *Settled) add(c Cost) {
	if len(s.Costs) >= maxSettled {
		if forgotten := s.Costs[0].GrantedAt; forgotten.After(s.Since) {
			s.Since = forgotten
		}
		s.Costs = s.Costs[1:]
	}
	s.Costs = append(s.Costs, c)
}

// find gives the last cost of a reservation.
func (s *Settled) find(reservation string) (amount guard.Amounts, ok bool) {
	for _, c := range slices.Backward(s.Costs) {
		if c.Reservation == reservation {
			return c.Amount, true
		}
	}
	return nil, false
}
