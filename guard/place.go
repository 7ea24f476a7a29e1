package guard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// offer is the room that one instance has for a task.
type offer struct {
	*member
	// room is what can be granted now, and window what could be if nothing were used.
	room, window Amounts
}

// Place finds room for a valid task. A grant fits every unit of the need into
// what remains above min_headroom_pct, less what reserved says is already
// promised on that instance's quota. Primaries come before standbys, then the
// cheapest tier, the highest priority, and the most room.
func (p *Pool) Place(task Task, reserved func(Key) Amounts, now time.Time) Placement {
	need := maps.Clone(task.Need)
	maps.DeleteFunc(need, func(_ string, n float64) bool { return n <= 0 })
	offers, unreported := p.offers(task.MaxTier, need, reserved, now)
	placement := Placement{Grants: []Grant{}, Unreported: unreported}

	var standbys []string
	drawn := map[string]bool{}
	left := maps.Clone(need)
	for _, o := range offers {
		amount := fit(left, o.room)
		if len(amount) == 0 || drawn[o.SharedQuota] || !task.Split && !maps.Equal(amount, left) {
			continue
		}
		drawn[o.SharedQuota] = o.SharedQuota != ""
		placement.Grants = append(placement.Grants, Grant{
			Node: o.Node, ResourceID: o.ID, Address: o.Address, Tier: o.tierName(), Amount: amount,
		})
		if o.standby() {
			standbys = append(standbys, o.String())
		}
		for unit, n := range amount {
			if left[unit] -= n; left[unit] <= 0 {
				delete(left, unit)
			}
		}
	}
	switch {
	case len(left) > 0:
		placement.Unplaced = left
		placement.Directive = p.whenToRetry(task, need, offers, len(unreported) > 0, now)
	case len(standbys) > 0:
		placement.Directive = Directive{Action: ActionUseBackup, Instances: standbys}
	default:
		placement.Directive = Directive{Action: ActionProceed}
	}
	return placement
}

