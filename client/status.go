package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/capsync/capsync/guard"
)

// Status is the daemon's live view, as GET /v1/status gives it.
type Status struct {
	// Instances is sorted by service, node and id.
	Instances  []Instance `json:"instances"`
	Registries []Registry `json:"registries"`
	// Overrides holds those in force.
	Overrides []guard.Override `json:"overrides,omitempty"`
	// Changes holds the latest changes of routing, newest first: up to 100 of a service, and 1,000 in all.
	Changes []Change `json:"changes,omitempty"`
	// StartedAt is when the daemon started. Changes from before that are only in its log.
	StartedAt time.Time `json:"started_at,omitzero"`
	// Budgets is sorted by service. With peers, only the granter has any.
	Budgets []Budget `json:"budgets,omitempty"`
	// Services has an entry for each service that takes reports, sorted by name.
	Services []Service    `json:"services,omitempty"`
	Reports  ReportCounts `json:"reports,omitzero"`
	// Queues has an entry for each service that has lately been asked for room, sorted by name.
	Queues []Queue `json:"queues,omitempty"`
	// Peers is nil unless the config has peers.
	Peers *Peers `json:"peers,omitempty"`
	// Raw is the answer as a Client got it, with any fields newer than this package.
	Raw json.RawMessage `json:"-"`
}

// Instance is the live record of an instance that the daemon owns, with what
// only a running daemon knows.
type Instance struct {
	guard.Record
	Registry string `json:"registry"`
	// Since is when its routing began, as far as this daemon knows.
	Since time.Time `json:"since,omitzero"`
	// Override is the one that sets its routing.
	Override *guard.Override `json:"override,omitempty"`
	// Published is the routing that the registry's clients still see, if Routing has not reached them in 2 s.
	Published guard.Routing `json:"published,omitempty"`
	// ServingElsewhere counts the instances of its service that serve, and that this daemon doesn't own.
	ServingElsewhere int `json:"serving_elsewhere,omitempty"`
	// Observe is true when the routing is only reported: a dry run, or observe = true.
	Observe        bool    `json:"observe,omitempty"`
	ProbeIntervalS float64 `json:"probe_interval_s"`
	// IntervalStretched is true when max_quota_pct made the interval longer than configured.
	IntervalStretched bool `json:"interval_stretched,omitempty"`
	// ThresholdCapped is true when probes are too slow for how fast a quota burns.
	ThresholdCapped bool `json:"threshold_capped,omitempty"`
	// History is the headroom, in whole percent, at its lowest in each 10 s of up to five minutes,
	// oldest first, with -1 for unknown. It is filled only on request.
	History []int8 `json:"history,omitempty"`
}

// Registry is the state of one adapter.
type Registry struct {
	Name    string   `json:"name"`
	Ready   bool     `json:"ready"`
	Problem string   `json:"problem,omitempty"`
	Member  string   `json:"member,omitempty"`
	Members []string `json:"members,omitempty"`
	// Owners maps each service to the member that guards it.
	Owners map[string]string `json:"owners,omitempty"`
}

// Peers is the daemons that pass grants and reports to each other, by the addresses that they advertise.
type Peers struct {
	Self string `json:"self"`
	// Granter is the one that grants, and empty during a takeover.
	Granter string   `json:"granter,omitempty"`
	Members []string `json:"members"`
	Problem string   `json:"problem,omitempty"`
}

// Change is one change of routing. From and To are the same where an override begins or ends,
// a standby turns short or idle, or the instance is gone.
type Change struct {
	At         time.Time     `json:"at"`
	Service    string        `json:"service"`
	Node       string        `json:"node,omitempty"`
	ResourceID string        `json:"resource_id"`
	From       guard.Routing `json:"from,omitempty"`
	To         guard.Routing `json:"to"`
	Reason     guard.Reason  `json:"reason"`
	Directive  string        `json:"directive"`
	// Why says the rest in a line, as the log does.
	Why          string   `json:"why,omitempty"`
	HeadroomPct  *float64 `json:"headroom_pct,omitempty"`
	ThresholdPct float64  `json:"threshold_pct,omitempty"`
	// Quota is the binding one, and Evidence where the figures came from.
	Quota    *guard.Quota   `json:"quota,omitempty"`
	Evidence guard.Evidence `json:"evidence,omitempty"`
	// Status and WaitS are those of a refusal.
	Status   int             `json:"status,omitempty"`
	WaitS    *float64        `json:"wait_s,omitempty"`
	Override *guard.Override `json:"override,omitempty"`
}

// Key names the change's instance.
func (c *Change) Key() guard.Key { return guard.Key{Node: c.Node, ID: c.ResourceID} }

// Budget is a declared quota that counts money, or whose window is over an hour.
type Budget struct {
	Service string `json:"service"`
	// Node and ResourceID are empty for a budget of the whole service. One that instances share names the first of them.
	Node       string  `json:"node,omitempty"`
	ResourceID string  `json:"resource_id,omitempty"`
	Name       string  `json:"name"`
	Unit       string  `json:"unit"`
	Limit      float64 `json:"limit"`
	Remaining  float64 `json:"remaining"`
	// Reserve is the part that only callers of reserve_priority are granted.
	Reserve float64 `json:"reserve"`
	WindowS float64 `json:"window_s"`
	// RenewsAt is when all that is spent will have come back. Gradual is true if some does before then.
	RenewsAt time.Time `json:"renews_at,omitzero"`
	Gradual  bool      `json:"gradual,omitempty"`
	// NoAmounts is true if it has seen traffic since the daemon started, but no need or report with an amount of its unit.
	NoAmounts bool `json:"no_amounts,omitempty"`
}

// Queue is who asks for room in one service.
type Queue struct {
	Service string `json:"service"`
	Waiting int    `json:"waiting"`
	// Callers holds those that wait or were granted something lately, the largest share first.
	Callers []Caller `json:"callers"`
}

// Caller is one caller's part in a Queue. Requests that name none are one caller, with an empty name.
type Caller struct {
	Caller  string `json:"caller"`
	Waiting int    `json:"waiting"`
	// WaitingSince is when the oldest of its waiting requests came.
	WaitingSince time.Time `json:"waiting_since,omitzero"`
	// SharePct is its part of what was granted in about the last minute.
	SharePct float64 `json:"share_pct"`
}

// Query narrows a Status. The zero value asks for every instance, without history.
type Query struct {
	Service string
	History bool
}

// Status gives the daemon's live view.
func (c *Client) Status(ctx context.Context, q Query) (Status, error) {
	params := url.Values{"service": {q.Service}, "history": {strconv.FormatBool(q.History)}}
	raw, err := c.call(ctx, http.MethodGet, "/v1/status?"+params.Encode(), nil, 0)
	if err != nil {
		return Status{}, err
	}
	status := Status{Raw: raw}
	if json.Unmarshal(raw, &status) != nil || status.Instances == nil {
		return Status{}, c.notCapsync()
	}
	return status, nil
}
