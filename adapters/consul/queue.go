package consul

import (
	"context"
	"time"
)

// signal wakes one goroutine. Any number of raises before it wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait reports false if ctx has ended.
func (s signal) wait(ctx context.Context) bool { return s.waitOr(ctx, nil) }

// waitOr is wait that a timer can end as well.
func (s signal) waitOr(ctx context.Context, timer <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-timer:
	}
	return ctx.Err() == nil
}

// queue is first in, first out. The caller does the locking.
type queue[T any] []*T

func (q *queue[T]) push(item *T) { *q = append(*q, item) }

// pop is nil if the queue is empty.
func (q *queue[T]) pop() *T {
	if len(*q) == 0 {
		*q = nil
		return nil
	}
	item := (*q)[0]
	(*q)[0], *q = nil, (*q)[1:]
	return item
}
