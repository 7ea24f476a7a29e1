package guard

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Limits on a task.
const (
	MaxNeed  = 1e12
	MaxUnits = 16
	// MaxSession is in bytes.
	MaxSession = 128
)

// Amounts maps units, such as "requests" or "tokens", to how many.
type Amounts map[string]float64

// Plus adds a multiple of more to a, which may be nil, and returns it.
func (a Amounts) Plus(more Amounts, times float64) Amounts {
	if a == nil {
		a = make(Amounts, len(more))
	}
	for unit, n := range more {
		a[unit] += times * n
	}
	return a
}

// Positive gives a copy without the units of which there is nothing.
func (a Amounts) Positive() Amounts {
	positive := maps.Clone(a)
	maps.DeleteFunc(positive, func(_ string, n float64) bool { return n <= 0 })
	return positive
}

// Task is all the work that a caller wants to place.
type Task struct {
	Need Amounts `json:"need"`
	// MaxTier, if set, rules out tiers that cost more.
	MaxTier string `json:"max_tier,omitempty"`
	// Split lets several instances share the task, and lets a part stay unplaced.
	Split bool `json:"split,omitempty"`
	// Session names a conversation, which stays on one instance while that has room.
	Session string `json:"session,omitempty"`
	// FirstTurn says that the session has nothing cached yet, so its instance is not worth a wait.
	FirstTurn bool `json:"first_turn,omitempty"`
	// Avoid lists the ids of instances that get no grant while another could, such as one that has just failed this call.
	Avoid []string `json:"avoid,omitempty"`
	// Waits is true for a caller that waits for all of the need, and UseReserve for one that may draw on min_headroom_pct.
	Waits, UseReserve bool `json:"-"`
	// Overdue is true once its wait is over.
	Overdue bool `json:"-"`
}

// Validate says why the task can't be placed under any load, if it can't.
func (t Task) Validate(p Policy) error {
	if len(t.Need) > MaxUnits {
		return fmt.Errorf("need has %d units, more than the limit of %d", len(t.Need), MaxUnits)
	}
	if len(t.Session) > MaxSession {
		return fmt.Errorf("session has %d bytes, more than the limit of %d: send a hash of it", len(t.Session), MaxSession)
	}
	total := 0.0
	for _, unit := range slices.Sorted(maps.Keys(t.Need)) {
		n := t.Need[unit]
		if unit == "" || len(unit) > 64 {
			return errors.New("need has a unit whose name is empty or longer than 64 bytes")
		}
		if !(n >= 0 && n <= MaxNeed) {
			return fmt.Errorf("need %q is %v: it must be a number from 0 to %g", unit, n, float64(MaxNeed))
		}
		total += n
	}
	if total == 0 {
		return errors.New(`need asks for nothing: give an amount, such as {"requests": 100}`)
	}
	if _, known := p.Tier(t.MaxTier); t.MaxTier != "" && !known {
		return fmt.Errorf("max_tier %q is not one of this service's tiers %q", t.MaxTier, slices.Sorted(maps.Keys(p.Tiers)))
	}
	return nil
}

// Grant is the part of a task that one instance has room for.
type Grant struct {
	Node       string  `json:"node,omitempty"`
	ResourceID string  `json:"resource_id"`
	Address    string  `json:"address"`
	URL        string  `json:"url,omitempty"`
	Tier       string  `json:"endpoint_capacity_tier"`
	Amount     Amounts `json:"amount"`
	// Unverified is true when nothing is known of the room in some unit of the amount.
	Unverified bool `json:"unverified,omitempty"`
}

// Unreported names units of a need for which an instance has no figure. Such
// an instance is granted nothing: no figure does not mean no limit.
type Unreported struct {
	Node       string   `json:"node,omitempty"`
	ResourceID string   `json:"resource_id"`
	Units      []string `json:"units"`
}

// Placement is where a task can go, and what to do about the rest.
type Placement struct {
	Grants     []Grant      `json:"grants"`
	Unplaced   Amounts      `json:"unplaced,omitempty"`
	Unreported []Unreported `json:"unreported,omitempty"`
	Directive  Directive    `json:"discovery_capacity_directive"`
	// Largest is the most of each unit that could ever fit, where the need is more than that.
	Largest Amounts `json:"largest,omitempty"`
}
