package guard

import (
	"encoding/json"
	"fmt"
	"math"
	"time"
)

// RecordVersion is the format version that this code writes.
const RecordVersion = 1

// Routing is what the registry tells clients about an instance.
type Routing string

// The routings.
const (
	Advertise Routing = "advertise"
	Warn      Routing = "warn"
	Withhold  Routing = "withhold"
)

// Valid reports whether r is one of the three routings.
func (r Routing) Valid() bool { return r == Advertise || r == Warn || r == Withhold }

// Rank orders the live instances of a pool, best first. One that is not live has none.
type Rank int

// The ranks.
const (
	RankPrimary Rank = iota + 1
	RankStandby
	RankShort
	RankThrottled
	// RankShortStandby is only in the records of earlier releases.
	RankShortStandby
)

// Signature says what kind of check stands behind a verdict.
type Signature string

// The signatures.
const (
	CapacityProbe  Signature = "capacity_probe"
	ReadinessProbe Signature = "readiness_probe"
	LivenessPing   Signature = "liveness_ping"
)

// Evidence is where a record's headroom comes from.
type Evidence string

// The kinds of evidence.
const (
	EvidenceProbe  Evidence = "probe"
	EvidenceReport Evidence = "report"
	EvidenceCount  Evidence = "count"
	// EvidenceLearned is a limit worked out from refusals. It never verifies an instance.
	EvidenceLearned Evidence = "learned"
)

// Action is what a caller should do.
type Action string

// The actions.
const (
	ActionProceed   Action = "proceed"
	ActionUseBackup Action = "use_backup"
	ActionThrottle  Action = "throttle"
	ActionDefer     Action = "defer"
	ActionVerify    Action = "verify"
	ActionHalt      Action = "halt"
)

// Directive is an action with what the caller needs to carry it out.
type Directive struct {
	Action Action `json:"action"`
	// Instances, as node/id, goes with ActionUseBackup.
	Instances []string `json:"instances,omitempty"`
	// MaxPerS goes with ActionThrottle.
	MaxPerS *float64 `json:"max_per_s,omitempty"`
	// Until goes with ActionDefer.
	Until time.Time `json:"until,omitzero"`
	// Why is one sentence on what keeps a task from being placed. Only a route's answer has it.
	Why string `json:"why,omitempty"`
}

// Defer tells a caller to ask again at some time.
func Defer(until time.Time) Directive {
	return Directive{Action: ActionDefer, Until: Stamp(until.Add(time.Millisecond - 1))}
}

// Stamp is a time as records hold it.
func Stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// PerSecond is a rate as records hold it: rounded, and finite whatever the quota's figures.
func PerSecond(rate float64) float64 {
	if !(rate > 0) {
		return 0
	}
	return math.Round(min(rate, MaxNeed)*1e4) / 1e4
}

// Key names an instance within its pool. Consul's ids are unique only within
// a node; etcd's instances have no node.
type Key struct {
	Node string
	ID   string
}

// String is node/id, or the id alone where there is no node.
func (k Key) String() string {
	if k.Node == "" {
		return k.ID
	}
	return k.Node + "/" + k.ID
}

// Record is all that capsync says about one instance: the same JSON object in
// the registry, the API and the CLI. Fields with no value are left out.
type Record struct {
	V          int    `json:"v"`
	Service    string `json:"service"`
	ResourceID string `json:"resource_id"`
	Node       string `json:"node,omitempty"`
	Address    string `json:"address,omitempty"`
	Manifest
	Routing Routing `json:"routing"`
	Reason  Reason  `json:"reason"`
	// UnknownReason and Detail say why the verdict is LivenessOnly.
	UnknownReason Reason `json:"unknown_reason,omitempty"`
	Detail        string `json:"detail,omitempty"`
	Rank          Rank   `json:"rank,omitempty"`
	// Seq rises with each record published for the instance.
	Seq uint64 `json:"seq"`
	// Leaving tells other daemons not to count on this instance.
	Leaving            bool      `json:"leaving,omitempty"`
	HeadroomPct        *float64  `json:"headroom_pct,omitempty"`
	ThresholdPct       float64   `json:"threshold_pct"`
	TrafficEstimatePct *float64  `json:"current_traffic_estimate_pct,omitempty"`
	Quotas             []Quota   `json:"quotas,omitempty"`
	Signature          Signature `json:"discovery_health_check_type_signature"`
	Evidence           Evidence  `json:"evidence,omitempty"`
	Tier               string    `json:"endpoint_capacity_tier"`
	Priority           int       `json:"resource_priority_score"`
	CapacityDirective  Directive `json:"discovery_capacity_directive"`
	Receipt            string    `json:"rate_limit_headroom_receipt,omitempty"`
	ObservedAt         time.Time `json:"observed_at,omitzero"`
	// OverrideUntil is when the override that set the routing expires.
	OverrideUntil time.Time `json:"override_until,omitzero"`
	// Weight is the requests a second that the instance can sustain, where the policy asks for weights.
	// FullWeight is what that is while its use is on pace.
	Weight     float64 `json:"weight,omitempty"`
	FullWeight float64 `json:"full_weight,omitempty"`
	// Truncated marks a record that was cut down to fit its registry.
	Truncated bool `json:"truncated,omitempty"`
}

// Key names the record's instance.
func (r Record) Key() Key { return Key{Node: r.Node, ID: r.ResourceID} }

// Seal gives the record the manifest that follows from its figures.
func (r *Record) Seal() {
	r.Manifest = evaluate(Resource{
		ID: r.ResourceID, HealthCheckPassed: r.Reason != ReasonUnhealthy, CapacityAwareCheck: r.HeadroomPct != nil, HeadroomPct: r.HeadroomPct,
	}, r.ThresholdPct)
}

// ParseRecord reads a stored record. It ignores fields that it doesn't know,
// so daemons of different releases can share a pool.
func ParseRecord(data []byte) (Record, error) {
	var r Record
	if err := json.Unmarshal(data, &r); err != nil {
		return Record{}, fmt.Errorf("read record: %w", err)
	}
	switch {
	case r.V < 1:
		return Record{}, fmt.Errorf("read record: %d is not a format version", r.V)
	case !r.Routing.Valid():
		return Record{}, fmt.Errorf("read record: routing %q is not advertise, warn or withhold", r.Routing)
	case r.Rank < 0 || r.Rank > RankShortStandby:
		return Record{}, fmt.Errorf("read record: rank %d is not from 1 to %d", r.Rank, RankShortStandby)
	case !isPct(valueOr(r.HeadroomPct, 0)) || !isPct(r.ThresholdPct) || !isPct(valueOr(r.TrafficEstimatePct, 0)):
		return Record{}, fmt.Errorf("read record: headroom, threshold and traffic estimate %w", ErrOutOfRange)
	}
	for _, q := range r.Quotas {
		if err := q.Validate(); err != nil {
			return Record{}, fmt.Errorf("read record: %w", err)
		}
	}
	return r, nil
}
