package guard

import (
	"cmp"
	"slices"
	"time"
)

// deciding reports whether the member's routing is worked out here and now.
func (m *member) deciding() bool { return m.Owned && m.waitUntil.IsZero() }

// reassess ranks an owned member by its evidence.
func (m *member) reassess(inherit inheritance, now time.Time) {
	m.assessment = m.assess(m.Policy, m.tierName(), inherit, now)
	switch {
	case !m.Live:
		m.rank = 0
	case m.standby() && m.short:
		m.rank = RankShortStandby
	case m.standby():
		m.rank = RankStandby
	case m.short && m.assessment.exhausted && !m.refilling(m.Policy):
		// Not one that is refilling: that is capacity which an overloaded pool needs.
		m.rank = RankThrottled
	case m.short:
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
	among := 0
	for _, m := range p.members {
		if m.getsTraffic() {
			among++
		}
	}
	var standbys []*member
	for _, m := range p.members {
		if m.Owned && m.getsTraffic() {
			m.expose(true, among, m.Policy.ClientLag, now)
		} else if m.Owned {
			m.expose(false, among+1, m.Policy.ClientLag, now)
		}
		switch {
		case !m.deciding():
			m.rankByRecord()
		case m.standby():
			standbys = append(standbys, m)
		default:
			m.reassess(inheritance{}, now)
		}
	}
	if p.hasStandby = len(standbys) > 0; p.hasStandby {
		inherit := p.inheritance(standbys[0].Policy.MinAvailable)
		for _, m := range standbys {
			if m.inRotation && m.published.routing != "" && !m.Observe {
				m.reassess(inheritance{}, now) // its own readings show what it took over
			} else {
				m.reassess(inherit, now)
			}
		}
	}
	order := slices.Clone(p.members)
	slices.SortStableFunc(order, func(a, b *member) int {
		if a.rank == RankStandby && b.rank == RankStandby {
			return cmp.Compare(a.cost(), b.cost())
		}
		return a.standing() - b.standing()
	})
	return order
}

// standing is the member's place in the order, lowest first. It follows the
// rank, but a short primary that is only waiting out its hold comes before the
// others: the pool should call on it before those that really lack headroom.
func (m *member) standing() int {
	verdict := m.assessment.verdict()
	if !m.deciding() && m.Record != nil {
		verdict = m.Record.Verdict
	}
	switch {
	case m.rank == 0:
		return 2 * int(RankShortStandby+1)
	case m.rank == RankShort && verdict == CapacityVerified:
		return 2*int(m.rank) - 1
	}
	return 2 * int(m.rank)
}

// inheritance is one standby's share of the traffic of the primaries that are short or down.
func (p *Pool) inheritance(minAvailable MinAvailable) inheritance {
	in := inheritance{perS: Amounts{}}
	sound, usable := 0, false
	for _, m := range p.members {
		usable = usable || m.rank == RankPrimary || m.rank == RankShort
		if m.rank == RankPrimary {
			sound++
		} else if !m.standby() {
			m.bequeath(&in)
		}
	}
	if !usable {
		in.measuredAt = time.Time{}
	}
	heirs := float64(max(sound+1, minAvailable.Of(p.livePrimaries())))
	for unit := range in.perS {
		in.perS[unit] /= heirs
	}
	return in
}

// bequeath adds the member's traffic. Several quotas of one unit count the same traffic.
func (m *member) bequeath(in *inheritance) {
	own := Amounts{}
	add := func(unit string, perS float64, at time.Time) {
		if !isLevel(unit) && perS > 0 {
			own[unit], in.measuredAt = max(own[unit], perS), latest(in.measuredAt, at)
		}
	}
	if m.Owned {
		for i := range m.trends {
			t := &m.trends[i]
			add(t.last.Unit, t.burn+t.refillPerS(), t.burnAt)
		}
	} else if m.Record != nil {
		for _, q := range m.Record.Quotas {
			add(q.Unit, valueOr(q.BurnPerS, 0), m.Record.ObservedAt)
		}
	}
	for unit, perS := range own {
		in.perS[unit] += perS
	}
}

func (p *Pool) livePrimaries() int {
	n := 0
	for _, m := range p.members {
		if m.rank.primary() && (!m.Owned || !m.standby()) {
			n++
		}
	}
	return n
}
