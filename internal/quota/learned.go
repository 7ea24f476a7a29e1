package quota

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// Grants start at under of a learned rate. They reach all of it after patience requests, and then rise steeply.
	under, steepness = 0.95, 6
	// patience grows from leastPatience to mostPatience as refusals bear the rate out.
	leastPatience, mostPatience = 40, 400
	// A rate is forgotten once its instance has served outgrown times as much.
	outgrown = 8
	// One bout of refusals lowers a rate to no less than mostDrop of it. More takes two, so an outage teaches nothing.
	mostDrop = 0.95
	// A bout that outlasts longestBout is an outage, or the end of a window too long to be worth a pace.
	longestBout = 90 * time.Second
	// Traffic that keeps within a rate, but uses half of it, counts as one pressed request in each feelEvery.
	feelEvery = 15 * time.Second
)

// Learned is the limit that refusals have shown of some quotas, where no figure explains them: a rate, or a number
// of calls at once. It changes only with the traffic, and never with time. A nil one knows no limit.
type Learned struct {
	history
	backlog
	slots
	slowdown

	// perS is 0 while no rate is known. Since the last refusal, pressed requests would have gone faster.
	perS, pressed, patience float64
	// credit is how many requests may go at once, as of creditAt.
	credit   float64
	creditAt time.Time
	// The last bout of refusals began at a pace, and has set a bound. The one before set boundBefore. Each is infinite for none.
	pace, bound, boundBefore float64
	// borneOut is true if that bout came only once the pace had been raised.
	borneOut bool
	// tokens is what the grants have lately asked for.
	tokens cost
}

// Call is a grant as a learned limit has it. It is zero for a call that had none.
type Call struct {
	// atOnce is how many calls were open once it was granted, and size how many usual requests it counts as.
	atOnce int
	size   float64
}

// size is how many usual requests a need counts as. Where nothing tells of the instance's tokens, those are the likelier limit.
func (in *Instance) size(need guard.Amounts) float64 {
	l, tokens := in.Account.Learned(), need[guard.UnitTokens]
	var buffer [4]*Quota
	if l == nil || l.tokens.amount == 0 || tokens == 0 || slices.ContainsFunc(in.Quotas(buffer[:0], time.Time{}), func(q *Quota) bool { return guard.IsTokens(q.Unit) }) {
		return max(1, need[guard.UnitRequests])
	}
	// In sixteenths, which add up exactly.
	return math.Ceil(16*min(tokens*l.tokens.requests/l.tokens.amount, pacedSample)) / 16
}

// LearnedFitsAt is when a need, as guard.Amounts.Spends gives it, keeps within the learned limit. It is zero if an open call must end first.
// One that is overdue may be part of any burst, so long as the rate has not been used up since the last refusal.
func (in *Instance) LearnedFitsAt(need guard.Amounts, overdue bool, now time.Time) time.Time {
	l := in.Account.Learned()
	if l == nil {
		return now
	}
	switch since := l.last.served - l.servedAtRefusal; {
	case !l.admits(in.Open(), since):
		return time.Time{}
	case l.perS == 0, overdue && since+1 <= under*l.perS*now.Sub(l.refusedAt).Seconds():
		return now
	}
	const rounding = 1e-6
	n := min(in.size(need), pacedSample)
	return now.Add(limiter.Seconds(max(0, n-rounding-l.creditBy(n, now)) / (l.perS * l.factor())))
}

// granted has a need learned from, which callers have waited for since some time.
func (in *Instance) granted(need guard.Amounts, wantedAt, now time.Time) Call {
	c, l := Call{in.Open(), in.size(need)}, in.Account.ledger.learner()
	l.tokens.add(need[guard.UnitTokens], max(1, need[guard.UnitRequests]))
	l.send(c.size, wantedAt, now)
	return c
}

// Learned is shared by all the accounts of the same quotas.
func (a *Account) Learned() *Learned { return a.ledger.learned }

func (l *ledger) learner() *Learned {
	if l.learned == nil {
		l.learned = &Learned{bound: math.Inf(1)}
	}
	return l.learned
}

// PerS is the rate that the instance bears, and 0 if none is known.
func (l *Learned) PerS() float64 {
	if l == nil {
		return 0
	}
	return l.perS * max(1, l.factor())
}

// factor is the part of the rate at which grants are paced.
func (l *Learned) factor() float64 {
	return under + (1-under)*math.Pow(l.pressed/max(1, l.patience), steepness)
}

// creditBy is what has been saved up by some time, for n requests. The longer it has not refused, the larger a burst the instance is trusted with.
func (l *Learned) creditBy(n float64, now time.Time) float64 {
	most := n + (1-under)*l.perS*now.Sub(l.refusedAt).Seconds()
	return min(most, l.credit+l.perS*l.factor()*max(0, now.Sub(l.creditAt).Seconds()))
}

