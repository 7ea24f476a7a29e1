package granting

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

// sampled is how many instances of a large pool are compared first.
const sampled = 32

// sample gives some of the instances that come first by tier and priority. Each reservation moves it on to others.
func (s *Service) sample(among []*candidate, task guard.Task, now time.Time) []*candidate {
	best, from := make([]*candidate, 0, sampled), s.reserved*sampled
	var first offer
	for i := range among {
		c := among[(from+i)%len(among)]
		if !mayTake(c.Instance, task.MaxTier, now) {
			continue
		}
		o := offer{candidate: c, class: c.Class()}
		switch {
		case len(best) == 0, byRank(&o, &first) < 0:
			best, first = append(best[:0], c), o
		case len(best) < sampled && byRank(&o, &first) == 0:
			best = append(best, c)
		}
	}
	return best
}

// place finds room for a valid task, and changes nothing. A grant fits every unit of the need above the reserve.
func (s *Service) place(among []*candidate, task guard.Task, keptFor map[*candidate]*Request, now time.Time) guard.Placement {
	if !task.Split && len(among) > 2*sampled {
		offers := slices.DeleteFunc(s.offers(s.sample(among, task, now), task, keptFor, now), func(o offer) bool { return o.turn == lastInTier || o.beyond })
		if placement := grant(task, offers, now); placement.Unplaced == nil {
			return placement
		}
	}
	offers := s.offers(among, task, keptFor, now)
	placement := grant(task, offers, now)
	for _, o := range offers {
		if len(o.missing) > 0 {
			placement.Unreported = append(placement.Unreported, guard.Unreported{Node: o.Node, ResourceID: o.ID, Units: slices.Sorted(slices.Values(o.missing))})
		}
	}
	if placement.Unplaced == nil {
		return placement
	}
	if largest, never := neverFits(task, offers); never {
		return halt(task, largest)
	}
	if task.Waits {
		placement.Grants, placement.Unplaced = []guard.Grant{}, task.Need
	}
	placement.Directive = s.whenToRetry(task, offers, now)
	return placement
}

func halt(task guard.Task, largest guard.Amounts) guard.Placement {
	return guard.Placement{Grants: []guard.Grant{}, Unplaced: task.Need, Directive: guard.Directive{Action: guard.ActionHalt}, Largest: largest}
}

// grant takes what it can from the offers, best first. Its directive holds only if that is all.
func grant(task guard.Task, offers []offer, now time.Time) guard.Placement {
	var order []*offer
	roomiest := 1.0
	for i := range offers {
		if o := &offers[i]; o.fits >= 1 || task.Split && o.fits > 0 {
			order = append(order, o)
			if !math.IsInf(o.fits, 1) {
				roomiest = max(roomiest, o.fits)
			}
		}
	}
	better := func(a, b *offer) int { return before(a, b, roomiest) }
	if task.Split {
		slices.SortStableFunc(order, better)
	} else if len(order) > 0 {
		order = []*offer{slices.MinFunc(order, better)}
	}
	placement := guard.Placement{Grants: []guard.Grant{}, Directive: guard.Directive{Action: guard.ActionProceed}}
	rest := task
	rest.Need = maps.Clone(task.Need)
	var taken guard.Amounts
	for i, o := range order {
		fits := o.fits
		if slices.ContainsFunc(order[:i], func(earlier *offer) bool { return earlier.Shares(o.Instance) }) {
			continue
		} else if i > 0 {
			fits = o.offer(rest, nil, taken, now).fits
		}
		if requests := rest.Need[guard.UnitRequests]; o.trial && task.Split && !task.Waits && requests > 1 {
			fits = min(fits, 1/requests)
		}
		amount := part(rest.Need, fits)
		if len(amount) == 0 {
			continue
		}
		placement.Grants = append(placement.Grants, guard.Grant{
			Node: o.Node, ResourceID: o.ID, Address: o.Address, URL: o.URL, Tier: o.TierName(), Amount: amount, Unverified: o.unverified,
		})
		if o.class.Standby {
			placement.Directive = guard.Directive{Action: guard.ActionUseBackup, Instances: append(placement.Directive.Instances, o.String())}
		}
		if rest.Need = rest.Need.Plus(amount, -1).Positive(); len(rest.Need) == 0 {
			return placement
		}
		taken = taken.Plus(amount.Spends(o.Policy.PricePerMillion), 1)
	}
	placement.Unplaced = rest.Need
	return placement
}

// part is so much of a need, with its units in proportion and whole where the need is whole. It is empty if that leaves nothing.
func part(need guard.Amounts, of float64) guard.Amounts {
	if of >= 1 {
		return maps.Clone(need)
	}
	// The coarsest unit, usually requests, sets the part: half a request can't be sent.
	coarsest := math.Inf(1)
	for _, n := range need {
		if n == math.Trunc(n) {
			coarsest = min(coarsest, n)
		}
	}
	const rounding = 1e-9 // so that 90/1000 of 1000 is not 89
	if !math.IsInf(coarsest, 1) {
		of = math.Floor(of*coarsest+rounding) / coarsest
	}
	amount := guard.Amounts{}
	for unit, n := range need {
		if amount[unit] = of * n; n == math.Trunc(n) {
			amount[unit] = math.Floor(of*n + rounding)
		}
		if amount[unit] <= 0 {
			return nil
		}
	}
	return amount
}

