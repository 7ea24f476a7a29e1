package limited

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/go-chi/httprate"
	"golang.org/x/time/rate"
)

// Kind is a way to limit.
type Kind int

// The kinds of limiter.
const (
	// FixedWindow gives the whole limit back at the end of each window.
	FixedWindow Kind = iota
	// SlidingWindow is go-chi/httprate as it comes.
	SlidingWindow
	// TokenBucket holds the limit, and takes one window to fill from empty.
	TokenBucket
)

func (k Kind) String() string {
	return [...]string{"fixed window", "sliding window", "token bucket"}[k]
}

// figures is a limiter's answer to one request.
type figures struct {
	allowed   bool
	remaining int
	// reset is in epoch seconds for a window, and in seconds until full for a bucket.
	reset       int64
	retryAfterS int64
}

// quota is one real limiter. Its server's lock guards it.
type quota interface {
	// take spends n if all of it fits. Taking 0 only reads.
	take(n int) figures
	refill()
	resize(limit int)
}

func newQuota(cfg Config, limit int) quota {
	switch cfg.Kind {
	case TokenBucket:
		return &bucket{rate.NewLimiter(rate.Limit(float64(limit)/cfg.Window.Seconds()), limit)}
	case SlidingWindow:
		return &window{limiter: httprate.NewRateLimiter(limit, cfg.Window)}
	default:
		counter := &fixedCounter{origin: cfg.Origin}
		return &window{limiter: httprate.NewRateLimiter(limit, cfg.Window, httprate.WithLimitCounter(counter)), fixed: counter}
	}
}

type bucket struct{ *rate.Limiter }

func (b *bucket) take(n int) figures {
	now := time.Now()
	allowed := b.AllowN(now, n)
	held := max(0, b.TokensAt(now))
	until := func(want int) int64 { return int64(math.Ceil((float64(want) - held) / float64(b.Limit()))) }
	return figures{allowed: allowed, remaining: int(held), reset: until(b.Burst()), retryAfterS: until(n)}
}

func (b *bucket) refill() { b.Limiter = rate.NewLimiter(b.Limit(), b.Burst()) }

func (b *bucket) resize(limit int) {
	b.SetLimit(b.Limit() * rate.Limit(limit) / rate.Limit(b.Burst()))
	b.SetBurst(limit)
}

type window struct {
	limiter *httprate.RateLimiter
	// limit, if set, stands in for the limiter's own.
	limit int
	// fixed is nil for a sliding window.
	fixed *fixedCounter
	// key changes on a refill, so that the count starts again and the windows stay where they are.
	key int
}

func (w *window) take(n int) figures {
	answer := httptest.NewRecorder()
	request := new(http.Request).WithContext(httprate.WithIncrement(httprate.WithRequestLimit(context.Background(), w.limit), n))
	refused := w.limiter.OnLimit(answer, request, strconv.Itoa(w.key))
	header := func(name string) int64 {
		v, _ := strconv.ParseInt(answer.Header().Get(name), 10, 64) // an absent header is 0
		return v
	}
	f := figures{
		allowed:     !refused,
		remaining:   max(0, int(header("X-RateLimit-Remaining"))),
		reset:       header("X-RateLimit-Reset"),
		retryAfterS: header("Retry-After"),
	}
	if w.fixed != nil {
		f.reset = w.fixed.end.Add(time.Second - 1).Unix()
		f.retryAfterS = int64(math.Ceil(time.Until(w.fixed.end).Seconds()))
	}
	return f
}

func (w *window) refill() { w.key++ }

func (w *window) resize(limit int) { w.limit = limit }

// fixedCounter makes httprate a fixed window, by never counting the previous one.
type fixedCounter struct {
	origin time.Time
	length time.Duration
	end    time.Time
	counts map[string]int
}

func (c *fixedCounter) Config(_ int, length time.Duration) { c.length = length }

func (c *fixedCounter) Get(key string, _, _ time.Time) (current, previous int, err error) {
	if now := time.Now(); !now.Before(c.end) {
		elapsed := (now.Sub(c.origin)%c.length + c.length) % c.length
		c.end, c.counts = now.Add(c.length-elapsed).Round(time.Millisecond), map[string]int{}
	}
	return c.counts[key], 0, nil
}

func (c *fixedCounter) Increment(key string, at time.Time) error { return c.IncrementBy(key, at, 1) }

func (c *fixedCounter) IncrementBy(key string, _ time.Time, n int) error {
	c.counts[key] += n
	return nil
}