// send takes requests that were granted, or served without a grant. They have been wanted since some time.
func (l *Learned) send(n float64, wantedAt, now time.Time) {
	if l.perS == 0 {
		l.add(n, wantedAt, now)
		return
	}
	// Soon after a refusal, a gap of a few requests' time is no lull, whether or not anybody waited.
	busyAt := wantedAt
	if l.last.served-l.servedAtRefusal < unpacedSample {
		busyAt = timetable.Earliest(wantedAt, now.Add(-limiter.Seconds(5/l.perS)))
	}
	l.add(n, busyAt, now)
	elapsed := now.Sub(l.creditAt)
	l.credit, l.creditAt = l.creditBy(n, now)-n, now
	switch {
	case wantedAt.Before(now) && l.credit < 1:
		l.pressed += max(n, min(elapsed, now.Sub(wantedAt)).Seconds()) // or a rate that is far too low would take hours to outgrow
	case l.credit < -pacedSample:
		l.pressed += n // traffic that nobody holds back is uneven, so only a lasting excess counts
	case l.last.served-l.servedAtRefusal >= l.perS*now.Sub(l.refusedAt).Seconds()/2:
		l.pressed += elapsed.Seconds() / feelEvery.Seconds()
	}
	if l.credit = max(l.credit, -pacedSample); l.factor() > outgrown {
		l.forgetRate()
	}
}

func (l *Learned) forgetRate() { l.perS, l.bound = 0, math.Inf(1) }

func (l *Learned) refuse(o outcome, c Call, now time.Time) {
	underWay, lasted := o.sentAt.Before(l.refusedAt), l.refusedAt.Sub(l.refusedSince)
	first := l.endRun(c.size, o, now)
	if first {
		// Refusals that come by chance are over at the next try.
		l.beginBout(c.size > 0 && lasted < RefusedWithin/4)
	}
	if l.credit, l.creditAt = 0, now; o.explained {
		return
	}
	if l.slots.refuse(c.atOnce, underWay, first); l.rests(l.last.served) || l.Slots() > 0 {
		l.forgetRate()
		return
	}
	bound, tells := l.mostPerS()
	if !tells && l.perS == 0 {
		return
	}
	blocked := l.until.Sub(l.refusedSince)
	switch {
	case blocked > longestBout:
		l.bound = math.Inf(1)
	case l.borneOut:
		l.bound = bound
	default:
		// The busy rate is right for a bucket, but a window may have had room while the callers were held back.
		l.bound = min(bound, math.Pow(l.busyPerS(), 0.75)*math.Pow(bound, 0.25))
	}
	l.perS = min(l.pace, max(l.bound, min(l.boundBefore, mostDrop*l.pace)))
	if l.perS < l.pace/outgrown {
		l.patience = leastPatience // it is a new guess
	}
	switch {
	case math.IsInf(l.perS, 1):
		l.perS = 0
	case !math.IsInf(l.bound, 1):
		// What it had no time to serve is a part of one window, and a rise must be slow against that.
		l.patience = max(l.patience, 4*l.bound*blocked.Seconds())
	}
}

// beginBout takes the first refusal after some successes.
func (l *Learned) beginBout(byChance bool) {
	factor := l.factor()
	l.perS, l.borneOut = l.PerS(), l.perS > 0 && l.pressed >= l.patience/2
	l.pace, l.boundBefore, l.bound = cmp.Or(l.perS, math.Inf(1)), l.bound, math.Inf(1)
	switch {
	case l.borneOut:
		l.patience = max(min(4*l.patience, mostPatience), l.patience/2)
		if factor > 1.6 { // so far above the rate, the new one is only rough
			l.patience = min(l.patience, mostPatience/2)
		}
		if l.pressed >= unpacedSample {
			l.steps = 0
		}
	case byChance && l.pressed >= 1:
		l.step(min(l.pace, l.boundBefore), l.last.served)
	}
	l.pressed = 0
}

// Figure is the limit as a record shows it, with a rate of at most mostPerS, beside some traffic and some open calls.
func (l *Learned) Figure(mostPerS, perS float64, open int) (q guard.Quota, known bool) {
	q = guard.Quota{Name: "learned", Evidence: guard.EvidenceLearned}
	switch windowS := time.Minute.Seconds(); {
	case l == nil:
	case l.Slots() > 0:
		q.Unit, q.Limit, q.Remaining = guard.UnitConcurrency, float64(l.Slots()), float64(max(0, l.Slots()-open))
	case l.perS > 0:
		q.Unit, q.WindowS, q.Limit = guard.UnitRequests, &windowS, max(1, math.Round(min(l.PerS(), mostPerS)*windowS))
		q.Remaining = max(0, q.Limit-math.Round(perS*windowS))
	}
	return q, q.Limit > 0
}
