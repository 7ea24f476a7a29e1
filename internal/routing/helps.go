package routing

import "math"

const (
	// usable is the part of what an instance bears that others may count on, since traffic is uneven.
	usable = 0.9
	// These are parts of an instance's own traffic. It leaves if the pool then loses under leaveLoss,
	// and returns if it loses over returnLoss. For a fleeting shortage, the pool must gain fleetingGain.
	leaveLoss, returnLoss, fleetingGain = 0.02, 0.1, 0.1
	// A shortage is the doing of an instance's own traffic from this part of what it bears on.
	busyFrom = 0.25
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
func (p *Pool) withholdingHelps(m *member, others *rotation) bool {
	if m.assessment.spent || m.share == 0 {
		return true
	}
	if others.weight == 0 {
		return false
	}
	perWeight := p.routed / (others.weight + m.share)
	own := perWeight * m.share
	with := others.serves(perWeight) + min(own, m.bears)*(1-m.traffic.Failed)
	gain := (others.serves(p.routed/others.weight) - with) / own
	switch {
	case m.quick == 0:
		return gain > -returnLoss
	case m.phase != sound && m.assessment.fleeting && own > idle && own > busyFrom*m.bears:
		// Clients would leave when the shortage is over, so only a lasting overload is a reason to go.
		return gain > fleetingGain
	}
	return gain > -leaveLoss
}
