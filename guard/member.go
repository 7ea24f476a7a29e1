package guard

import (
	"cmp"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// member is an instance with all that its pool remembers about it.
type member struct {
	Instance
	pool *Pool
	// account is nil without a policy.
	account *Account
	// unavailable is a refusal of its own, and nil unless it shares its account and has been read.
	// It is not probed before askAfter.
	unavailable *refusal
	askAfter    time.Time

	// serving and share are its part in the pool's traffic, as of the last decision.
	serving bool
	share   float64

	failures failures
	// retrials counts the open grants that it got while it was failing. Its last grant of any kind was at grantedAt.
	retrials  int
	grantedAt time.Time

	hysteresis
	assessment assessment
	assessedAt time.Time
	rank       Rank
	// weights is nil unless it is weighed.
	weights *weights

	// published is the last record decided or adopted, if there is one.
	published publishedState
	// announced is false until Decide has returned a record for it.
	announced bool
	// outSeq is the last record that withheld it. A view from before that proves nothing.
	outSeq uint64
	// waitUntil is set while it keeps its place in the registry for want of a first reading.
	waitUntil time.Time
}

// sync takes the member's entry in a new view, notes the accounts that it bears on, and reports whether it is newly ours.
func (m *member) sync(in Instance, touched map[*Account]bool) (gained bool) {
	in.Owned = in.Owned && in.Policy != nil
	was, left := m.Instance, m.account
	m.Instance = in
	if was.Policy != in.Policy {
		m.unlatch()
	}
	if was.Policy != in.Policy || was.Live != in.Live || was.Owned != in.Owned || was.Address != in.Address ||
		was.SharedQuota != in.SharedQuota || was.CopyOf != in.CopyOf {
		if m.account = nil; in.Policy != nil {
			m.account = m.pool.accounts.open(m)
		}
		touched[left], touched[m.account] = true, true
	}
	a, moved := m.account, was.Address != in.Address
	if a != left || moved {
		m.unavailable, m.askAfter, m.failures = nil, time.Time{}, failures{}
	}
	switch {
	case a == nil:
	case a != left:
		m.hysteresis, a.members = hysteresis{}, append(a.members, m)
	case moved && (in.SharedQuota == "" || in.Policy.OwnEvidence):
		// What was read at another address is no evidence.
		m.hysteresis, *a = hysteresis{}, Account{ledger: a.ledger, speaksFor: a.speaksFor, members: a.members}
	}
	return in.Owned && (!was.Owned || was.Observe != in.Observe)
}

// takeOver carries on from what the registry holds for a member that is newly ours.
func (m *member) takeOver(now time.Time) {
	m.published, m.announced, m.outSeq = publishedState{seq: m.published.seq}, false, 0
	if !m.evidence(now).vouches && !m.Policy.NoProbe {
		m.waitUntil = now.Add(freshFor * m.Policy.Interval)
	}
	r := m.Record
	if r == nil {
		return
	}
	m.published, m.hysteresis = publishedStateOf(r), hysteresis{}
	if r.Rank >= RankShort || r.Rank == 0 && r.Routing == Withhold && r.Reason == "" {
		m.phase = short
	}
	m.account.adopt(r, m.phase == short)
	// No probe will say whether it can return, so it stays out until the reset that it was waiting for.
	if i := Binding(r.Quotas); m.Policy.NoProbe && m.phase == short && r.Evidence == EvidenceReport && i >= 0 && r.Quotas[i].ResetS != nil {
		m.waitUntil = earliest(r.ObservedAt.Add(limiter.Seconds(*r.Quotas[i].ResetS)), now.Add(m.Policy.cooldown()))
	}
	if r.Routing == Withhold {
		m.outSeq = r.Seq
	}
	if r.Reason == ReasonUnhealthy {
		m.waitUntil = time.Time{}
	}
}

// reconsider follows a reading of the member's account, which may be its own.
// Most readings change nothing, and must not cost a pass over the pool.
func (m *member) reconsider(r Reading, own bool) {
	p := m.pool
	if !m.Owned {
		return
	}
	// One failed probe does not bring back an instance that was short, nor speak for its sharers.
	if !m.waitUntil.IsZero() && (m.evidence(r.At).vouches || r.Answered || own && m.phase == sound) {
		m.waitUntil, p.dirty = time.Time{}, true
	}
	if !m.waitUntil.IsZero() {
		return
	}
	rank, was, tier := m.rank, m.assessment, m.published.tier
	m.reassess(latest(r.At, m.assessedAt))
	m.weigh(m.assessedAt)
	is := m.assessment
	p.wake = earliest(earliest(p.wake, is.wake), m.weightDue(m.published))
	p.dirty = p.dirty || rank != m.rank || tier != m.tierName() || was.verdict() != is.verdict() ||
		was.exhausted != is.exhausted || was.spent != is.spent || was.othersFull != is.othersFull ||
		p.failover != nil && m.failing() && (m.serving || p.failover.misses(m))
}

// firstCopy reports whether no other registration of the same instance is among those seen, and adds it.
func (m *member) firstCopy(seen map[Key]bool) bool {
	if m.CopyOf == (Key{}) {
		return true
	}
	first := !seen[m.CopyOf]
	seen[m.CopyOf] = true
	return first
}

func (m *member) tierName() string {
	if m.account != nil {
		if _, known := m.Policy.Tiers[m.account.tier]; known && m.account.tier != "" {
			return m.account.tier
		}
	}
	if !m.Owned && m.Record != nil && m.Record.Tier != "" {
		return m.Record.Tier
	}
	return cmp.Or(m.Tier, TierStandard)
}

// standby reports whether the config makes the member a standby.
func (m *member) standby() bool { return m.Policy != nil && m.Policy.Tiers[m.tierName()].Standby }

// cost is that of the member's tier.
func (m *member) cost() float64 {
	if m.Policy == nil {
		return 0
	}
	return m.Policy.Tiers[m.tierName()].Cost
}
