// Package schedule says when to probe each account, and whom to ask: often enough to
// keep its figures fresh, and never beyond the share of its quota that probes may spend. It has no I/O or clock.
package schedule

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// soonest is how many times more often than its interval an account may be probed.
	soonest = 4
	// pastReset keeps a probe from arriving just before the reset that it is meant to see.
	pastReset = 20 * time.Millisecond
	// longestInterval bounds what one absurd reset can do to the schedule.
	longestInterval = 24 * time.Hour
)

// Plan says when an account may and should be probed.
type Plan struct {
	// Next is when the next probe is due, and Earliest the soonest that the budget allows one. Both are zero before the first.
	Next, Earliest time.Time
	// Interval is the steady time between probes. It is Stretched when the budget made it longer than the policy's.
	Interval  time.Duration
	Stretched bool
	// SpendsQuota is true when a probe counts against a request quota.
	SpendsQuota bool
	// Outdated is when the last reading stops being good enough to grant on.
	Outdated time.Time
}

// Pacer plans the probes of one account.
type Pacer struct {
	Account *quota.Account
	// Asked is the instance to probe, nil if none is live and has a probe.
	Asked *quota.Instance
	// passedOver holds the sharers that had nothing to say of the quota, and until when they are left alone.
	passedOver map[*quota.Instance]time.Time

	probedAt time.Time
	budgets  []budget
	// debt is how many probes the budget has yet to pay off, at paidPerS.
	debt, paidPerS float64

	// These hold until the next probe, and are zero where there is none.
	// wantedAt is an early probe, restUntil puts off all, and giveUpAt beats even the budget.
	wantedAt, outdatedAt, restUntil, giveUpAt time.Time
	// spentAt is the time of the last Spent.
	spentAt time.Time
	// needlessUntil is how long the last report stands in for a probe.
	needlessUntil time.Time
	// read names the quotas that the last probe read.
	read []string
}

// budget is a request quota as the probes last saw it.
type budget struct {
	name                      string
	limit, remaining, windowS float64
	// falls counts the probes in a row that found a new figure and no reset, since fallsFrom.
	falls     int
	fallsFrom time.Time
}

// allowance is how many probes a window may hold.
func (b budget) allowance(p *guard.Policy) float64 { return b.limit * p.MaxQuotaPct / 100 }

func (pc *Pacer) policy() *guard.Policy { return cmp.Or(pc.Asked, pc.Account.Instances[0]).Policy }

// Choose follows a change among the account's instances. It stays with one until that gives no figure.
func (pc *Pacer) Choose() {
	askable := func(in *quota.Instance) bool { return in.Account == pc.Account && in.Live && !in.Policy.NoProbe }
	if pc.Asked != nil && !askable(pc.Asked) {
		pc.Asked = nil
	}
	for in := range pc.passedOver {
		if in.Account != pc.Account {
			delete(pc.passedOver, in)
		}
	}
	for _, in := range pc.Account.Instances {
		if askable(in) && (pc.Asked == nil || pc.askedBefore(in, pc.Asked)) {
			pc.Asked = in
		}
	}
	pc.Account.SetPace(pc.interval(), pc.restUntil)
}

// askedBefore puts our own instances before another daemon's, whose address may not be the same from here.
func (pc *Pacer) askedBefore(in, other *quota.Instance) bool {
	switch {
	case !pc.passedOver[in].Equal(pc.passedOver[other]):
		return pc.passedOver[in].Before(pc.passedOver[other])
	case in.Owned != other.Owned:
		return in.Owned
	}
	return in.Policy.Interval < other.Policy.Interval
}

// ProbedAt is the time of the last probe.
func (pc *Pacer) ProbedAt() time.Time { return pc.probedAt }

