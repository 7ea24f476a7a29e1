package guard

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// A count is stored ahead of its use, so that a crash grants nothing twice and few grants wait for the disk.
const (
	// maxForfeit is how far ahead, as a part of the limit. A window of up to shortWindow is stored as all spent.
	maxForfeit  = 0.05
	shortWindow = time.Minute
	// aheadFor is how long that covers the use to come.
	aheadFor = time.Minute
)

// storage is how a count stands to its stored copy.
type storage struct {
	// spentInAll only adds up. The copy covers it, with what is reserved, up to covered and until coveredUntil.
	spentInAll, covered float64
	// ownBefore is what was spent alone, and not with peers, before spentInAll began.
	ownBefore            float64
	usedAt, coveredUntil time.Time
}

// Restore gives the counts that were last stored. It must come before the quotas that they count are declared.
func (as *Accounts) Restore(counts map[string]Count) { as.dormant = counts }

// Unsaved reports whether the counts must be stored again before another grant is answered.
func (as *Accounts) Unsaved() bool { return as.unsaved }

// Counts gives the counts to store, and takes them to be stored. What is reserved is
// given as spent. Unless final is set, so is a part of what may be used next.
func (as *Accounts) Counts(now time.Time, final bool) map[string]Count {
	maps.DeleteFunc(as.dormant, func(_ string, c Count) bool { return !c.Until.IsZero() && c.Until.Before(now) })
	all := map[string]Count{}
	maps.Copy(all, as.dormant)
	for _, l := range as.ledgers {
		for _, c := range l.counts {
			reserved := l.reserved.of(c.Quota)
			spent, ahead := limiter.Outstanding(c.limiter, c.Limit, now), limiter.Spent{At: now.Add(aheadFor), Amount: reserved}
			c.covered, c.coveredUntil = c.spentInAll+reserved, time.Time{}
			switch {
			case final || now.Sub(c.usedAt) > aheadFor:
			case c.declared.Window <= shortWindow:
				spent, ahead.Amount, c.covered, c.coveredUntil = nil, c.Limit, math.Inf(1), ahead.At
			default:
				// Half, so that what is given back can leave the copy too high by as much again.
				step := c.Limit * maxForfeit / 2
				ahead.Amount, c.covered, c.coveredUntil = reserved+step, c.covered+step, ahead.At
			}
			if ahead.Amount > 0 {
				spent = append(spent, ahead)
			}
			if len(spent) > 0 {
				all[l.countName(c.Name)] = c.stored(spent, ahead.Amount)
			}
		}
	}
	as.unsaved = false
	return all
}

// stored is the count with some spends, of which an amount is yet to come.
func (c *count) stored(spent []limiter.Spent, ahead float64) Count {
	stored := Count{Unit: c.Unit, WindowS: *c.WindowS}
	var sum float64
	for _, s := range spent {
		sum += s.Amount
		stored.Spent = append(stored.Spent, Spend{At: s.At.UTC(), Amount: s.Amount})
		// An overdrawn bucket takes more than one window.
		stored.Until = s.At.Add(limiter.Seconds(c.declared.Window.Seconds() * (1 + sum/c.Limit))).UTC()
	}
	if own := max(0, c.ownBefore+c.spentInAll+ahead); own < sum {
		stored.Own = &own
	}
	return stored
}

// noteUse marks the counts as unsaved if the stored copy of one no longer covers it, or would forfeit too much.
func (l *ledger) noteUse(now time.Time) {
	for _, c := range l.counts {
		ahead := c.covered - c.spentInAll - l.reserved.of(c.Quota)
		tooFar := ahead > c.Limit*maxForfeit && !math.IsInf(ahead, 1)
		c.usedAt, l.of.unsaved = now, l.of.unsaved || ahead < 0 || tooFar || now.After(c.coveredUntil)
	}
}

// storedName and countName are a stored format.
func (l *ledger) storedName() string {
	if n := l.name; n.shared == "" {
		return fmt.Sprintf("%q %q %q", n.registry, n.service, n.Key)
	}
	return fmt.Sprintf("%q", l.name.shared)
}

func (l *ledger) countName(quota string) string { return fmt.Sprintf("%s %q", l.storedName(), quota) }

// retire keeps what has been spent of a count that is no longer declared so, in case it returns.
func (l *ledger) retire(c *count, now time.Time) {
	if spent := limiter.Outstanding(c.limiter, c.Limit, now); len(spent) > 0 {
		if l.of.dormant == nil {
			l.of.dormant = map[string]Count{}
		}
		l.of.dormant[l.countName(c.Name)] = c.stored(spent, 0)
	}
}

// resume makes a stored count what has been spent.
func (c *count) resume(stored Count, now time.Time) {
	var spent []limiter.Spent
	for _, s := range stored.Spent {
		spent = append(spent, limiter.Spent(s))
	}
	c.start(spent, now)
	c.ownBefore = stored.own() - c.spentInAll
}
