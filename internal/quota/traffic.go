package quota

import (
	"math"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// Memory is about how long traffic is averaged, and troubleMemory the same for refusals and failures.
	Memory, troubleMemory = 5 * time.Second, 30 * time.Second
	// chance is how many standard deviations a count of requests may be off by chance.
	chance = 3
	// A request is taken to use nominalCost of a unit such as tokens, until traffic shows better. That is the mean of about costMemory requests.
	nominalCost, costMemory = 1000, 500
	// A bucket above nearlyFull has lost refill, so its figures hide how much is used.
	nearlyFull = 0.95
)

// Traffic is what comes to an account.
type Traffic struct {
	// PerS is in requests a second. Unless Exact is set, there may be more.
	PerS  float64
	Exact bool
	// Refused is the part of its recent answers that were refusals which no figure explains, and Failed that of errors.
	Refused, Failed float64
}

// Traffic is the one estimate of an account's traffic: the most that its reports or its fresh figures show.
func (in *Instance) Traffic(now time.Time) Traffic {
	c := &in.Account.calls
	t := Traffic{PerS: c.reported.perS(now)}
	t.Exact = now.Sub(c.reported.at) < Memory
	quotas := in.Account.Measured()
	levels := AllLevels(quotas)
	for _, q := range quotas {
		if q.use.seconds > 0 && q.IsLevel() == levels && in.Fresh(q, now) {
			t.PerS, t.Exact = max(t.PerS, q.use.mean()/q.PerRequest()), t.Exact || q.use.exact
		}
	}
	// One more answer is taken to have been served, so that old trouble fades when nothing comes.
	if kept := fade(now.Sub(c.at), troubleMemory); c.refused+c.failed > 0 {
		t.Refused, t.Failed = c.refused*kept/(c.answers*kept+1), c.failed*kept/(c.answers*kept+1)
	}
	return t
}

func fade(elapsed, memory time.Duration) float64 {
	return math.Exp(-max(0, elapsed.Seconds()) / memory.Seconds())
}

// rate is an amount over some seconds. Both fade with time.
type rate struct{ amount, seconds float64 }

func (r rate) mean() float64 { return r.amount / max(r.seconds, leastStep.Seconds()) }

// after is the rate once an amount has come evenly over more time.
func (r rate) after(amount float64, elapsed, memory time.Duration) rate {
	if elapsed <= 0 {
		return rate{r.amount + amount, r.seconds}
	}
	kept := fade(elapsed, memory)
	seconds := memory.Seconds() * (1 - kept)
	return rate{r.amount*kept + amount*seconds/elapsed.Seconds(), r.seconds*kept + seconds}
}

// meter is a rate of events, the last of which came at some time.
type meter struct {
	rate
	at time.Time
}

func (m *meter) add(n float64, now time.Time) {
	if m.at.IsZero() {
		m.at, m.seconds = now, 1 // the first few events are no flood
	}
	m.rate, m.at = m.after(0, now.Sub(m.at), Memory), timetable.Latest(m.at, now)
	m.amount += n
}

func (m *meter) perS(now time.Time) float64 {
	if m.at.IsZero() {
		return 0
	}
	return m.after(0, now.Sub(m.at), Memory).mean()
}

// Tally is how some requests were answered.
type Tally struct{ Requests, Refused, Failed uint64 }

// calls is what reports and probes have shown of an account's answers.
type calls struct {
	reported meter
	// These are counts that fade, as of some time.
	answers, refused, failed float64
	at                       time.Time
}

func (c *calls) count(t Tally, explained bool, now time.Time) {
	if explained {
		t.Refused = 0
	}
	kept := fade(now.Sub(c.at), troubleMemory)
	c.answers = c.answers*kept + float64(t.Requests)
	c.refused = c.refused*kept + float64(t.Refused)
	c.failed = c.failed*kept + float64(t.Failed)
	c.at = timetable.Latest(c.at, now)
}

