package routing

import (
	"math"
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
	members []*member
	// weight is the sum of theirs, and working the same less the parts that fail.
	weight, working float64
	// tightest is the most traffic for each unit of weight that all of them bear.
	tightest float64
}

func (r *rotation) add(m *member) {
	if len(r.members) == 0 {
		r.tightest = math.Inf(1)
	}
	r.members = append(r.members, m)
	r.weight += m.share
	r.working += m.share * (1 - m.traffic.Failed)
	if m.share > 0 {
		r.tightest = min(r.tightest, usable*m.bears/m.share)
	}
}

// serves is the requests a second that the members serve, if each unit of weight gets so many.
func (r *rotation) serves(perWeight float64) (served float64) {
	if perWeight <= r.tightest {
		return perWeight * r.working
	}
	for _, m := range r.members {
		served += min(perWeight*m.share, usable*m.bears) * (1 - m.traffic.Failed)
	}
	return served
}

// withholdingHelps is the one judge of whether a pool can do without a member: it must serve as much without it as with it.
func (p *Pool) withholdingHelps(m *member, others *rotation, now time.Time) bool {
	if m.assessment.spent || m.share == 0 {
		return true
	}
	// Clients might leave when the shortage is over. So it must be an overload, and where the quota refills quickly it must have lasted.
	doubtful := m.phase != sound && !m.assessment.lasting && m.quick > 0
	if others.weight == 0 || doubtful && m.assessment.fleeting && m.assessment.heldAt.Sub(m.shortSince) < followTime(m.Policy) {
		return false
	}
	perWeight := p.routed / (others.weight + m.share)
	own := perWeight * m.share
	with := others.serves(perWeight) + min(own, m.bears)*(1-m.traffic.Failed)
	gain := (others.serves(p.routed/others.weight) - with) / own
	switch {
	case m.quick == 0:
		// The demand is judged by who serves. So one that is called back stays for a while, or the pool could go round in circles.
		if gain <= -returnLoss {
			m.neededUntil, m.neededAs = now.Add(reviewEvery), m.rank
		}
		return gain > -returnLoss
	case now.Before(m.neededUntil) && m.rank == m.neededAs:
		p.wake = timetable.Earliest(p.wake, m.neededUntil)
		return false
	case doubtful && own > idle:
		return gain > fleetingGain
	}
	return gain > -leaveLoss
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
