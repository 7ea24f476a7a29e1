// Package queue orders the requests that wait for room in one service: by
// priority, then the caller that has had least, then first come. It has no I/O or clock.
package queue

import (
	"cmp"
	"container/list"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/client"
)

const (
	// MaxCallers is how many callers may wait in one queue.
	MaxCallers = 1000
	// memory is the time in which what a caller has had is mostly forgotten.
	memory = time.Minute
	// forgetAfter is how long a caller is known after its last request.
	forgetAfter = 2 * memory
)

var errTooManyCallers = errors.New("too many callers")

// Ticket is who asks, and how urgently. Lane is the same for requests that compete for the same instances.
type Ticket struct {
	Caller, Lane string
	Priority     int
}

// Entry is one request in a Queue.
type Entry[T any] struct {
	Ticket
	Value T

	since   time.Time
	number  uint64
	line    *line
	element *list.Element
}

// line holds the entries with one ticket, oldest first.
type line struct {
	Ticket
	caller  *caller
	entries list.List
}

type caller struct {
	// had is its part of a quota, as of the queue's decayedAt.
	had     float64
	waiting int
	seenAt  time.Time
}

// Queue holds waiting requests. The zero value is empty.
type Queue[T any] struct {
	added     uint64
	callers   map[string]*caller
	lines     map[Ticket]*line
	waiting   int
	decayedAt time.Time
}

// Len is how many requests wait.
func (q *Queue[T]) Len() int { return q.waiting }

// Add puts a request at the end of its line, unless too many callers wait.
func (q *Queue[T]) Add(t Ticket, value T, now time.Time) (*Entry[T], error) {
	if q.callers == nil {
		q.callers, q.lines = map[string]*caller{}, map[Ticket]*line{}
	}
	q.decay(now)
	c := q.callers[t.Caller]
	if c == nil {
		if len(q.callers) == MaxCallers && !q.forgetOne() {
			return nil, errTooManyCallers
		}
		// A newcomer starts level with those that wait. From nothing, it would take all until it had caught up.
		c = &caller{}
		if first := q.first(nil, func(a, b *line) int { return cmp.Compare(a.caller.had, b.caller.had) }); first != nil {
			c.had = first.caller.had
		}
		q.callers[t.Caller] = c
	}
	if q.lines[t] == nil {
		q.lines[t] = &line{Ticket: t, caller: c}
	}
	q.added++
	e := &Entry[T]{Ticket: t, Value: value, since: now, number: q.added, line: q.lines[t]}
	e.element = e.line.entries.PushBack(e)
	c.seenAt, c.waiting, q.waiting = now, c.waiting+1, q.waiting+1
	return e, nil
}

// Remove takes an entry out, and charges its caller with the part of a quota that it was granted.
func (q *Queue[T]) Remove(e *Entry[T], granted float64, now time.Time) {
	l := e.line
	if l.entries.Remove(e.element); l.entries.Len() == 0 {
		delete(q.lines, l.Ticket)
	}
	q.decay(now)
	l.caller.had, l.caller.seenAt, l.caller.waiting, q.waiting = l.caller.had+granted, now, l.caller.waiting-1, q.waiting-1
}

// First is the entry whose turn it is outside the closed lanes, nil if there is none.
func (q *Queue[T]) First(closed map[string]bool) *Entry[T] {
	l := q.first(closed, func(a, b *line) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.caller.had, b.caller.had), cmp.Compare(head[T](a).number, head[T](b).number))
	})
	if l == nil {
		return nil
	}
	return head[T](l)
}

// Entries gives all that wait, in no order.
func (q *Queue[T]) Entries() (all []*Entry[T]) {
	for _, l := range q.lines {
		for e := l.entries.Front(); e != nil; e = e.Next() {
			all = append(all, e.Value.(*Entry[T]))
		}
	}
	return all
}

func head[T any](l *line) *Entry[T] { return l.entries.Front().Value.(*Entry[T]) }

func (q *Queue[T]) first(closed map[string]bool, order func(a, b *line) int) (first *line) {
	for _, l := range q.lines {
		if !closed[l.Lane] && (first == nil || order(l, first) < 0) {
			first = l
		}
	}
	return first
}

// decay goes in steps of a second, so that it costs little however many grants there are.
func (q *Queue[T]) decay(now time.Time) {
	elapsed := now.Sub(q.decayedAt)
	if elapsed < time.Second {
		return
	}
	kept := math.Exp(-elapsed.Seconds() / memory.Seconds())
	maps.DeleteFunc(q.callers, func(_ string, c *caller) bool {
		c.had *= kept
		return c.waiting == 0 && now.Sub(c.seenAt) > forgetAfter
	})
	q.decayedAt = now
}

// forgetOne makes room for a caller, unless all are waiting.
func (q *Queue[T]) forgetOne() bool {
	for name, c := range q.callers {
		if c.waiting == 0 {
			delete(q.callers, name)
			return true
		}
	}
	return false
}

// Callers gives those that wait or have asked lately, the largest share first.
func (q *Queue[T]) Callers(now time.Time) []client.Caller {
	q.decay(now)
	oldest, total := map[string]time.Time{}, 0.0
	for _, l := range q.lines {
		if since, known := oldest[l.Caller]; !known || head[T](l).since.Before(since) {
			oldest[l.Caller] = head[T](l).since.UTC()
		}
	}
	for _, c := range q.callers {
		total += c.had
	}
	callers := make([]client.Caller, 0, len(q.callers))
	for name, c := range q.callers {
		share := math.Round(1000*c.had/cmp.Or(total, 1)) / 10
		callers = append(callers, client.Caller{Caller: name, Waiting: c.waiting, WaitingSince: oldest[name], SharePct: share})
	}
	slices.SortFunc(callers, func(a, b client.Caller) int {
		return cmp.Or(cmp.Compare(b.SharePct, a.SharePct), cmp.Compare(a.Caller, b.Caller))
	})
	return callers
}
