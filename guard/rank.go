package guard

import (
	"cmp"
	"slices"
	"time"
)

// deciding reports whether the member's routing is worked out here and now.
func (m *member) deciding() bool { return m.Owned && m.waitUntil.IsZero() }

// reassess ranks an owned member by its evidence.
func (m *member) reassess(now time.Time) {
	m.assess(now)
	switch {
	case !m.Live:
		m.rank = 0
	case m.standby() && m.phase != sound:
		m.rank = RankShortStandby
	case m.standby():
		m.rank = RankStandby
	case m.assessment.exhausted && !m.assessment.refilling:
		// Not one that is refilling: that is capacity which an overloaded pool needs.
		m.rank = RankThrottled
	case m.phase != sound:
		m.rank = RankShort
	default:
		m.rank = RankPrimary
	}
}

// rankByRecord ranks a member that another daemon decides for, or none does.
func (m *member) rankByRecord() {
	switch {
	case !m.Live:
		m.rank = 0
	case m.Record != nil && m.Record.Rank != 0:
		m.rank = m.Record.Rank
	default:
		m.rank = RankPrimary
	}
}

func (r Rank) primary() bool { return r == RankPrimary || r == RankShort || r == RankThrottled }

// ranked assesses every member and returns them best first, those not live last.
func (p *Pool) ranked(now time.Time) []*member {
	p.shareOut(now)
	p.failover, p.largestWithRoom = nil, 0
	primaries, weights := 0, 0.0
	var standbys []*member
	counted := map[Key]bool{}
	for _, m := range p.members {
		switch {
		case !m.deciding():
			m.rankByRecord()
		case m.standby():
			standbys = append(standbys, m)
			continue
		default:
			if m.reassess(now); m.Live && !m.assessment.exhausted {
				p.largestWithRoom = max(p.largestWithRoom, m.assessment.limit)
			}
		}
		if m.rank.primary() && (!m.Owned || !m.standby()) && m.firstCopy(counted) {
			primaries++
			weights += m.Weight
		}
	}
	p.meanWeight = weights / float64(max(primaries, 1))
	if p.primaries = primaries; len(standbys) > 0 {
		p.failover = p.failoverLoad(standbys[0].Policy.MinAvailable)
	}
	for _, m := range standbys {
		m.reassess(now)
	}
	p.rescale(now)
	order := slices.Clone(p.members)
	slices.SortStableFunc(order, func(a, b *member) int {
		if a.rank == RankStandby && b.rank == RankStandby {
			return cmp.Compare(a.cost(), b.cost())
		}
		return a.sortKey() - b.sortKey()
	})
	return order
}

// sortKey is the member's place in the order, lowest first. It follows the
// rank, but a short primary that is only waiting out its hold comes before the
// others: the pool should call on it before those that really lack headroom.
// One that has only its refill comes after them, unless all are short and none is three times its size.
func (m *member) sortKey() int {
	verdict := m.assessment.verdict()
	if !m.deciding() && m.Record != nil {
		verdict = m.Record.Verdict
	}
	switch {
	case m.rank == 0:
		return 3 * int(RankShortStandby+1)
	case m.rank == RankShort && verdict == CapacityVerified:
		return 3*int(m.rank) - 1
	case m.rank == RankShort && m.deciding() && m.assessment.exhausted && (m.pool.soundServing > 0 || 3*m.assessment.limit < m.pool.largestWithRoom):
		return 3*int(m.rank) + 1
	}
	return 3 * int(m.rank)
}
