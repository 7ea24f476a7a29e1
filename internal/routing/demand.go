package routing

import (
	"cmp"
	"math"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
)

const (
	// idle is a traffic that counts as none, in requests a second.
	idle = 0.01
	// slowClients is about how long the slowest clients keep an answer, beyond client_lag.
	slowClients = 10 * time.Second
	// An instance has no room to spare, whatever its figures say, from this part of its answers being refusals.
	strainedFrom = 0.01
	// An instance with no figure is counted on for so many times its usual traffic.
	unknownBears = 2.5
	// Traffic counts as stray from so many standard deviations of chance on.
	strayDeviations = 3
)

// demand is the traffic of a whole pool. Clients are taken to spread it by weight over the instances that serve.
type demand struct {
	// routed is the requests a second that follow the routing, and servingWeight the sum of the firm weights.
	routed, servingWeight float64
	// windowS is the longest window that any instance has been seen to have, by quota.
	windowS map[string]float64
	// mostLearned is the highest rate that has been learned of any instance.
	mostLearned float64
}

// load is a member's part in the demand, in requests a second.
type load struct {
	// share is its weight if it serves. Quick clients have it as quick, which is 0 while it is out, and slow ones as slow.
	// firm falls as quick does, and rises as slow does. So a return can't at once undo the reason for itself.
	share, quick, slow, firm float64
	traffic                  quota.Traffic
	// stray is the traffic that comes whatever the routing, such as a batch job's.
	stray float64
	// bears is the routed traffic that it can serve.
	bears float64
	// busiest is the most traffic that its account has served.
	busiest float64
}

// survey works out the demand, and what each member can bear of it.
func (p *Pool) survey(now time.Time) {
	p.surveyWindows()
	var exact spread
	p.servingWeight = 0
	usual, allWeight := p.usualWeight(), 0.0
	for _, m := range p.members {
		m.follow(usual, now)
		p.servingWeight += m.firm
		if m.Live {
			allWeight += m.share
		}
		exact.add(m, 1)
	}
	// Where no instance shows all of its traffic, the one that shows most is the best guide.
	perWeight := exact.least()
	for _, m := range p.members {
		if m.findStray(exact); exact.slowest == 0 && m.quick > 0 {
			perWeight = max(perWeight, (m.traffic.PerS-m.stray)/max(m.quick, m.slow))
		}
	}
	p.routed = 0
	for _, m := range p.members {
		routed := m.traffic.PerS - m.stray
		if !m.traffic.Exact {
			routed = max(routed, perWeight*min(m.quick, m.slow))
		}
		p.routed += routed
	}
	// Even with no traffic in sight, it matters who would take it.
	p.routed = max(p.routed, idle*idle)
	for _, m := range p.members {
		m.bears = m.capacity(p.routed*m.share/cmp.Or(allWeight, 1), now)
	}
}

func (p *Pool) surveyWindows() {
	if p.windowS == nil {
		p.windowS = map[string]float64{}
	}
	clear(p.windowS)
	p.mostLearned = 0
	note := func(name string, windowS float64) {
		if windowS > 0 && windowS > p.windowS[name] {
			p.windowS[name] = windowS
		}
	}
	for _, m := range p.members {
		for i := 0; m.Record != nil && !m.Orphaned && i < len(m.Record.Quotas); i++ {
			if q := m.Record.Quotas[i]; q.SeenWindowS != nil {
				note(q.Name, *q.SeenWindowS)
			} else if q.Evidence == guard.EvidenceLearned && q.WindowS != nil && !m.Owned {
				p.mostLearned = max(p.mostLearned, q.Limit / *q.WindowS)
			}
		}
		if m.Owned {
			p.mostLearned = max(p.mostLearned, m.learned())
			for _, q := range m.Account.Measured() {
				note(q.Name, q.SeenWindowS())
			}
		}
	}
}

// follow brings the member's weights and traffic up to now.
func (m *member) follow(usualWeight float64, now time.Time) {
	first, lag := m.share == 0 && m.slow == 0, slowClients
	if m.Policy != nil {
		lag += m.Policy.ClientLag
	}
	kept := math.Exp(-now.Sub(m.pool.decidedAt).Seconds() / lag.Seconds())
	m.slow, m.firm = m.quick+(m.slow-m.quick)*kept, m.quick+(m.firm-m.quick)*kept
	m.share, m.quick, m.traffic = m.clientsWeight(usualWeight), 0, quota.Traffic{}
	if m.getsTraffic() {
		m.quick = m.share
	}
	if m.firm = min(m.firm, m.quick); first {
		m.slow, m.firm = m.quick, m.quick
	}
	if m.Owned {
		m.traffic = m.Traffic(now)
		m.busiest = max(m.busiest, m.traffic.PerS*(1-m.traffic.Refused-m.traffic.Failed))
		m.traffic.PerS /= m.sharers()
	}
}

