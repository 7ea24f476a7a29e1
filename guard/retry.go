package guard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// holds is how many times the need fits into the instance's whole quotas.
func (o offer) holds(need Amounts) float64 {
	if len(o.window) < len(need) {
		return 1 // it refused without figures, so it may well
	}
	return share(need, o.window)
}

// neverFits reports whether a task that can't be spread over time is more than
// the offers could ever hold, and gives the most that they could.
func neverFits(task Task, offers []offer) (largest Amounts, never bool) {
	single := task.Need[UnitRequests] == 1
	if len(offers) == 0 || !single && !task.Waits {
		return nil, false
	}
	combine := math.Max
	if task.Split && !single {
		combine = func(a, b float64) float64 { return a + b }
	}
	largest, holds, counted := Amounts{}, 0.0, map[*ledger]bool{}
	for _, o := range offers {
		if counted[o.account.ledger] {
			continue
		}
		counted[o.account.ledger], holds = true, combine(holds, o.holds(task.Need))
		for unit, n := range o.window {
			largest[unit] = min(combine(largest[unit], n), MaxNeed)
		}
	}
	return largest, holds < 1
}

// whenToRetry is the directive for a task that did not all fit.
func (p *Pool) whenToRetry(task Task, offers []offer, unreported bool, now time.Time) Directive {
	need := task.Need
	switch {
	case len(offers) == 0 && unreported:
		return Directive{Action: ActionVerify}
	case len(offers) == 0:
		return p.whenNoneMayServe(now)
	}
	// Waiting helps only on instances that could take the task, or a part of it, once refilled.
	var useful []offer
	var windows, refills float64
	counted := map[*ledger]bool{}
	for _, o := range offers {
		if counted[o.account.ledger] {
			continue
		}
		counted[o.account.ledger] = true
		holds := o.holds(need)
		if task.Split || holds >= 1 {
			useful, windows = append(useful, o), windows+holds
		}
		if o.evidence.refusal == nil && o.evidence.resetAt().IsZero() {
			refills += o.evidence.requestRefill()
		}
	}
	if offPeak := offers[0].Policy.OffPeak; windows < 1 && offPeak != nil && !offPeak.Contains(now) {
		return Directive{Action: ActionDefer, Until: stamp(offPeak.NextStart(now))}
	}
	if len(useful) == 0 {
		// No window will ever hold it whole: it can only be sent slowly.
		best := slices.MaxFunc(offers, func(a, b offer) int { return cmp.Compare(a.steadyRate(need), b.steadyRate(need)) })
		return Directive{Action: ActionThrottle, MaxPerS: new(perSecond(best.steadyRate(need)))}
	}
	var reset, probe time.Time
	for _, o := range useful {
		if o.fitsAt.IsZero() && o.evidence.resetAt().IsZero() {
			probe = earliest(probe, o.askAgainAt(o.evidence, now))
		} else {
			reset = earliest(reset, cmp.Or(o.fitsAt, o.retryAt(now)))
		}
	}
	if reset.IsZero() && refills > 0 && need[UnitRequests] > 0 {
		return Directive{Action: ActionThrottle, MaxPerS: new(perSecond(refills))}
	}
	return Directive{Action: ActionDefer, Until: deadline(cmp.Or(reset, probe))}
}

// retryAt is askAgainAt, but no report keeps a caller away for longer than max_cooldown.
func (o offer) retryAt(now time.Time) time.Time {
	at := o.askAgainAt(o.evidence, now)
	if !o.evidence.known() {
		return at
	}
	if heldAt, source := o.evidence.source(); source == EvidenceReport {
		return earliest(at, heldAt.Add(o.Policy.cooldown()))
	}
	return at
}

// overBudget reports whether a need is more than the budgets could ever hold, and gives the most that they could.
func (p *Pool) overBudget(task Task, now time.Time) (largest Amounts, over bool) {
	for unit, n := range task.Need {
		most, whole, counted := 0.0, math.Inf(1), map[*ledger]bool{}
		for _, m := range p.members {
			if !m.mayTake(task.MaxTier, now) || counted[m.account.ledger] {
				continue
			}
			own := math.Inf(1)
			for _, d := range m.Policy.Quotas {
				switch room := d.Limit - d.Limit*(m.keepPct(task)/100); {
				case !d.IsBudget() || unit != d.Unit && unit != Unit(d.Name):
				case d.Budget:
					own, whole = min(own, room), min(whole, d.Limit)
				default:
					own = min(own, room)
				}
			}
			if counted[m.account.ledger] = true; task.Split {
				most += own
			} else {
				most = max(most, own)
			}
		}
		if task.Split && !math.IsInf(whole, 1) {
			most = min(most, whole-whole*(p.leastKeepPct(task, now)/100))
		}
		if len(counted) > 0 && n > most {
			largest = largest.atMost(unit, most)
		}
	}
	return largest, largest != nil
}

func (p *Pool) leastKeepPct(task Task, now time.Time) float64 {
	least := 100.0
	for _, m := range p.members {
		if m.mayTake(task.MaxTier, now) {
			least = min(least, m.keepPct(task))
		}
	}
	return least
}

// whenNoneMayServe is halt, unless it is an override that keeps a live instance away.
func (p *Pool) whenNoneMayServe(now time.Time) Directive {
	var until time.Time
	for _, m := range p.members {
		if o := OverrideFor(p.overrides, m.Key, now); m.Live && o != nil && o.Routing == Withhold {
			until = earliest(until, o.Until)
		}
	}
	if until.IsZero() {
		return Directive{Action: ActionHalt}
	}
	return Directive{Action: ActionDefer, Until: deadline(until)}
}

// requestRefill is how many requests a second come back, 0 if that is unknown.
func (e evidence) requestRefill() float64 {
	rate := 0.0
	for _, q := range e.quotas {
		if q.Unit == UnitRequests && (rate == 0 || q.refill() < rate) {
			rate = q.refill()
		}
	}
	return rate
}

// steadyRate is how fast the task can be sent without ever using up a quota:
// in requests a second, or, if it counts none, in its first unit.
func (o offer) steadyRate(need Amounts) float64 {
	tasksPerS := math.Inf(1)
	keep := o.Policy.minHeadroom(o.tierName())
	for _, q := range o.quotas {
		if n := max(need[q.Unit], need[Unit(q.Name)]); n > 0 {
			window := cmp.Or(valueOr(q.WindowS, 0), max(q.gauge.WindowS(), assumedWindow.Seconds()))
			tasksPerS = min(tasksPerS, q.Limit*(1-keep/100)/window/n)
		}
	}
	return tasksPerS * cmp.Or(need[UnitRequests], need[slices.Min(slices.Collect(maps.Keys(need)))])
}
