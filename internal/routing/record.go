package routing

import (
	"cmp"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// Change is a record to publish.
type Change struct {
	Record guard.Record
	// From is the routing before it, empty if the instance had no record.
	From guard.Routing
	// Observe is true when the record is only to be reported.
	Observe bool
}

// publishedState is the part of a record whose change is worth a write.
type publishedState struct {
	verdict       guard.Verdict
	rank          guard.Rank
	routing       guard.Routing
	reason        guard.Reason
	leaving       bool
	address, tier string
	priority      int
	overrideUntil int64 // Unix milliseconds
	weight        weight
	seq           uint64
}

func publishedStateOf(r *guard.Record) publishedState {
	s := publishedState{
		verdict: r.Verdict, rank: r.Rank, routing: r.Routing, reason: r.Reason, leaving: r.Leaving,
		address: r.Address, tier: r.Tier, priority: r.Priority, weight: weight{r.Weight, r.FullWeight}, seq: r.Seq,
	}
	if !r.OverrideUntil.IsZero() {
		s.overrideUntil = r.OverrideUntil.UnixMilli()
	}
	return s
}

// Changes that move no traffic are written relabelBurst at once, and then one in each relabelEvery.
const relabelBurst, relabelEvery = 5, 5 * time.Second

// putsOff reports whether a state differs only in its labels, and those have changed too often of late. CAPACITY_VERIFIED is taken back at once.
func (m *member) putsOff(s publishedState, now time.Time) bool {
	was, at := m.published, m.relabelAt.Add(-relabelBurst*relabelEvery)
	relabelled := was
	relabelled.verdict, relabelled.rank, relabelled.reason = s.verdict, s.rank, s.reason
	if s != relabelled || !now.Before(at) || was.verdict == guard.CapacityVerified && s.verdict != was.verdict {
		return false
	}
	m.pool.wake = timetable.Earliest(m.pool.wake, at)
	return true
}

// publish makes s the member's publishedState, and gives the record to publish if there is one.
func (m *member) publish(s publishedState, now time.Time) (Change, bool) {
	s.weight = m.nextWeight(s, now)
	if m.decidedRank, m.reason = s.rank, s.reason; m.announced && (s == m.published || m.putsOff(s, now)) {
		return Change{}, false
	}
	m.relabelAt = timetable.Earliest(timetable.Latest(m.relabelAt, now), now.Add(relabelBurst*relabelEvery)).Add(relabelEvery)
	change := Change{From: m.published.routing, Observe: m.Observe}
	m.announced = true
	// What was adopted still holds. It is handed on as it is, so that nothing is written.
	if s == m.published && m.Record != nil && publishedStateOf(m.Record) == s {
		change.Record = *m.Record
		return change, true
	}
	if m.Record != nil {
		s.seq = max(s.seq, m.Record.Seq)
	}
	s.seq++
	m.published = s
	if s.routing == guard.Withhold {
		m.outSeq = s.seq
	}
	change.Record = m.record(now)
	change.Record.Seal()
	return change, true
}

// Record is the live record of an owned instance: its last decision, with the latest figures. It has yet to be sealed.
func (p *Pool) Record(k guard.Key, now time.Time) (guard.Record, bool) {
	m := p.byKey[k]
	if m == nil || !m.Owned {
		return guard.Record{}, false
	}
	r := m.record(now)
	if m.weight.now > 0 {
		r.Weight, r.FullWeight = m.weight.now, m.weight.full
	}
	return r, true
}

func (m *member) record(now time.Time) guard.Record {
	s, a, last := m.published, &m.assessment, m.Account.Last
	if s.rank, s.reason = m.decidedRank, m.reason; !m.announced || !m.deciding() {
		// It awaits its first reading, routed as the registry had it.
		a = &assessment{threshold: m.ReservePct()}
		s.routing, s.reason, s.rank = cmp.Or(s.routing, guard.Advertise), guard.ReasonNotProbed, m.rank
	}
	r := guard.Record{
		V: guard.RecordVersion, Service: m.Pool.Service, ResourceID: m.ID, Node: m.Node, Address: m.Address,
		Routing: s.routing, Reason: s.reason, Rank: s.rank, Seq: s.seq, Leaving: s.leaving,
		ThresholdPct: a.threshold, Signature: guard.LivenessPing, Tier: m.TierName(), Priority: m.Priority,
		ObservedAt: guard.Stamp(last.At), Weight: s.weight.now, FullWeight: s.weight.full,
	}
	if !m.Live {
		r.Reason = guard.ReasonUnhealthy
	}
	if s.overrideUntil != 0 {
		r.OverrideUntil = time.UnixMilli(s.overrideUntil).UTC()
	}
	if a.known {
		r.HeadroomPct, r.TrafficEstimatePct, r.Quotas = new(a.headroom), new(a.estimate), m.figures()
		r.Signature, r.Evidence, r.Receipt, r.ObservedAt = guard.CapacityProbe, a.source, m.Account.Receipt, guard.Stamp(a.heldAt)
	} else if m.Live {
		r.UnknownReason, r.Detail = m.whyUnknown(now), last.Detail
		if last.Answered {
			r.Signature = guard.ReadinessProbe
		}
	}
	if learned, known := m.Account.Learned().Figure(m.learned(), m.Traffic(now).PerS, m.Open()); known {
		r.Quotas = append(r.Quotas, learned)
	}
	r.CapacityDirective = m.directive(a, &r, now)
	return r
}

func (m *member) whyUnknown(now time.Time) guard.Reason {
	switch last := m.Account.Last; {
	case m.Policy.NoProbe && (last.State != guard.Unknown || now.Sub(last.At) >= quota.FeedLasts):
		return guard.ReasonNoReports
	case last.State == guard.Unknown:
		return last.Reason
	case !last.Figures:
		return guard.ReasonNotProbed
	}
	return guard.ReasonStaleEvidence
}

// figures gives the quotas that count. A declared one may have the name of a measured one.
func (m *member) figures() (figures []guard.Quota) {
	at := m.assessment.at
	for _, q := range m.assessment.quotas {
		figure := q.Figure(at)
		figure.BurnPerS, figure.SeenWindowS = nil, nil
		if burn, measured := q.BurnPerS(at); measured {
			figure.BurnPerS = new(guard.PerSecond(burn))
		}
		if seen := q.SeenWindowS(); m.weighed() && seen > 0 {
			figure.SeenWindowS = new(seen)
		}
		figures = append(figures, figure)
	}
	return figures
}

// directive tells a caller what to do about one instance.
func (m *member) directive(a *assessment, r *guard.Record, now time.Time) guard.Directive {
	if !m.Live {
		return guard.Directive{Action: guard.ActionHalt}
	}
	var others []string
	if r.Routing == guard.Withhold || r.Leaving || r.Rank >= guard.RankShort {
		for _, k := range m.pool.backups {
			if k != m.Key && len(others) < maxBackups {
				others = append(others, k.String())
			}
		}
	}
	switch {
	case len(others) > 0:
		return guard.Directive{Action: guard.ActionUseBackup, Instances: others}
	case r.Routing == guard.Withhold && !r.OverrideUntil.IsZero():
		return guard.Defer(r.OverrideUntil)
	case !a.known:
		return guard.Directive{Action: guard.ActionVerify}
	case !a.below() && r.Routing == guard.Withhold && m.phase == recovering:
		return guard.Defer(m.holdUntil)
	case !a.below():
		return guard.Directive{Action: guard.ActionProceed}
	case a.exhausted:
		return guard.Defer(timetable.Latest(timetable.Latest(a.resetAt, a.roomAt), now.Add(m.Policy.Interval/4)))
	}
	// This is the rate at which the binding quota lasts.
	s := a.binding.Supply(0, a.at)
	perS := cmp.Or(s.RefillPerS, s.Left/max(cmp.Or(s.ResetIn, s.Window, limiter.AssumedWindow), limiter.Rounding).Seconds())
	return guard.Directive{Action: guard.ActionThrottle, MaxPerS: new(guard.PerSecond(perS * a.binding.PerRequest()))}
}