// sharers is how many instances divide the member's quotas.
func (m *member) sharers() float64 { return float64(len(m.Account.Instances)) }

// spread is the routed traffic of some members that serve, with the sums of their weights as the clients may have them.
type spread struct{ traffic, quickest, slowest float64 }

// add leaves out a member that has just returned, and has yet to show any traffic.
func (s *spread) add(m *member, sign float64) {
	if m.traffic.Exact && m.quick > 0 && (m.traffic.PerS > idle || m.slow > m.quick/2) {
		s.traffic += sign * max(0, m.traffic.PerS-m.stray)
		s.quickest += sign * min(m.quick, m.slow)
		s.slowest += sign * max(m.quick, m.slow)
	}
}

// least is the traffic that a weight of 1 gets at least.
func (s spread) least() float64 {
	if s.slowest <= 0 {
		return 0
	}
	return s.traffic / s.slowest
}

// findStray moves the member's stray traffic only when neither quick clients nor slow ones could account for what it gets.
func (m *member) findStray(all spread) {
	others := all
	others.add(m, -1)
	var least, most, variance float64
	switch {
	case others.quickest > 1e-9:
		least, most = others.least(), others.traffic/others.quickest
		variance = math.Pow(max(m.quick, m.slow)/others.quickest, 2) * others.traffic
	case m.weighed() && m.weight.now > 0 && m.share > 0:
		// With nobody to compare, a weight is taken to bring no more than it says.
		least = m.weight.now / m.share
		most = least
	default:
		m.stray = min(m.stray, m.traffic.PerS)
		return
	}
	explained := most * max(m.quick, m.slow)
	unexplained := m.traffic.PerS - explained
	if m.stray > 0 || unexplained > strayDeviations*math.Sqrt((variance+m.traffic.PerS)/quota.Memory.Seconds()) {
		m.stray = max(0, min(max(m.stray, unexplained), m.traffic.PerS-least*min(m.quick, m.slow)))
	}
}

// capacity is the routed traffic that the member can serve, given what it gets when all serve.
func (m *member) capacity(plainLoad float64, now time.Time) float64 {
	bears := math.Inf(1)
	if !m.Owned {
		for i := 0; m.Record != nil && i < len(m.Record.Quotas); i++ {
			q := m.Record.Quotas[i]
			bears = min(bears, quota.SupplyShown(q, m.pool.windowS[q.Name]).Bears())
		}
		if m.Record != nil && m.Record.Rank >= guard.RankShort {
			bears = min(bears, plainLoad)
		}
		return bears
	}
	var buffer [4]*quota.Quota
	for _, q := range rateQuotas(m.Quotas(buffer[:0], now)) {
		supply := q.Supply(m.pool.windowS[q.Name], now)
		if q.Source != guard.EvidenceCount && !m.counts(q) && !m.Fresh(q, now) {
			supply.Left, supply.ResetIn = supply.Limit, 0
		}
		bears = min(bears, max(0, supply.Bears()/m.sharers()-m.stray))
	}
	if learned := m.learned(); learned > 0 {
		bears = min(bears, max(0, learned/m.sharers()-m.stray))
	}
	if math.IsInf(bears, 1) {
		bears = unknownBears * plainLoad
	}
	if m.traffic.Refused > strainedFrom {
		bears = min(bears, plainLoad*(1-m.traffic.Refused))
	}
	if f, _ := m.Refusal(now); f != nil && f.Stated && f.Until.Sub(f.At) > limiter.Rounding {
		bears = min(bears, plainLoad*max(0, 1-f.Until.Sub(now).Seconds()/slowClients.Seconds()))
	}
	return bears
}

// rateQuotas keeps those that say how much traffic an instance can take: not a whole service's, nor levels beside rates.
func rateQuotas(quotas []*quota.Quota) []*quota.Quota {
	levels, kept := quota.AllLevels(quotas), quotas[:0]
	for _, q := range quotas {
		if !q.OfService() && q.IsLevel() == levels {
			kept = append(kept, q)
		}
	}
	return kept
}

// expected is the traffic that the member's account gets, or would get if the member served.
func (m *member) expected(own quota.Traffic) float64 {
	p := m.pool
	weight := p.servingWeight - m.firm + m.share
	if weight <= 0 {
		return own.PerS
	}
	return max(own.PerS, (p.routed*m.share/weight+m.stray)*m.sharers())
}
