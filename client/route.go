package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// What a request may ask for.
const (
	DefaultReserve = 30 * time.Second
	MaxReserve     = 10 * time.Minute
	MaxWait        = 10 * time.Minute
)

// RouteRequest is the body of POST /v1/route.
type RouteRequest struct {
	Service string `json:"service"`
	guard.Task
	// Reserve is how long the grants are kept for the caller, such as "30s".
	// Empty means DefaultReserve, and "0s" asks without reserving.
	Reserve string `json:"reserve,omitempty"`
	// Wait is how long to wait for room, such as "20s". Empty means not at all.
	Wait string `json:"wait,omitempty"`
	// Priority is from 0 to 100, and the higher goes first. From the service's
	// reserve_priority up, a task may also draw on min_headroom_pct.
	Priority int `json:"priority,omitempty"`
	// Caller is who asks. At one priority, callers get equal shares of what is scarce.
	Caller string `json:"caller,omitempty"`
}

// WaitDuration is how long the daemon may hold the request. It is 0 for a Wait that the daemon refuses.
func (r RouteRequest) WaitDuration() time.Duration {
	wait, err := time.ParseDuration(r.Wait)
	if err != nil || wait < 0 || wait > MaxWait {
		return 0
	}
	return wait
}

// RouteAnswer is the answer to a RouteRequest.
type RouteAnswer struct {
	// Reservation is empty when nothing was reserved.
	Reservation string    `json:"reservation,omitempty"`
	ExpiresAt   time.Time `json:"expires_at,omitzero"`
	guard.Placement
	// Budget says whether the service has a budget, which no caller may spend blind. It is nil if the daemon doesn't say.
	Budget *bool `json:"budget,omitempty"`
	// Knows lists the fields that the granter takes and an older one doesn't: "session", "avoid", and a report's "open".
	Knows []string `json:"knows,omitempty"`
	// Raw is the answer as a Client got it, with any fields newer than this package.
	Raw json.RawMessage `json:"-"`
}

// Route asks where a task fits, and reserves that room. A task that doesn't fit
// is no error: the answer's Unplaced and Directive say what is left, and what to do.
// With a Wait it returns as soon as the task fits. If ctx ends first, nothing is reserved.
func (c *Client) Route(ctx context.Context, request RouteRequest) (RouteAnswer, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return RouteAnswer{}, fmt.Errorf("encode the task: %w", err)
	}
	raw, err := c.call(ctx, http.MethodPost, "/v1/route", body, request.WaitDuration())
	if err != nil {
		return RouteAnswer{}, err
	}
	answer := RouteAnswer{Raw: raw}
	if json.Unmarshal(raw, &answer) != nil || answer.Directive.Action == "" {
		return RouteAnswer{}, c.notCapsync()
	}
	return answer, nil
}

// RouteSession is Route for a daemon of any release. It leaves out the fields that the daemon
// hasn't said it knows, since an older one refuses them. The first time, it asks which those are.
func (c *Client) RouteSession(ctx context.Context, request RouteRequest) (RouteAnswer, error) {
	knows, question := c.knows.Load(), RouteRequest{Service: request.Service, Task: guard.Task{Need: request.Need}, Reserve: "0s"}
	if knows == nil && (request.Session != "" || len(request.Avoid) > 0) {
		answer, err := c.Route(ctx, question)
		if err != nil {
			return answer, err
		}
		knows = &answer.Knows
	}
	plain := request
	plain.Session, plain.FirstTurn, plain.Avoid = "", false, nil
	if knows == nil || !slices.Contains(*knows, "session") {
		request.Session, request.FirstTurn = "", false
	}
	if knows == nil || !slices.Contains(*knows, "avoid") {
		request.Avoid = nil
	}
	answer, err := c.Route(ctx, request)
	if failure, ok := errors.AsType[*Failure](err); ok && failure.StatusCode == http.StatusBadRequest && (request.Session != "" || len(request.Avoid) > 0) {
		// Either the request is at fault, or the daemon has been downgraded.
		if now, unasked := c.Route(ctx, question); unasked == nil && !slices.Equal(now.Knows, *knows) {
			answer, err = c.Route(ctx, plain)
		}
	}
	if err == nil {
		c.knows.Store(new(slices.Clone(answer.Knows)))
	}
	return answer, err
}

// Release gives a reservation back before it expires. For one that has already
// ended, the error is a *Failure with status 404.
func (c *Client) Release(ctx context.Context, reservation string) error {
	if reservation == "" {
		return &Failure{StatusCode: http.StatusNotFound, Message: "the reservation is empty: nothing was reserved"}
	}
	_, err := c.call(ctx, http.MethodDelete, "/v1/reservations/"+url.PathEscape(reservation), nil, 0)
	return err
}
