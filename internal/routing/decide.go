package routing

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

// maxBackups is how many instances a use_backup directive names.
const maxBackups = 3

// Decide applies the pool rule, and returns the records that have changed, best-ranked first. An instance
// below rank 1 is withheld while enough better-ranked ones serve, if withholding it helps.
func (p *Pool) Decide(now time.Time) []Change {
	p.dirty, p.wake, p.backups = false, time.Time{}, p.backups[:0]
	shared := p.stopWaiting(now)
	p.survey(now)
	p.decidedAt = now
	order := p.ranked(now)
	primaries, least := p.primaries(), p.leastRooms()

	var serving rotation
	var changes []Change
	var better, counted headcount
	for i, m := range order {
		// Standbys with room are ordered among themselves. Other equals are not.
		if i > 0 && (m.sortKey() != order[i-1].sortKey() || m.rank == guard.RankStandby) {
			better = counted
		}
		if m.deciding() {
			dispensable := m.rank > guard.RankPrimary && better.suffice(m, primaries) && p.withholdingHelps(m, &serving, now) && !m.outranks(least, now)
			state := m.nextState(dispensable, shared, now)
			if change, changed := m.publish(state, now); changed {
				changes = append(changes, change)
			}
			if state.routing != guard.Withhold && !state.leaving {
				serving.add(m)
			}
			p.wake = timetable.Earliest(p.wake, m.wake())
		} else if m.getsTraffic() {
			serving.add(m)
		}
		if m.dependable() && counted.add(m) && m.rank <= guard.RankStandby && len(p.backups) <= maxBackups {
			p.backups = append(p.backups, m.Key)
		}
	}
	for _, o := range p.quotas.Overrides {
		if o.Until.After(now) {
			p.wake = timetable.Earliest(p.wake, o.Until)
		}
	}
	return changes
}

// stopWaiting ends the wait for a first reading wherever it can't go on, and
// reports whether the pool has an instance that is not decided here.
func (p *Pool) stopWaiting(now time.Time) (shared bool) {
	empty := !slices.ContainsFunc(p.members, (*member).getsTraffic)
	for _, m := range p.members {
		switch {
		case !m.Owned:
			shared = true
		case m.waitUntil.IsZero():
		case empty && m.Policy.WhenExhausted != guard.Withhold, !m.Live, !now.Before(m.waitUntil), m.Override(now) != nil:
			m.waitUntil = time.Time{}
		default:
			p.wake = timetable.Earliest(p.wake, m.waitUntil)
		}
	}
	return shared
}

// ranked assesses every member and returns them best first, those not live last.
func (p *Pool) ranked(now time.Time) []*member {
	for _, m := range p.members {
		switch {
		case m.deciding():
			m.reassess(now)
		case !m.Live:
			m.rank = 0
		case m.Record != nil && m.Record.Rank != 0:
			m.rank = m.Record.Rank
		default:
			m.rank = guard.RankPrimary
		}
	}
	order := slices.Clone(p.members)
	slices.SortStableFunc(order, func(a, b *member) int {
		switch by := a.sortKey() - b.sortKey(); {
		case by != 0 || a.rank == guard.RankPrimary:
			return by
		case a.rank == guard.RankStandby:
			return cmp.Compare(a.Class().Cost, b.Class().Cost)
		}
		return cmp.Compare(b.bears, a.bears)
	})
	return order
}

// sortKey is the member's place in the order, lowest first. It follows the rank,
// but a short one that only waits out its hold comes before those that lack room, and a short standby after them.
func (m *member) sortKey() int {
	verdict := m.assessment.verdict()
	if !m.deciding() && m.Record != nil {
		verdict = m.Record.Verdict
	}
	switch {
	case m.rank == 0:
		return math.MaxInt32
	case m.rank == guard.RankShort && verdict == guard.CapacityVerified:
		return 3*int(m.rank) - 1
	case m.rank == guard.RankShort && m.Class().Standby:
		return 3*int(m.rank) + 1
	}
	return 3 * int(m.rank)
}

// headcount is some instances, with the sum of their registered weights. The copies of one count once.
type headcount struct {
	instances int
	weight    float64
	copied    map[guard.Key]bool
}

// add reports whether the member is one more.
func (h *headcount) add(m *member) bool {
	if m.CopyOf != (guard.Key{}) {
		if h.copied[m.CopyOf] {
			return false
		}
		if h.copied == nil {
			h.copied = map[guard.Key]bool{}
		}
		h.copied[m.CopyOf] = true
	}
	h.instances++
	if m.pool.quotas.Uneven {
		h.weight += m.Weight
	} else {
		h.weight++
	}
	return true
}

