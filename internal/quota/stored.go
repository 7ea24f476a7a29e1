package quota

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

// After a gap of up to longestTakeover, the calls that hold slots have renewedWithin to say that they go on.
const longestTakeover, renewedWithin = time.Minute, 15 * time.Second

// Count is what has been spent of a declared quota. It is stored as this JSON.
type Count struct {
	Spent []Spend `json:"spent"`
	// Until is when all of it is back, so that the count of an instance that is gone can go too.
	Until time.Time `json:"until,omitzero"`
	// Unit and WindowS let it follow a quota that is renamed. One that lacks them is matched by its name.
	Unit    string  `json:"unit,omitempty"`
	WindowS float64 `json:"window_s,omitempty"`
	// Own, if set, says that peers have counted all of Spent but this much, which is the latest.
	Own *float64 `json:"own,omitempty"`
}

// Spend is an amount that was spent at one time.
type Spend struct {
	At     time.Time `json:"at"`
	Amount float64   `json:"amount"`
}

// Promise is what open grants may still take of some measured quotas, for the next granter to hold back. It is stored as this JSON.
type Promise struct {
	Amount guard.Amounts `json:"amount"`
	// Until is when the last of them has expired.
	Until time.Time `json:"until"`
}

// Total is all that was spent.
func (c Count) Total() (sum float64) {
	for _, s := range c.Spent {
		sum += s.Amount
	}
	return sum
}

func (c Count) own() float64 {
	if c.Own != nil {
		return *c.Own
	}
	return c.Total()
}

// plus is what was spent of both.
func (c Count) plus(other Count) Count {
	c.Spent, c.Own = slices.Concat(c.Spent, other.Spent), new(c.own()+other.own())
	slices.SortStableFunc(c.Spent, func(a, b Spend) int { return a.At.Compare(b.At) })
	return c
}

// storedName and countName are a stored format.
func (l *ledger) storedName() string { return l.name.stored() }

func (n ledgerName) stored() string {
	if n.shared != "" {
		return fmt.Sprintf("%q", n.shared)
	}
	return fmt.Sprintf("%q %q %q", n.registry, n.service, n.Key)
}

func (q *Quota) countName() string { return fmt.Sprintf("%s %q", q.ledger.storedName(), q.Name) }

// StoredNames is what the instance's promises are stored under: its own quotas, and those of its whole service.
func (in *Instance) StoredNames() (names []string) {
	if in.Account == nil {
		return nil
	}
	for _, l := range in.ledgers() {
		if l != nil {
			names = append(names, l.storedName())
		}
	}
	return names
}

func (b *Book) counts() (all []*Quota) {
	for _, l := range b.ledgers {
		all = append(all, l.counts...)
	}
	return all
}

// Unsaved reports whether the counts must be stored again before another grant is answered.
func (b *Book) Unsaved() bool { return b.unsaved }

// ToStore gives the counts to store, and takes them to be stored. Unless final is set, they cover some use to come.
func (b *Book) ToStore(final bool, now time.Time) map[string]Count {
	maps.DeleteFunc(b.dormant, func(_ string, c Count) bool { return !c.Until.IsZero() && c.Until.Before(now) })
	all := map[string]Count{}
	maps.Copy(all, b.dormant)
	for _, c := range b.counts() {
		if stored := c.toStore(final, now); len(stored.Spent) > 0 {
			all[c.countName()] = stored
		}
	}
	b.promised, b.unsaved = b.Promised(now), false
	return all
}

// Restore replaces all the counts with stored ones, and holds back what an earlier granter has promised. It keeps both maps.
func (b *Book) Restore(counts map[string]Count, promised map[string][]Promise, now time.Time) {
	b.dormant, b.promised, b.unsaved = counts, promised, false
	for name, promises := range promised {
		for _, p := range promises {
			// Nobody could renew a slot while there was no granter, so its call may still go on.
			if n := p.Amount[guard.UnitConcurrency]; n > 0 && now.Sub(p.Until) < longestTakeover {
				delete(p.Amount, guard.UnitConcurrency)
				promised[name] = append(promised[name], Promise{guard.Amounts{guard.UnitConcurrency: n}, timetable.Latest(p.Until, now.Add(renewedWithin).UTC())})
			}
		}
	}
	declared := b.counts()
	for _, c := range declared {
		c.count.covered, c.count.coveredUntil = 0, time.Time{}
		c.resume(Count{}, now)
	}
	b.revive(declared, now)
}

