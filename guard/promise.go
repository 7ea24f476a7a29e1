package guard

import (
	"maps"
	"slices"
	"time"
)

// No figure shows a grant that is still open. So that a successor can hold that room back,
// the most that may be open is stored ahead, as counts are.
const (
	// promiseStep is how far ahead, as a part of the limit. A ledger has up to two promises, and they forfeit at most maxForfeit.
	promiseStep = maxForfeit / 2
	// promiseSlack is how far beyond its grants a promise lasts, and how long a peak is remembered.
	promiseSlack = 5 * time.Second
	// Holds that last longer than longHold are promised apart, so that they don't keep the room of the rest.
	longHold = time.Minute
)

// Promise is the most that the open grants on some quotas may hold. It is stored as this JSON.
type Promise struct {
	Amount Amounts `json:"amount"`
	// Until is when the last of them has expired.
	Until time.Time `json:"until"`
	// Limits is those of the measured quotas, by name and by unit. Trial is set if no answer had come to tell them.
	Limits Amounts `json:"limits,omitempty"`
	Trial  bool    `json:"trial,omitempty"`
}

type markName struct {
	ledgerName
	long bool
}

// mark is how one ledger's open holds stand to their stored promise.
type mark struct {
	ledger *ledger
	holds  int
	// peak is the most that was open since the last Trim, and lastPeak that of the time before.
	open, peak, lastPeak Amounts
	// The last hold was made at usedAt, and the last to end does so at expires. None has lasted for more than longest.
	usedAt, expires time.Time
	longest         time.Duration
	stored          Promise
}

// cover has the Handover promise a new hold. It gives nil before TakeOver.
func (as *Accounts) cover(l *ledger, amount Amounts, now, until time.Time) *mark {
	if as.marks == nil {
		return nil
	}
	name := markName{l.name, until.Sub(now) > longHold}
	m := as.marks[name]
	if m == nil {
		m = &mark{peak: Amounts{}}
		as.marks[name] = m
	}
	m.ledger, m.holds, m.open = l, m.holds+1, m.open.plus(amount, 1)
	m.usedAt, m.expires, m.longest = now, latest(m.expires, until), max(m.longest, until.Sub(now))
	for unit := range amount {
		m.peak[unit] = max(m.peak[unit], m.open[unit])
		as.unsaved = as.unsaved || m.open[unit] > m.stored.Amount[unit]
	}
	as.unsaved = as.unsaved || until.After(m.stored.Until)
	return m
}

func (m *mark) release(amount Amounts) {
	if m.holds--; m.holds == 0 {
		m.open = nil // with its rounding errors
	} else {
		m.open.plus(amount, -1)
	}
}

// promise is what to store now. Unless final is set, it also covers the holds that are likely to come.
func (m *mark) promise(now time.Time, final bool) Promise {
	p := Promise{Amount: maps.Clone(m.open), Until: m.expires.UTC(), Limits: Amounts{}}
	answered := false
	for _, a := range m.ledger.accounts {
		answered = answered || a.last.Answered
		for _, q := range a.quotas {
			p.Limits.atMost(Unit(q.Name), q.Limit).atMost(q.Unit, q.Limit)
		}
	}
	p.Trial = !answered && len(p.Limits) == 0 && m.ledger.trials > 0
	if final || p.Trial || now.Sub(m.usedAt) > aheadFor {
		return p
	}
	p.Amount, p.Until = Amounts{}, now.Add(m.longest+promiseSlack).UTC()
	for _, peaks := range []Amounts{m.peak, m.lastPeak} {
		for unit, n := range peaks {
			p.Amount[unit] = max(p.Amount[unit], n+promiseStep*max(n, p.Limits[unit]))
		}
	}
	return p
}

// Trim must be called every few seconds after TakeOver. It ends the inherited promises whose
// time is up, and has the Handover stored again if that would forfeit too much.
func (as *Accounts) Trim(now time.Time) {
	for _, l := range as.ledgers {
		l.lapse(now)
	}
	if now.Sub(as.trimmedAt) < promiseSlack {
		return
	}
	as.trimmedAt = now
	for name, m := range as.marks {
		m.lastPeak, m.peak = m.peak, maps.Clone(m.open).plus(nil, 1)
		// A unit that has been asked for keeps its step, so that light traffic needs no write for each grant.
		for unit := range m.lastPeak {
			m.peak[unit] += 0
		}
		stored, due := m.stored, m.promise(now, false)
		for unit, n := range stored.Amount {
			tooMuch := stored.Limits[unit] > 0 && n-due.Amount[unit] > promiseStep*stored.Limits[unit]*(1+promiseStep)
			as.unsaved = as.unsaved || now.Before(stored.Until) && (tooMuch || stored.Trial && !due.Trial)
		}
		if m.holds == 0 && now.After(stored.Until) && now.Sub(m.usedAt) > aheadFor {
			delete(as.marks, name)
		}
	}
}

// legacy is what the last granter left of one ledger.
type legacy struct {
	// promises is sorted by Until.
	promises []Promise
	// grantedUntil is the latest that it may have granted from the ledger.
	grantedUntil time.Time
}

// inherited is how much of a measured quota the last granter's open grants may hold. A count has them as spent.
func (l *ledger) inherited(q Quota) (n float64) {
	if l.legacy != nil {
		for _, p := range l.legacy.promises {
			n += p.Amount.of(q)
		}
	}
	return n
}

// predates reports whether a figure may show room that the last granter has handed out since.
func (l *ledger) predates(q *quota) bool {
	return q.source != EvidenceCount && q.sentAt.Before(l.trustedFrom())
}

func (l *ledger) trustedFrom() time.Time {
	if l.legacy != nil {
		return l.legacy.grantedUntil
	}
	return l.of.inheritedAt
}

// unknownRoom is the most that a grant may take of a unit that has no figure.
func (l *ledger) unknownRoom(unit string, most float64) float64 {
	if l.legacy == nil {
		return most
	}
	for _, p := range l.legacy.promises {
		if limit, known := p.Limits[unit]; known {
			most = min(most, max(0, limit-l.inherited(Quota{Name: unit, Unit: unit})))
		} else if p.Trial && p.Amount[unit] > 0 {
			return 0 // one trial at a time
		}
	}
	return most
}

// lapse ends the inherited promises whose time is up. Like any grant, they count until a later figure.
func (l *ledger) lapse(now time.Time) {
	if l.legacy == nil {
		return
	}
	l.legacy.promises = slices.DeleteFunc(l.legacy.promises, func(p Promise) bool {
		if now.Before(p.Until) {
			return false
		}
		l.spendMeasured(spending{at: p.Until, amount: p.Amount}, now)
		return true
	})
}

// EndInherited ends a grant of the last granter, before it would have expired at until. It must be called once at most for each.
func (p *Pool) EndInherited(k Key, amount Amounts, until, now time.Time) {
	a := p.Account(k)
	if a == nil || a.ledger.legacy == nil {
		return
	}
	// Which promise covers it is unknown. The first to end that could is safe: its own then stands in for that one.
	left := maps.Clone(amount)
	for _, promise := range a.ledger.legacy.promises {
		for unit, n := range left {
			if n = min(n, promise.Amount[unit]); n > 0 && !promise.Until.Before(until) {
				promise.Amount[unit], left[unit] = promise.Amount[unit]-n, left[unit]-n
			}
		}
	}
	a.ledger.spendMeasured(spending{at: now, amount: amount}, now)
}
