package quota

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

// RefusedWithin is how soon a limiter's refusal comes back. A call that lasts longer was let in.
const RefusedWithin = time.Second

// LongestRest is the longest that grants pause after a refusal that states no wait, as an SDK would.
const LongestRest = 8 * time.Second

// A reported refusal that states no wait is given one, which doubles while refusals go on.
const firstBackoff, lastBackoff = time.Second, time.Minute

// Refusal is a run of refused requests that no later request has got past.
type Refusal struct {
	// Since is the time of the first of them, zero if there is none, and At that of the last.
	Since, At time.Time
	// Until is when there may be room again. It is zero if a probe found no wait stated.
	Until time.Time
	// Stated is true if the instance itself asked for that wait.
	Stated bool
	Source guard.Evidence
	// Status is the HTTP status of the last of them.
	Status int

	// sentAt is of the latest request that was served or refused, and turnedAt of the one that began or ended the run.
	sentAt, turnedAt time.Time
	// cameBack is when the last refusal was heard of.
	cameBack time.Time
	backoff  time.Duration
}

func (f *Refusal) observe(r guard.Reading) {
	switch sent := r.Sent(); {
	case r.State == guard.Throttled:
		f.refuse(r)
	case !r.Served() || sent.Before(f.sentAt):
	case f.Since.IsZero():
		f.sentAt = sent
	case r.Reported && sent.Equal(f.sentAt), f.Stated && sent.Before(f.cameBack) && r.At.Before(f.Until):
		// It was under way, so it says nothing of the wait.
	default:
		*f = Refusal{sentAt: sent, turnedAt: sent}
	}
}

func (f *Refusal) refuse(r guard.Reading) {
	sent, until := r.Sent(), time.Time{}
	if r.ResetS != nil {
		until = r.Held().Add(limiter.Seconds(*r.ResetS))
	}
	// Against a request that was sent later, only a stated wait that still runs can stand.
	if sent.Before(f.sentAt) && !until.After(timetable.Latest(f.Until, r.At)) {
		return
	}
	// Requests that were under way neither shorten a wait nor lengthen a backoff.
	switch underWay := sent.Before(f.cameBack); {
	case r.ResetS != nil && underWay && f.Stated:
		f.Until = timetable.Latest(f.Until, until)
	case r.ResetS != nil || !r.Reported:
		f.Until, f.Stated = until, r.ResetS != nil
	case !sent.Before(f.Until):
		f.backoff = min(max(2*f.backoff, firstBackoff), lastBackoff)
		f.Until, f.Stated = sent.Add(f.backoff), false
	}
	if f.Since.IsZero() {
		f.Since, f.turnedAt = r.Held(), sent
	}
	f.At, f.Source, f.cameBack = timetable.Latest(f.At, r.Held()), r.Source(), r.At
	f.sentAt, f.Status = timetable.Latest(f.sentAt, sent), r.Status
}

// Refusal gives the refusal that is evidence now, and when it stops being that. It is nil if there is none.
// Whatever wait it states, it lasts no longer than it takes to try again after max_cooldown.
func (in *Instance) Refusal(now time.Time) (*Refusal, time.Time) {
	for _, f := range [...]*Refusal{in.unavailable, &in.Account.refusal} {
		if f == nil || f.Since.IsZero() {
			continue
		}
		giveUp := f.At.Add(in.Policy.Cooldown())
		expires := timetable.Earliest(f.Until, giveUp)
		if f.Source == guard.EvidenceProbe {
			expires = timetable.Latest(expires.Add(in.Policy.Interval), f.At.Add(FreshFor*in.Policy.Interval))
			if f.Until.IsZero() {
				expires = f.At.Add(FreshFor * in.Account.interval)
			}
			expires = timetable.Earliest(expires, giveUp.Add(FreshFor*in.Policy.Interval))
		}
		if now.Before(expires) {
			return f, expires
		}
	}
	return nil, time.Time{}
}

// LastRefused reports whether no request has been served since one was refused.
func (a *Account) LastRefused() bool { return !a.refusal.Since.IsZero() }

// StatedUntil is when the wait that the last refusal stated ends, zero if it stated none.
func (a *Account) StatedUntil() time.Time {
	if !a.refusal.Stated {
		return time.Time{}
	}
	return a.refusal.Until
}

// Unavailable reports whether the instance refuses for a reason of its own, and not that of a quota that it shares.
func (in *Instance) Unavailable(now time.Time) bool {
	f, _ := in.Refusal(now)
	return f != nil && f == in.unavailable
}