// Probed books a probe of one instance, once the account has its reading.
func (pc *Pacer) Probed(in *quota.Instance, r guard.Reading) {
	// What was owed is paid off at the rate that held when it was booked.
	debt := 0.0
	if !math.IsInf(pc.paidPerS, 1) {
		debt = max(0, pc.debt-r.At.Sub(pc.probedAt).Seconds()*pc.paidPerS)
	}
	pc.budgets, pc.probedAt = pc.nextBudgets(r.At), r.At
	perS, early := pc.afford()
	pc.debt, pc.paidPerS = min(debt, early+1)+1, perS
	// What was spent while the probe was under way is not in its figures.
	if !pc.outdatedAt.After(r.Sent()) || pc.outdatedAt.After(r.At) {
		pc.outdatedAt = time.Time{}
	}
	if pc.spentAt.After(r.Sent()) {
		pc.Outdate(pc.spentAt)
	}
	pc.wantedAt, pc.restUntil, pc.giveUpAt, pc.needlessUntil = time.Time{}, time.Time{}, time.Time{}, time.Time{}
	if r.State == guard.Measured {
		pc.read = pc.read[:0]
		for _, q := range r.Quotas {
			pc.read = append(pc.read, q.Name)
		}
	}
	delete(pc.passedOver, in)
	if len(pc.Account.Instances) > 1 && (r.State == guard.Unknown || in.Unavailable(r.At)) {
		pc.passOver(in, r)
	} else {
		pc.rest(r)
	}
	pc.Account.SetPace(pc.interval(), pc.restUntil)
}

// passOver has another sharer asked, and soon.
func (pc *Pacer) passOver(in *quota.Instance, r guard.Reading) {
	if pc.passedOver == nil {
		pc.passedOver = map[*quota.Instance]time.Time{}
	}
	pc.passedOver[in] = r.At
	if r.ResetS != nil {
		pc.passedOver[in] = r.At.Add(min(limiter.Seconds(*r.ResetS), in.Policy.Cooldown()))
	}
	if pc.Choose(); pc.Asked != nil && pc.passedOver[pc.Asked].IsZero() {
		pc.Want(r.At)
	}
}

// rest spares an account that has nothing left any probe before its reset.
func (pc *Pacer) rest(r guard.Reading) {
	var reset time.Time
	if s := r.Reset(); s != nil && *s > 0 {
		reset = r.At.Add(limiter.Seconds(*s))
	}
	gradual := false
	if i := guard.Binding(r.Quotas); r.State == guard.Measured && i >= 0 {
		at := slices.IndexFunc(pc.Account.Measured(), func(q *quota.Quota) bool { return q.Name == r.Quotas[i].Name })
		reset, gradual = pc.Account.Measured()[at].Reset(), pc.Account.Measured()[at].Gradual()
	}
	if h := r.HeadroomPct(); h != nil && *h == 0 {
		// A refused probe spends nothing, so not even the budget keeps the next one away for longer.
		pc.giveUpAt = r.At.Add(pc.policy().Cooldown())
		if reset.After(r.At) && !gradual {
			pc.restUntil = timetable.Earliest(reset.Add(pastReset), pc.giveUpAt)
		}
	}
	if reset.After(r.At) {
		pc.Outdate(reset)
	}
}

// nextBudgets takes the budget from the request quotas as they now stand.
func (pc *Pacer) nextBudgets(at time.Time) (budgets []budget) {
	for _, q := range pc.Account.Measured() {
		if q.Unit != guard.UnitRequests {
			continue
		}
		likely, possible := q.WindowsS()
		b := budget{name: q.Name, limit: q.Limit, remaining: q.Remaining, windowS: likely, fallsFrom: at}
		if i := slices.IndexFunc(pc.budgets, func(old budget) bool { return old.name == b.name && old.limit == b.limit }); i >= 0 {
			if old := pc.budgets[i]; !q.HeldAt.Equal(at) || b.remaining == old.remaining {
				b.falls, b.fallsFrom = old.falls, old.fallsFrom
			} else if !limiter.Restores(old.remaining, b.remaining, b.limit) {
				b.falls, b.fallsFrom = old.falls+1, old.fallsFrom
			}
		}
		// Once half of the allowance is gone with no reset seen, the other half must last.
		switch longest := 2 * max(limiter.AssumedWindow, at.Sub(b.fallsFrom)).Seconds(); {
		case q.WindowShown():
		case q.ResetS == nil && b.windowS > 0:
			b.windowS = min(b.windowS, longest) // a refill is timed net of use, so it looks slower than it is
		case float64(b.falls) <= b.allowance(pc.policy())/2:
		case b.windowS == 0:
			b.windowS = longest
		default:
			b.windowS = max(b.windowS, min(possible, 2*at.Sub(b.fallsFrom).Seconds()))
		}
		budgets = append(budgets, b)
	}
	return budgets
}

