package daemon

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/granting"
)

const maxCallerBytes = 64

// waiter is a request for room, from its arrival to its answer.
type waiter struct {
	granting.Request
	service string
	arrived time.Time
	// A grant counts once answered is closed, and stored has ended well.
	answered chan struct{}
	stored   *counts.Save
}

func newWaiter(r client.RouteRequest) (*waiter, error) {
	reserve, errReserve := duration("reserve", r.Reserve, client.DefaultReserve, client.MaxReserve)
	wait, errWait := duration("wait", r.Wait, 0, client.MaxWait)
	r.Waits = wait > 0
	w := &waiter{service: r.Service, arrived: time.Now(), answered: make(chan struct{}), Request: granting.Request{
		Task: r.Task, Caller: r.Caller, Priority: r.Priority, Deadline: time.Now().Add(wait), Reserve: reserve, ID: "r-" + strings.ToLower(rand.Text()[:16]),
	}}
	switch {
	case r.Service == "":
		return nil, errors.New("service is missing")
	case r.Priority < 0 || r.Priority > 100:
		return nil, fmt.Errorf("priority is %d: it must be from 0 to 100", r.Priority)
	case len(r.Caller) > maxCallerBytes:
		return nil, fmt.Errorf("caller is longer than the limit of %d bytes", maxCallerBytes)
	}
	return w, errors.Join(errReserve, errWait)
}

func duration(field, given string, otherwise, most time.Duration) (time.Duration, error) {
	if given == "" {
		return otherwise, nil
	}
	d, err := time.ParseDuration(given)
	if err != nil || d < 0 || d > most {
		return 0, fmt.Errorf(`%s %.64q is not a duration from "0s" to %q`, field, given, most)
	}
	return d, nil
}
