package daemon

import (
	"errors"
	"time"

	"github.com/capsync/capsync/guard"
)

// Limits on reservations.
const (
	DefaultReserve  = 30 * time.Second
	MaxReserve      = 10 * time.Minute
	MaxReservations = 10_000
)

// Causes for which Route and Unreserve fail. Each is wrapped with the details.
var (
	ErrBadRequest          = errors.New("bad request")
	ErrUnknownService      = errors.New("unknown service")
	ErrUnknownReservation  = errors.New("unknown reservation")
	ErrTooManyReservations = errors.New("too many reservations")
)

// RouteRequest is the body of POST /v1/route.
type RouteRequest struct {
	Service string `json:"service"`
	guard.Task
	// Reserve is how long the grants are kept for the caller, such as "30s".
	// Empty means DefaultReserve, and "0s" asks without reserving.
	Reserve string `json:"reserve,omitempty"`
}

// RouteAnswer is the answer to a RouteRequest.
type RouteAnswer struct {
	// Reservation is empty when nothing was reserved.
	Reservation string    `json:"reservation,omitempty"`
	ExpiresAt   time.Time `json:"expires_at,omitzero"`
	guard.Placement
}
