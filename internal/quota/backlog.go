package quota

import (
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

// maxBacklog outcomes may wait. Those that were sent within backlogStep are one.
const maxBacklog, backlogStep = 2000, 10 * time.Millisecond

// outcome is either some requests that were served, or a refusal that asks to wait until some time.
type outcome struct {
	sentAt, until time.Time
	served        float64
	// explained is true for a refusal that is not that of a hidden limit.
	explained bool
}

// backlog puts the calls that had no grant back in the order of their sending: a refusal is reported at once, and a success only when it ends.
type backlog struct {
	waiting []outcome
	// lag is about the longest that a report has lately taken.
	lag time.Duration
}

// inOrder learns from an outcome once the calls that were sent before it have had the time to end.
func (l *Learned) inOrder(o outcome, now time.Time) {
	if o.served > 0 {
		l.lag = max(l.lag-l.lag/100, now.Sub(o.sentAt))
	}
	i, _ := slices.BinarySearchFunc(l.waiting, o.sentAt.Add(1), func(w outcome, at time.Time) int { return w.sentAt.Compare(at) })
	if i > 0 && o.served > 0 && l.waiting[i-1].served > 0 && o.sentAt.Sub(l.waiting[i-1].sentAt) < backlogStep {
		l.waiting[i-1].served += o.served
	} else {
		l.waiting = slices.Insert(l.waiting, i, o)
	}
	for len(l.waiting) > maxBacklog || len(l.waiting) > 0 && now.Sub(l.waiting[0].sentAt) >= 2*l.lag {
		o, l.waiting = l.waiting[0], l.waiting[1:]
		if at := timetable.Latest(o.sentAt, timetable.Latest(l.last.at, l.refusedAt)); o.served > 0 {
			l.send(o.served, at, at)
		} else {
			l.refuse(o, Call{}, at)
		}
	}
}

// Learn takes the answer to a reported call, once Read has.
func (in *Instance) Learn(r guard.Reading, c Call, now time.Time) {
	l := in.Account.ledger.learner()
	if r.State != guard.Throttled || r.Answered {
		if l.succeeded = l.succeeded || r.Sent().After(l.refusedSince); !r.Sent().Before(l.refusedAt) {
			l.bore = max(l.bore, c.atOnce)
		}
		return
	}
	// A limiter refuses at once, and an instance that is unavailable says nothing of a quota that it shares.
	other := r.At.Sub(r.Sent()) > RefusedWithin || r.Unavailable && in.SharedQuota != ""
	o := outcome{sentAt: r.Sent(), until: in.Account.StatedUntil(), explained: other || in.lacksRoom(now)}
	if c.size > 0 {
		// Calls that are granted together may arrive in any order.
		if c.atOnce = max(c.atOnce, in.Open()+1); o.sentAt.Before(l.refusedAt) {
			c.atOnce = in.Open() + 1
		}
		l.refuse(o, c, now)
	} else {
		l.inOrder(o, now)
	}
}
