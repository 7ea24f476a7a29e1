package client

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
)

// tiedPause is between the asks of a tied call. The daemon grants another endpoint if it expects no room on the call's own.
const tiedPause = 500 * time.Millisecond

// acquire waits for room. A call that is tied to an endpoint takes no grant for another.
func (t *Transport) acquire(ctx context.Context, ask RouteRequest, tied string) (*call, error) {
	if tied != "" {
		ask.Avoid = slices.DeleteFunc(slices.Sorted(maps.Keys(t.Endpoints)), func(id string) bool { return id == tied })
	}
	c := &call{t: t, ctx: ctx, need: ask.Need}
	deadline := time.Now().Add(ask.WaitDuration())
	answer, err := t.route(ctx, ask, deadline)
	switch {
	case err != nil && ctx.Err() == nil && isDown(err) && !t.FailWhenDown:
		if c.id, c.endpoint, err = t.fallback(ask, err); tied != "" {
			c.id, c.endpoint = tied, t.Endpoints[tied]
		}
		return c, err
	case err != nil:
		return nil, fmt.Errorf("ask capsync for room in %q: %w", ask.Service, err)
	}
	c.id, c.endpoint, err = t.accept(ask.Service, answer)
	elsewhere := tied != "" && c.id != "" && c.id != tied
	if err != nil || elsewhere {
		t.report(ctx, Report{Reservation: answer.Reservation, Unsent: true, Inconclusive: true})
	}
	switch left := time.Until(deadline) - tiedPause; {
	case elsewhere && left > 0 && pause(ctx, tiedPause):
		ask.Wait = left.String()
		return t.acquire(ctx, ask, tied)
	case elsewhere:
		why := fmt.Sprintf("only %q has what the call refers to, and it was not granted", tied)
		return nil, cmp.Or[error](ctx.Err(), &NoRoomError{ask.Service, guard.Placement{Directive: guard.Directive{Action: guard.ActionDefer, Why: why}}})
	case err != nil:
		return nil, err
	}
	c.report.Reservation = answer.Reservation
	if slices.Contains(answer.Knows, "open") {
		reserve, _ := time.ParseDuration(ask.Reserve) // the daemon has refused a bad one
		c.renewEvery = cmp.Or(reserve, DefaultReserve) / 3
	}
	return c, nil
}

// route asks again through the start of an outage, with what is left of the wait.
func (t *Transport) route(ctx context.Context, ask RouteRequest, deadline time.Time) (RouteAnswer, error) {
	bounded, cancel := context.WithDeadline(ctx, deadline.Add(answerGrace))
	defer cancel()
	for {
		answer, err := t.Client.RouteSession(bounded, ask)
		if !isDown(err) || ctx.Err() != nil {
			return answer, err
		}
		if time.Since(t.noteDown(time.Now())) >= answerGrace || time.Until(deadline) <= retryPause || !pause(ctx, retryPause) {
			return answer, cmp.Or(ctx.Err(), err)
		}
		ask.Wait = max(0, time.Until(deadline)).String()
	}
}

// noteDown notes that the daemon was down at a time, and gives the start of that outage.
func (t *Transport) noteDown(at time.Time) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.downSince = cmp.Or(t.downSince, at)
	return t.downSince
}

// accept gives the granted endpoint, and keeps what the answer says for the next outage.
func (t *Transport) accept(service string, answer RouteAnswer) (id string, endpoint Endpoint, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.downSince, t.warned = time.Time{}, false
	if t.budget == nil {
		t.budget, t.granted = map[string]*bool{}, map[string]map[string]Endpoint{}
	}
	t.budget[service] = answer.Budget
	if len(answer.Grants) == 0 {
		return "", Endpoint{}, &NoRoomError{service, answer.Placement}
	}
	grant := answer.Grants[0]
	id, endpoint.URL = grant.ResourceID, cmp.Or(grant.URL, "http://"+grant.Address)
	if len(t.Endpoints) > 0 {
		if strings.TrimRight(t.Endpoints[id].URL, "/") != strings.TrimRight(endpoint.URL, "/") {
			return id, Endpoint{}, fmt.Errorf("capsync granted %q at %q, which is not among this client's endpoints: nothing was sent", id, endpoint.URL)
		}
		endpoint = t.Endpoints[id]
	}
	if t.granted[service] == nil {
		t.granted[service] = map[string]Endpoint{}
	}
	t.granted[service][id] = endpoint
	return id, endpoint, nil
}

func (t *Transport) fallback(ask RouteRequest, cause error) (string, Endpoint, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	endpoints, budget := t.granted[ask.Service], t.budget[ask.Service]
	if len(endpoints) == 0 {
		endpoints = t.Endpoints
	}
	switch {
	case len(endpoints) == 0:
		return "", Endpoint{}, fmt.Errorf("no endpoint of %q is known: %w", ask.Service, cause)
	case t.SendWhenDown:
	case budget != nil && *budget:
		return "", Endpoint{}, fmt.Errorf("%w; %q has a budget, so nothing was sent: SendWhenDown sends anyway", cause, ask.Service)
	case budget == nil || t.granted[ask.Service] == nil:
		return "", Endpoint{}, fmt.Errorf("%w; %q may have a budget, or other endpoints, so nothing was sent: SendWhenDown sends anyway", cause, ask.Service)
	}
	if !t.warned {
		cmp.Or(t.Logger, slog.Default()).Warn("capsync is down: sending without a grant", "error", cause)
	}
	t.warned = true
	ids := slices.Collect(maps.Keys(endpoints))
	if others := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(ask.Avoid, id) }); len(others) > 0 {
		ids = others
	}
	id := ids[rand.IntN(len(ids))]
	return id, endpoints[id], nil
}
