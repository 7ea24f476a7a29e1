package report

import (
	"maps"
	"slices"
)

// Outcome is the stable code for what became of a report.
type Outcome string

// Outcomes that a Sink gives.
const (
	Accepted           Outcome = "accepted"
	UnknownInstance    Outcome = "unknown_instance"
	AmbiguousInstance  Outcome = "ambiguous_instance"
	UnknownReservation Outcome = "unknown_reservation"
	ReportsOff         Outcome = "reports_off"
	OtherDaemon        Outcome = "other_daemon"
	Delayed            Outcome = "delayed"
)

// Corrected stands for Accepted between peers, where a report only changed the cost of a call that was reported before.
const Corrected Outcome = "corrected"

// Outcomes of a report that never reaches the Sink.
const (
	Malformed      Outcome = "malformed"
	TooLong        Outcome = "too_long"
	TooManyHeaders Outcome = "too_many_headers"
	NoUpstream     Outcome = "no_upstream"
	RateLimited    Outcome = "rate_limited"
)

var outcomeTexts = map[Outcome]string{
	Accepted:           "the report was taken",
	UnknownInstance:    "no guarded instance has that address or id",
	AmbiguousInstance:  "several instances fit: add service, or name resource_id and node",
	UnknownReservation: "the reservation is unknown, or has more than one grant",
	ReportsOff:         "the service takes no reports: set reports = true",
	OtherDaemon:        "another daemon guards that instance: report to it",
	Delayed:            "no granter can be reached: the report is kept for the next, so don't send it again",
	Malformed:          "the line is not a report",
	TooLong:            "the line is too long",
	TooManyHeaders:     "the report has too many headers",
	NoUpstream:         "no instance answered: the status is the proxy's own",
	RateLimited:        "reports come faster than the limit",
}

// Text explains the outcome in a few words.
func (o Outcome) Text() string {
	if text, ok := outcomeTexts[o]; ok {
		return text
	}
	return string(o)
}

// Outcomes lists every outcome, sorted.
func Outcomes() []Outcome { return slices.Sorted(maps.Keys(outcomeTexts)) }
