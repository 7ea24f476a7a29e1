// Package lanes says when each probe may start, so that slow or dead instances can't starve the others.
// A probe holds its place in the prompt lane only until the next round begins, and a job whose last probe stalled waits in the other.
package lanes

import (
	"math/rand/v2"
	"time"

	"github.com/capsync/capsync/internal/timetable"
)

const (
	// MaxRunning is how many probes run at once.
	MaxRunning = 2048
	maxPrompt  = 256
	maxStalled = 256
	round      = 100 * time.Millisecond
	stallAfter = 250 * time.Millisecond
	// startSpacing is how far apart first probes fall on average, up to one interval in all.
	startSpacing = 25 * time.Millisecond
	// Past batchAbove jobs, probes start together on a tick. Waking up costs more than a probe does.
	batchAbove = 200
	tick       = 25 * time.Millisecond
)

// Lanes holds the jobs that wait for a probe. The zero value is empty.
type Lanes[T any] struct {
	prompt, stalled timetable.Table[*Job[T]]
	// starting counts the jobs that await their first probe.
	starting                               int
	running, runningPrompt, runningStalled int
	roundAt, tickAt                        time.Time
}

// Job is a probe that comes round again.
type Job[T any] struct {
	Value T
	slot  timetable.Slot[*Job[T]]
	// round is the one that it last started in, zero in the stalled lane.
	round                      time.Time
	starting, running, stalled bool
}

// Running reports whether it is between Start and Finish.
func (j *Job[T]) Running() bool { return j.running }

// Stalled reports whether its last probe was slow and still got no answer.
func (j *Job[T]) Stalled() bool { return j.stalled }

// Due is when it is queued for, zero if it isn't.
func (j *Job[T]) Due() time.Time { return j.slot.Due() }

// Set queues a job that is not running. The zero time takes it out.
func (l *Lanes[T]) Set(j *Job[T], due time.Time) {
	j.slot.Value = j
	if due.IsZero() {
		l.setStarting(j, false)
	}
	switch {
	case j.running:
	case j.stalled:
		l.stalled.Set(&j.slot, due)
	default:
		l.prompt.Set(&j.slot, due)
	}
}

// Begin queues a job's first probe, at a time that spreads those of many over an interval.
func (l *Lanes[T]) Begin(j *Job[T], interval time.Duration, now time.Time) {
	if j.Due().IsZero() {
		l.setStarting(j, true)
		l.Set(j, now.Add(rand.N(min(interval, time.Duration(l.starting)*startSpacing))))
	}
}

func (l *Lanes[T]) setStarting(j *Job[T], starting bool) {
	if starting && !j.starting {
		l.starting++
	} else if !starting && j.starting {
		l.starting--
	}
	j.starting = starting
}

func (l *Lanes[T]) batched() bool { return l.prompt.Len()+l.stalled.Len()+l.running > batchAbove }

// Start calls run for each job that is due and has room in its lane. It says when to call it again, zero if only Finish or Set can give it work.
func (l *Lanes[T]) Start(now time.Time, run func(value T, late time.Duration)) (again time.Time) {
	if now.Sub(l.roundAt) >= round {
		l.roundAt, l.runningPrompt = now, 0
	}
	if !l.batched() || !now.Before(l.tickAt) {
		l.tickAt = now.Add(tick)
	}
	drain := func(lane *timetable.Table[*Job[T]], inLane *int, most int, round time.Time) {
		for *inLane < most && l.running < MaxRunning {
			due := lane.Next()
			j, ok := lane.Take(l.tickAt.Add(-tick))
			if !ok {
				return
			}
			j.running, j.round = true, round
			l.running++
			*inLane++
			run(j.Value, now.Sub(due))
		}
	}
	drain(&l.prompt, &l.runningPrompt, maxPrompt, l.roundAt)
	drain(&l.stalled, &l.runningStalled, maxStalled, time.Time{})
	if l.running == MaxRunning {
		return again
	}
	if again = l.prompt.Next(); !again.IsZero() && l.runningPrompt == maxPrompt {
		again = timetable.Latest(again, l.roundAt.Add(round))
	}
	if l.runningStalled < maxStalled {
		again = timetable.Earliest(again, l.stalled.Next())
	}
	if !again.IsZero() && l.batched() {
		return timetable.Latest(again, l.tickAt)
	}
	return again
}

// Finish frees the place of a probe that took some time.
func (l *Lanes[T]) Finish(j *Job[T], took time.Duration, answered bool) {
	l.running--
	if j.round.IsZero() {
		l.runningStalled--
	} else if j.round.Equal(l.roundAt) {
		l.runningPrompt--
	}
	l.setStarting(j, false)
	j.running, j.stalled = false, took > stallAfter && !answered
}
