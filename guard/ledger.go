package guard

import (
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// maxSpendings bounds a ledger's memory of what was spent.
const maxSpendings = 32

// ledger is what has been promised and spent on one set of quotas.
type ledger struct {
	of   *Accounts
	name ledgerName
	// accounts has one entry, unless each sharer needs its own evidence.
	accounts []*Account

	// counts holds its declared quotas.
	counts []*count
	// inUse is set while it holds a pool's budgets.
	inUse bool

	reserved Amounts
	// holds counts the open grants, and trials those of them that are unverified.
	holds, trials int
	// requests counts all that were spent. spendings is oldest first.
	requests  float64
	spendings []spending
	// legacy is nil unless an earlier granter left promises.
	legacy *legacy
}

// spending counts against the figures that were asked for before it, but for those of its own request, sent at ownFigures.
type spending struct {
	at, ownFigures time.Time
	amount         Amounts
}

// Hold is a grant that is kept for its caller: Place gives it to no one else. It must be ended, once.
type Hold struct{ *hold }

type hold struct {
	pool *Pool
	key  Key
	// retried is the member, if it was failing. eased is the refusal, if that had just ended.
	retried *member
	eased   *refusal
	ledgers []*ledger
	amount  Amounts
	// trial is 1 for an unverified grant.
	trial int
	// mark is nil unless a Handover must cover it.
	mark *mark
}

// ledgers gives all that the member draws on.
func (m *member) ledgers() []*ledger {
	if m.pool.budgets != nil && slices.ContainsFunc(m.Policy.Quotas, func(q DeclaredQuota) bool { return q.Budget }) {
		return []*ledger{m.account.ledger, m.pool.budgets}
	}
	return []*ledger{m.account.ledger}
}

// Reserve holds a grant that Place has just made. The caller must end the hold by until.
func (p *Pool) Reserve(g Grant, now, until time.Time) Hold {
	m := p.byKey[Key{Node: g.Node, ID: g.ResourceID}]
	h := Hold{&hold{pool: p, key: m.Key, ledgers: m.ledgers(), amount: maps.Clone(g.Amount), eased: m.account.refusal.admit(now)}}
	p.holds[h.hold], m.grantedAt = true, now
	if m.failures.suspect() {
		h.retried = m
		m.retrials++
	}
	if g.Unverified {
		h.trial = 1
	}
	h.count(1)
	for _, l := range h.ledgers {
		l.noteUse(now)
	}
	h.mark = p.accounts.cover(h.ledgers[0], g.Amount, now, until)
	return h
}

// count adds the hold to its ledgers, or with -1 takes it from them.
func (h *hold) count(times int) {
	for _, l := range h.ledgers {
		l.holds, l.trials, l.reserved = l.holds+times, l.trials+times*h.trial, l.reserved.plus(h.amount, float64(times))
		if l.holds == 0 {
			l.reserved = nil // with its rounding errors
		}
	}
}

// End ends a hold with no report. Its grant may well have been spent, so it counts as that until a later figure shows what was.
func (h Hold) End(now time.Time) { h.end(spending{at: now, amount: h.amount}) }

// Cancel ends a hold whose grant is sure not to have been spent.
func (h Hold) Cancel(now time.Time) { h.end(spending{at: now}) }

// Settle ends a hold with what its request cost, and with its reading, which must then go to Observe.
func (h Hold) Settle(cost Amounts, r Reading) {
	h.end(spending{at: r.At, ownFigures: r.ownFigures(), amount: cost})
}

// Correct changes what an instance was charged, at some time, for a grant that has ended.
func (p *Pool) Correct(k Key, charged, cost Amounts, chargedAt time.Time, r Reading) {
	more, less := Amounts{}, Amounts{}
	for unit, n := range Amounts(nil).plus(cost, 1).plus(charged, -1) {
		more[unit], less[unit] = max(0, n), max(0, -n)
	}
	for _, l := range p.ledgersOf(k) {
		for _, c := range l.counts {
			c.refund(less.of(c.Quota), chargedAt, r.At)
		}
		l.spend(spending{at: r.At, ownFigures: r.ownFigures(), amount: more}, p, r.At)
	}
}

// ledgersOf gives what a call to an instance draws on now, even if the instance is gone.
func (p *Pool) ledgersOf(k Key) []*ledger {
	if m := p.successor(k); m != nil {
		return m.ledgers()
	} else if p.budgets != nil {
		return []*ledger{p.budgets}
	}
	return nil
}

// refund gives back a part of what was spent at some time, if that still counts. A bucket may have made it good already.
func (c *count) refund(amount float64, spentAt, now time.Time) {
	window, kind := c.declared.Window, c.gauge.Declared
	if amount == 0 || kind == limiter.Bucket || now.Sub(spentAt) >= window || kind == limiter.Fixed && !spentAt.Truncate(window).Equal(now.Truncate(window)) {
		return
	}
	spent := limiter.Outstanding(c.limiter, c.Limit, now)
	for i := range spent {
		back := min(amount, spent[i].Amount)
		spent[i].Amount, amount, c.spentInAll = spent[i].Amount-back, amount-back, c.spentInAll-back
	}
	c.start(spent, now)
}

// ownFigures is when the request was sent, if its answer has figures.
func (r Reading) ownFigures() time.Time {
	if len(r.Quotas) == 0 {
		return time.Time{}
	}
	return r.sentAt()
}

func (h Hold) end(s spending) {
	if h.mark != nil {
		h.mark.release(h.amount)
	}
	if h.retried != nil {
		h.retried.retrials--
	}
	if h.eased != nil {
		h.eased.admitted-- // its place is free again
	}
	delete(h.pool.holds, h.hold)
	h.count(-1)
	for _, l := range h.ledgers {
		l.spend(s, h.pool, s.at)
		l.prune(s.at)
	}
}

// Spend counts what requests that had no grant took from an instance. The last
// of them was sent at some time. Their readings must then go to Observe.
func (p *Pool) Spend(k Key, amount Amounts, sentAt, now time.Time) {
	if m := p.byKey[k]; m != nil && m.account != nil {
		p.heardReport(now)
		for _, l := range m.ledgers() {
			l.spend(spending{at: sentAt, amount: maps.Clone(amount)}, p, now)
		}
	}
}

func (l *ledger) spend(s spending, p *Pool, now time.Time) {
	l.requests += s.amount[UnitRequests]
	l.spendMeasured(s, now)
	for _, c := range l.counts {
		c.spend(s.amount.of(c.Quota), s.at)
	}
	l.noteUse(now)
	for _, a := range l.accounts {
		for _, m := range a.members {
			if len(l.counts) > 0 {
				m.reconsider(Reading{At: now}, false)
			}
		}
	}
	p.dirty = p.dirty || l == p.budgets
}

// spendMeasured takes an amount from the figures that may not include it.
func (l *ledger) spendMeasured(s spending, now time.Time) {
	if len(l.spendings) == maxSpendings {
		l.mergeSpendings(now)
	}
	l.spendings = append(l.spendings, spending{s.at, s.ownFigures, maps.Clone(s.amount)})
	for _, a := range l.accounts {
		if len(s.amount) > 0 {
			a.pacer.spentAt = earliest(a.pacer.spentAt, s.at)
		}
		for _, q := range a.quotas {
			q.spend(s)
		}
	}
}

// mergeSpendings joins the two that span the least time for their age, so that recent ones stay
// apart from all that went before. To date one later only makes it count for longer.
func (l *ledger) mergeSpendings(now time.Time) {
	all := l.spendings
	span := func(i int) float64 {
		return float64(all[i+1].at.Sub(all[i-1].at)) / float64(max(now.Sub(all[i+1].at), time.Millisecond))
	}
	best := 1
	for i := 2; i < len(all)-1; i++ {
		if span(i) < span(best) {
			best = i
		}
	}
	all[best+1] = spending{at: latest(all[best].at, all[best+1].at), amount: all[best].amount.plus(all[best+1].amount, 1)}
	// Reports may name any units, and those that no quota counts must not pile up.
	maps.DeleteFunc(all[best+1].amount, func(unit string, _ float64) bool {
		return len(all[best+1].amount) > MaxQuotas && !slices.ContainsFunc(l.accounts, func(a *Account) bool {
			return slices.ContainsFunc(a.quotas, func(q *quota) bool { return q.counts(unit) })
		})
	})
	l.spendings = slices.Delete(all, best, best+1)
}

// replay takes from a new figure all that it may not include.
func (l *ledger) replay(q *quota) {
	for _, s := range l.spendings {
		q.spend(s)
	}
}

func (l *ledger) prune(now time.Time) {
	if len(l.accounts) == 0 && l.holds == 0 && !l.inUse {
		l.declare(nil, false, now)
		delete(l.of.ledgers, l.name)
	}
}

// plus adds a multiple of more to a, which may be nil, and returns it.
func (a Amounts) plus(more Amounts, times float64) Amounts {
	if a == nil {
		a = Amounts{}
	}
	for unit, n := range more {
		a[unit] += times * n
	}
	return a
}

// of is how much of a quota the amounts take. They may name it, or its unit.
func (a Amounts) of(q Quota) float64 {
	if q.Name == q.Unit || Unit(q.Name) == q.Unit {
		return a[q.Unit]
	}
	return a[q.Unit] + a[Unit(q.Name)]
}
