// Package report takes in what real responses said, as JSON over HTTP or
// syslog. It checks and counts each report, and hands it to a Sink.
package report

import (
	"context"
	"net/http"
	"time"

	"github.com/capsync/capsync/guard"
)

// Report is what one response said. It names its instance by Address, by
// Service and Key, or by Reservation.
type Report struct {
	// Address is a host:port, with brackets around an IPv6 host.
	Address, Service string
	guard.Key
	Reservation string
	// Status is 0, beside a Reservation, for a request that got no answer.
	Status int
	// Header has canonical keys, and leaves out absent values.
	Header http.Header
	// SentAt is when the request was sent, or zero if the report doesn't say.
	// It is never after the report's arrival.
	SentAt time.Time
	Used   guard.Amounts
	// Unsent is true if the request never left. Inconclusive is true if its outcome says nothing of the instance's health.
	Unsent, Inconclusive bool
	// Open is true if the call goes on.
	Open bool
	// Body is the start of a refusal's body. It may quote a prompt, so it is never logged or stored.
	Body string
	// Repeat is true if this daemon has counted it as traffic before.
	Repeat bool
}

// Sink applies reports. The daemon is one.
type Sink interface {
	// Report may be called from any goroutine. It keeps no part of r.Header or r.Body.
	Report(r Report, now time.Time) Outcome
	// Settle returns once all that was reported so far is applied and, where it must be, stored.
	Settle(ctx context.Context) error
}

// Relay is a Sink that passes reports to other daemons, so their outcomes come later.
type Relay interface {
	// Pass is used in place of Report. It calls done once, from any goroutine, within a few seconds. done must not block.
	Pass(r Report, now time.Time, done func(Outcome))
}

// direct is the Relay of a Sink whose outcomes come at once.
type direct struct{ Sink }

func (d direct) Pass(r Report, now time.Time, done func(Outcome)) { done(d.Report(r, now)) }

// ValidUsed reports whether the amounts are within the limits of a report's used.
func ValidUsed(used guard.Amounts) bool {
	for unit, n := range used {
		if len(unit) > maxUnitBytes || n < 0 || n > guard.MaxNeed {
			return false
		}
	}
	return len(used) <= guard.MaxUnits
}
