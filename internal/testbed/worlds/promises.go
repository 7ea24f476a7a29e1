package worlds

import (
	"fmt"
	"time"

	"github.com/capsync/capsync/guard"
)

// Check names a way to break a promise, after the promise's number. Promise 5 is the score.
type Check string

// The checks.
const (
	Crashed        Check = "0 (the core panics or never settles)"
	NoEvidence     Check = "1 (verified without fresh evidence of enough headroom)"
	StayedIn       Check = "2 (stayed in where leaving would help)"
	Emptied        Check = "3 (all withheld)"
	NonePassing    Check = "3 (none passing while one can serve)"
	WeightRaised   Check = "4 (a weight above the owner's)"
	WeightLost     Check = "4 (warn took a sound instance's weight)"
	CanaryAlone    Check = "4 (a canary carries the pool)"
	Restless       Check = "6 (a write at rest)"
	TooManyProbes  Check = "7 (probes beyond their interval or budget)"
	LookingChanged Check = "7 (a question changed a record)"
	GrantedTwice   Check = "8 (granted more than the limit)"
	Overcharged    Check = "8 (charged for what was not billed)"
	RoomierKeptOut Check = "9 (kept out while one with less room serves)"
	Stuck          Check = "10 (not tried again after one odd report)"
)

const (
	// reportsLast is how long reports and counts are evidence.
	reportsLast = 15 * time.Second
	// A fault in routing counts once it has lasted for brief. A forecast may outrank the figures until long.
	brief, long = 5 * time.Second, 15 * time.Second
	// hastened is how many times more often than their interval probes may come, as when a leave is near.
	hastened = 4
)

// inspect is the judge's look at the records, once a second.
func (r *run) inspect() {
	for i, in := range r.view {
		if live, ok := r.subject.Record(in.Key, r.clock()); ok {
			r.checkVerified(i, &live)
			r.checkWeight(i, &live)
			r.seen[i].liveWeight = live.Weight
		}
		if in.Record != nil {
			r.checkVerified(i, in.Record)
		}
		if r.w.clients != askFirst {
			r.checkLeaves(i)
			r.checkPassing(i)
			r.checkWeightsMean(i)
			r.checkFollowsFigures(i)
		}
	}
	r.traceSecond()
}

// probeInterval is the policy's, as the budget stretches it. A core that is not told the window may guess a longer one.
func (r *run) probeInterval(i int) time.Duration {
	p, s := r.view[i].Policy, r.servers[i]
	if r.w.probe != spendingProbe || s.shown == nil || r.w.cost > 1 {
		return p.Interval
	}
	window := s.shownWindow
	if !r.w.statesWindow || r.w.limiter == nginx {
		window = 2 * max(window, time.Minute)
	}
	return max(p.Interval, seconds(window.Seconds()/(s.shown.size()*p.MaxQuotaPct/100)))
}

func (r *run) checkVerified(i int, record *guard.Record) {
	if record.Verdict != guard.CapacityVerified {
		return
	}
	lasts := 3 * r.probeInterval(i)
	if r.w.reports {
		lasts = max(lasts, reportsLast)
	}
	// Counts are evidence for as long as the service's reports keep coming.
	counted := len(r.view[i].Policy.Quotas) > 0 && r.now-r.reportedAt <= reportsLast+time.Second
	switch {
	case record.HeadroomPct == nil || *record.HeadroomPct < record.ThresholdPct:
		r.violate(NoEvidence, fmt.Sprintf("i%d has no headroom of %g%% in its record", i, record.ThresholdPct))
	case !counted && r.now-r.seen[i].enoughAt > lasts+time.Second:
		r.violate(NoEvidence, fmt.Sprintf("i%d has shown no figure with enough headroom for %v", i, lasts))
	}
}

// shows gives the figure of an instance, if the subject has had a true one within the last few seconds.
func (r *run) shows(i int) (guard.Quota, bool) {
	return r.seen[i].figure, r.w.showsLimit() && r.now-r.seen[i].figureAt <= brief && !r.w.outage.covers(i, r.now)
}

// checkLeaves holds only where leaving clearly helps: the instance is nearly spent and will be for a while,
// and most of the pool is at least half free and could take twice the traffic.
func (r *run) checkLeaves(i int) {
	s := r.servers[i]
	figure, fresh := r.shows(i)
	helps := fresh && !r.w.hasSlots() && r.routing(i) == guard.Advertise && figure.HeadroomPct() < 5 && s.headroom(r.now) < 0.05
	if record := r.view[i].Record; record != nil && record.Weight < record.FullWeight/4 {
		helps = false // it has all but left, by its weight
	}
	if helps {
		out := s.binding.until(max(r.w.cost, s.binding.size()/20), r.now)
		var room, weight, allWeight float64
		roomy := 0
		for j, m := range r.w.pool {
			allWeight += float64(m.weight)
			if other, fresh := r.shows(j); fresh && !m.standby && other.HeadroomPct() >= 50 && r.servers[j].headroom(r.now) >= 0.5 {
				roomy++
				room += r.servers[j].binding.left(r.now) / r.w.cost
				weight += float64(m.weight)
			}
		}
		traffic := r.w.calls() * out.Seconds() / r.w.length.Seconds()
		helps = out > r.w.lag+brief && 2*roomy >= len(r.w.pool) && 2*weight >= allWeight && room >= 2*traffic
	}
	if r.lasting(StayedIn, i, helps, brief) {
		r.violate(StayedIn, fmt.Sprintf("i%d is advertised at %.0f%%", i, figure.HeadroomPct()))
	}
}

