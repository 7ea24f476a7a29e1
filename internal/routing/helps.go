package routing

import (
	"slices"
	"time"

	"github.com/capsync/capsync/internal/timetable"
)

const (
	// usable is the part of what an instance bears that others may count on, since traffic is uneven.
	usable = 0.9
	// These are parts of an instance's own traffic. It leaves if the pool then loses under leaveLoss,
	// and returns if it loses over returnLoss. For a fleeting shortage, the pool must gain fleetingGain.
	leaveLoss, returnLoss, fleetingGain = 0.02, 0.1, 0.1
)

// rotation is some members that serve. The zero value is empty.
type rotation struct {
	// weight is the sum of theirs, and working the same less the parts that fail. bears is the sum of what they bear.
	weight, working, bears float64
}

func (r *rotation) add(m *member) {
	if m.share > 0 {
		r.weight, r.working, r.bears = r.weight+m.share, r.working+m.share*(1-m.traffic.Failed), r.bears+m.bears
	}
}

// serves is how much of some traffic the members serve. They are judged as one, since each leaves in its turn as it runs short.
func (r *rotation) serves(perS float64) float64 {
	return min(perS, usable*r.bears) * r.working / r.weight
}

// withholdingHelps is the one judge of whether a pool can do without a member: it must serve as much without it as with it.
func (p *Pool) withholdingHelps(m *member, others *rotation, now time.Time) bool {
	if m.assessment.spent || m.share == 0 {
		return true
	}
	// Clients might leave when the shortage is over. So it must be an overload, and where the quota refills quickly it must have lasted.
	doubtful := m.phase != sound && !m.assessment.lasting && m.quick > 0
	if others.weight == 0 || doubtful && m.assessment.fleeting && m.assessment.heldAt.Sub(m.shortSince) < followTimeBy(m.assessment.source, m.Policy) {
		return false
	}
	own, bears := p.routed*m.share/(others.weight+m.share), m.bearsUntilReset(now)
	with := others.serves(p.routed-own) + min(own, bears)*(1-m.traffic.Failed)
	gain := (others.serves(p.routed) - with) / own
	switch {
	case m.quick == 0:
		// The demand is judged by who serves. So one that is called back stays for a while, or the pool could go round in circles.
		if gain <= -returnLoss {
			m.neededUntil, m.neededAs, m.neededFor = now.Add(reviewEvery), m.rank, p.routed
		}
		return gain > -returnLoss
	case now.Before(m.neededUntil) && m.rank == m.neededAs && p.routed != m.neededFor:
		p.wake = timetable.Earliest(p.wake, m.neededUntil)
		return false
	case m.phase == short && m.assessment.headroom >= m.ReservePct() && own > idle && own < usable*bears:
		return false // only the forecast makes it short, and it will last
	case doubtful && own > idle:
		return gain > fleetingGain
	}
	return gain > -leaveLoss
}

// bearsUntilReset is the routed traffic that the member can serve for as long as it is short.
func (m *member) bearsUntilReset(now time.Time) float64 {
	if q := m.assessment.binding; q != nil {
		if s := q.Supply(m.pool.windowS[q.Name], now); s.ResetIn > 0 {
			return min(m.bears, max(0, s.Left/s.ResetIn.Seconds()/m.sharers()-m.stray))
		}
	}
	return m.bears
}

// room is what a member has left, as a share and in requests.
type room struct{ pct, requests float64 }

func (m *member) room() (r room, known bool) {
	a := &m.assessment
	if !m.deciding() || !a.known {
		return r, false
	}
	if a.exhausted {
		return r, true
	}
	return room{a.headroom, a.binding.Left(a.at) / a.binding.PerRequest()}, true
}

// leastRooms gives the rooms of the members that serve, but for those that another is below in both ways.
func (p *Pool) leastRooms() (least []room) {
	for _, m := range p.members {
		r, known := m.room()
		if known && m.getsTraffic() && !slices.ContainsFunc(least, func(o room) bool { return o.pct <= r.pct && o.requests <= r.requests }) {
			least = append(slices.DeleteFunc(least, func(o room) bool { return r.pct <= o.pct && r.requests <= o.requests }), r)
		}
	}
	return least
}

// outranks reports whether a member that has long been short has clearly more room than one that serves. No forecast keeps it out then.
func (m *member) outranks(serving []room, now time.Time) bool {
	own, known := m.room()
	return known && m.phase == short && now.Sub(m.shortSince) >= slowClients &&
		slices.ContainsFunc(serving, func(r room) bool { return r.pct+m.Policy.RecoverMarginPct < own.pct && r.requests < own.requests })
}
