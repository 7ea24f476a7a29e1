package guard

import "time"

const (
	// leastThreshold keeps an exhausted instance short when min_headroom_pct is 0.
	leastThreshold = 0.1
	// highestPct caps every threshold.
	highestPct = 99
	// leastSpent is the shortest wait for room that is worth telling clients of.
	leastSpent = 5 * time.Second
)

// assessment is how one instance stands by its evidence.
type assessment struct {
	// version is that of the evidence.
	version uint64
	// known is true when there is fresh evidence, and only then is there a headroom.
	// Without any, relieved is true if it has served a request since, or its limiters expect room.
	known, relieved bool
	// exhausted is true when the next request would be refused, and refilling when that won't last.
	exhausted, refilling bool
	// spent is true when not one request will fit for longer than clients take to follow.
	spent bool
	// continuous is true when the evidence can change at any moment, as reports and counts do.
	continuous bool
	// gradual is true when its binding quota refills all the time, and not at its reset.
	gradual bool
	// capped is true when the threshold should be higher than it can be.
	capped bool
	// othersFull is true when it is short, but the others are as badly off and could not take its traffic.
	othersFull bool

	headroom, threshold, estimate float64
	// limit is that of its binding quota.
	limit float64
	// shortAt is when the headroom is expected to meet the threshold, and roomAt
	// when it is expected back above it. Like resetAt, they are zero if unknown.
	shortAt, roomAt, resetAt time.Time
	// wake is when it changes even with no new reading.
	wake time.Time
	// barUntil is how long its threshold stands, if it is failed.
	barUntil time.Time
}

func (a assessment) below() bool { return a.known && a.headroom < a.threshold }

func (a assessment) verdict() Verdict {
	switch {
	case !a.known:
		return LivenessOnly
	case a.below():
		return InsufficientHeadroom
	}
	return CapacityVerified
}

// assess judges the member's evidence, and moves its phase and its next probe to match.
func (m *member) assess(now time.Time) {
	a, account := m.judge(now), m.account
	if a.below() && !a.roomAt.IsZero() {
		account.awaitRoom(a.roomAt, now)
		a = m.judge(now)
	}
	was := m.phase
	if m.step(a, m.Policy, now); m.phase == sound && was != sound {
		a = m.judge(now) // without the margin
	}
	if a.exhausted && a.continuous {
		m.exhaustedUntil = now.Add(leastPeriod)
	} else if m.phase == short && now.Before(m.exhaustedUntil) {
		a.exhausted, a.othersFull, a.wake = true, false, earliest(a.wake, m.exhaustedUntil)
	}
	m.judgeSpent(&a, now)
	switch m.phase {
	case sound:
		account.pacer.want(a.shortAt)
	case short:
		if a.resetAt.After(account.pacer.probedAt) && a.roomAt.IsZero() {
			account.pacer.want(a.resetAt.Add(pastReset))
		}
	case recovering:
		a.wake = earliest(a.wake, m.holdUntil)
	}
	m.assessment, m.assessedAt = a, now
}

// judgeSpent goes by the wait for room where that is known, and else by how long there has been none.
func (m *member) judgeSpent(a *assessment, now time.Time) {
	var e evidence
	if a.exhausted {
		e = m.evidence(now)
	}
	roomAt, empty := e.nextFit()
	if !empty {
		m.emptySince, m.spentUntil = time.Time{}, time.Time{}
		return
	}
	m.emptySince = earliest(m.emptySince, now)
	long := max(m.Policy.ClientLag+m.Policy.Interval, leastSpent)
	_, source := e.source()
	var turnsAt time.Time
	switch last := m.account.last; {
	case source == EvidenceReport && last.Answered && now.Sub(last.At) < leastPeriod:
		// It still serves some requests, as a sliding window does whatever wait it states.
		m.spentUntil, turnsAt = time.Time{}, last.At.Add(leastPeriod)
	case roomAt.IsZero():
		turnsAt = m.emptySince.Add(long)
		a.spent = !now.Before(turnsAt)
	default:
		if roomAt.Sub(now) > long {
			m.spentUntil = roomAt
		}
		a.spent, turnsAt = now.Before(m.spentUntil), m.spentUntil
	}
	if turnsAt.After(now) {
		a.wake = earliest(a.wake, turnsAt)
	}
}

// judge sets the headroom against a threshold that is raised by the traffic to expect.
//
// Each quota has its own bar, but a manifest has one headroom and one
// threshold. So a quota's bar is lowered by its lead over the binding quota,
// and the highest result is the threshold: the headroom is below it exactly
// when some quota is below its own bar.
func (m *member) judge(now time.Time) assessment {
	account, e := m.account, m.evidence(now)
	reserve := m.Policy.minHeadroom(m.tierName())
	served := account.last.State == Unknown && account.last.Answered
	unknown := assessment{
		threshold: reserve, wake: e.expires, relieved: served || e.known() || !account.roomAt.IsZero() && !now.Before(account.roomAt),
	}
	if !e.known() {
		return unknown
	}
	a := assessment{
		version: account.version + e.changes, known: true, headroom: e.headroomPct(), wake: e.expires, resetAt: e.resetAt(),
		exhausted: e.exhausted(), refilling: e.refilling(m.Policy.Interval),
	}
	if q := e.binding; q != nil {
		a.limit, a.gradual = q.Limit, q.refill() > 0
	}
	if _, source := e.source(); source != EvidenceProbe {
		// It leaves at the first refusal and returns with the first room, so no refill is lost while it is out.
		a.continuous, a.refilling, a.barUntil = true, false, now.Add(leastPeriod)
	}
	margin := m.marginPct(a, m.Policy)
	if e.refusal != nil {
		a.threshold = min(reserve+margin, highestPct)
	}
	if a.othersFull = !a.exhausted; a.exhausted {
		a.threshold = max(a.threshold, leastThreshold)
	}
	for _, q := range e.quotas {
		f := m.forecast(q, reserve, margin, now)
		lead := q.HeadroomPct() - a.headroom
		a.threshold, a.estimate = max(a.threshold, f.bar-lead), max(a.estimate, f.estimate-lead)
		if a.shortAt = earliest(a.shortAt, f.shortAt); q.source == EvidenceCount {
			a.wake = earliest(a.wake, f.roomAt)
		} else {
			a.roomAt = latest(a.roomAt, f.roomAt)
		}
		a.capped, a.othersFull = a.capped || f.capped, a.othersFull && (f.othersFull || q.HeadroomPct() >= f.bar)
	}
	m.latch(&a, now)
	if a.othersFull = a.othersFull && a.below(); !e.vouches && !a.below() {
		return unknown
	}
	return a
}