func (p *Pool) primaries() (h headcount) {
	for _, m := range p.members {
		if m.Live && m.rank != guard.RankStandby && m.rank != guard.RankShortStandby && !m.Class().Standby {
			h.add(m)
		}
	}
	return h
}

// suffice reports whether these instances are enough for a member to leave: min_available, or one if it is exhausted.
// They count by their registered weights, so that a canary is not a third of three.
func (h headcount) suffice(m *member, primaries headcount) bool {
	size := float64(h.instances)
	if primaries.weight > 0 {
		size = h.weight * float64(primaries.instances) / primaries.weight
	}
	least := m.Policy.MinAvailable
	return least.MetBy(h.instances, size, primaries.instances) ||
		m.rank == guard.RankThrottled && guard.MinAvailable{Count: 1}.MetBy(h.instances, size, primaries.instances)
}

// nextState is what an owned member's record should say.
func (m *member) nextState(dispensable, shared bool, now time.Time) publishedState {
	s := publishedState{
		verdict: m.assessment.verdict(), rank: m.rank,
		address: m.Address, tier: m.TierName(), priority: m.Priority, seq: m.published.seq,
	}
	// Some clients serve an instance if any one check passes, so not even an override lifts this.
	if !m.Live {
		s.verdict, s.routing, s.reason = guard.InsufficientHeadroom, guard.Withhold, guard.ReasonUnhealthy
		return s
	}
	if o := m.Override(now); o != nil {
		s.routing, s.reason, s.overrideUntil = o.Routing, guard.ReasonOverride, o.Until.UnixMilli()
		return s
	}
	s.routing, s.reason = m.ifNeeded()
	switch {
	case s.routing == guard.Withhold:
		if m.rank >= guard.RankShort || dispensable {
			s.reason = m.whyWithheld()
		}
		return s
	case !dispensable, s.reason == guard.ReasonAcceptedRisk:
		return s
	case m.phase == recovering && m.published.routing != guard.Withhold:
		return s // the hold delays a return, and is no reason to take out an instance that has room
	}
	s.reason = m.whyWithheld()
	// Where other daemons decide too, they may be counting on this instance. It
	// first says that it is leaving, and goes only on a view that shows that
	// very record: of two that leave together, the later one sees the earlier.
	seen := m.published.leaving && m.Record != nil && m.Record.Leaving && m.Record.Seq == m.published.seq
	if shared && !m.Observe && !seen && m.published.routing != guard.Withhold {
		s.leaving = true
	} else {
		s.routing = guard.Withhold
	}
	return s
}

// ifNeeded is how a live member is routed when the pool can't do without it.
func (m *member) ifNeeded() (guard.Routing, guard.Reason) {
	p, a := m.Policy, &m.assessment
	switch {
	case m.rank == guard.RankShort && p.AcceptRiskPriority != nil && m.Priority >= *p.AcceptRiskPriority && !m.Class().Standby:
		if p.WhenExhausted == "" {
			return guard.Advertise, guard.ReasonAcceptedRisk
		}
		return guard.Warn, guard.ReasonAcceptedRisk
	case m.phase == recovering:
		return cmp.Or(p.WhenExhausted, guard.Advertise), guard.ReasonRecovering
	case a.spent:
		return cmp.Or(p.WhenExhausted, guard.Warn), guard.ReasonLastResort
	case m.rank >= guard.RankShort:
		return cmp.Or(p.WhenExhausted, guard.Advertise), guard.ReasonLastResort
	case !a.known:
		return p.OnUnknown, guard.ReasonCapacityUnknown
	case m.rank == guard.RankStandby:
		return guard.Advertise, guard.ReasonStandbyActive
	}
	return guard.Advertise, guard.ReasonHeadroomOK
}

func (m *member) whyWithheld() guard.Reason {
	switch {
	case m.rank == guard.RankStandby:
		return guard.ReasonStandbyIdle
	case m.rank == guard.RankThrottled:
		return guard.ReasonThrottled
	case m.assessment.below():
		return guard.ReasonLowHeadroom
	}
	return guard.ReasonRecovering
}

// dependable reports whether others may leave because this member serves. One
// of our own counts only once the registry shows it serving, so that an
// instance is in before the one that it relieves is out.
func (m *member) dependable() bool {
	r := m.Record
	shown := r == nil || r.Routing != guard.Withhold
	if !m.Owned {
		return m.Live && shown && !m.Orphaned && (r == nil || !r.Leaving)
	}
	if !m.Live || m.published.routing == guard.Withhold || m.published.leaving {
		return false
	}
	return m.Observe || shown && (m.outSeq == 0 || r != nil && r.Seq > m.outSeq)
}
