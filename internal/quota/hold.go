package quota

import (
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// Hold is a grant as the quotas have it. There are three kinds of amount:
//
//	a rate    is spent when it is granted, but a task of many requests holds it, and spends it when it ends
//	a level   is held until the call ends
//	a budget  is spent when it is granted
type Hold struct {
	pool *Pool
	key  guard.Key
	// Charged is its cost as the caller names it, and Spends as the quotas do, at its instance's prices.
	Charged, Spends, prices guard.Amounts
	// Budgets have that since grantedAt, and rates since spentAt, which may be zero.
	grantedAt, spentAt time.Time
	Call               Call
	// times is how many daemons each spend as much, as far as this one knows.
	times float64

	// ledgers is zero once it has ended.
	ledgers  [2]*ledger
	held     guard.Amounts
	spending *spending
}

// Take holds a grant for which callers have been waiting since some time.
func (in *Instance) Take(amount guard.Amounts, wantedAt, now time.Time) *Hold {
	h := in.Pool.Resume(in.Key, amount, now)
	h.times, h.spentAt = float64(max(1, in.Pool.book.Sharers)), time.Time{}
	in.eachCount(func(c *Quota) {
		if c.IsBudget() {
			c.spend(c.Of(h.Spends), now)
		}
	})
	if amount[guard.UnitRequests] <= 1 {
		h.spendRates(in, now)
	}
	h.Renew(in, now)
	h.Call = in.granted(h.Spends, wantedAt, now)
	return h
}

// Renew says that the call goes on. It takes again what it held, even if it had lapsed, or its instance was renamed.
func (h *Hold) Renew(in *Instance, now time.Time) {
	h.hold(-1, now)
	h.ledgers, h.held = in.ledgers(), guard.Amounts{}
	for unit, n := range h.Spends {
		if isLevel(unit) || h.spentAt.IsZero() {
			h.held[unit] = n * h.times
		}
	}
	h.hold(1, now)
}

// Resume gives the Hold of a grant that an earlier daemon made, and has stored as spent.
func (p *Pool) Resume(k guard.Key, charged guard.Amounts, grantedAt time.Time) *Hold {
	h := &Hold{pool: p, key: k, Charged: charged, grantedAt: grantedAt, spentAt: grantedAt, times: 1}
	if in := p.Successor(k); in != nil {
		h.prices = in.Policy.PricePerMillion
	}
	h.Spends = charged.Spends(h.prices)
	return h
}

func (h *Hold) hold(sign float64, now time.Time) {
	for _, l := range h.ledgers {
		if l == nil || len(h.held) == 0 {
			continue
		}
		l.held = l.held.Plus(h.held, sign)
		maps.DeleteFunc(l.held, func(_ string, n float64) bool { return n < 1e-9 }) // with its rounding errors
		for _, c := range l.counts {
			c.noteUse(now)
		}
	}
}

func (in *Instance) eachCount(do func(*Quota)) {
	for _, l := range in.ledgers() {
		for i := 0; l != nil && i < len(l.counts); i++ {
			do(l.counts[i])
		}
	}
}

func (h *Hold) spendRates(in *Instance, at time.Time) {
	h.spentAt, h.spending = at, &spending{at: at, amount: guard.Amounts(nil).Plus(h.Spends, h.times)}
	in.eachCount(func(c *Quota) {
		if !c.IsBudget() {
			c.spend(c.Of(h.spending.amount), at)
		}
	})
	in.Account.ledger.spendMeasured(h.spending)
}

// End says that the grant's requests had left by some time, and will have been charged by another. What it was charged stays spent.
func (h *Hold) End(sentBy, chargedBy, now time.Time) {
	if h.ledgers[0] == nil {
		return
	}
	h.hold(-1, now)
	h.ledgers = [2]*ledger{}
	if in := h.pool.Successor(h.key); in != nil && h.spentAt.IsZero() {
		h.spendRates(in, sentBy)
	}
	if h.spending != nil {
		h.spending.sentBy, h.spending.chargedBy = sentBy, chargedBy
	}
}

// Changes reports whether a cost differs from what the grant is charged, in anything but the one request that every call is.
func (h *Hold) Changes(cost guard.Amounts) bool {
	for unit, n := range guard.Amounts(nil).Plus(cost, 1).Plus(h.Charged, -1) {
		if n != 0 && (unit != guard.UnitRequests || h.Charged[unit] > 0 || n != 1) {
			return true
		}
	}
	return false
}

// Priced reports whether the grant's prices put a cost in dollars on some amounts.
func (h *Hold) Priced(used guard.Amounts) bool {
	return len(h.prices) > 0 && used.Spends(h.prices)[guard.UnitUSD] > 0
}

// Charge changes what a grant has cost. It may come before End or after it, and again.
func (h *Hold) Charge(cost guard.Amounts, now time.Time) {
	if maps.Equal(h.Charged, cost) {
		return
	}
	was := h.Spends
	h.Charged, h.Spends = cost, cost.Spends(h.prices)
	cost = h.Spends
	correct := func(c *Quota) {
		switch more := c.Of(cost) - c.Of(was); {
		case c.IsBudget():
			c.amend(more, h.grantedAt, now)
		case !h.spentAt.IsZero():
			c.amend(more*h.times, h.spentAt, now)
		}
	}
	in := h.pool.Successor(h.key)
	if in == nil {
		p, more := h.pool, guard.Amounts(nil).Plus(cost, 1).Plus(was, -1)
		p.book.chargeDormant(ledgerName{registry: p.Registry, service: p.Service, Key: h.key}, more, now)
		if p.whole == nil {
			p.book.chargeDormant(ledgerName{registry: p.Registry, service: p.Service}, more, now)
		}
		for i := 0; h.pool.whole != nil && i < len(h.pool.whole.counts); i++ {
			correct(h.pool.whole.counts[i])
		}
		return
	}
	in.eachCount(correct)
	if h.spending != nil {
		h.spending.amount = guard.Amounts(nil).Plus(cost, h.times)
		for _, a := range in.Account.ledger.accounts {
			for _, q := range a.quotas {
				if h.spentAt.After(q.sentAt) {
					q.replay(a.spendings)
				}
			}
		}
	}
}

// Spend counts what requests that had no grant took. The last of them was sent at some time.
func (in *Instance) Spend(amount guard.Amounts, sentAt, now time.Time) {
	in.eachCount(func(c *Quota) { c.spend(c.Of(amount), now) })
	in.Account.ledger.learner().inOrder(outcome{sentAt: sentAt, served: amount[guard.UnitRequests]}, now)
	if a := in.Account; slices.ContainsFunc(a.quotas, func(q *Quota) bool { return q.base != nil }) {
		a.ledger.spendMeasured(&spending{at: sentAt, amount: amount, sentBy: sentAt, chargedBy: sentAt})
	}
}

// Held is what open grants keep of the quota, beyond what they have spent.
func (q *Quota) Held(now time.Time) (n float64) {
	if q.IsBudget() {
		return 0
	}
	if promised := q.ledger.book.promised; (q.count == nil || q.IsLevel()) && len(promised) > 0 {
		for _, p := range promised[q.ledger.storedName()] {
			if now.Before(p.Until) {
				n += q.Of(p.Amount)
			}
		}
	}
	return n + q.Of(q.ledger.held)
}

// Open is how many granted calls hold a slot of the instance's quotas.
func (in *Instance) Open() int { return int(in.Account.ledger.held[guard.UnitConcurrency]) }
