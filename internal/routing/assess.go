package routing

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// leastThreshold keeps an exhausted instance short when min_headroom_pct is 0.
	leastThreshold = 0.1
	// Traffic raises a threshold to forecastCapPct at most, and no setting raises it past highestPct. So a refilled instance returns.
	forecastCapPct, highestPct = 90, 99
	// reportLag is how long traffic goes on before reports show it.
	reportLag = 500 * time.Millisecond
	// leastFollow is the least time that clients are taken to need, to follow a change and then follow it back.
	leastFollow = 5 * time.Second
)

// assessment is how one instance stands by its evidence.
type assessment struct {
	at time.Time
	// known is true when there is evidence, and only then is there a headroom. It was read at heldAt.
	known                         bool
	headroom, threshold, estimate float64
	source                        guard.Evidence
	heldAt                        time.Time
	// expected is the requests a second that the threshold allows for.
	expected float64
	// quotas holds those that count, of which binding has the least headroom. It is nil if there is none.
	quotas  []*quota.Quota
	binding *quota.Quota

	// exhausted is true when the next request would be refused, and spent when that will outlast the clients' lag.
	exhausted, spent bool
	// lasting is true when a quota that is slow to refill is short, and fleeting when one refills before clients could follow.
	lasting, fleeting bool
	// capped is true when the threshold should be higher than it can be.
	capped bool
	// moving is true while traffic or refill changes its figures.
	moving bool

	// resetAt is when it says that there is room again. One request is expected to fit at roomAt, and surely won't before emptyUntil. All are zero if unknown.
	resetAt, roomAt, emptyUntil time.Time
	// turnsAt is when a probe is expected to find another verdict, and wake when that changes with no probe.
	turnsAt, wake time.Time
}

func (a *assessment) below() bool { return a.known && a.headroom < a.threshold }

func (a *assessment) verdict() guard.Verdict {
	switch {
	case !a.known:
		return guard.LivenessOnly
	case a.below():
		return guard.InsufficientHeadroom
	}
	return guard.CapacityVerified
}

// followTime is how long it takes for a change to be seen, published and followed.
func followTime(p *guard.Policy) time.Duration { return max(p.ClientLag+p.Interval, leastFollow) }

// fleeting reports whether a shortage of a quota would be over before clients could follow.
func fleeting(s quota.Supply, source guard.Evidence, p *guard.Policy) bool {
	return s.Window > 0 && s.Window <= followTimeBy(source, p)
}

// followTimeBy is followTime for one kind of evidence. Reports don't wait for a probe.
func followTimeBy(source guard.Evidence, p *guard.Policy) time.Duration {
	if source == guard.EvidenceProbe {
		return followTime(p)
	}
	return max(p.ClientLag+reportLag, leastFollow)
}

// reassess judges an owned member, and moves its phase, rank and weight to match.
func (m *member) reassess(now time.Time) {
	a, was := m.judge(now), m.phase
	m.step(&a, m.Instance, now)
	if m.phase == sound && was != sound {
		a = m.judge(now) // without the margin
	}
	m.stepSpent(&a, m.Instance, now)
	m.assessment = a
	switch {
	case !m.Live:
		m.rank = 0
	case a.exhausted:
		m.rank = guard.RankThrottled
	case m.phase != sound:
		m.rank = guard.RankShort
	case m.Class().Standby:
		m.rank = guard.RankStandby
	default:
		m.rank = guard.RankPrimary
	}
	m.weigh(now)
}

// judge sets the headroom against a threshold: the reserve, plus the traffic that comes before clients have followed.
//
// Each quota has its own threshold, but a record has one. So a quota's is lowered by its lead over the binding
// quota, and the highest result is taken: the headroom is below that exactly when some quota is below its own.
func (m *member) judge(now time.Time) assessment {
	reserve, traffic := m.ReservePct(), m.Traffic(now)
	unknown := assessment{at: now, threshold: reserve, quotas: m.assessment.quotas[:0], moving: traffic.PerS > idle || traffic.Refused+traffic.Failed > strainedFrom}
	a := unknown
	// What it expects depends on who serves, and that on whether it is short. So it stays short for a while, or they could go round in circles.
	if a.expected = m.expected(traffic); m.phase == short && now.Sub(m.shortSince) < reviewEvery {
		a.expected = max(a.expected, m.assessment.expected)
	}
	var buffer [4]*quota.Quota
	var checks [4]check
	counting := checks[:0]
	var freshAt, lapsedAt time.Time
	for _, q := range m.Quotas(buffer[:0], now) {
		c := m.check(q, reserve, a.expected, now)
		if now.Before(c.expires) {
			freshAt, a.wake = timetable.Latest(freshAt, c.heldAt), timetable.Earliest(a.wake, c.expires)
		} else if q.Source != guard.EvidenceCount {
			lapsedAt = timetable.Latest(lapsedAt, c.heldAt)
			continue
		}
		// Among equals, the one that resets last binds.
		if a.binding == nil || c.headroom < a.headroom || c.headroom == a.headroom && q.Reset().After(a.resetAt) {
			a.binding, a.headroom, a.resetAt, a.source, a.heldAt = q, c.headroom, q.Reset(), q.Source, c.heldAt
		}
		a.known, a.quotas, counting = true, append(a.quotas, q), append(counting, c)
	}
	refusal, refusalEnds := m.Refusal(now)
	if refusal != nil {
		a.known, a.exhausted, a.headroom, a.source, a.heldAt = true, true, 0, refusal.Source, refusal.At
		a.resetAt, a.wake = refusal.Until, timetable.Earliest(a.wake, refusalEnds)
		if refusal.Stated {
			a.emptyUntil = refusal.Until
		}
		a.threshold = min(reserve+m.marginPct(refusal.At, m.Policy), highestPct)
	}
	for _, c := range counting {
		a.add(c, refusal, now)
	}
	if a.exhausted {
		a.threshold = max(a.threshold, min(a.headroom+leastThreshold, 100))
	}
	if a.below() {
		a.turnsAt = a.resetAt
		return a
	}
	// A count speaks only against an instance while no reports come. Nor can a figure speak for it once a later one has lapsed, or after a refusal.
	if !freshAt.After(lapsedAt) || m.Account.LastRefused() {
		unknown.wake, unknown.moving = a.wake, a.moving
		return unknown
	}
	return a
}

