package guard

// Reason is a stable code for why an instance is routed as it is, or why a
// probe gave no figure. Logs, records, metrics and the CLI all use it.
type Reason string

// Why an instance is routed as it is.
const (
	ReasonHeadroomOK      Reason = "headroom_ok"
	ReasonLowHeadroom     Reason = "low_headroom"
	ReasonThrottled       Reason = "throttled"
	ReasonRecovering      Reason = "recovering"
	ReasonUnhealthy       Reason = "health_check_failed"
	ReasonCapacityUnknown Reason = "capacity_unknown"
	ReasonLastResort      Reason = "last_resort"
	ReasonAcceptedRisk    Reason = "accepted_risk"
	ReasonStandbyIdle     Reason = "standby_idle"
	ReasonStandbyActive   Reason = "standby_active"
	ReasonOverride        Reason = "override"
	// ReasonFailing is only in a daemon's live view. It bears on grants, and never on a registry's record.
	ReasonFailing Reason = "failing"
	// ReasonGone is only in a list of changes.
	ReasonGone Reason = "gone"
)

// Why there is no evidence, apart from the causes that package probe names.
const (
	ReasonNotProbed      Reason = "not_probed"
	ReasonNoReports      Reason = "no_reports"
	ReasonStaleEvidence  Reason = "stale_evidence"
	ReasonInvalidReading Reason = "invalid_reading"
)

// Text is the reason in a few words, or the code itself if the guard did not declare it.
func (r Reason) Text() string {
	switch r {
	case ReasonHeadroomOK:
		return "enough headroom"
	case ReasonLowHeadroom:
		return "headroom below the threshold"
	case ReasonThrottled:
		return "refusing requests"
	case ReasonRecovering:
		return "recovered, waiting out the hold"
	case ReasonUnhealthy:
		return "its own health check fails"
	case ReasonCapacityUnknown:
		return "capacity unknown"
	case ReasonLastResort:
		return "short, but too few others can serve"
	case ReasonAcceptedRisk:
		return "short, but its priority accepts the risk"
	case ReasonStandbyIdle:
		return "standby, not needed"
	case ReasonStandbyActive:
		return "standby, brought in"
	case ReasonOverride:
		return "set by an override"
	case ReasonFailing:
		return "its calls are failing"
	case ReasonGone:
		return "deregistered, or no longer guarded by this daemon"
	case ReasonNotProbed:
		return "not probed yet"
	case ReasonNoReports:
		return "no recent report"
	case ReasonStaleEvidence:
		return "the last reading is too old"
	case ReasonInvalidReading:
		return "the reading's figures are not usable"
	}
	return string(r)
}