// Reported puts off the next probe, if a report has every figure that it would read.
func (pc *Pacer) Reported(r guard.Reading) {
	for _, name := range pc.read {
		if !slices.ContainsFunc(r.Quotas, func(q guard.Quota) bool { return q.Name == name }) {
			return
		}
	}
	if r.State == guard.Measured {
		pc.needlessUntil = timetable.Latest(pc.needlessUntil, r.Sent().Add(pc.interval()))
	}
}

// afford is the probes a second that every quota affords, and how many may be
// taken early. Together they fit the allowance in any window: what the usual
// interval leaves over is split between the two.
func (pc *Pacer) afford() (perS, early float64) {
	p := pc.policy()
	perS, early = math.Inf(1), math.MaxInt32
	for _, b := range pc.budgets {
		if b.windowS > 0 && p.MaxQuotaPct < 100 {
			spare := max(0, b.allowance(p)-b.windowS/p.Interval.Seconds()) / 2
			perS, early = min(perS, max((b.allowance(p)-spare)/b.windowS, 1/longestInterval.Seconds())), min(early, spare)
		}
	}
	return perS, early
}

func (pc *Pacer) interval() time.Duration {
	perS, _ := pc.afford()
	return max(pc.policy().Interval, limiter.Seconds(1/perS).Round(time.Millisecond))
}

// Want asks for a probe just after some time, if that is before the interval is over. It reports whether that is news.
func (pc *Pacer) Want(at time.Time) bool {
	before := pc.wantedAt
	if !at.IsZero() && !at.Before(pc.probedAt) {
		pc.wantedAt = timetable.Earliest(pc.wantedAt, at.Add(pastReset))
	}
	return !pc.wantedAt.Equal(before)
}

// OutdatedAt is the time of the earliest Outdate since the last probe, zero if there has been none.
func (pc *Pacer) OutdatedAt() time.Time { return pc.outdatedAt }

// Outdate notes that the last probe's figures won't do to grant on from some time on.
func (pc *Pacer) Outdate(at time.Time) { pc.outdatedAt = timetable.Earliest(pc.outdatedAt, at) }

// Spent notes that a grant has ended with no figure. Only a probe that is free is brought forward to see what it took.
func (pc *Pacer) Spent(at time.Time) {
	if pc.policy().MaxQuotaPct >= 100 {
		pc.Outdate(at)
		pc.spentAt = at
	}
}

// Plan says when to probe next.
func (pc *Pacer) Plan() Plan {
	p, interval := pc.policy(), pc.interval()
	s := Plan{Interval: interval, Stretched: interval > p.Interval, SpendsQuota: len(pc.budgets) > 0 && p.MaxQuotaPct < 100}
	if pc.probedAt.IsZero() {
		return s
	}
	perS, early := pc.afford()
	gap := max(p.Interval/soonest, limiter.Seconds(max(0, pc.debt-early)/perS))
	s.Earliest, s.Next = pc.probedAt.Add(gap), pc.probedAt.Add(interval)
	s.Outdated = timetable.Earliest(s.Next, pc.outdatedAt)
	if !pc.wantedAt.IsZero() {
		s.Next = timetable.Earliest(s.Next, timetable.Latest(pc.wantedAt, pc.probedAt.Add(interval/soonest)))
	}
	if rest := pc.restUntil; !rest.IsZero() {
		s.Earliest, s.Next, s.Outdated = timetable.Latest(s.Earliest, rest), rest, rest.Add(-pastReset)
	}
	s.Earliest = timetable.Latest(timetable.Earliest(s.Earliest, pc.giveUpAt), pc.passedOver[pc.Asked])
	s.Next = timetable.Latest(timetable.Earliest(s.Next, pc.giveUpAt), s.Earliest)
	s.Next, s.Outdated = timetable.Latest(s.Next, pc.needlessUntil), timetable.Latest(s.Outdated, pc.needlessUntil)
	return s
}
