package guard

import (
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// Handover is what one granter leaves for the next, so that the two grant nothing twice. It is stored as this JSON.
type Handover struct {
	At       time.Time            `json:"at,omitzero"`
	Counts   map[string]Count     `json:"counts,omitempty"`
	Promises map[string][]Promise `json:"promises,omitempty"`
}

// Handover is Counts, with the promises. After TakeOver, Unsaved tells of both.
func (as *Accounts) Handover(now time.Time, final bool) Handover {
	h := Handover{At: now.UTC(), Counts: as.Counts(now, final), Promises: map[string][]Promise{}}
	keep := func(name string, p Promise) {
		if p.Amount = maps.Clone(p.Amount); len(p.Amount) > 0 && now.Before(p.Until) {
			h.Promises[name] = append(h.Promises[name], p)
		}
	}
	for name, l := range as.legacies {
		for _, p := range l.promises {
			keep(name, p)
		}
	}
	for _, m := range as.marks {
		m.stored = m.promise(now, final)
		keep(m.ledger.storedName(), m.stored)
	}
	return h
}

// TakeOver carries on from another granter's Handover, which it keeps. Its counts replace
// those in hand, and no room is taken on trust from a figure that misses some of its grants.
func (as *Accounts) TakeOver(h Handover, now time.Time) {
	as.marks, as.legacies, as.inheritedAt = map[markName]*mark{}, map[string]*legacy{}, earliest(h.At, now)
	if h.At.IsZero() {
		as.inheritedAt = time.Time{} // there has been no grant
	}
	for name, promises := range h.Promises {
		slices.SortFunc(promises, func(a, b Promise) int { return a.Until.Compare(b.Until) })
		l := &legacy{grantedUntil: as.inheritedAt}
		for _, p := range promises {
			l.grantedUntil = latest(l.grantedUntil, earliest(p.Until, now))
		}
		l.promises = slices.DeleteFunc(promises, func(p Promise) bool { return !now.Before(p.Until) })
		as.legacies[name] = l
	}
	as.dormant, as.unsaved = h.Counts, false
	for _, l := range as.ledgers {
		l.legacy = as.legacies[l.storedName()]
		for _, c := range l.counts {
			c.storage, c.superseded = storage{}, time.Time{}
			c.start(nil, now)
		}
		as.declared = append(as.declared, l.counts...)
		for _, a := range l.accounts {
			if slices.ContainsFunc(a.quotas, l.predates) {
				a.pacer.outdate(now)
			}
		}
	}
	as.revive(now)
}

// StepDown undoes TakeOver. The counts stay.
func (as *Accounts) StepDown() {
	as.marks, as.legacies, as.inheritedAt = nil, nil, time.Time{}
	for _, l := range as.ledgers {
		l.legacy = nil
	}
}

// Spent gives the counts as they stand, without what is reserved. A node leaves out those of other nodes' instances.
func (as *Accounts) Spent(node string, now time.Time) map[string]Count {
	all := map[string]Count{}
	maps.Copy(all, as.dormant)
	for _, l := range as.ledgers {
		for _, c := range l.counts {
			if node == "" || l.name.Node == "" || l.name.Node == node {
				all[l.countName(c.Name)] = c.stored(limiter.Outstanding(c.limiter, c.Limit, now), 0)
			}
		}
	}
	return all
}

// Follow makes the counts those that the granter's Spent gave, and keeps the rest. It reports whether a pool may have to be judged again.
func (as *Accounts) Follow(counts map[string]Count, now time.Time) (changed bool) {
	as.dormant = maps.Clone(counts)
	for _, l := range as.ledgers {
		for _, c := range l.counts {
			if stored, known := counts[l.countName(c.Name)]; known {
				before := c.limiter.Remaining(now)
				c.resume(stored, now)
				delete(as.dormant, l.countName(c.Name))
				changed = changed || c.limiter.Remaining(now) != before
			}
		}
	}
	return changed
}

// Add counts what another daemon has spent by itself.
func (as *Accounts) Add(counts map[string]Count, now time.Time) {
	sum, counts := as.Spent("", now), maps.Clone(counts)
	var declared []*count
	for _, l := range as.ledgers {
		declared = append(declared, l.counts...)
	}
	for c, stored := range claim(counts, declared) {
		name := c.ledger.countName(c.Name)
		both := sum[name]
		both.Spent = both.plus(stored).Spent
		sum[name] = both
	}
	for name, c := range counts {
		// An overdrawn bucket takes as long as both did.
		sum[name] = Count{Spent: sum[name].plus(c).Spent, Unit: c.Unit, WindowS: c.WindowS, Until: latest(sum[name].Until, now).Add(max(0, c.Until.Sub(now)))}
	}
	as.Follow(sum, now)
	as.unsaved = true
}

// Recount has the pool decided again, after its counts were replaced.
func (p *Pool) Recount() { p.dirty = true }

// Wanted is the time from which a probe would tell the granter more than the last one did.
func (a *Account) Wanted() time.Time {
	if a.policy().MaxQuotaPct < 100 {
		return a.ledger.trustedFrom() // only a probe that is free is brought forward to see what a grant took
	}
	return latest(a.ledger.trustedFrom(), a.pacer.spentAt)
}

// Outdate notes that the last probe's figures won't do to place a task on.
func (a *Account) Outdate(now time.Time) { a.pacer.outdate(now) }