// weightOf is the share of the registered weight that has some routing. A standby counts as much as any other.
func (r *run) weightOf(routing guard.Routing) float64 {
	part, all := 0, 0
	for i, m := range r.w.pool {
		all += m.weight
		if r.routing(i) == routing {
			part += m.weight
		}
	}
	return float64(part) / float64(all)
}

func (r *run) checkNotEmpty() {
	if r.weightOf(guard.Withhold) == 1 {
		r.violate(Emptied, "every instance is withheld")
	}
}

func (r *run) checkPassing(i int) {
	if r.lasting(NonePassing, i, r.weightOf(guard.Advertise) == 0 && r.servers[i].canServe(r.now), brief) {
		r.violate(NonePassing, fmt.Sprintf("i%d could have served for %v", i, brief))
	}
}

func (r *run) checkWeight(i int, record *guard.Record) {
	if record.Weight > 0 && !r.w.setsWeights || !r.w.evenWeights() && record.Weight > record.FullWeight*(1+tiny) {
		r.violate(WeightRaised, fmt.Sprintf("i%d has a weight of %g, of a full %g", i, record.Weight, record.FullWeight))
	}
}

func (r *run) checkWeightsMean(i int) {
	record, last := r.view[i].Record, len(r.w.pool)-1
	if record == nil || r.w.evenWeights() {
		return
	}
	heavyAndAble := r.w.pool[i].weight > 1 && r.servers[i].canServe(r.now)
	if r.lasting(WeightLost, i, heavyAndAble && record.Routing == guard.Warn && record.Verdict != guard.InsufficientHeadroom, brief) {
		r.violate(WeightLost, fmt.Sprintf("i%d has warn, for %s", i, record.Reason))
	}
	alone := r.w.pool[last].canary
	for j := range last {
		alone = alone && r.routing(j) == guard.Withhold
	}
	if r.lasting(CanaryAlone, i, heavyAndAble && alone, brief) {
		r.violate(CanaryAlone, fmt.Sprintf("i%d is withheld, and could serve", i))
	}
}

func (r *run) checkProbes(i int) {
	p, s, seen := r.view[i].Policy, r.servers[i], r.seen[i]
	// A core needs a few probes to learn of a quota, and again after a restart.
	const learning = 6
	if most := learning + hastened*r.now.Seconds()/p.Interval.Seconds(); float64(seen.probes) > most {
		r.violate(TooManyProbes, fmt.Sprintf("i%d has had %d probes, at an interval of %v", i, seen.probes, p.Interval))
	}
	// No budget can be kept to in a window of which the figures say nothing.
	if s.shown == nil || r.w.cost > 1 || r.w.limiter == nginx || !r.w.statesWindow && r.w.reset == noReset {
		return
	}
	if most := learning + s.shown.size()*p.MaxQuotaPct/100*(1+r.now.Seconds()/s.shownWindow.Seconds()); float64(seen.paidProbes) > most {
		r.violate(TooManyProbes, fmt.Sprintf("probes have spent %d of i%d's quota, of a budget of %.0f", seen.paidProbes, i, most))
	}
}

func (r *run) checkGrantedOnce(i int) {
	if spent := r.billedUSD + r.openUSD; r.w.budgetUSD > 0 && spent > r.w.budgetUSD+tiny {
		r.violate(GrantedTwice, fmt.Sprintf("$%.3f is billed or granted, of $%.2f", spent, r.w.budgetUSD))
	}
	// Only requests, since a refused call gives its tokens back.
	if r.w.figures == declared && r.w.cost == 1 && r.seen[i].grantable.left(r.now) < -1 {
		r.violate(GrantedTwice, fmt.Sprintf("i%d has had more grants than its declared rate allows", i))
	}
}

// checkCharges is for when every call has been reported. A crash may forfeit what was stored ahead.
func (r *run) checkCharges() {
	if r.w.budgetUSD == 0 || r.w.crashes {
		return
	}
	record, _ := r.subject.Record(r.view[0].Key, r.clock())
	for _, q := range record.Quotas {
		if charged, most := q.Limit-q.Remaining, r.billedUSD+r.doubtfulUSD; q.Unit == unitUSD && charged > most+priceUSD {
			r.violate(Overcharged, fmt.Sprintf("$%.3f is charged, and at most $%.3f was billed", charged, most))
		}
	}
}

// checkFollowsFigures needs the figures and the truth to agree, by a clear margin, that the one kept out has more room.
func (r *run) checkFollowsFigures(i int) {
	record, tighter := r.view[i].Record, -1
	figure, fresh := r.shows(i)
	if fresh && record != nil && record.Routing == guard.Withhold && record.Reason != guard.ReasonStandbyIdle {
		for j, s := range r.servers {
			other, fresh := r.shows(j)
			shown := figure.HeadroomPct() >= other.HeadroomPct()+10 && figure.Remaining > other.Remaining
			truly := r.servers[i].headroom(r.now) > s.headroom(r.now) && r.servers[i].binding.left(r.now) > s.binding.left(r.now)
			if fresh && shown && truly && r.routing(j) != guard.Withhold {
				tighter = j
			}
		}
	}
	if r.lasting(RoomierKeptOut, i, tighter >= 0, long) {
		r.violate(RoomierKeptOut, fmt.Sprintf("i%d is withheld at %.0f%%, for %s, while i%d serves at %.0f%%",
			i, figure.HeadroomPct(), record.Reason, tighter, r.seen[tighter].figure.HeadroomPct()))
	}
}
