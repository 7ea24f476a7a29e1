package granting

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// Where an offer stands in its tier.
const (
	dueForTrial = iota - 1
	inTurn
	lastInTier
)

// offer is the room that one instance has for a task.
type offer struct {
	*candidate
	class guard.Tier
	turn  int
	// fits is how many times the need fits now. holds is how many times it would if nothing were used,
	// and budgetHolds the same for its budgets alone, of which serviceHolds is for those of the whole service.
	fits, holds, budgetHolds, serviceHolds float64
	// fitsAt is when the need is expected to fit. It is zero if it does now, or if lacking is true and nothing says when.
	fitsAt  time.Time
	lacking bool
	cause   cause
	// unverified is true when the room in some unit is unknown, and trial when a grant is the way to find out.
	unverified, trial bool
	// venture is the rate of ventures after this grant, and 0 if it would be none.
	venture float64
	// beyond is true for a venture, and for a grant past a learned limit.
	beyond bool
	// learnedPerS is its learned rate, for max_cooldown after a refusal. Ranked by it for good, it might get no call that could raise it.
	learnedPerS float64
	// missing names the units of the need for which a probed instance has no figure. It then gets nothing.
	missing []string
}

// offers gives one for each of some instances that the task may go to. Those in keptFor have no room.
func (s *Service) offers(candidates []*candidate, task guard.Task, keptFor map[*candidate]*Request, now time.Time) []offer {
	offers, anyWorks, unpriced := s.granter.offers[:0], false, task.Need.Spends(nil)
	for _, c := range candidates {
		if mayTake(c.Instance, task.MaxTier, now) {
			offers, anyWorks = append(offers, c.offer(task, unpriced, nil, now)), anyWorks || !c.broken()
		}
	}
	for i := range offers {
		o := &offers[i]
		switch {
		case !o.suspect():
		case o.retrials == 0 && !now.Before(o.retryAt):
			o.turn, o.trial = dueForTrial, true
		case o.broken() && anyWorks:
			o.block(timetable.Latest(o.retryAt, now.Add(retryWithin)), cause{state: "fails its calls, and gets only trials"})
		default:
			o.turn = lastInTier
		}
		if keptFor[o.candidate] != nil {
			o.block(now.Add(retryWithin), cause{})
		}
	}
	s.granter.offers = offers
	return offers
}

// block leaves the offer no room before some time, which is zero if it is unknown.
func (o *offer) block(until time.Time, why cause) {
	o.fits = 0
	o.await(until, why)
}

// await keeps the cause that lasts longest.
func (o *offer) await(until time.Time, why cause) {
	if !o.lacking || until.After(o.fitsAt) {
		o.cause = why
	}
	if until.IsZero() || o.lacking && o.fitsAt.IsZero() {
		o.fitsAt = time.Time{}
	} else {
		o.fitsAt = timetable.Latest(o.fitsAt, until)
	}
	o.lacking = true
}

// offer works out the candidate's room. unpriced, if it is set, is what the need spends where there are no prices.
// taken is what other instances have been given of the same task.
func (c *candidate) offer(task guard.Task, unpriced, taken guard.Amounts, now time.Time) offer {
	unbounded := math.Inf(1)
	o := offer{candidate: c, class: c.Class(), fits: unbounded, holds: unbounded, budgetHolds: unbounded, serviceHolds: unbounded}
	var buffer [4]*quota.Quota
	quotas, named := c.QuotasFor(task.Need, buffer[:0], now), task.Need
	if task.Need = unpriced; unpriced == nil || len(c.Policy.PricePerMillion) > 0 {
		task.Need = named.Spends(c.Policy.PricePerMillion)
	}
	for _, q := range quotas {
		o.draw(q, task, taken, now)
	}
	refusesUntil, answered := c.refusesUntil(task.Waits, now), c.Account.Last.Answered
	for unit := range named {
		switch {
		case slices.ContainsFunc(quotas, func(q *quota.Quota) bool { return q.Counts(unit) }):
		case c.Policy.NoProbe:
			o.unverified, o.trial = true, o.trial || !answered
		case named[guard.UnitRequests] == 1 && answered:
			o.unverified, o.turn = true, lastInTier // one call risks no more than it would without asking
		case refusesUntil.IsZero(): // a refusal needs no figure to say that there is no room
			o.missing = append(o.missing, unit)
		}
	}
	if c.Policy.NoProbe && (!answered || o.trial) && task.Need[guard.UnitRequests] <= 1 && now.Sub(c.grantedAt) > lastPause {
		o.turn = dueForTrial
	}
	if !refusesUntil.IsZero() {
		o.block(refusesUntil, cause{state: "has refused a call"})
	} else if at := c.admitsAt(now); at.After(now) && (o.trial || !c.refusedAt.IsZero()) {
		o.block(at, cause{state: "lets callers in by degrees, until its answers show that it has room"})
	}
	if at := c.spacedAt(quotas, task, now); at.After(now) {
		o.block(at, cause{state: "has lately refused or failed, so its grants are spaced out"})
	}
	// A learned limit makes callers wait, but it may be wrong, so it turns away none that can't.
	if at := c.LearnedFitsAt(task.Need, task.Overdue, now); !at.Equal(now) {
		if o.beyond = true; task.Waits {
			o.block(at, cause{state: "is at the limit that was learned from its refusals"})
		}
	}
	if now.Sub(c.refusedAt) < c.Policy.Cooldown() {
		o.learnedPerS = c.Account.Learned().PerS()
	}
	if len(o.missing) > 0 {
		o.block(time.Time{}, cause{state: "has shown no figure for " + slices.Min(o.missing)})
	}
	return o
}

