// Package load sends a bounded, seeded stream of requests to whatever a
// resolver names, and counts the outcomes. The stream is open-loop: slow or
// refused requests are not retried, and do not slow the ones that follow.
package load

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxInFlight = 1024
	timeout     = 10 * time.Second
)

// Shape is the requests a second at a time since the start. It must be positive.
type Shape func(elapsed time.Duration) float64

// Steady never changes.
func Steady(perS float64) Shape { return func(time.Duration) float64 { return perS } }

// Ramp moves evenly from one rate to another, and stays there.
func Ramp(from, to float64, over time.Duration) Shape {
	return func(elapsed time.Duration) float64 { return from + (to-from)*min(1, elapsed.Seconds()/over.Seconds()) }
}

// WithBursts adds extra requests a second for the last part of every period.
func (s Shape) WithBursts(extra float64, length, every time.Duration) Shape {
	return func(elapsed time.Duration) float64 {
		if elapsed%every >= every-length {
			return s(elapsed) + extra
		}
		return s(elapsed)
	}
}

// Resolver gives the host:port of each instance that a client may use now.
type Resolver func(ctx context.Context) ([]string, error)

// Fixed always gives the same addresses.
func Fixed(addrs ...string) Resolver {
	return func(context.Context) ([]string, error) { return addrs, nil }
}

// Cached keeps each answer for ttl, empty ones too, as a caching resolver does.
func (r Resolver) Cached(ttl time.Duration) Resolver {
	var (
		mu      sync.Mutex
		kept    []string
		expires time.Time
	)
	return func(ctx context.Context) ([]string, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); !now.Before(expires) {
			addrs, err := r(ctx)
			if err != nil {
				return nil, err
			}
			kept, expires = addrs, now.Add(ttl)
		}
		return kept, nil
	}
}

// Counts is how requests ended.
type Counts struct {
	Served    int `json:"served"`
	Throttled int `json:"throttled"`
	// Unresolved requests got an empty answer, and had nowhere to go.
	Unresolved int `json:"unresolved"`
	// Errors is every other failure, the resolver's included.
	Errors int `json:"errors"`
}

// Failed is every request that was not served.
func (c Counts) Failed() int { return c.Throttled + c.Unresolved + c.Errors }

// Sent is every request that has ended.
func (c Counts) Sent() int { return c.Served + c.Failed() }

// FailedPct is Failed as a share of Sent.
func (c Counts) FailedPct() float64 { return 100 * float64(c.Failed()) / float64(max(1, c.Sent())) }

// Client is one stream of requests. Clients with the same Shape, Duration and
// Seed send at the same moments and make the same random choices.
type Client struct {
	Shape    Shape
	Duration time.Duration
	// Requests, if set, ends the stream once that many are sent.
	Requests int
	Seed     uint64
	Resolve  Resolver

	mu     sync.Mutex
	counts Counts
}

// Counts may be called while the client runs.
func (c *Client) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts
}

// Run sends until Duration has passed since start, or ctx ends, and waits for the last answers.
func (c *Client) Run(ctx context.Context, start time.Time) Counts {
	transport := &http.Transport{MaxIdleConnsPerHost: maxInFlight}
	defer transport.CloseIdleConnections()
	var inFlight errgroup.Group
	inFlight.SetLimit(maxInFlight)
	random := rand.New(rand.NewPCG(c.Seed, 0))
	for at, left := time.Duration(0), cmp.Or(c.Requests, math.MaxInt); at < c.Duration && left > 0 && SleepUntil(ctx, start.Add(at)); left-- {
		choice := random.Uint64()
		if !inFlight.TryGo(func() error { c.count(ctx, c.send(ctx, transport, choice)); return nil }) {
			c.count(ctx, &c.counts.Errors)
		}
		// Each gap is from half to one and a half times the mean.
		at += time.Duration((0.5 + random.Float64()) / c.Shape(at) * float64(time.Second))
	}
	_ = inFlight.Wait() // failures are counted, not returned
	return c.Counts()
}

// count leaves out a request that was cut short by the end of ctx.
func (c *Client) count(ctx context.Context, outcome *int) {
	if ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	*outcome++
}

// send makes one request, and gives the counter of its outcome.
func (c *Client) send(ctx context.Context, transport http.RoundTripper, choice uint64) *int {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	addrs, err := c.Resolve(ctx)
	if err != nil {
		return &c.counts.Errors
	}
	if len(addrs) == 0 {
		return &c.counts.Unresolved
	}
	// Sorting undoes the resolver's own shuffle, so that the seed alone chooses.
	addr := slices.Sorted(slices.Values(addrs))[choice%uint64(len(addrs))]
	if host, _, _ := net.SplitHostPort(addr); !net.ParseIP(host).IsLoopback() {
		return &c.counts.Errors
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/", nil)
	if err != nil {
		return &c.counts.Errors
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return &c.counts.Errors
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is reused
	switch resp.StatusCode {
	case http.StatusOK:
		return &c.counts.Served
	case http.StatusTooManyRequests:
		return &c.counts.Throttled
	default:
		return &c.counts.Errors
	}
}

// SleepUntil waits for a moment, and reports whether it came before ctx ended.
func SleepUntil(ctx context.Context, moment time.Time) bool {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(moment)):
	}
	return ctx.Err() == nil
}
