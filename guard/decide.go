package guard

import (
	"cmp"
	"time"
)

// maxBackups is how many instances a use_backup directive names.
const maxBackups = 3

// Change is a record to publish.
type Change struct {
	Record Record
	// From is the routing before it, empty if the instance had no record.
	From Routing
	// Observe is true when the record is only to be reported.
	Observe bool
}

// publishedState is the part of a record whose change is worth a write.
type publishedState struct {
	verdict       Verdict
	rank          Rank
	routing       Routing
	reason        Reason
	leaving       bool
	address, tier string
	priority      int
	overrideUntil int64 // Unix milliseconds
	weight        weight
	seq           uint64
}

func publishedStateOf(r *Record) publishedState {
	s := publishedState{
		verdict: r.Verdict, rank: r.Rank, routing: r.Routing, reason: r.Reason, leaving: r.Leaving,
		address: r.Address, tier: r.Tier, priority: r.Priority, weight: weight{r.Weight, r.FullWeight}, seq: r.Seq,
	}
	if !r.OverrideUntil.IsZero() {
		s.overrideUntil = r.OverrideUntil.UnixMilli()
	}
	return s
}

// Decide applies the pool rule, and returns the records that have changed,
// best-ranked first: an instance below rank 1 is withheld while enough
// better-ranked ones are serving and not leaving.
func (p *Pool) Decide(now time.Time) []Change {
	p.dirty, p.wake, p.backups, p.flows = false, time.Time{}, p.backups[:0], nil
	p.preferred = nil
	shared := p.stopWaiting(now)
	order := p.ranked(now)

	var changes []Change
	var better, counted serving
	countedOriginals := map[Key]bool{}
	for i, m := range order {
		// Standbys with room are ordered among themselves. Other equals are not.
		if i > 0 && (m.sortKey() != order[i-1].sortKey() || m.rank == RankStandby) {
			better = counted
		}
		if m.deciding() {
			enough := m.Policy.MinAvailable.metBy(better, p.primaries) ||
				m.rank > RankShort && MinAvailable{Count: 1}.metBy(better, p.primaries)
			had := m.getsTraffic()
			if change, changed := p.publish(m, p.nextState(m, enough, shared, now), now); changed {
				changes = append(changes, change)
			}
			// Its peers' share of the traffic moves with it, and so do their thresholds.
			p.dirty = p.dirty || had != m.getsTraffic()
			p.wake = earliest(earliest(p.wake, m.assessment.wake), m.weightDue(m.published))
		}
		if m.dependable() && m.firstCopy(countedOriginals) {
			counted = serving{counted.instances + 1, counted.size + m.size()}
			if m.rank <= RankStandby && len(p.backups) <= maxBackups {
				p.backups = append(p.backups, m.Key)
			}
		}
	}
	for _, o := range p.overrides {
		if o.Until.After(now) {
			p.wake = earliest(p.wake, o.Until)
		}
	}
	return changes
}

// stopWaiting ends the wait for a first reading wherever it can't go on, and
// reports whether the pool has an instance that is not decided here.
func (p *Pool) stopWaiting(now time.Time) (shared bool) {
	empty := true
	for _, m := range p.members {
		empty = empty && !m.getsTraffic()
		shared = shared || !m.Owned
	}
	for _, m := range p.members {
		switch {
		case !m.Owned || m.waitUntil.IsZero():
		case empty && m.Policy.WhenExhausted != Withhold, !m.Live, !now.Before(m.waitUntil),
			OverrideFor(p.overrides, m.Key, now) != nil:
			m.waitUntil = time.Time{}
		default:
			p.wake = earliest(p.wake, m.waitUntil)
		}
	}
	return shared
}

