package pause

import (
	"context"
	"time"
)

// Signal wakes one goroutine. Any number of raises before it wakes count as one.
type Signal chan struct{}

// NewSignal makes one that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait reports false if ctx has ended.
func (s Signal) Wait(ctx context.Context) bool { return s.WaitOr(ctx, nil) }

// WaitOr is Wait that a timer can end as well.
func (s Signal) WaitOr(ctx context.Context, timer <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-timer:
	}
	return ctx.Err() == nil
}
