// Package timetable orders things by the time at which they are due. Throughout, the zero time means never.
package timetable

import (
	"container/heap"
	"time"
)

// Earliest is the sooner of two times.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Latest is the later of two times, or the one that is not zero.
func Latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// Slot is a value's place in at most one Table.
type Slot[T any] struct {
	Value T
	in    *Table[T]
	index int
}

// Due is the time that it is set for, zero if it is in no table.
func (s *Slot[T]) Due() time.Time {
	if s.in == nil {
		return time.Time{}
	}
	return s.in.slots[s.index].due
}

// Leave takes it out of its table.
func (s *Slot[T]) Leave() {
	if s.in != nil {
		heap.Remove(&s.in.slots, s.index)
		s.in = nil
	}
}

// Table holds slots by due time. The zero value is empty.
type Table[T any] struct{ slots slots[T] }

// Set puts s in the table for a time, and takes it out of wherever it was.
func (t *Table[T]) Set(s *Slot[T], due time.Time) {
	switch {
	case due.IsZero():
		s.Leave()
	case s.in == t:
		t.slots[s.index].due = due
		heap.Fix(&t.slots, s.index)
	default:
		s.Leave()
		s.in, s.index, t.slots = t, len(t.slots), append(t.slots, entry[T]{due, s})
		heap.Fix(&t.slots, s.index)
	}
}

// Hasten is Set, unless s is due sooner already.
func (t *Table[T]) Hasten(s *Slot[T], due time.Time) {
	if s.in == nil || !due.IsZero() && due.Before(s.Due()) {
		t.Set(s, due)
	}
}

// Len is how many slots it holds.
func (t *Table[T]) Len() int { return len(t.slots) }

// Next is when the first value is due.
func (t *Table[T]) Next() time.Time {
	if len(t.slots) == 0 {
		return time.Time{}
	}
	return t.slots[0].due
}

// Take removes the first value, if it is due.
func (t *Table[T]) Take(now time.Time) (value T, ok bool) {
	if len(t.slots) == 0 || t.Next().After(now) {
		return value, false
	}
	s := t.slots[0].slot
	s.Leave()
	return s.Value, true
}

// slots is a heap.Interface.
type slots[T any] []entry[T]

// entry has the time beside the pointer, so that ordering a large table reads little memory.
type entry[T any] struct {
	due  time.Time
	slot *Slot[T]
}

func (h slots[T]) Len() int           { return len(h) }
func (h slots[T]) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h slots[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot.index, h[j].slot.index = i, j
}

func (h *slots[T]) Push(x any) { *h = append(*h, x.(entry[T])) }

func (h *slots[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = entry[T]{}, (*h)[:last]
	return nil
}
