// Package pause has the ways in which a loop waits: for a time, before a retry, or until it is woken.
package pause

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 5 * time.Second
)

// Delay is the time to wait after so many failures in a row: nothing after none, then doubling up to limit, with jitter.
func Delay(failures int, limit time.Duration) time.Duration {
	if failures == 0 {
		return 0
	}
	delay := min(firstDelay<<min(failures-1, 16), limit)
	return delay/2 + rand.N(delay/2)
}

// Backoff paces the retries of one loop. The zero value is ready.
type Backoff struct{ failures int }

// Next is the time to wait after one more failure, up to 5 s.
func (b *Backoff) Next() time.Duration {
	b.failures++
	return Delay(b.failures, maxDelay)
}

// Reset notes a success.
func (b *Backoff) Reset() { b.failures = 0 }

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