// distinct gives one offer for each set of quotas, leaving out those that lack a figure.
func distinct(offers []offer) (all []*offer) {
	for i := range offers {
		o := &offers[i]
		shared := o.SharedQuota != "" || o.CopyOf != guard.Key{}
		if len(o.missing) == 0 && (!shared || !slices.ContainsFunc(all, func(other *offer) bool { return other.Shares(o.Instance) })) {
			all = append(all, o)
		}
	}
	return all
}

// neverFits reports whether a task is more than the offers could ever hold, and gives the most that they could.
// A task that may be spread over time is bound only by budgets.
func neverFits(task guard.Task, offers []offer) (largest guard.Amounts, never bool) {
	single := task.Need[guard.UnitRequests] == 1
	combine := math.Max
	if task.Split && !single {
		combine = func(a, b float64) float64 { return a + b }
	}
	bound := func(o *offer) float64 {
		if single || task.Waits {
			return o.holds
		}
		return o.budgetHolds
	}
	var holds, serviceHolds float64
	for i := range offers {
		if o := &offers[i]; bound(o) >= 1 || len(o.missing) > 0 && o.budgetHolds >= 1 {
			return nil, false
		}
	}
	counted := distinct(offers)
	for _, o := range counted {
		holds, serviceHolds = combine(holds, bound(o)), max(serviceHolds, o.serviceHolds)
	}
	if len(counted) == 0 || min(holds, serviceHolds) >= 1 {
		return nil, false
	}
	largest = guard.Amounts{}
	for unit := range task.Need {
		var most, ofService float64
		for _, o := range counted {
			own, whole := o.most(unit, task)
			most, ofService = combine(most, own), max(ofService, whole)
		}
		largest[unit] = min(most, ofService, guard.MaxNeed)
	}
	return largest, true
}

// most is the most of a unit that the instance could ever be granted, and that its service could.
func (o *offer) most(unit string, task guard.Task) (own, ofService float64) {
	own, ofService = math.Inf(1), math.Inf(1)
	for _, q := range o.QuotasFor(task.Need, nil, time.Time{}) {
		if each := q.Of(guard.Amounts{unit: 1}.Spends(o.Policy.PricePerMillion)); each > 0 && (!q.IsLevel() || q.Counts(unit)) {
			room := (q.Limit - o.reserveOf(q, task)) / each
			if own = min(own, room); q.OfService() {
				ofService = min(ofService, room)
			}
		}
	}
	return own, ofService
}

// whenToRetry is the directive for a task that did not all fit.
func (s *Service) whenToRetry(task guard.Task, offers []offer, now time.Time) guard.Directive {
	counted := distinct(offers)
	switch {
	case len(offers) == 0:
		return s.whenNoneMayServe(now)
	case len(counted) == 0:
		return guard.Directive{Action: guard.ActionVerify}
	}
	// Waiting helps only on instances that could take the task, or a part of it, once refilled.
	var windows float64
	var fitsAt time.Time
	useful := false
	for i := range offers {
		if o := &offers[i]; len(o.missing) == 0 && (task.Split || o.holds >= 1) {
			useful = true
			fitsAt = timetable.Earliest(fitsAt, cmp.Or(o.fitsAt, now.Add(max(retryWithin, o.Policy.Interval/4))))
		}
	}
	for _, o := range counted {
		if task.Split || o.holds >= 1 {
			windows += o.holds
		}
	}
	if offPeak := offers[0].Policy.OffPeak; windows < 1 && offPeak != nil && !offPeak.Contains(now) {
		return guard.Defer(offPeak.NextStart(now))
	}
	switch {
	case useful:
		return guard.Defer(fitsAt)
	case len(counted) < len(offers) && (task.Waits || task.Need[guard.UnitRequests] == 1):
		return guard.Directive{Action: guard.ActionVerify} // one that has no figure may hold it
	}
	// No window will ever hold it whole: it can only be sent slowly.
	best := 0.0
	for _, o := range counted {
		best = max(best, o.steadyRate(task, now))
	}
	return guard.Directive{Action: guard.ActionThrottle, MaxPerS: new(guard.PerSecond(best))}
}

// whenNoneMayServe is halt, unless it is an override that keeps a live instance away.
func (s *Service) whenNoneMayServe(now time.Time) guard.Directive {
	var until time.Time
	for _, in := range s.Instances {
		if o := in.Override(now); in.Live && o != nil && o.Routing == guard.Withhold {
			until = timetable.Earliest(until, o.Until)
		}
	}
	if until.IsZero() {
		return guard.Directive{Action: guard.ActionHalt}
	}
	return guard.Defer(until)
}

// steadyRate is how fast a task can be sent without ever using up a quota: in requests a second, or, if it counts none, in its first unit.
func (o *offer) steadyRate(task guard.Task, now time.Time) float64 {
	tasksPerS := math.Inf(1)
	for _, q := range o.QuotasFor(task.Need, nil, now) {
		if n := q.Of(task.Need.Spends(o.Policy.PricePerMillion)); n > 0 {
			tasksPerS = min(tasksPerS, q.Supply(0, now).Rate()*q.PerRequest()*(1-o.ReservePct()/100)/n)
		}
	}
	return tasksPerS * cmp.Or(task.Need[guard.UnitRequests], task.Need[slices.Min(slices.Collect(maps.Keys(task.Need)))])
}