// check is how one quota stands.
type check struct {
	*quota.Quota
	headroom, threshold, estimate float64
	capped, fleeting              bool
	// It held at heldAt, and is evidence until expires. It is expected to cross its threshold at turnsAt.
	heldAt, expires, turnsAt time.Time
}

func (m *member) check(q *quota.Quota, reserve, expected float64, now time.Time) check {
	c := check{Quota: q, headroom: q.LeftPct(now), heldAt: q.HeldAt, expires: m.Expiry(q)}
	if q.Source == guard.EvidenceCount {
		c.heldAt = now
	}
	p, supply := m.Policy, q.Supply(m.pool.windowS[q.Name], now)
	blind, ceiling := reportLag, float64(forecastCapPct)
	if q.Source == guard.EvidenceProbe {
		blind = m.Account.Interval()
		if q.Unit == guard.UnitRequests && p.MaxQuotaPct < 100 {
			// It must be able to return while probes alone use it.
			ceiling = min(ceiling, 100-max(p.MaxQuotaPct, 150/q.Limit))
		}
	}
	if expected > idle && !q.OfService() && !fleeting(supply, q.Source, p) {
		c.estimate = min(supply.DrainPct(expected, blind+p.ClientLag), 100)
	}
	base := min(reserve+m.marginPct(c.heldAt, p), highestPct)
	c.threshold, c.capped = max(base, min(base+c.estimate, ceiling)), c.estimate > 0 && base+c.estimate > ceiling
	c.fleeting = fleeting(supply, q.Source, p) || q.IsLevel() && (m.phase != short || now.Sub(m.shortSince) < followTimeBy(q.Source, p))

	switch low, drain := c.headroom < max(c.threshold, leastThreshold), supply.DrainPct(expected, time.Millisecond)*1000; {
	case !low && q.Source == guard.EvidenceProbe && drain > 0 && m.getsTraffic():
		c.turnsAt = q.HeldAt.Add(limiter.Seconds((c.headroom - c.threshold) / drain))
	case low:
		// An instance that is withheld gets no reports, and its probes may be rare. So a low figure holds
		// until the quota should have room again, unless it has been seen not to refill.
		wanted := min(max(c.threshold, reserve+p.RecoverMarginPct, leastThreshold), highestPct) / 100 * q.Limit
		switch back := q.Limiter().Fits(wanted, c.heldAt); {
		case q.Source == guard.EvidenceCount:
			c.turnsAt = back
		case !c.expires.After(q.HeldAt), back.IsZero() && q.Source != guard.EvidenceProbe:
		case q.Source == guard.EvidenceProbe && q.Still && !c.fleeting:
		case q.Source == guard.EvidenceProbe:
			if !q.WindowShown() && q.Reset().IsZero() {
				back = timetable.Earliest(back, q.HeldAt.Add(limiter.AssumedWindow/2))
			}
			c.expires = timetable.Earliest(c.expires, timetable.Latest(back.Add(p.Interval), q.HeldAt.Add(quota.FreshFor*p.Interval)))
		default:
			// A reset that was rounded down must not bring it back again and again.
			c.expires = timetable.Earliest(timetable.Latest(back, q.HeldAt.Add(limiter.Rounding)), q.HeldAt.Add(p.Cooldown()))
		}
	}
	return c
}

// add takes one quota into an assessment that has its headroom.
func (a *assessment) add(c check, refusal *quota.Refusal, now time.Time) {
	lead, left := c.headroom-a.headroom, c.Left(now)
	a.threshold, a.estimate = max(a.threshold, c.threshold-lead), max(a.estimate, c.estimate-lead)
	a.capped = a.capped || c.capped
	a.lasting, a.fleeting = a.lasting || !c.fleeting && (c.headroom < c.threshold || left <= 0), a.fleeting || c.fleeting
	if c.Source == guard.EvidenceCount {
		a.wake, a.moving = timetable.Earliest(a.wake, c.turnsAt), a.moving || left < c.Limit
	} else {
		a.turnsAt = timetable.Earliest(a.turnsAt, c.turnsAt)
	}
	if left > 0 && (left >= min(1, c.Limit) || c.Unit != guard.UnitRequests) {
		return
	}
	a.exhausted = true
	switch {
	case c.IsLevel():
		a.emptyUntil = timetable.Latest(a.emptyUntil, now) // whenever a call ends
	case c.Source == guard.EvidenceCount:
		fits := c.Limiter().Fits(min(1, c.Limit), c.heldAt)
		a.roomAt = timetable.Latest(a.roomAt, fits)
		// The count of a rate is only a model of the limiter.
		if c.IsBudget() {
			a.emptyUntil = timetable.Latest(a.emptyUntil, fits)
		}
	case c.Gradual() && a.emptyUntil.Sub(c.Reset()).Abs() <= limiter.Rounding:
		a.emptyUntil = time.Time{} // the wait is only its reset, before which some comes back
	case (refusal == nil || !refusal.Stated) && !c.Gradual():
		a.emptyUntil = timetable.Latest(a.emptyUntil, c.Reset())
	}
}
