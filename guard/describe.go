package guard

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Record is the live record of an owned instance: its last decision, with the
// latest figures. Call Decide first if the pool is due.
func (p *Pool) Record(k Key, now time.Time) (Record, bool) {
	m := p.byKey[k]
	if m == nil || !m.Owned {
		return Record{}, false
	}
	return p.record(m, now), true
}

func (p *Pool) record(m *member, now time.Time) Record {
	s, a := m.published, m.assessment
	if !m.announced || !m.deciding() {
		// It awaits its first reading, routed as the registry had it.
		a = assessment{threshold: m.Policy.minHeadroom(m.tierName())}
		s.routing, s.reason, s.rank = cmp.Or(s.routing, Advertise), ReasonNotProbed, m.rank
	}
	r := Record{
		V: RecordVersion, Service: p.service, ResourceID: m.ID, Node: m.Node, Address: m.Address,
		Routing: s.routing, Reason: s.reason, Rank: s.rank, Seq: s.seq, Leaving: s.leaving,
		ThresholdPct: a.threshold, Signature: LivenessPing, Tier: m.tierName(), Priority: m.Priority,
		ObservedAt: stamp(m.probedAt),
	}
	if s.overrideUntil != 0 {
		r.OverrideUntil = time.UnixMilli(s.overrideUntil).UTC()
	}
	if a.known {
		r.HeadroomPct, r.TrafficEstimatePct, r.Quotas = &a.headroom, &a.estimate, m.quotas()
		r.Signature, r.Receipt, r.ObservedAt = CapacityProbe, m.evidence.Receipt, stamp(m.evidence.At)
	} else if m.Live {
		r.UnknownReason, r.Detail = m.whyUnknown(), m.detail
		if m.answered {
			r.Signature = ReadinessProbe
		}
	}
	r.Manifest = evaluate(Resource{
		ID: m.ID, HealthCheckPassed: m.Live, CapacityAwareCheck: a.known, HeadroomPct: r.HeadroomPct,
	}, r.ThresholdPct)
	r.CapacityDirective = p.directive(m, &r, now)
	return r
}

func (t *tracker) whyUnknown() Reason {
	switch {
	case t.probedAt.IsZero():
		return ReasonNotProbed
	case t.probedAt.Equal(t.evidence.At):
		return ReasonStaleEvidence
	}
	return t.unknown
}

// quotas is the evidence, with the burn rates that have been measured.
func (t *tracker) quotas() []Quota {
	quotas := slices.Clone(t.evidence.Quotas)
	for i, q := range quotas {
		quotas[i].BurnPerS = nil
		if tr := t.trend(q.Name); !tr.burnAt.IsZero() {
			quotas[i].BurnPerS = new(perSecond(tr.burnAmong(t.among)))
		}
	}
	return quotas
}

// directive tells a caller what to do about one instance.
func (p *Pool) directive(m *member, r *Record, now time.Time) Directive {
	if !m.Live {
		return Directive{Action: ActionHalt}
	}
	avoid := r.Routing == Withhold || r.Leaving || r.Rank >= RankShort
	var others []string
	for _, k := range p.backups {
		if avoid && k != m.Key && len(others) < maxBackups {
			others = append(others, k.String())
		}
	}
	switch {
	case len(others) > 0:
		return Directive{Action: ActionUseBackup, Instances: others}
	case r.Routing == Withhold && !r.OverrideUntil.IsZero():
		return Directive{Action: ActionDefer, Until: r.OverrideUntil}
	case r.Verdict == LivenessOnly:
		return Directive{Action: ActionVerify}
	case r.Verdict == CapacityVerified && r.Routing == Withhold && m.short:
		return Directive{Action: ActionDefer, Until: deadline(m.recoveredAt.Add(m.Policy.Hold))}
	case r.Verdict == CapacityVerified:
		return Directive{Action: ActionProceed}
	case m.assessment.exhausted:
		return Directive{Action: ActionDefer, Until: deadline(m.roomAt(now))}
	}
	return Directive{Action: ActionThrottle, MaxPerS: new(perSecond(m.sustainable(now)))}
}

// roomAt is when to ask a short member again: at its reset, else after its next probe.
func (m *member) roomAt(now time.Time) time.Time {
	if reset := m.resetAt(); reset.After(now) {
		return reset
	}
	s := m.schedule(m.Policy, never)
	return latest(s.Earliest, now.Add(m.Policy.Interval/soonest))
}

// sustainable is the rate at which the binding quota lasts until it resets.
func (t *tracker) sustainable(now time.Time) float64 {
	q := t.evidence.Quotas[Binding(t.evidence.Quotas)]
	tr := t.trend(q.Name)
	if refill := tr.refillPerS(); refill > 0 {
		return refill
	}
	left := cmp.Or(valueOr(q.WindowS, 0), assumedWindow.Seconds())
	if !tr.resetAt.IsZero() {
		left = tr.resetAt.Sub(now).Seconds()
	}
	return q.Remaining / max(left, rounding.Seconds())
}

// perSecond makes a rate fit to print, and finite whatever the quota's figures.
func perSecond(rate float64) float64 {
	if !(rate > 0) {
		return 0
	}
	return math.Round(min(rate, MaxNeed)*1e4) / 1e4
}

// stamp is a time as records hold it.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

// deadline is a stamp that is never earlier than t.
func deadline(t time.Time) time.Time { return stamp(t.Add(time.Millisecond - 1)) }
