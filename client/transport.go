package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/guard"
)

// BaseURL is the base URL to give an SDK that uses a Transport, which puts the granted URL
// in its place. It resolves nowhere, so nothing is sent if the Transport is left out.
const BaseURL = "https://capsync.invalid/"

var credentialHeader = regexp.MustCompile(`(?i)^authorization$|^cookie$|api-?key$`)

// Endpoint is a base URL, and the key that is for it alone.
type Endpoint struct {
	URL, Key string
}

// NoRoomError says that a request's need did not fit within its wait. Nothing was sent.
type NoRoomError struct {
	Service string
	guard.Placement
}

func (e *NoRoomError) Error() string {
	if len(e.Largest) > 0 {
		return fmt.Sprintf("no instance of %q could ever hold this need: the most is %v", e.Service, e.Largest)
	}
	return fmt.Sprintf("%q has no room: capsync says %q", e.Service, e.Directive.Action)
}

// Transport is an http.RoundTripper for requests to BaseURL. It asks the daemon for room, waits,
// sends to the granted URL, and reports what came back. Credentials on a request are dropped:
// keys come from Endpoints. It is safe for concurrent use, and must not be copied.
type Transport struct {
	Client *Client
	// Need says what a request needs, and how long it may wait. Split is ignored.
	Need func(*http.Request) RouteRequest
	// Endpoints are by instance id. A grant for another id or URL is refused.
	// If there are none, requests go wherever they are granted, with no key.
	Endpoints map[string]Endpoint
	// KeyHeader names the header for the key, such as "x-api-key". Empty means "Authorization: Bearer".
	KeyHeader string
	// FailWhenDown sends nothing while the daemon is down. By default, requests then go to the
	// endpoints that it has granted for their service, if it has said that the service has no budget.
	FailWhenDown bool
	// SendWhenDown sends in spite of a budget, and to any of Endpoints if none was granted.
	SendWhenDown bool
	// Base sends the requests. Nil means http.DefaultTransport.
	Base http.RoundTripper
	// Logger is told when the daemon goes down, and of lost reports. Nil means slog.Default.
	Logger *slog.Logger

	mu        sync.Mutex
	services  map[string]*told
	downSince time.Time
	warned    bool
}

// told is what the daemon has said of a service.
type told struct {
	budget  *bool
	granted map[string]Endpoint // by id
}

type reservationKey struct{}

// RoundTrip returns once the response's headers are reported, so a stream is not held back.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	out, reservation, err := t.prepare(req)
	if err != nil {
		t.report(req.Context(), Report{Reservation: reservation, Unsent: true, Inconclusive: true})
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	resp, report, err := t.send(out.WithContext(context.WithValue(out.Context(), reservationKey{}, reservation)))
	report.Reservation = reservation
	t.report(req.Context(), report)
	return resp, err
}

// Done reports what the call behind one of the Transport's responses cost, such as {"usd": 0.02}.
// Without it, a call costs what it was granted.
func (t *Transport) Done(resp *http.Response, used guard.Amounts) {
	ctx := resp.Request.Context()
	reservation, _ := ctx.Value(reservationKey{}).(string)
	t.report(ctx, Report{Reservation: reservation, Status: resp.StatusCode, Used: used})
}

// send also gives the report of how it went.
func (t *Transport) send(req *http.Request) (*http.Response, Report, error) {
	var connecting, connected atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	resp, err := cmp.Or(t.Base, http.DefaultTransport).RoundTrip(req)
	if err != nil {
		// An error from before the network is the caller's own, such as a header that is not valid.
		_, fromNetwork := errors.AsType[net.Error](err)
		return nil, Report{
			Unsent:       connecting.Load() && !connected.Load(),
			Inconclusive: errors.Is(req.Context().Err(), context.Canceled) || !connecting.Load() && !fromNetwork,
		}, err
	}
	resp.Request = req
	report := Report{Status: resp.StatusCode, Headers: map[string]string{}}
	for name, values := range resp.Header {
		report.Headers[name] = strings.Join(values, ", ")
	}
	return resp, report, nil
}

// prepare gives the request to send in req's place. A reservation beside an error is one that it turned down.
func (t *Transport) prepare(req *http.Request) (out *http.Request, reservation string, err error) {
	path, ok := strings.CutPrefix(req.URL.String(), BaseURL)
	if !ok {
		return nil, "", fmt.Errorf("a request for %q reached capsync's Transport: use client.BaseURL as the base URL", req.URL.Host)
	}
	endpoint, reservation, err := t.acquire(req.Context(), t.Need(req))
	if err != nil {
		return nil, reservation, err
	}
	out = req.Clone(req.Context())
	if out.URL, err = url.Parse(strings.TrimRight(endpoint.URL, "/") + "/" + path); err != nil {
		return nil, reservation, err
	}
	out.Host = ""
	maps.DeleteFunc(out.Header, func(name string, _ []string) bool { return credentialHeader.MatchString(name) })
	switch {
	case endpoint.Key == "":
	case t.KeyHeader == "":
		out.Header.Set("Authorization", "Bearer "+endpoint.Key)
	default:
		out.Header.Set(t.KeyHeader, endpoint.Key)
	}
	return out, reservation, nil
}

