// Package routing decides who serves, and with what weight. It has no I/O or
// clock: give it each view and each change of the quotas, and call Decide when it is Due.
package routing

import (
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// While traffic flows or an instance is short, a pool is reviewed every reviewEvery. A large one takes reviewEach for each member.
const reviewEvery, reviewEach = time.Second, time.Millisecond

// Pool decides for the instances of one service name.
type Pool struct {
	quotas  *quota.Pool
	members []*member
	byKey   map[guard.Key]*member

	dirty bool
	wake  time.Time
	// The rest is as of the last decision.
	decidedAt time.Time
	demand
	backups []guard.Key
}

// member is an instance with all that routing remembers about it.
type member struct {
	*quota.Instance
	pool *Pool
	// account, owned and observe are as of the last view.
	account        *quota.Account
	owned, observe bool

	load
	hysteresis
	assessment assessment
	rank       guard.Rank

	// weight is the live one. The published one last changed at weighedAt.
	weight    weight
	weighedAt time.Time
	// learnedWeight is true if its last weight rested on learned rates alone. Unlike any other, that is taken back once it is unknown.
	learnedWeight bool
	// published is the last record decided or adopted. announced is false until Decide has returned one.
	published publishedState
	announced bool
	// reason is the last decided. It and the rank are ahead of the record while a change of labels is put off, for which relabelAt keeps the pace.
	reason      guard.Reason
	decidedRank guard.Rank
	relabelAt   time.Time
	// outSeq is the last record that withheld it. A view from before that proves nothing.
	outSeq uint64
	// It was last called back with some rank, for some demand. Until neededUntil, no other demand sends it out.
	neededFor   float64
	neededAs    guard.Rank
	neededUntil time.Time
	// waitUntil is set while it keeps its place in the registry for want of a first reading.
	waitUntil time.Time
}

// NewPool routes the instances of a pool of quotas.
func NewPool(quotas *quota.Pool) *Pool { return &Pool{quotas: quotas} }

// Sync follows a new view, once the quotas have taken it.
func (p *Pool) Sync(now time.Time) {
	before := p.byKey
	p.byKey, p.members, p.dirty = make(map[guard.Key]*member, len(p.quotas.Instances)), make([]*member, 0, len(p.quotas.Instances)), true
	for _, in := range p.quotas.Instances {
		m := before[in.Key]
		if m == nil {
			m = &member{Instance: in, pool: p}
		}
		if m.account != in.Account {
			m.account, m.hysteresis = in.Account, hysteresis{}
		}
		if in.Owned && (!m.owned || m.observe != in.Observe) {
			m.takeOver(now)
		}
		m.owned, m.observe = in.Owned, in.Observe
		p.byKey[in.Key], p.members = m, append(p.members, m)
	}
}

// takeOver carries on from what the registry holds for a member that is newly ours.
func (m *member) takeOver(now time.Time) {
	m.published, m.announced, m.outSeq, m.hysteresis = publishedState{seq: m.published.seq}, false, 0, hysteresis{}
	if !m.Policy.NoProbe && !m.hasReading(now) {
		m.waitUntil = now.Add(quota.FreshFor * m.Policy.Interval)
	}
	r := m.Record
	if r == nil {
		return
	}
	m.published = publishedStateOf(r)
	m.Account.AdoptTier(r)
	if r.Rank >= guard.RankShort || r.Rank == 0 && r.Routing == guard.Withhold && r.Reason == "" {
		m.phase = short
	}
	// No probe will say whether it can return, so it stays out until the reset that it was waiting for.
	if i := guard.Binding(r.Quotas); m.Policy.NoProbe && m.phase == short && r.Evidence == guard.EvidenceReport && i >= 0 && r.Quotas[i].ResetS != nil {
		m.waitUntil = timetable.Earliest(r.ObservedAt.Add(limiter.Seconds(*r.Quotas[i].ResetS)), now.Add(m.Policy.Cooldown()))
	}
	if r.Routing == guard.Withhold {
		m.outSeq = r.Seq
	}
	if r.Reason == guard.ReasonUnhealthy {
		m.waitUntil = time.Time{}
	}
}

// hasReading reports whether some answer of the member's account is evidence.
func (m *member) hasReading(now time.Time) bool {
	if f, _ := m.Refusal(now); f != nil {
		return true
	}
	for _, q := range m.Account.Measured() {
		if m.Fresh(q, now) {
			return true
		}
	}
	return false
}

// Probed ends an instance's wait for its first reading. But one failed probe does not bring back an instance that was short.
func (p *Pool) Probed(k guard.Key) {
	if m := p.byKey[k]; m.Owned && !m.deciding() && m.phase == sound {
		m.waitUntil, p.dirty = time.Time{}, true
	}
}

// Recheck follows a change in an instance's quotas.
// Most changes leave its verdict and rank as they were, and cost no pass over the pool.
func (p *Pool) Recheck(k guard.Key, now time.Time) {
	m := p.byKey[k]
	if m == nil || !m.Owned {
		return
	}
	if !m.deciding() && (m.hasReading(now) || m.Account.Last.Answered) {
		m.waitUntil, p.dirty = time.Time{}, true
	}
	if !m.deciding() {
		return
	}
	was, rank := m.assessment, m.rank
	m.reassess(now)
	is := &m.assessment
	p.dirty = p.dirty || rank != m.rank || m.published.tier != m.TierName() || was.verdict() != is.verdict() || was.spent != is.spent
	p.wake = timetable.Earliest(p.wake, m.wake())
}

// wake is when the member must next be looked at, even with no news of it.
func (m *member) wake() time.Time {
	wake := timetable.Earliest(m.assessment.wake, m.weightDue(m.published))
	if m.assessment.moving || m.phase != sound {
		p := m.pool
		wake = timetable.Earliest(wake, p.decidedAt.Add(max(reviewEvery, time.Duration(len(p.members))*reviewEach)))
	}
	return wake
}

// Invalidate has the pool decided again, as after a change of its overrides or its counts.
func (p *Pool) Invalidate() { p.dirty = true }

// Due is when Decide must next be called: now if something has changed, and the zero time if nothing is pending.
func (p *Pool) Due(now time.Time) time.Time {
	if p.dirty {
		return now
	}
	return p.wake
}

// ProbeWanted is when a probe is expected to change an owned instance's verdict, zero if none is.
func (p *Pool) ProbeWanted(k guard.Key) time.Time {
	if m := p.byKey[k]; m != nil && m.Owned {
		return m.assessment.turnsAt
	}
	return time.Time{}
}

// ThresholdCapped reports whether an owned instance's threshold should be
// higher than it can be: its probes are too slow for how fast its quota burns.
func (p *Pool) ThresholdCapped(k guard.Key) bool {
	m := p.byKey[k]
	return m != nil && m.Owned && m.assessment.capped
}

// Headroom is the headroom and threshold of an owned instance's Record, at less cost. The headroom is -1 when it is unknown.
func (p *Pool) Headroom(k guard.Key) (headroom, threshold float64) {
	m := p.byKey[k]
	if !m.deciding() || !m.assessment.known {
		return -1, m.ReservePct()
	}
	return m.assessment.headroom, m.assessment.threshold
}

// deciding reports whether the member's routing is worked out here and now.
func (m *member) deciding() bool { return m.Owned && m.waitUntil.IsZero() }

// getsTraffic reports whether clients are sent to the member, or are about to be.
func (m *member) getsTraffic() bool {
	if m.Owned && !m.Observe {
		return m.Live && m.published.routing != guard.Withhold
	}
	return m.Live && (m.Record == nil || m.Record.Routing != guard.Withhold)
}
