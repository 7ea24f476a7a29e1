package journal

import (
	"cmp"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/routing"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/internal/timetable"
)

// Instance is the part of the journal about one instance.
type Instance struct {
	Service *Service
	Key     guard.Key
	// Since is when its routing began.
	Since time.Time

	routing guard.Routing
	// withheld is true while the summary counts it as such.
	withheld, failing bool
}

// Log is a logger that names the instance.
func (in *Instance) Log() hclog.Logger {
	return in.Service.log.With("service", text.Clean(in.Service.reported.Service), "instance", text.Clean(in.Key.String()))
}

// Adopt carries on from the record that the registry shows. That is the zero record for an instance that is gone, or another daemon's.
func (in *Instance) Adopt(r guard.Record, now time.Time) {
	if in.routing == "" || cmp.Or(r.Routing, guard.Advertise) != in.routing {
		// A record is written when something changes, so its reading is the best clue to when.
		in.Since = timetable.Earliest(r.ObservedAt, now)
	}
	in.routing = r.Routing
	in.countWithheld(r, now)
}

// countWithheld leaves out what is not out for want of room, and would be out all day on a calm site.
func (in *Instance) countWithheld(r guard.Record, now time.Time) {
	withheld := r.Routing == guard.Withhold && r.Reason != guard.ReasonUnhealthy && r.Reason != guard.ReasonStandbyIdle
	if in.withheld == withheld {
		return
	}
	in.withheld = withheld
	in.Service.count(now, func(t *tally) {
		if withheld {
			t.withheld++
		} else {
			t.withheld--
		}
	})
}

// Decided logs and counts a record, if it changes the routing.
func (in *Instance) Decided(c routing.Change, now time.Time) (change client.Change, changed bool) {
	r, from := c.Record, cmp.Or(in.routing, c.From)
	if in.countWithheld(r, now); r.Leaving {
		return change, false
	}
	// An instance with no record was advertised already.
	if in.routing = r.Routing; r.Routing == cmp.Or(from, guard.Advertise) {
		return change, false
	}
	log := in.Log().With("routing", r.Routing, "reason", r.Reason, "directive", text.Clean(r.Directive))
	if r.UnknownReason != "" {
		log = log.With("unknown_reason", r.UnknownReason, "detail", text.Clean(r.Detail))
	}
	if c.Observe {
		log = log.With("observe", true)
	}
	if in.Since = now; from != "" {
		log = log.With("from", from)
	}
	log.Info("routing changed")
	change = client.Change{
		At: now.UTC(), Service: r.Service, Node: r.Node, ResourceID: r.ResourceID,
		From: from, To: r.Routing, Reason: r.Reason, Directive: r.Directive,
	}
	in.Service.journal.changes.add(change)
	in.Service.count(now, func(t *tally) { t.Changes++ })
	return change, true
}

// SetFailing logs when the calls to it begin to fail, and when they stop.
func (in *Instance) SetFailing(failing bool) {
	switch {
	case failing && !in.failing:
		in.Log().Warn("calls to it keep failing: it gets grants only to see whether it has mended")
	case in.failing && !failing:
		in.Log().Info("calls to it succeed again")
	}
	in.failing = failing
}