func (t *Transport) acquire(ctx context.Context, need RouteRequest) (endpoint Endpoint, reservation string, err error) {
	need.Split = false
	answer, err := t.route(ctx, need)
	switch {
	case err != nil && ctx.Err() == nil && isDown(err) && !t.FailWhenDown:
		endpoint, err = t.fallback(need.Service, err)
		return endpoint, "", err
	case err != nil:
		return Endpoint{}, "", fmt.Errorf("ask capsync for room in %q: %w", need.Service, err)
	}
	endpoint, err = t.accept(need.Service, answer)
	return endpoint, answer.Reservation, err
}

// route asks again through the start of an outage, with what is left of the wait.
func (t *Transport) route(ctx context.Context, need RouteRequest) (RouteAnswer, error) {
	deadline := time.Now().Add(need.WaitDuration())
	bounded, cancel := context.WithDeadline(ctx, deadline.Add(answerGrace))
	defer cancel()
	for {
		answer, err := t.Client.Route(bounded, need)
		if !isDown(err) || ctx.Err() != nil {
			return answer, err
		}
		if time.Since(t.noteDown(time.Now())) >= answerGrace || time.Until(deadline) <= retryPause || !pause(ctx) {
			return answer, cmp.Or(ctx.Err(), err)
		}
		need.Wait = max(0, time.Until(deadline)).String()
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
func (t *Transport) accept(service string, answer RouteAnswer) (Endpoint, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.downSince, t.warned = time.Time{}, false
	known := t.told(service)
	known.budget = answer.Budget
	if len(answer.Grants) == 0 {
		return Endpoint{}, &NoRoomError{service, answer.Placement}
	}
	grant := answer.Grants[0]
	granted := cmp.Or(grant.URL, "http://"+grant.Address)
	endpoint := Endpoint{URL: granted}
	if len(t.Endpoints) > 0 {
		endpoint = t.Endpoints[grant.ResourceID]
	}
	if strings.TrimRight(endpoint.URL, "/") != strings.TrimRight(granted, "/") {
		return Endpoint{}, fmt.Errorf("capsync granted %q at %q, which is not among this client's endpoints: nothing was sent", grant.ResourceID, granted)
	}
	known.granted[grant.ResourceID] = endpoint
	return endpoint, nil
}

// told needs t.mu.
func (t *Transport) told(service string) *told {
	if t.services == nil {
		t.services = map[string]*told{}
	}
	if t.services[service] == nil {
		t.services[service] = &told{granted: map[string]Endpoint{}}
	}
	return t.services[service]
}

func (t *Transport) fallback(service string, cause error) (Endpoint, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.told(service)
	endpoints := known.granted
	if len(endpoints) == 0 {
		endpoints = t.Endpoints
	}
	switch {
	case len(endpoints) == 0:
		return Endpoint{}, fmt.Errorf("no endpoint of %q is known: %w", service, cause)
	case t.SendWhenDown:
	case known.budget != nil && *known.budget:
		return Endpoint{}, fmt.Errorf("%w; %q has a budget, so nothing was sent: SendWhenDown sends anyway", cause, service)
	case known.budget == nil || len(known.granted) == 0:
		return Endpoint{}, fmt.Errorf("%w; %q may have a budget, or other endpoints, so nothing was sent: SendWhenDown sends anyway", cause, service)
	}
	if !t.warned {
		cmp.Or(t.Logger, slog.Default()).Warn("capsync is down: sending without a grant", "error", cause)
	}
	t.warned = true
	return slices.Collect(maps.Values(endpoints))[rand.IntN(len(endpoints))], nil
}

// report does nothing for a request that had no reservation.
func (t *Transport) report(ctx context.Context, report Report) {
	if report.Reservation == "" {
		return
	}
	start := time.Now()
	// A request that was cancelled is reported too.
	answer, err := t.Client.Deliver(context.WithoutCancel(ctx), report)
	if isDown(err) {
		t.noteDown(start)
	}
	if err = cmp.Or(err, answer.Lost()); err != nil {
		cmp.Or(t.Logger, slog.Default()).Warn("capsync did not take a report", "error", err)
	}
}