// reserveOf is how much of a quota a task must leave. That is whole requests, so that a limit of 2 grants 2.
func (c *candidate) reserveOf(q *quota.Quota, task guard.Task) float64 {
	if task.UseReserve {
		return 0
	}
	reserve := q.Limit * c.ReservePct() / 100
	if q.Unit == guard.UnitRequests || q.Unit == guard.UnitConcurrency {
		return math.Floor(reserve)
	}
	return reserve
}

// draw narrows the offer to what one quota allows.
func (o *offer) draw(q *quota.Quota, task guard.Task, taken guard.Amounts, now time.Time) {
	need, reserve, held, limiter := q.Of(task.Need), o.reserveOf(q, task), q.Held(now), q.Limiter()
	left := limiter.Remaining(now)
	room := left - reserve - held
	if q.OfService() {
		room -= q.Of(taken)
	}
	if sharers := float64(o.Pool.Sharers()); sharers > 0 {
		if o.unverified = true; q.IsBudget() {
			o.block(time.Time{}, cause{state: "has a budget, which only an elected granter may grant"})
			return
		}
		if task.Need[guard.UnitRequests] > 1 {
			room /= sharers
		}
	}
	// A quota that is below its reserve stops a task whatever units that counts.
	lacks := need > 0 && room+slack*q.Limit < need || left < reserve || left <= 0
	measured := q.Source != guard.EvidenceCount
	giveUpAt := q.HeldAt.Add(o.Policy.Cooldown())
	if measured && !o.Fresh(q, now) {
		// What it has shown of its limit still holds. But if it is probed, then its probes fail.
		if o.unverified = true; !o.Policy.NoProbe {
			o.turn = lastInTier
		}
	}
	if lacks && q.Source == guard.EvidenceReport && !now.Before(giveUpAt) {
		o.unverified, o.trial = true, true // one report must not keep an instance out for good
		return
	}
	var ventureAt time.Time
	if lacks && need <= q.Limit-reserve && task.Need[guard.UnitRequests] <= 1 && held == 0 && q.RefillGuessed(now) {
		var lowAt time.Time
		if q.Left(now) < reserve {
			lowAt = q.HeldAt
		}
		var perS float64
		ventureAt, perS = o.nextVenture(lowAt)
		if q.Uncharged() {
			ventureAt = timetable.Latest(ventureAt, o.grantedAt.Add(time.Duration(need/q.Limit*float64(time.Minute))))
		}
		if !now.Before(ventureAt) {
			o.unverified, o.beyond, o.venture, o.fits = true, true, perS, min(o.fits, 1)
			return
		}
	}
	if need > 0 {
		holds := (q.Limit - reserve) / need
		o.fits, o.holds = min(o.fits, max(0, room+slack*q.Limit)/need), min(o.holds, holds)
		if q.IsBudget() {
			o.budgetHolds = min(o.budgetHolds, holds)
		}
		if q.IsBudget() && q.OfService() {
			o.serviceHolds = min(o.serviceHolds, holds)
		}
	}
	if !lacks {
		return
	}
	if left < reserve || left <= 0 {
		o.fits = 0
	}
	at := limiter.Fits(min(max(reserve+held+need, slack), q.Limit), now)
	if !at.After(now) {
		at = time.Time{} // only the end of other grants can make room
	}
	if q.Source == guard.EvidenceReport && (at.After(giveUpAt) || at.IsZero() && held == 0) {
		at = giveUpAt
	}
	if reset := q.Reset(); task.Split && !task.Waits && reset.After(now) {
		at = timetable.Earliest(at, reset) // a part of the rest will do
	}
	o.await(timetable.Earliest(at, ventureAt), cause{quota: q, room: room, need: need})
}

// slack is a part of a limit that rounding may have lost.
const slack = 1e-14

// before orders offers: those within their limits, primaries, then the cheapest tier, the highest priority,
// those that have not lately been found to refuse, and the most room for each open grant.
func before(a, b *offer, roomiest float64) int {
	// Room that is not known counts as much as the most that is.
	room := func(o *offer) float64 {
		if o.Pool.Uneven {
			return o.Weight / float64(1+o.open)
		}
		return cmp.Or(o.learnedPerS, min(o.fits, roomiest)) / float64(1+o.open)
	}
	return cmp.Or(
		falseFirst(a.beyond, b.beyond),
		byClass(a, b),
		cmp.Compare(max(a.turn, inTurn), max(b.turn, inTurn)), cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.turn, b.turn),
		falseFirst(a.learnedPerS > 0, b.learnedPerS > 0),
		cmp.Compare(room(b), room(a)), a.grantedAt.Compare(b.grantedAt),
	)
}

// byClass puts standbys last, and else the cheaper tier first.
func byClass(a, b *offer) int {
	return cmp.Or(falseFirst(a.class.Standby, b.class.Standby), cmp.Compare(a.class.Cost, b.class.Cost))
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// byRank is byClass, and then the higher priority first.
func byRank(a, b *offer) int { return cmp.Or(byClass(a, b), cmp.Compare(b.Priority, a.Priority)) }
