package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/capsync/capsync/guard"
)

// Report is what one real response said: a line of POST /v1/reports. It names its
// instance by Address, by Service and ResourceID, or by a Reservation of one grant, which it also ends.
type Report struct {
	// Address is the instance's host:port. Service narrows one that several instances have.
	Address     string `json:"address,omitempty"`
	Service     string `json:"service,omitempty"`
	Node        string `json:"node,omitempty"`
	ResourceID  string `json:"resource_id,omitempty"`
	Reservation string `json:"reservation,omitempty"`
	// Status is the response's. Beside a Reservation, 0 says that no response came.
	Status int `json:"status"`
	// Headers are the response's, with repeated values joined by commas.
	Headers map[string]string `json:"headers,omitempty"`
	// At is when the request was sent, in epoch seconds. AgeS says the same in seconds
	// before the report arrives, which needs no shared clock.
	At   float64 `json:"at,omitempty"`
	AgeS float64 `json:"age_s,omitempty"`
	// Used is what the request cost, such as {"tokens": 812}.
	Used guard.Amounts `json:"used,omitempty"`
	// Open says that the call goes on, and renews its reservation. The last report ends the call.
	Open bool `json:"open,omitempty"`
	// Body is the first 2 KiB of a refusal's body, for a wait that is stated only there.
	Body string `json:"body,omitempty"`
	// Unsent says that the request never left, so that it costs nothing.
	Unsent bool `json:"unsent,omitempty"`
	// Inconclusive says that the outcome tells nothing of the instance's health:
	// the caller cancelled, turned the grant down, or could not read what came back.
	Inconclusive bool `json:"inconclusive,omitempty"`
}

// ReportAnswer is the answer to POST /v1/reports.
type ReportAnswer struct {
	Accepted int       `json:"accepted"`
	Ignored  []Ignored `json:"ignored"`
}

// Ignored is a report that the daemon did not take.
type Ignored struct {
	// Line counts from 1.
	Line int `json:"line"`
	// Reason is a stable code, such as "unknown_instance". Detail says it in words.
	Reason string `json:"reason"`
	Detail string `json:"detail,omitempty"`
}

// Service is what the reports for one service have shown since the daemon started.
type Service struct {
	Service               string    `json:"service"`
	Requests              uint64    `json:"requests"`
	Refusals              uint64    `json:"refusals"`
	RequestsWhileWithheld uint64    `json:"requests_while_withheld"`
	RefusalsWhileWithheld uint64    `json:"refusals_while_withheld"`
	LastReportAt          time.Time `json:"last_report_at,omitzero"`
	// Silent is true when the service expects reports, and has had none for a while.
	Silent bool `json:"silent,omitempty"`
	// Bypassed names the instances that traffic still reaches long after they were withheld.
	Bypassed []string `json:"bypassed,omitempty"`
	// Bare503s counts the 503s with no sign of a rate limit, once many have come of late. They count as failures.
	Bare503s uint64 `json:"bare_503s,omitempty"`
}

// ReportCounts counts the reports that have reached the daemon since it started.
type ReportCounts struct {
	// Outcomes maps "accepted", and each reason for ignoring a report, to its count.
	Outcomes map[string]uint64 `json:"outcomes,omitempty"`
	// DatagramsDropped is how many syslog datagrams the kernel dropped before the daemon read them.
	DatagramsDropped uint64 `json:"datagrams_dropped,omitempty"`
}

// Report tells the daemon what responses said, and returns once it has applied that.
// A report that it ignores is no error: the answer names it by its place in reports, from 1.
func (c *Client) Report(ctx context.Context, reports ...Report) (ReportAnswer, error) {
	var body bytes.Buffer
	lines := json.NewEncoder(&body)
	for i, report := range reports {
		if err := lines.Encode(report); err != nil {
			return ReportAnswer{}, fmt.Errorf("encode report %d: %w", i+1, err)
		}
	}
	raw, err := c.call(ctx, http.MethodPost, "/v1/reports", body.Bytes(), 0)
	if err != nil {
		return ReportAnswer{}, err
	}
	var answer ReportAnswer
	if json.Unmarshal(raw, &answer) != nil || answer.Ignored == nil {
		return ReportAnswer{}, c.notCapsync()
	}
	return answer, nil
}
