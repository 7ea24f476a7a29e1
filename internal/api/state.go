package api

import (
	"cmp"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// state is what a routing means to an operator. Each instance is in one. An idle standby, an instance
// that is only observed and one whose record has yet to land may all have the routing withhold.
type state string

const (
	advertised  state = "advertised"
	warned      state = "warned"
	withheld    state = "withheld"
	standby     state = "standby"
	observed    state = "observed"
	unpublished state = "unpublished"
	// gone is only where a change leads.
	gone state = "gone"
)

// stateFor is the state that a routing leads to once it is published, and empty for no routing.
func stateFor(routing guard.Routing, reason guard.Reason) state {
	switch {
	case routing == guard.Advertise:
		return advertised
	case routing == guard.Warn:
		return warned
	case routing == guard.Withhold && reason == guard.ReasonStandbyIdle:
		return standby
	case routing == guard.Withhold:
		return withheld
	}
	return ""
}

func stateOf(in *client.Instance) state {
	switch {
	case in.Observe:
		return observed
	case in.Published != "":
		return unpublished
	}
	return stateFor(in.Routing, in.Reason)
}

// label names the state, and what was decided where that is not in force.
func (s state) label(decided state) string {
	switch {
	case s == unpublished:
		return "not yet " + string(decided)
	case s == observed && (decided == withheld || decided == warned):
		return "would be " + string(decided)
	}
	return string(s)
}

// serves reports whether the registry's clients are sent to an instance.
func serves(in *client.Instance) bool {
	return in.Observe || cmp.Or(in.Published, in.Routing) != guard.Withhold
}

// How much an instance needs a look, least first.
const (
	noConcern = iota
	concernUnusual
	concernWarned
	concernLastResort
	concernWithheld
	concernUnpublished
)

func concern(in *client.Instance) int {
	switch s, decided := stateOf(in), stateFor(in.Routing, in.Reason); {
	case s == unpublished:
		return concernUnpublished
	case s == withheld, in.Reason == guard.ReasonFailing:
		return concernWithheld
	case s != observed && in.Reason == guard.ReasonLastResort:
		return concernLastResort
	case s == warned, decided == withheld:
		return concernWarned
	case decided == warned, in.Verdict == guard.InsufficientHeadroom,
		in.Reason == guard.ReasonOverride, in.Reason == guard.ReasonStandbyActive,
		// Without a probe, an instance has no figure whenever it has no traffic.
		in.Verdict == guard.LivenessOnly && in.UnknownReason != guard.ReasonNoReports:
		return concernUnusual
	}
	return noConcern
}
