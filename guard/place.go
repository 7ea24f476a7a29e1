package guard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// In a pool of more than exactUpTo instances, a task that fits goes to the roomiest of a sample.
const exactUpTo, sampleSize = 32, 4

// Place finds room for a valid task. A grant fits every unit of the need into
// what remains above min_headroom_pct, less what the pool's holds, and reserved
// if it is not nil, say is promised already. Primaries come before standbys,
// then the cheapest tier, the highest priority, and the most room.
func (p *Pool) Place(task Task, reserved func(Key) Amounts, now time.Time) Placement {
	task.Need = maps.Clone(task.Need)
	maps.DeleteFunc(task.Need, func(_ string, n float64) bool { return n <= 0 })
	if len(p.members) > exactUpTo {
		offers, _ := p.offers(p.sample(), task, reserved, now)
		if placement := grant(task, offers); len(placement.Grants) == 1 && placement.Unplaced == nil {
			return placement
		}
	}
	offers, unreported := p.offers(p.members, task, reserved, now)
	placement := grant(task, offers)
	if placement.Unreported = unreported; placement.Unplaced == nil {
		return placement
	}
	if largest, over := p.overBudget(task, now); over {
		return Placement{Grants: []Grant{}, Unplaced: task.Need, Directive: Directive{Action: ActionHalt}, Largest: largest}
	}
	if task.Waits {
		placement.Grants, placement.Unplaced = []Grant{}, task.Need
	}
	if largest, never := neverFits(task, offers); never && len(unreported) > 0 {
		placement.Directive = Directive{Action: ActionVerify}
	} else if never {
		placement.Directive, placement.Largest = Directive{Action: ActionHalt}, largest
	} else {
		placement.Directive = p.whenToRetry(task, offers, len(unreported) > 0, now)
	}
	return placement
}

// grant takes what it can from the offers, in their order. Its directive holds only if that is all.
func grant(task Task, offers []offer) Placement {
	placement := Placement{Grants: []Grant{}, Directive: Directive{Action: ActionProceed}}
	drawn, left := map[*ledger]bool{}, maps.Clone(task.Need)
	for _, o := range offers {
		for unit, room := range o.budget {
			o.room[unit] = max(0, min(o.room[unit], room-(task.Need[unit]-left[unit])))
		}
		amount := fit(left, o.room)
		if len(amount) == 0 || drawn[o.account.ledger] || !task.Split && !maps.Equal(amount, left) {
			continue
		}
		drawn[o.account.ledger] = true
		placement.Grants = append(placement.Grants, Grant{
			Node: o.Node, ResourceID: o.ID, Address: o.Address, URL: o.URL, Tier: o.tierName(), Amount: amount, Unverified: o.unverified,
		})
		if o.standby() {
			placement.Directive = Directive{Action: ActionUseBackup, Instances: append(placement.Directive.Instances, o.String())}
		}
		maps.DeleteFunc(left.plus(amount, -1), func(_ string, n float64) bool { return n <= 0 })
		if len(left) == 0 {
			return placement
		}
	}
	placement.Unplaced = left
	return placement
}

// Share is an amount as a part of the pool's largest quota, in the unit where that part is greatest.
func (p *Pool) Share(amount Amounts) float64 {
	part := 1 / MaxNeed // so that grants count even where no limit is known
	for unit, n := range amount {
		if limit := p.largest[unit]; limit > 0 {
			part = max(part, n/limit)
		}
	}
	return part
}

// sample gives the next few of the instances that come first for any task.
func (p *Pool) sample() []*member {
	if p.preferred == nil {
		p.preferred = []*member{}
		for _, m := range p.members {
			if m.Policy == nil || !m.Live {
				continue
			}
			if len(p.preferred) > 0 && preference(m, p.preferred[0]) < 0 {
				p.preferred = p.preferred[:0]
			}
			if len(p.preferred) == 0 || preference(m, p.preferred[0]) == 0 {
				p.preferred = append(p.preferred, m)
			}
		}
	}
	if p.sampled += sampleSize; p.sampled >= len(p.preferred) {
		p.sampled = 0
	}
	return p.preferred[p.sampled:min(p.sampled+sampleSize, len(p.preferred))]
}

func preference(a, b *member) int { return cmp.Or(byTier(a, b), cmp.Compare(b.Priority, a.Priority)) }

func byTier(a, b *member) int {
	switch {
	case a.standby() && !b.standby():
		return 1
	case b.standby() && !a.standby():
		return -1
	}
	return cmp.Compare(a.cost(), b.cost())
}

// Candidates lists the instances that a task could go to, whose readings Place will need.
func (p *Pool) Candidates(maxTier string, now time.Time) []Key {
	var keys []Key
	for _, m := range p.members {
		if m.mayTake(maxTier, now) {
			keys = append(keys, m.Key)
		}
	}
	return keys
}

func (m *member) mayTake(maxTier string, now time.Time) bool {
	if o := OverrideFor(m.pool.overrides, m.Key, now); m.Policy == nil || !m.Live || o != nil && o.Routing == Withhold {
		return false
	}
	// A tier that the instance's policy doesn't price can't be shown to be cheap enough.
	_, priced := m.Policy.Tiers[m.tierName()]
	dearest, known := m.Policy.tier(maxTier)
	return maxTier == "" || known && priced && m.cost() <= dearest.Cost
}

func (p *Pool) offers(members []*member, task Task, reserved func(Key) Amounts, now time.Time) (offers []offer, unreported []Unreported) {
	for _, m := range members {
		if !m.mayTake(task.MaxTier, now) {
			continue
		}
		var promised Amounts
		if reserved != nil {
			promised = reserved(m.Key)
		}
		if o, missing := m.offer(task, promised, now); len(missing) > 0 {
			unreported = append(unreported, Unreported{Node: m.Node, ResourceID: m.ID, Units: missing})
		} else {
			offers = append(offers, o)
		}
	}
	// Room that is known comes before room that isn't. Among equals, the fewest open grants come first.
	room := func(o offer) float64 {
		if o.trial {
			return 0
		}
		return share(task.Need, o.room)
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(byTier(a.member, b.member), cmp.Compare(max(a.turn, inTurn), max(b.turn, inTurn)),
			cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.turn, b.turn), cmp.Compare(room(b), room(a)),
			cmp.Compare(a.account.ledger.holds, b.account.ledger.holds))
	})
	return offers, unreported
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
