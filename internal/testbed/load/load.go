// Package load sends a bounded, seeded stream of requests to whatever a
// resolver names, and counts the outcomes. The stream is open-loop: slow or
// refused requests do not slow the ones that follow.
package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxInFlight = 4096
	timeout     = 10 * time.Second
	// LateAfter is how long after its moment a request may be sent and still be on time.
	LateAfter = 100 * time.Millisecond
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
func (r Resolver) Cached(ttl time.Duration) Resolver { return cached(r, ttl) }

func cached[T any](ask func(context.Context) ([]T, error), ttl time.Duration) func(context.Context) ([]T, error) {
	if ttl == 0 {
		return ask // so that callers don't wait for each other
	}
	var (
		mu      sync.Mutex
		kept    []T
		expires time.Time
	)
	return func(ctx context.Context) ([]T, error) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); !now.Before(expires) {
			answer, err := ask(ctx)
			if err != nil {
				return nil, err
			}
			kept, expires = answer, now.Add(ttl)
		}
		return kept, nil
	}
}

// Counts is how requests ended.
type Counts struct {
	Served    int
	Throttled int
	// Unresolved requests had nowhere to go: the resolver, or a proxy, knew of no instance.
	Unresolved int
	// Errors is every other failure, the resolver's included.
	Errors     int
	FirstError string
	// Late counts the requests, however they ended, for which the machine fell behind the rate.
	Late int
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
	// Poisson makes the arrivals independent. Otherwise each gap is from half to one and a half times the mean.
	Poisson bool
	// Path, if set, gives a request's path and query from a seeded number.
	Path func(choice uint64) string
	// Timeout is 10 s by default.
	Timeout time.Duration
	// Retries is how often a request is sent again after a 429. It first waits as long as Retry-After says.
	Retries int
	// Answered, if set, hears of each response, with when its request was sent. An error counts as the request's.
	Answered func(ctx context.Context, addr string, sent time.Time, status int, header http.Header) error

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
		choice, due := random.Uint64(), start.Add(at)
		if !inFlight.TryGo(func() error {
			late := time.Since(due) > LateAfter
			c.count(ctx, late, c.deliver(ctx, transport, choice))
			return nil
		}) {
			c.count(ctx, true, errors.New("too many requests are in flight"))
		}
		gap := 0.5 + random.Float64()
		if c.Poisson {
			gap = random.ExpFloat64()
		}
		at += time.Duration(gap / c.Shape(at) * float64(time.Second))
	}
	_ = inFlight.Wait() // failures are counted, not returned
	return c.Counts()
}

// count leaves out a request that was cut short by the end of ctx.
func (c *Client) count(ctx context.Context, late bool, err error) {
	if ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if late {
		c.counts.Late++
	}
	switch {
	case err == nil:
		c.counts.Served++
	case errors.As(err, new(throttled)):
		c.counts.Throttled++
	case errors.Is(err, errUnresolved):
		c.counts.Unresolved++
	default:
		c.counts.Errors++
		c.counts.FirstError = cmp.Or(c.counts.FirstError, err.Error())
	}
}

var errUnresolved = errors.New("no instance")

// throttled is a 429.
type throttled struct{ retryAfter time.Duration }

func (throttled) Error() string { return "throttled" }

// deliver sends one request, with its retries. Each may go to another instance.
func (c *Client) deliver(ctx context.Context, transport http.RoundTripper, choice uint64) error {
	for retry := 0; ; retry++ {
		var refusal throttled
		err := c.send(ctx, transport, choice+uint64(retry))
		if retry == c.Retries || !errors.As(err, &refusal) || !SleepUntil(ctx, time.Now().Add(refusal.retryAfter)) {
			return err
		}
	}
}

func (c *Client) send(ctx context.Context, transport http.RoundTripper, choice uint64) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, timeout))
	defer cancel()
	addrs, err := c.Resolve(ctx)
	if err != nil {
		return err
	}
	if len(addrs) == 0 {
		return errUnresolved
	}
	// Sorting undoes the resolver's own shuffle, so that the seed alone chooses.
	addr := slices.Sorted(slices.Values(addrs))[choice%uint64(len(addrs))]
	if host, _, _ := net.SplitHostPort(addr); !net.ParseIP(host).IsLoopback() {
		return fmt.Errorf("%q is not a loopback address", addr)
	}
	path := "/"
	if c.Path != nil {
		path = c.Path(choice)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+path, nil)
	if err != nil {
		return err
	}
	sent := time.Now()
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection is reused
	if c.Answered != nil {
		if err := c.Answered(ctx, addr, sent, resp.StatusCode, resp.Header); err != nil {
			return err
		}
	}
	switch resp.StatusCode {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests:
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After")) // without it, there is no wait
		return throttled{time.Duration(seconds) * time.Second}
	case http.StatusNotFound, http.StatusServiceUnavailable: // what a proxy says when it knows of no instance
		return errUnresolved
	default:
		return errors.New(resp.Status)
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
