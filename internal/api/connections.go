package api

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
)

// The limits on connections. docs/openapi.yaml states them.
const (
	// maxParked is how many callers may be waiting for an answer.
	maxParked = 16_000
	// spareConnections is how many more may be open, so that waiting callers lock nobody out.
	spareConnections = 1024
	// maxKeptAlive leaves the rest of the spare ones to newcomers.
	maxKeptAlive = spareConnections / 2
)

var errTooManyCallers = errors.New("too many callers")

// connections counts those that are open, and those of them whose caller waits for an answer.
type connections struct {
	parkLimit    int
	open, parked atomic.Int64
}

func newConnections() *connections {
	c := &connections{parkLimit: maxParked}
	// Probes and registries need file descriptors too.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		c.parkLimit = int(min(maxParked, files.Cur/2))
	}
	return c
}

// count is for http.Server.ConnState.
func (c *connections) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		c.open.Add(1)
	case http.StateClosed:
		c.open.Add(-1)
	}
}

// closeIfCrowded has the connection end with this answer, if too many would be idle.
func (c *connections) closeIfCrowded(w http.ResponseWriter) {
	if c.open.Load()-c.parked.Load() > maxKeptAlive {
		w.Header().Set("Connection", "close")
	}
}

// park calls wait, unless too many callers wait already. wait must not write the answer.
func (c *connections) park(w http.ResponseWriter, wait func() error) error {
	defer c.closeIfCrowded(w)
	defer c.parked.Add(-1)
	if c.parked.Add(1) > int64(c.parkLimit) {
		return fmt.Errorf("%w: %d are already waiting for an answer", errTooManyCallers, c.parkLimit)
	}
	return wait()
}
