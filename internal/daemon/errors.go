package daemon

import "errors"

// Causes for which a call fails. Each is wrapped with the details.
var (
	ErrBadRequest         = errors.New("bad request")
	ErrUnknownService     = errors.New("unknown service")
	ErrUnknownReservation = errors.New("unknown reservation")
	// ErrNotGranter says to ask the peer that grants, or this one again later.
	ErrNotGranter = errors.New("this daemon does not grant now")
	// ErrStopped is the answer of a daemon whose Run has ended.
	ErrStopped = errors.New("the daemon is stopping")
)