// nextState is what an owned member's record should say.
func (p *Pool) nextState(m *member, enoughOthersServe, shared bool, now time.Time) publishedState {
	s := publishedState{
		verdict: m.assessment.verdict(), rank: m.rank,
		address: m.Address, tier: m.tierName(), priority: m.Priority, seq: m.published.seq,
	}
	// Some clients serve an instance if any one check passes, so not even an override lifts this.
	if !m.Live {
		s.verdict, s.routing, s.reason = InsufficientHeadroom, Withhold, ReasonUnhealthy
		return s
	}
	if o := OverrideFor(p.overrides, m.Key, now); o != nil {
		s.routing, s.reason, s.overrideUntil = o.Routing, ReasonOverride, o.Until.UnixMilli()
		return s
	}
	s.routing, s.reason = m.ifNeeded()
	needed := !enoughOthersServe || m.rank == RankShort && m.getsTraffic() && m.assessment.othersFull
	switch {
	case m.rank == RankPrimary, s.reason == ReasonAcceptedRisk, needed && s.routing != Withhold:
		return s
	case m.rank == RankShort && m.phase == recovering && m.published.routing != Withhold && s.routing != Withhold:
		// The hold delays a return. It is no reason to take out an instance that has room.
		s.reason = ReasonRecovering
		return s
	case enoughOthersServe || m.rank != RankStandby:
		s.reason = m.whyWithheld()
	}
	// Where other daemons decide too, they may be counting on this instance. It
	// first says that it is leaving, and goes only on a view that shows that
	// very record: of two that leave together, the later one sees the earlier.
	seen := m.published.leaving && m.Record != nil && m.Record.Leaving && m.Record.Seq == m.published.seq
	if shared && !m.Observe && !seen && s.routing != Withhold && m.published.routing != Withhold {
		s.leaving = true
		return s
	}
	s.routing = Withhold
	return s
}

// ifNeeded is how a live member is routed when the pool can't do without it.
func (m *member) ifNeeded() (Routing, Reason) {
	switch risk := m.Policy.AcceptRiskPriority; {
	case m.rank == RankShort && !m.assessment.exhausted && risk != nil && m.Priority >= *risk:
		if m.Policy.WhenExhausted == "" {
			return Advertise, ReasonAcceptedRisk
		}
		return Warn, ReasonAcceptedRisk
	case m.rank >= RankShort && m.assessment.spent:
		return cmp.Or(m.Policy.WhenExhausted, Warn), ReasonLastResort
	case m.rank >= RankShort:
		return cmp.Or(m.Policy.WhenExhausted, Advertise), ReasonLastResort
	case !m.assessment.known:
		return m.Policy.OnUnknown, ReasonCapacityUnknown
	case m.rank == RankStandby:
		return Advertise, ReasonStandbyActive
	}
	return Advertise, ReasonHeadroomOK
}

// size is what the member counts for toward min_available.
func (m *member) size() float64 {
	if m.pool.meanWeight == 0 {
		return 1
	}
	return m.Weight / m.pool.meanWeight
}

func (m *member) whyWithheld() Reason {
	switch {
	case m.rank == RankStandby:
		return ReasonStandbyIdle
	case m.rank == RankThrottled:
		return ReasonThrottled
	case m.assessment.below():
		return ReasonLowHeadroom
	}
	return ReasonRecovering
}

// publish makes s the member's publishedState, and gives the record to publish if there is one.
func (p *Pool) publish(m *member, s publishedState, now time.Time) (Change, bool) {
	change := Change{From: m.published.routing, Observe: m.Observe}
	first := !m.announced
	m.announced, s.weight = true, m.nextWeight(s, now)
	if s == m.published {
		if !first {
			return Change{}, false
		}
		// What was adopted still holds. It is handed on as it is, so that nothing is written.
		if m.Record != nil && publishedStateOf(m.Record) == s {
			change.Record = *m.Record
			return change, true
		}
	}
	if m.Record != nil {
		s.seq = max(s.seq, m.Record.Seq)
	}
	s.seq++
	if m.published = s; s.routing == Withhold {
		m.outSeq = s.seq
	}
	change.Record = p.record(m, now)
	return change, true
}

// getsTraffic reports whether clients are sent to the member, or are about to be.
func (m *member) getsTraffic() bool {
	if m.Owned && !m.Observe {
		return m.Live && m.published.routing != Withhold
	}
	return m.Live && (m.Record == nil || m.Record.Routing != Withhold)
}

// dependable reports whether others may leave because this member serves. One
// of our own counts only once the registry shows it serving, so that an
// instance is in before the one that it relieves is out.
func (m *member) dependable() bool {
	r := m.Record
	shown := r == nil || r.Routing != Withhold
	if !m.Owned {
		return m.Live && shown && !m.Orphaned && (r == nil || !r.Leaving)
	}
	if !m.Live || m.published.routing == Withhold || m.published.leaving {
		return false
	}
	return m.Observe || shown && (m.outSeq == 0 || r != nil && r.Seq > m.outSeq)
}
