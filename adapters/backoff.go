package adapters

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstDelay = 100 * time.Millisecond
	maxDelay   = 5 * time.Second
)

// Backoff paces the retries of one loop. The zero value is ready.
type Backoff struct{ delay time.Duration }

// Next is the time to wait after one more failure: doubling up to 5 s, with jitter.
func (b *Backoff) Next() time.Duration {
	b.delay = min(max(2*b.delay, firstDelay), maxDelay)
	return b.delay/2 + rand.N(b.delay/2)
}

// Reset notes a success.
func (b *Backoff) Reset() { b.delay = 0 }

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-ctx.Done():
		return false
	case <-t.C:
		return true
	}
}
