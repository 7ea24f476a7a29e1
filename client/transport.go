package client

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
)

// BaseURL is a base URL for an SDK that is to use no endpoint in particular, as when a Transport
// lists none. It resolves nowhere, so nothing is sent if the Transport is left out.
const BaseURL = "https://capsync.invalid/"

const (
	defaultWait = "1m"
	maxTries    = 10
	// retryCountHeader is sent by OpenAI's and Anthropic's SDKs.
	retryCountHeader = "X-Stainless-Retry-Count"
)

// Transport is an http.RoundTripper for an SDK whose base URL is one of Endpoints, or BaseURL. For each call to a model
// it asks the daemon for room, sends to the granted endpoint with that one's key, and reports until the body is read
// or closed. Other requests stay on their endpoint. It is safe for concurrent use, and must not be copied.
type Transport struct {
	Client *Client
	// Endpoints are by instance id. A grant for another id or URL is refused.
	// If there are none, requests to BaseURL go wherever they are granted, with no key.
	Endpoints map[string]Endpoint
	// Service, Wait, Priority and Caller are as in a RouteRequest, but the Wait for this Service is a minute by default.
	Service, Wait string
	Priority      int
	Caller        string
	// Need, if it is set, says what a request needs, which may then be any request. What it leaves
	// empty is taken from the fields above, or estimated from a call to a model. Split is ignored.
	Need func(*http.Request) RouteRequest
	// KeyHeader names the header for the key. Empty means the one that the SDK used, else "Authorization: Bearer".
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

	// makers has the endpoint that made each stored response, and failed those on which a request has failed.
	makers recent[string]
	failed recent[[]string]

	mu sync.Mutex
	// budget and granted are what the daemon has said of each service.
	budget    map[string]*bool
	granted   map[string]map[string]Endpoint
	downSince time.Time
	warned    bool
}

// RoundTrip returns at the response's headers, so a stream is not held back. It repeats a refusal, and a request that never left.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	home, rest, listed := t.home(req)
	if !listed {
		return cmp.Or(t.Base, http.DefaultTransport).RoundTrip(req)
	}
	var ask RouteRequest
	if t.Need != nil {
		ask = t.Need(req)
	}
	kind := modelCall(req.Method, rest)
	if kind == "" && len(ask.Need) == 0 {
		if id := cmp.Or(t.tiedTo(home, rest, nil), home); id != "" {
			return t.send(req, t.Endpoints[id], rest)
		}
		return refuse(req, fmt.Errorf("%s is no call to a model: give the SDK an endpoint's URL as its base URL, or set Need", req.URL.Path))
	}
	var raw []byte
	// Any other body may be an upload that is too large to keep, and is sent once.
	if req.Body != nil && (kind != "" || req.GetBody != nil) {
		var err error
		raw, err = io.ReadAll(req.Body)
		if err = errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(raw)), nil }
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(raw)), int64(len(raw))
	}
	body := parseObject(raw)
	if len(ask.Need) == 0 {
		ask.Need = estimate(kind, body, len(raw))
	}
	if ask.Service == "" {
		ask.Service, ask.Wait = t.Service, cmp.Or(ask.Wait, t.Wait, defaultWait)
	}
	ask.Wait, ask.Priority, ask.Caller, ask.Split = cmp.Or(ask.Wait, t.Wait), cmp.Or(ask.Priority, t.Priority), cmp.Or(ask.Caller, t.Caller), false
	tied := t.tiedTo(home, rest, body)
	if ask.Session == "" && tied == "" && kind != "embeddings" {
		ask.Session, ask.FirstTurn = session(body)
	}
	return t.try(req, rest, ask, tied, fmt.Sprintf("%x %s", sha256.Sum256(raw), req.URL))
}

// try sends until an outcome is the SDK's to handle. The SDK's own retry of it has the same fingerprint.
func (t *Transport) try(req *http.Request, rest string, ask RouteRequest, tied, fingerprint string) (*http.Response, error) {
	if avoid := t.failed.get(fingerprint); avoid != nil && req.Header.Get(retryCountHeader) != "0" {
		ask.Avoid = slices.Compact(slices.Sorted(slices.Values(slices.Concat(ask.Avoid, avoid))))
		t.failed.put(fingerprint, nil)
	}
	deadline := time.Now().Add(ask.WaitDuration())
	for tries := 1; ; tries++ {
		c, err := t.acquire(req.Context(), ask, tied)
		if err != nil {
			return refuse(req, err)
		}
		next := append(slices.Clone(ask.Avoid), c.id)
		c.failed = func() { t.failed.put(fingerprint, next) }
		resp, unsent, err := c.send(req, rest)
		again := unsent || err == nil && isRefusal(resp)
		// The daemon keeps callers from an endpoint that refused, if it hears of that.
		if again && (unsent || c.report.Reservation == "") {
			again = !slices.Contains(ask.Avoid, c.id)
			ask.Avoid = next
		}
		left := time.Until(deadline)
		if !again || left <= 0 || tries == maxTries || tied != "" || req.Context().Err() != nil || req.Body != nil && req.GetBody == nil {
			return resp, err
		}
		t.failed.put(fingerprint, nil) // the SDK will not see this one
		if err == nil {
			resp.Body.Close()
		}
		if req.Body != nil {
			req.Body, _ = req.GetBody()
		}
		ask.Wait = left.String()
	}
}

// Done reports what the call behind a response cost, such as {"usd": 0.02}, once its body is read or closed.
// Without it, a call costs the tokens that its response counted, and in other units what it was granted.
func (t *Transport) Done(resp *http.Response, used guard.Amounts) {
	ctx := resp.Request.Context()
	reservation, _ := ctx.Value(reservationKey{}).(string)
	t.report(ctx, Report{Reservation: reservation, Status: resp.StatusCode, Used: used})
}

func isRefusal(resp *http.Response) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == statusOverloaded ||
		resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") != ""
}

// refuse gives the caller an error of capsync's own. OpenAI's and Anthropic's SDKs retry any error of a transport, but return
// one from a failed response's body as it is. So they get a response that says not to retry, with the error in its body.
func refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		req.Body.Close()
	}
	if req.Header.Get(retryCountHeader) == "" {
		return nil, err
	}
	body, failing := io.Pipe()
	failing.CloseWithError(err)
	return &http.Response{StatusCode: http.StatusFailedDependency, Header: http.Header{"X-Should-Retry": {"false"}}, ContentLength: -1, Body: body, Request: req}, nil
}
