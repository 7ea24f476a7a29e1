package client

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// Summary is what a daemon has done since it started, as GET /v1/summary gives it.
type Summary struct {
	// Services is sorted by name. A service that is gone is forgotten.
	Services []ServiceSummary `json:"services"`
	// Since is when the daemon started.
	Since time.Time `json:"since,omitzero"`
	// Raw is the answer as a Client got it, with any fields newer than this package.
	Raw json.RawMessage `json:"-"`
}

// ServiceSummary is one service's part in a Summary. An idle standby and an instance
// whose own health check fails don't count as withheld: neither is out for want of room.
type ServiceSummary struct {
	Service string `json:"service"`
	// Observe is true if its routing is only reported, so that the figures are what would have been withheld.
	Observe bool `json:"observe,omitempty"`
	// WithheldS is in instance-seconds, and includes the withholds that still last.
	WithheldS float64 `json:"withheld_s"`
	Changes   uint64  `json:"changes"`
	Probes    uint64  `json:"probes"`
	// The rest comes from reports.
	Requests              uint64 `json:"requests"`
	Refusals              uint64 `json:"refusals"`
	RequestsWhileWithheld uint64 `json:"requests_while_withheld"`
	RefusalsWhileWithheld uint64 `json:"refusals_while_withheld"`
}

// Summary gives what the daemon has done since it started.
func (c *Client) Summary(ctx context.Context) (Summary, error) {
	raw, err := c.call(ctx, http.MethodGet, "/v1/summary", nil, 0)
	if err != nil {
		return Summary{}, err
	}
	summary := Summary{Raw: raw}
	if json.Unmarshal(raw, &summary) != nil || summary.Services == nil {
		return Summary{}, c.notCapsync()
	}
	return summary, nil
}
