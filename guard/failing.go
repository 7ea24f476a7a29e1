package guard

import (
	"slices"
	"time"
)

// An instance is failing after failsInARow failures. Its trials then come at pauses from firstPause to lastPause.
const (
	failsInARow           = 3
	firstPause, lastPause = time.Second, 30 * time.Second
)

// Health is what one call says of whether its instance works.
type Health int

// What a call can say. A rejection may be the caller's own fault.
const (
	Inconclusive Health = iota
	Served
	Rejected
	Failed
)

// failures follows the calls to one member that went wrong.
type failures struct {
	// wrong counts the calls in a row that were rejected or failed, and failed those that failed.
	wrong, failed int
	// since is when it began to fail. Its next trial is due at retryAt, once none is open.
	since, retryAt time.Time
	pause          time.Duration
}

func (f *failures) broken() bool  { return f.failed >= failsInARow }
func (f *failures) suspect() bool { return f.wrong >= failsInARow }

// Heard takes what a call, sent at some time, says of an instance.
func (p *Pool) Heard(k Key, h Health, sentAt, now time.Time) {
	m := p.byKey[k]
	if m == nil || h == Inconclusive {
		return
	}
	f := &m.failures
	if h == Served {
		if !sentAt.Before(f.since) {
			*f = failures{}
		}
		return
	}
	f.wrong++
	if h == Failed {
		f.failed++
	} else {
		f.failed = 0
	}
	// Calls that were under way don't lengthen the pause.
	if f.suspect() && !sentAt.Before(f.retryAt) {
		f.since = earliest(f.since, now)
		f.pause = min(max(2*f.pause, firstPause), lastPause)
		f.retryAt = now.Add(f.pause)
	}
}

// Failing reports whether an instance's last calls all went wrong.
func (p *Pool) Failing(k Key) bool { return p.byKey[k] != nil && p.byKey[k].failures.suspect() }

// Where an offer stands in its tier.
const (
	dueForTrial = iota - 1
	inTurn
	lastInTier
)

// queueUp puts an offer first if its instance is due a trial, and last, or out, while it fails.
func (o *offer) queueUp(task Task, now time.Time) {
	f := &o.failures
	switch {
	case !f.suspect():
		unknown := o.trial || o.Policy.NoProbe && !o.account.last.Answered
		if unknown && task.Need[UnitRequests] <= 1 && now.Sub(o.grantedAt) > lastPause {
			o.turn = dueForTrial
		}
	case o.retrials == 0 && !now.Before(f.retryAt):
		if o.turn = dueForTrial; task.Split && !task.Waits && task.Need[UnitRequests] > 1 {
			o.room[UnitRequests] = min(o.room[UnitRequests], 1)
		}
	case f.broken() && slices.ContainsFunc(o.pool.members, func(m *member) bool { return !m.failures.broken() && m.mayTake(task.MaxTier, now) }):
		clear(o.room)
		o.fitsAt = latest(latest(o.fitsAt, f.retryAt), now.Add(firstPause/4))
	default:
		o.turn = lastInTier
	}
}
