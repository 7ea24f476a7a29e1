package guard

import (
	"math"
	"slices"
	"time"
)

// offer is the room that one instance has for a task.
type offer struct {
	*member
	// room is what can be granted now, and window what could be if nothing were used.
	room, window Amounts
	// budget is the room in the service's budgets, which all its instances draw on.
	budget   Amounts
	evidence evidence
	quotas   []*quota
	// fitsAt is when the limiters expect room for the need, zero if they can't tell.
	fitsAt time.Time
	// unverified is true when the room in some unit is unknown, and trial when a grant would be the way to find out.
	unverified, trial bool
	turn              int
}

// offer works out the member's room, or names the units for which it has no figure.
func (m *member) offer(task Task, reserved Amounts, now time.Time) (o offer, missing []string) {
	o = offer{member: m, room: Amounts{}, window: Amounts{}, evidence: m.evidence(now), quotas: m.quotas(now), fitsAt: now}
	// A refusal, or a quota that is used up, stops a task whatever units it counts.
	blocked := o.evidence.refusal != nil || !m.account.refusal.admits(now)
	for _, q := range o.quotas {
		if q.source == EvidenceReport && now.Sub(q.heldAt) >= m.Policy.cooldown() && q.limiter.Remaining(now) < q.Limit*m.keepPct(task)/100+max(1, task.Need.of(q.Quota)) {
			// One report must not keep an instance out for good.
			o.trial, o.unverified = true, true
			continue
		}
		// A probe would bring a new figure. A report comes only once there has been a grant.
		if q.source == EvidenceCount || q.fresh(now) || q.source == EvidenceReport && !q.limiter.Fits(q.Limit).IsZero() {
			blocked = !o.draw(q, task, reserved, now) || blocked
			// After a takeover, an old figure only bounds the room. A probe or a trial must bring a new one.
			if old := m.account.ledger.predates(q); old && !m.Policy.NoProbe && q.fresh(now) {
				blocked = true
			} else if old {
				o.trial, o.unverified = true, true
			}
		}
	}
	if o.evidence.refusal != nil || !o.fitsAt.After(now) {
		o.fitsAt = time.Time{}
	}
	for unit := range task.Need {
		switch _, reported := o.room[unit]; {
		case reported, o.evidence.refusal != nil: // a refusal needs no figure to say that there is no room
		case m.Policy.NoProbe:
			o.room[unit], o.window[unit], o.unverified = m.account.ledger.unknownRoom(unit, math.Inf(1)), math.Inf(1), true
			o.trial = o.trial || !m.account.last.Answered || slices.ContainsFunc(o.quotas, func(q *quota) bool { return q.counts(unit) })
		default:
			missing = append(missing, unit)
		}
	}
	if n := task.Need[UnitRequests]; o.trial && n > 1 && task.Split && !task.Waits {
		o.room[UnitRequests] = min(o.room[UnitRequests], 1)
	}
	if blocked || o.trial && m.account.ledger.trials > 0 {
		clear(o.room)
	}
	if o.evidence.refusal == nil && !m.account.refusal.admits(now) {
		o.fitsAt = latest(o.fitsAt, now.Add(doubleEvery))
	}
	o.queueUp(task, now)
	slices.Sort(missing)
	return o, missing
}

// counts reports whether a unit of a need is drawn from the quota.
func (q *quota) counts(unit string) bool { return unit == q.Unit || unit == Unit(q.Name) }

// keepPct is the headroom that a task must leave.
func (m *member) keepPct(task Task) float64 {
	if task.UseReserve {
		return 0
	}
	return m.Policy.minHeadroom(m.tierName())
}

// draw narrows the offer to what one quota allows, and reports whether that allows anything.
func (o *offer) draw(q *quota, task Task, reserved Amounts, now time.Time) bool {
	held, isBudget := o.account.ledger.reserved, o.pool.isBudget(q)
	if isBudget {
		held = o.pool.budgets.reserved
	}
	floor, left, promised := q.Limit*(o.keepPct(task)/100), q.limiter.Remaining(now), held.of(q.Quota)+reserved.of(q.Quota)
	if !isBudget && o.account.ledger.legacy != nil && o.account.quota(q.Name) != nil {
		promised += o.account.ledger.inherited(q.Quota)
	}
	wanted := floor
	for unit, n := range task.Need {
		if !q.counts(unit) {
			continue
		}
		wanted = max(wanted, min(floor+promised+n, q.Limit))
		o.room, o.window = o.room.atMost(unit, max(0, left-floor-promised)), o.window.atMost(unit, q.Limit-floor)
		if isBudget {
			o.budget = o.budget.atMost(unit, max(0, left-floor-promised))
		}
		if o.pool.largest[unit] < q.Limit {
			o.pool.largest = o.pool.largest.plus(Amounts{unit: q.Limit - o.pool.largest[unit]}, 1)
		}
	}
	fits := q.limiter.Fits(wanted)
	if q.source == EvidenceReport && fits.After(now) {
		fits = earliest(fits, q.heldAt.Add(o.Policy.cooldown()))
	}
	if fits.IsZero() || o.fitsAt.IsZero() {
		o.fitsAt = time.Time{}
	} else {
		o.fitsAt = latest(o.fitsAt, fits)
	}
	return left >= floor && left > 0
}

// atMost lowers or sets one unit of a, which may be nil, and returns it.
func (a Amounts) atMost(unit string, n float64) Amounts {
	if a == nil {
		a = Amounts{}
	}
	if old, set := a[unit]; !set || n < old {
		a[unit] = n
	}
	return a
}