// Count takes how some reported requests were answered, and what they used. Their readings must have gone to Read.
func (in *Instance) Count(t Tally, used guard.Amounts, now time.Time) {
	a := in.Account
	in.Pool.reportedAt = timetable.Latest(in.Pool.reportedAt, now)
	a.calls.reported.add(float64(t.Requests), now)
	a.calls.count(t, t.Refused > 0 && in.lacksRoom(now), now)
	for _, c := range a.ledger.counts {
		c.use.cost.add(c.Of(used), float64(t.Requests-t.Refused-t.Failed))
	}
}

// requestsPerS is the requests that are served, as far as reports or a quota of requests show them.
func (a *Account) requestsPerS(now time.Time) float64 {
	perS := a.calls.reported.perS(now)
	for _, q := range a.quotas {
		if q.Unit == guard.UnitRequests {
			perS = max(perS, q.use.mean())
		}
	}
	return perS
}

// use is how fast a quota is used, in its own unit, by its figures.
type use struct {
	rate
	// exact is false if the last step showed only a part of the use.
	exact bool
	cost  cost
}

// cost is how much of a quota some recent requests have used.
type cost struct{ amount, requests float64 }

func (c *cost) add(amount, requests float64) {
	if amount > 0 && requests > 0 {
		kept := math.Exp(-requests / costMemory)
		*c = cost{c.amount*kept + amount, c.requests*kept + requests}
	}
}

// PerRequest is how much of the quota one request uses.
func (q *Quota) PerRequest() float64 {
	switch c := q.use.cost; {
	case q.Unit == guard.UnitRequests || q.Unit == "" || q.Unit == guard.UnitConcurrency:
		return 1 // a slot, as if each request took a second
	case q.Unit == guard.UnitUtilization:
		return q.Limit / 100
	case c.amount > 0:
		return c.amount / c.requests
	}
	return min(nominalCost, q.Limit/100)
}

// BurnPerS is how fast the figures fall, net of refill. ok is false until that has been measured.
func (q *Quota) BurnPerS(now time.Time) (perS float64, ok bool) {
	return max(0, q.use.mean()-q.Supply(0, now).RefillPerS*q.PerRequest()), q.use.seconds > 0 && !q.IsLevel()
}

// measure learns from one step of the figures.
func (q *Quota) measure(step limiter.Step, requestsPerS float64) {
	elapsed, windowS := step.To.Sub(step.From), q.gauge.WindowS()
	seconds, used, exact := max(elapsed, leastStep).Seconds(), max(0, q.Limit-q.Remaining), q.Remaining >= min(1, q.PerRequest())
	amount := step.Used
	switch kind := q.gauge.Kind(); {
	case kind == limiter.Level:
		amount = used * seconds
	case step.Used == 0 && q.Remaining >= 1 && kind != limiter.Bucket:
		// A figure that stands still shows no use.
	case kind == limiter.Bucket && q.Remaining > nearlyFull*q.Limit:
		exact = false
	case kind == limiter.Bucket && windowS > 0:
		amount += seconds * q.Limit / windowS
	case kind == limiter.Sliding && windowS > 0:
		amount += used * seconds / windowS // what has come back is the use of a window ago
	case step.OverReset && windowS > 0 && windowS <= 2*seconds:
		// Nearly every step has a reset, so only the use since then can be had.
		amount, exact = used*max(1, seconds/windowS), false
	case step.OverReset, q.Remaining < 1 && step.Used == 0:
		q.use.exact = q.use.exact && exact
		return // the reset, or the refusals, hid the use
	}
	if q.Source == guard.EvidenceProbe && q.Unit == guard.UnitRequests {
		amount-- // the probe's own
	}
	amount = max(0, amount)
	if exact {
		q.use.cost.add(amount, requestsPerS*seconds)
	}
	// The past counts for nothing against a step that chance can't explain.
	each, expected := q.PerRequest(), q.use.mean()*seconds
	if off := math.Abs(amount - expected); !q.IsLevel() && (exact || amount > expected) && off > chance*math.Sqrt(max(amount, expected, each)*each) {
		q.use.rate = rate{}
	}
	q.use.rate, q.use.exact = q.use.after(amount, max(elapsed, leastStep), max(Memory, 2*elapsed)), exact
}