// Promised gives the earlier granters' promises that still hold.
func (b *Book) Promised(now time.Time) map[string][]Promise {
	all := map[string][]Promise{}
	for name, promises := range b.promised {
		for _, p := range promises {
			if now.Before(p.Until) && len(p.Amount.Positive()) > 0 {
				all[name] = append(all[name], Promise{maps.Clone(p.Amount), p.Until})
			}
		}
	}
	return all
}

// EndPromise ends a grant of an earlier granter, which was to expire at until. Its slot may have been renewed since.
func (in *Instance) EndPromise(amount guard.Amounts, until, now time.Time) {
	amount = amount.Spends(nil)
	for _, name := range in.StoredNames() {
		left := maps.Clone(amount)
		for _, p := range in.Pool.book.promised[name] {
			for unit, n := range left {
				if n = min(n, p.Amount[unit]); n > 0 && (isLevel(unit) || !p.Until.Before(until) && now.Before(until)) {
					p.Amount[unit], left[unit] = p.Amount[unit]-n, left[unit]-n
				}
			}
		}
	}
	// Like any grant, it counts until a later figure.
	if now.Before(until) {
		in.Account.ledger.spendMeasured(&spending{at: now, amount: amount, sentBy: now, chargedBy: now})
	}
}

// Spent gives the counts as they stand. A node leaves out those of other nodes' instances.
func (b *Book) Spent(node string, now time.Time) map[string]Count {
	all := map[string]Count{}
	maps.Copy(all, b.dormant)
	for _, c := range b.counts() {
		if own := c.ledger.name.Node; node == "" || own == "" || own == node {
			all[c.countName()] = c.stored(c.limiter.Outstanding(now), 0)
		}
	}
	return all
}

// KeepLarger gives some stored counts, with those that are not budgets raised to the counts in hand.
func (b *Book) KeepLarger(stored map[string]Count, now time.Time) map[string]Count {
	all := map[string]Count{}
	maps.Copy(all, stored)
	for _, c := range b.counts() {
		if own := c.stored(c.limiter.Outstanding(now), 0); !c.IsBudget() && own.Total() > all[c.countName()].Total() {
			all[c.countName()] = own
		}
	}
	return all
}

// Follow makes the counts those that the granter's Spent gave, and keeps the rest. It reports whether any has changed.
func (b *Book) Follow(counts map[string]Count, now time.Time) (changed bool) {
	b.dormant = maps.Clone(counts)
	for _, c := range b.counts() {
		if stored, known := counts[c.countName()]; known {
			before := c.Left(now)
			c.resume(stored, now)
			delete(b.dormant, c.countName())
			changed = changed || c.Left(now) != before
		}
	}
	return changed
}

// Add counts what another daemon has spent by itself.
func (b *Book) Add(counts map[string]Count, now time.Time) {
	sum, unclaimed := b.Spent("", now), maps.Clone(counts)
	for c, theirs := range claim(unclaimed, b.counts()) {
		sum[c.countName()] = sum[c.countName()].plus(theirs)
	}
	for name, theirs := range unclaimed {
		both := theirs.plus(sum[name])
		// An overdrawn bucket takes as long as both did.
		both.Until = timetable.Latest(sum[name].Until, now).Add(max(0, theirs.Until.Sub(now)))
		sum[name] = both
	}
	b.Follow(sum, now)
	b.unsaved = true
}

// retire keeps what has been spent of a count that is no longer declared so, in case it returns.
func (b *Book) retire(c *Quota, now time.Time) {
	if spent := c.limiter.Outstanding(now); len(spent) > 0 {
		if b.dormant == nil {
			b.dormant = map[string]Count{}
		}
		b.dormant[c.countName()] = c.stored(spent, 0)
	}
}

// revive starts counts that have just been declared from what was spent before.
func (b *Book) revive(declared []*Quota, now time.Time) {
	for c, stored := range claim(b.dormant, declared) {
		c.resume(stored, now)
	}
}
