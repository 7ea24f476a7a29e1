package worlds

import (
	"time"

	"github.com/capsync/capsync/guard"
)

// Subject is the core under test, for one service. It has no clock, and must answer the same calls in the same way.
// After each call that may change it, the world asks again for Due and NextProbe.
type Subject interface {
	// Sync gives the registry's view: at the start, after a restart, and a few ms after each publication.
	Sync(view []Instance, now time.Time)
	// Due is when Tick must next be called. It is zero if nothing is pending.
	Due(now time.Time) time.Time
	// Tick gives the records to publish, and the answers to callers that were waiting.
	Tick(now time.Time) ([]guard.Record, []Answer)
	// NextProbe is when to probe an instance, zero for never. It is not asked while a probe is under way, or with NoProbe.
	NextProbe(key guard.Key, now time.Time) time.Time
	// Observe gives a probe's reading, at the reading's At.
	Observe(key guard.Key, reading guard.Reading)
	// Report tells of a call that has just ended.
	Report(report Outcome, now time.Time)
	// Ask asks for room, and gives the answers that are ready. The others must come from Tick.
	Ask(ask Ask, now time.Time) []Answer
	// Record is an instance's live record, as status and the DNS front read it.
	Record(key guard.Key, now time.Time) (guard.Record, bool)
	// Restart forgets all but what is stored. A clean one may store first. Sync follows, and those that waited ask again.
	Restart(clean bool, now time.Time)
	// Saves is how many times the counts have been stored.
	Saves() int
}

// Instance is one member of the pool, as the registry and the config describe it. All are live.
type Instance struct {
	Key guard.Key
	// Weight is the registered weight.
	Weight int
	Tier   string
	// Policy is the same pointer in every view.
	Policy *guard.Policy
	// Reports is true if the service takes reports.
	Reports bool
	// Record is what the registry shows, nil if nothing.
	Record *guard.Record
}

// Ticket names a request for room, and the reservation that answers it. None is 0.
type Ticket int

// Ask is a request for room. With no Reserve it is only a question.
type Ask struct {
	Ticket        Ticket
	Task          guard.Task
	Caller        string
	Wait, Reserve time.Duration
}

// Answer ends an Ask. A caller that is told to proceed, with no grant, sends where it would have without capsync.
type Answer struct {
	Ticket    Ticket
	Placement guard.Placement
}

// Outcome is the report of one call. Its Ticket may have lapsed, or be from before a restart.
type Outcome struct {
	Key    guard.Key
	Ticket Ticket
	// Status is 0 for no answer.
	Status  int
	Reading guard.Reading
	Used    guard.Amounts
}