// Candidates lists the instances that a task could go to, whose readings Place will need.
func (p *Pool) Candidates(maxTier string, now time.Time) []Key {
	var keys []Key
	for _, m := range p.members {
		if m.Policy == nil || !m.Live {
			continue
		}
		if o := OverrideFor(p.overrides, m.Key, now); o != nil && o.Routing == Withhold {
			continue
		}
		// A tier that the instance's policy doesn't price can't be shown to be cheap enough.
		_, priced := m.Policy.Tiers[m.tierName()]
		if dearest, known := m.Policy.Tiers[maxTier]; maxTier == "" || known && priced && m.cost() <= dearest.Cost {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

func (p *Pool) offers(maxTier string, need Amounts, reserved func(Key) Amounts, now time.Time) ([]offer, []Unreported) {
	var offers []offer
	var unreported []Unreported
	for _, k := range p.Candidates(maxTier, now) {
		o, missing := p.byKey[k].offer(need, reserved(k), now)
		if len(missing) > 0 {
			unreported = append(unreported, Unreported{Node: k.Node, ResourceID: k.ID, Units: missing})
		} else {
			offers = append(offers, o)
		}
	}
	standby := func(o offer) int {
		if o.standby() {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(standby(a)-standby(b), cmp.Compare(a.cost(), b.cost()), cmp.Compare(b.Priority, a.Priority),
			cmp.Compare(share(need, b.room), share(need, a.room)))
	})
	return offers, unreported
}

// offer works out the member's room, or names the units for which it has no figure.
func (m *member) offer(need, reserved Amounts, now time.Time) (o offer, missing []string) {
	if !m.fresh(now) {
		return offer{}, slices.Sorted(maps.Keys(need))
	}
	o = offer{member: m, room: Amounts{}, window: Amounts{}}
	keep := m.Policy.minHeadroom(m.tierName())
	// A refusal, or a quota that is used up, stops a task whatever units it counts.
	blocked := m.exhausted()
	for _, q := range m.evidence.Quotas {
		blocked = blocked || q.HeadroomPct() < keep
		for unit := range need {
			if unit != q.Unit && unit != q.Name {
				continue
			}
			floor := q.Limit * keep / 100
			promised := reserved[q.Unit]
			if q.Name != q.Unit {
				promised += reserved[q.Name]
			}
			room, window := max(0, min(q.Remaining, q.Limit)-floor-promised), q.Limit-floor
			if _, again := o.room[unit]; again {
				room, window = min(room, o.room[unit]), min(window, o.window[unit])
			}
			o.room[unit], o.window[unit] = room, window
		}
	}
	for unit := range need {
		// A refusal needs no figure to say that there is no room.
		if _, reported := o.room[unit]; !reported && m.evidence.State != Throttled {
			missing = append(missing, unit)
		}
	}
	if blocked {
		clear(o.room)
	}
	slices.Sort(missing)
	return o, missing
}

// share is how many times need fits into room.
func share(need, room Amounts) float64 {
	s := math.Inf(1)
	for unit, n := range need {
		s = min(s, room[unit]/n)
	}
	return s
}

// fit is the largest part of need that room holds, with its units in
// proportion and whole where the need is whole. It is empty if there is none.
func fit(need, room Amounts) Amounts {
	part := share(need, room)
	if part >= 1 {
		return maps.Clone(need)
	}
	// The coarsest unit, usually requests, sets the part: half a request can't be sent.
	coarsest := math.Inf(1)
	for _, n := range need {
		if n == math.Trunc(n) {
			coarsest = min(coarsest, n)
		}
	}
	const slack = 1e-9 // so that 90/1000 of 1000 is not 89
	if !math.IsInf(coarsest, 1) {
		part = math.Floor(part*coarsest+slack) / coarsest
	}
	amount := Amounts{}
	for unit, n := range need {
		if amount[unit] = min(part*n, room[unit]); n == math.Trunc(n) {
			amount[unit] = math.Floor(min(part*n+slack, room[unit]))
		}
		if amount[unit] <= 0 {
			return nil
		}
	}
	return amount
}

// whenToRetry is the directive for a task that did not all fit.
func (p *Pool) whenToRetry(task Task, need Amounts, offers []offer, unreported bool, now time.Time) Directive {
	switch {
	case len(offers) == 0 && unreported:
		return Directive{Action: ActionVerify}
	case len(offers) == 0:
		return p.whenNoneMayServe(now)
	}
	// Waiting helps only on instances that could take the task, or a part of it, once refilled.
	var useful []offer
	var windows, refills float64
	counted := map[string]bool{}
	for _, o := range offers {
		if counted[o.SharedQuota] {
			continue
		}
		counted[o.SharedQuota] = o.SharedQuota != ""
		holds := share(need, o.window)
		if len(o.window) < len(need) {
			holds = 1 // it refused without figures, so it may well
		}
		if task.Split || holds >= 1 {
			useful, windows = append(useful, o), windows+holds
		}
		if o.evidence.State == Measured && o.resetAt().IsZero() {
			refills += o.requestRefill()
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
		if at := o.resetAt(); at.IsZero() {
			probe = earliest(probe, o.roomAt(now))
		} else {
			reset = earliest(reset, o.roomAt(now))
		}
	}
	if reset.IsZero() && refills > 0 && need[UnitRequests] > 0 {
		return Directive{Action: ActionThrottle, MaxPerS: new(perSecond(refills))}
	}
	return Directive{Action: ActionDefer, Until: deadline(cmp.Or(reset, probe))}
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
func (t *tracker) requestRefill() float64 {
	rate := 0.0
	for i := range t.trends {
		if tr := &t.trends[i]; tr.last.Unit == UnitRequests && (rate == 0 || tr.refillPerS() < rate) {
			rate = tr.refillPerS()
		}
	}
	return rate
}

// steadyRate is how fast the task can be sent without ever using up a quota:
// in requests a second, or, if it counts none, in its first unit.
func (o offer) steadyRate(need Amounts) float64 {
	tasksPerS := math.Inf(1)
	keep := o.Policy.minHeadroom(o.tierName())
	for i := range o.trends {
		tr := &o.trends[i]
		if n := max(need[tr.last.Unit], need[tr.last.Name]); n > 0 {
			window := cmp.Or(valueOr(tr.last.WindowS, 0), max(tr.longest, assumedWindow.Seconds()))
			tasksPerS = min(tasksPerS, tr.last.Limit*(1-keep/100)/window/n)
		}
	}
	return tasksPerS * cmp.Or(need[UnitRequests], need[slices.Min(slices.Collect(maps.Keys(need)))])
}
