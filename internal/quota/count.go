package quota

import (
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

// A count is stored ahead of its use, so that a crash grants nothing twice and few grants wait for the disk.
const (
	// maxForfeit is how far ahead, as a part of the limit. A window of up to shortWindow is stored as all spent.
	maxForfeit  = 0.05
	shortWindow = time.Minute
	// aheadFor is how long that covers the use to come.
	aheadFor = time.Minute
	// The stored slots stand for as many later ones for slotsCovered, which is well within the usual reservation.
	slotsCovered = 10 * time.Second
)

// count is what a declared quota has beyond a measured one: how it stands to its stored copy.
type count struct {
	guard.DeclaredQuota
	ofEndpoint bool
	// charged is true once anything has been spent, even if that was given back.
	charged bool
	// spent is the sum of all its changes. The copy covers it, with what is held, up to covered and until coveredUntil.
	spent, covered       float64
	usedAt, coveredUntil time.Time
	// ownBefore is what was spent alone, and not with peers, before spent began.
	ownBefore float64
}

// declare brings a ledger's counts in line with the quotas that some instances declare, either for their whole
// service or for themselves. Where they differ, the lowest limit holds. It gives the counts that are new.
func (l *ledger) declare(instances []*Instance, ofService bool, now time.Time) (added []*Quota) {
	var wanted []guard.DeclaredQuota
	for _, in := range instances {
		for i := 0; in.Policy != nil && i < len(in.Policy.Quotas); i++ {
			d := in.Policy.Quotas[i]
			switch at := slices.IndexFunc(wanted, func(w guard.DeclaredQuota) bool { return w.Name == d.Name }); {
			case d.Limit == 0 || d.Budget != ofService:
			case at < 0:
				wanted = append(wanted, d)
			case d.Limit < wanted[at].Limit:
				wanted[at] = d
			}
		}
	}
	l.counts = slices.DeleteFunc(l.counts, func(c *Quota) bool {
		gone := !slices.ContainsFunc(wanted, c.count.Equal)
		if gone {
			l.book.retire(c, now)
		}
		return gone
	})
	for _, d := range wanted {
		if named(l.counts, d.Name) == nil {
			added = append(added, l.newCount(d, instances[0].URL != ""))
		}
	}
	l.counts = append(l.counts, added...)
	return added
}

func (l *ledger) newCount(d guard.DeclaredQuota, ofEndpoint bool) *Quota {
	c := &Quota{Source: guard.EvidenceCount, ledger: l, alias: guard.Unit(d.Name), count: &count{DeclaredQuota: d, ofEndpoint: ofEndpoint}}
	c.Quota = guard.Quota{Name: d.Name, Unit: d.Unit, Limit: d.Limit, WindowS: new(d.Window.Seconds())}
	switch {
	case c.IsLevel():
		c.gauge.Declared, c.WindowS = limiter.Level, nil
	case d.Limiter == guard.TokenBucket:
		c.gauge.Declared = limiter.Bucket
	case d.FollowsCalendar():
		c.gauge.Declared = limiter.Calendar
	default:
		// When an instance's own window begins is unknown, and what fits a sliding window fits any fixed one.
		c.gauge.Declared = limiter.Sliding
	}
	c.resume(Count{}, time.Time{})
	return c
}

// resume makes a stored count what has been spent.
func (q *Quota) resume(stored Count, now time.Time) {
	q.limiter = &limiter.Limiter{Shape: limiter.Shape{Kind: q.gauge.Declared, Limit: q.Limit, Window: q.count.Window, WindowEnd: q.count.WindowEnd}}
	for _, s := range stored.Spent {
		if s.At.After(now) {
			s.At = now
		}
		q.limiter.Spend(s.Amount, s.At)
	}
	q.count.ownBefore = stored.own() - q.count.spent
}

func (q *Quota) spend(amount float64, at time.Time) {
	if amount > 0 && !q.IsLevel() {
		q.limiter.Spend(amount, at)
		q.count.spent += amount
		q.count.charged = true
		q.noteUse(at)
	}
}

// amend spends more, or gives back a part of what was spent at some time.
func (q *Quota) amend(more float64, spentAt, now time.Time) {
	if more < 0 && !q.IsLevel() {
		q.count.spent -= q.limiter.Refund(-more, spentAt, now)
		q.noteUse(now)
	}
	q.spend(more, now)
}

func (q *Quota) setUsed(used float64, now time.Time) {
	before := q.limiter.Remaining(now)
	q.limiter.Correct(q.limiter.Shape, max(0, used), 0, now)
	more := before - q.limiter.Remaining(now)
	// The next figure would set a rate right again, so probes alone cause no write.
	if q.count.spent += more; more > 0 && q.IsBudget() {
		q.noteUse(now)
	}
}

// noteUse marks the counts as unsaved if the stored copy no longer covers this one, or would forfeit too much.
func (q *Quota) noteUse(now time.Time) {
	c := q.count
	ahead := c.covered - c.spent - q.Held(now)
	tooFar := ahead > q.Limit*maxForfeit && !math.IsInf(ahead, 1) && !q.IsLevel()
	c.usedAt = now
	if ahead < 0 || tooFar || now.After(c.coveredUntil) {
		q.ledger.book.unsaved = true
	}
}

// toStore gives the count with what is held as spent. Unless final is set, so is a part of what may be used next.
func (q *Quota) toStore(final bool, now time.Time) Count {
	c, spent := q.count, q.limiter.Outstanding(now)
	ahead := limiter.Spent{At: now.Add(aheadFor), Amount: q.Held(now)}
	c.covered, c.coveredUntil = c.spent+ahead.Amount, time.Time{}
	switch {
	case q.IsLevel():
		c.coveredUntil = now.Add(slotsCovered)
		return Count{} // open grants are stored as promises
	case final || now.Sub(c.usedAt) > aheadFor:
	case c.Window <= shortWindow:
		spent, ahead.Amount = nil, q.Limit
		c.covered, c.coveredUntil = math.Inf(1), ahead.At
	default:
		// Half, so that what is given back can leave the copy too high by as much again.
		step := q.Limit * maxForfeit / 2
		ahead.Amount += step
		c.covered, c.coveredUntil = c.covered+step, ahead.At
	}
	if ahead.Amount > 0 {
		spent = append(spent, ahead)
	}
	return q.stored(spent, ahead.Amount)
}

// stored is the count with some spends, of which an amount is yet to come.
func (q *Quota) stored(spent []limiter.Spent, ahead float64) Count {
	stored, sum := Count{Unit: q.Unit, WindowS: q.count.Window.Seconds()}, 0.0
	for _, s := range spent {
		sum += s.Amount
		stored.Spent = append(stored.Spent, Spend{At: s.At.UTC(), Amount: s.Amount})
		// An overdrawn bucket takes more than one window.
		stored.Until = s.At.Add(limiter.Seconds(*q.WindowS * (1 + sum/q.Limit))).UTC()
		if q.count.FollowsCalendar() {
			// A day may have 25 hours.
			stored.Until = timetable.Latest(stored.Until, q.count.WindowEnd(s.At).UTC())
		}
	}
	if own := max(0, q.count.ownBefore+q.count.spent+ahead); own < sum {
		stored.Own = &own
	}
	return stored
}
