package journal

import (
	"cmp"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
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
	// Used is true once it has had a grant, or has served a reported request.
	Used bool

	shown standing
	// adopted is true until its first decision. withheld is true while the summary counts it as such.
	adopted, withheld, failing bool
	samples                    ring[sample]
}

// standing is the part of a record whose change gets an entry.
type standing struct {
	routing guard.Routing
	standby bool
	// overrideUntil is in Unix milliseconds, and tells one override from another.
	overrideUntil int64
}

// standingOf takes an instance with no record to be advertised.
func standingOf(r guard.Record) standing {
	return standing{cmp.Or(r.Routing, guard.Advertise), r.Reason == guard.ReasonStandbyIdle, r.OverrideUntil.UnixMilli()}
}

// Log is a logger that names the instance.
func (in *Instance) Log() hclog.Logger {
	return in.Service.log.With("service", text.Clean(in.Service.reported.Service), "instance", text.Clean(in.Key.String()))
}

// Adopt carries on from the record that the registry shows. That is the zero record for an instance that is gone, or another daemon's.
func (in *Instance) Adopt(r guard.Record, now time.Time) {
	if standingOf(r).routing != in.shown.routing {
		// A record is written when something changes, so its reading is the best clue to when.
		in.Since = timetable.Earliest(r.ObservedAt, now)
	}
	in.shown, in.adopted = standingOf(r), true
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

// Decided logs a record if it changes the instance's standing. It reports whether the routing is new.
func (in *Instance) Decided(c routing.Change, quotas *quota.Instance, now time.Time) (change client.Change, rerouted bool) {
	r, was, first := c.Record, in.shown, in.adopted
	if in.countWithheld(r, now); r.Leaving {
		return change, false
	}
	in.shown, in.adopted = standingOf(r), false
	if rerouted = r.Routing != was.routing; rerouted || in.shown.standby != was.standby {
		in.Since = now
	}
	if o := quotas.Override(now); first && r.Reason == guard.ReasonOverride && o != nil && !o.Since.IsZero() {
		in.Since = timetable.Earliest(o.Since, now) // it may be older than this daemon
	}
	if in.shown == was {
		return change, false
	}
	change = explain(r, quotas, now)
	if !first || c.From != "" {
		change.From = was.routing
	}
	log := in.Log().With("routing", r.Routing, "reason", r.Reason, "why", text.Clean(change.Why))
	if r.UnknownReason != "" {
		log = log.With("unknown_reason", r.UnknownReason)
	}
	if c.Observe {
		log = log.With("observe", true)
	}
	if change.From != "" {
		log = log.With("from", change.From)
	}
	in.Service.journal.changes.add(change)
	if !rerouted {
		log.Info("routing stays, for a new reason")
		return change, false
	}
	log.Info("routing changed")
	in.Service.count(now, func(t *tally) { t.Changes++ })
	return change, true
}

// Gone logs that an instance which this daemon guarded has left its pool.
func (in *Instance) Gone(now time.Time) {
	why := guard.ReasonGone.Text()
	in.Log().Info("instance gone", "reason", guard.ReasonGone, "why", why, "from", in.shown.routing)
	in.Service.journal.changes.add(client.Change{
		At: now.UTC(), Service: in.Service.reported.Service, Node: in.Key.Node, ResourceID: in.Key.ID,
		From: in.shown.routing, To: in.shown.routing, Reason: guard.ReasonGone, Why: why,
	})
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
