package routing

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
)

const (
	// A weight is published at most every weightEvery, and once it is off by a factor of weightStep.
	weightEvery, weightStep = 5 * time.Second, 1.2
	// leastWeight is the part of its full weight that an instance always keeps.
	leastWeight = 0.05
	// mostReserve bounds the reserve that a weight allows for. Beyond it, only withholding keeps it.
	mostReserve = 0.5
	// bucketKept is how full a bucket stays that is used within its rate.
	bucketKept = 0.75
	// An instance whose limit has yet to be learned is weighed at untried times the most that it has served.
	untried = 1.25
)

// weight is the requests a second that an instance can sustain: now, and while its use is on pace. Zero is unknown.
type weight struct{ now, full float64 }

func (m *member) weighed() bool { return m.Owned && m.Policy.Weights }

// counts reports whether a quota is part of the member's evidence.
func (m *member) counts(q *quota.Quota) bool { return slices.Contains(m.assessment.quotas, q) }

// weigh gives the member the least that any of its quotas allows: its rate, less the stray traffic, and less what gets it back on pace.
func (m *member) weigh(now time.Time) {
	if m.weight = (weight{}); !m.weighed() {
		return
	}
	reserve, full, allowed := min(m.ReservePct()/100, mostReserve), math.Inf(1), math.Inf(1)
	var buffer [4]*quota.Quota
	quotas := rateQuotas(m.Quotas(buffer[:0], now))
	for _, q := range quotas {
		supply := q.Supply(m.pool.windowS[q.Name], now)
		full = min(full, supply.Rate())
		switch {
		case !m.counts(q), q.Source == guard.EvidenceProbe && fleeting(supply, q.Source, m.Policy):
		case q.IsLevel():
			// A level moves faster than clients follow, so a steeper weight would swing.
			allowed = min(allowed, (supply.Limit+supply.Left)/2)
		default:
			stray := m.stray * m.sharers()
			if supply.Kind == limiter.Bucket {
				// The figures of one that is nearly full say little of its traffic, and it has time to fall.
				stray *= min(1, (1-supply.Left/supply.Limit)/(1-bucketKept))
			}
			allowed = min(allowed, supply.Rate()-(stray+catchUp(supply, reserve, followTime(m.Policy)))/(1-reserve))
		}
	}
	switch learned := m.learned(); {
	case learned > 0 && (len(quotas) == 0 || !quotas[0].IsLevel()):
		full = min(full, learned)
	case len(quotas) == 0 && m.pool.mostLearned > 0:
		// It has not refused where others have, so it is offered more than it has yet had.
		full = max(m.pool.mostLearned, untried*m.busiest)
	}
	if !math.IsInf(full, 1) {
		m.learnedWeight = len(quotas) == 0
		allowed = max(min(allowed, full)*(1-m.traffic.Failed), full*leastWeight)
		m.weight = weight{roundWeight(allowed / m.sharers()), roundWeight(full / m.sharers())}
	}
}

// catchUp is the requests a second to do without, so that a quota has its reserve left in the end.
func catchUp(s quota.Supply, reserve float64, soonest time.Duration) float64 {
	onPace, within := reserve, s.Window/2
	switch {
	case s.Kind == limiter.Bucket:
		onPace = max(bucketKept, reserve)
	case s.ResetIn > 0 && s.Window > 0:
		within = min(max(0, s.ResetIn-limiter.Rounding), s.Window)
		onPace = reserve + (1-reserve)*within.Seconds()/s.Window.Seconds()
	}
	return max(0, onPace*s.Limit-s.Left) / max(within, soonest).Seconds()
}

// roundWeight keeps three digits, and any weight above 0.
func roundWeight(w float64) float64 {
	w = min(max(w, 1e-6), guard.MaxNeed)
	unit := math.Pow(10, 2-math.Floor(math.Log10(w)))
	return math.Round(w*unit) / unit
}

// knownWeight is the member's live weight, or the one in its record.
func (m *member) knownWeight() weight {
	if !m.Owned && m.Record != nil && !m.Orphaned {
		return weight{m.Record.Weight, m.Record.FullWeight}
	}
	return m.weight
}

// usualWeight stands in for a weight that is not known.
func (p *Pool) usualWeight() float64 {
	var sum, known float64
	for _, m := range p.members {
		if w := m.knownWeight().now; w > 0 {
			sum, known = sum+w, known+1
		}
	}
	return cmp.Or(sum, 1) / cmp.Or(known, 1)
}

// clientsWeight is the weight that DNS gives the member while it serves.
func (m *member) clientsWeight(usual float64) float64 {
	w := m.knownWeight()
	switch {
	case !m.pool.quotas.Uneven:
		return cmp.Or(w.now, usual)
	case w.now > 0 && w.full > 0:
		return m.Weight * min(1, w.now/w.full)
	}
	return m.Weight
}

// weightDue is when the member's weight is to be published anew, and zero if it need not be, while its record says s.
func (m *member) weightDue(s publishedState) time.Time {
	differs := func(a, b float64) bool { return max(a, b) > weightStep*min(a, b) }
	published := m.published.weight
	if m.weight.now == 0 && !m.learnedWeight || s.routing == guard.Withhold || s.leaving || !differs(m.weight.now, published.now) && !differs(m.weight.full, published.full) {
		return time.Time{}
	}
	return m.weighedAt.Add(weightEvery)
}

// nextWeight is the weight for a record that is otherwise to say s.
func (m *member) nextWeight(s publishedState, now time.Time) weight {
	if !m.weighed() {
		return weight{}
	}
	if due := m.weightDue(s); due.IsZero() || now.Before(due) {
		return m.published.weight
	}
	m.weighedAt = now
	return m.weight
}

// learned is the member's learned rate. After one burst that may be only a loose bound, so it stays near what the member has served.
func (m *member) learned() float64 { return min(m.Account.Learned().PerS(), untried*m.busiest) }
