package worlds

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// longAgo is the time of what has not happened yet.
const longAgo = -1000 * day

// Violation is the first time in a world that a check found a promise broken.
type Violation struct {
	Seed   uint64
	At     time.Duration
	Check  Check
	Detail string
}

func (v Violation) String() string {
	return fmt.Sprintf("seed %d at %v: promise %s: %s", v.Seed, v.At.Round(time.Millisecond), v.Check, v.Detail)
}

// watch is what the judge has seen pass between the world and the subject.
type watch struct {
	seen       []seen
	reportedAt time.Duration
	// billedUSD is what the reports have said, and openUSD the estimates of the grants that have had none.
	// doubtfulUSD is the estimates of calls that had no answer.
	billedUSD, openUSD, doubtfulUSD float64
	// history holds each probe and each published record.
	history []moment
	// since holds when each fault that may yet pass began.
	since      map[fault]time.Duration
	violations []Violation
}

// seen is the part of a watch that is about one instance.
type seen struct {
	// figure is the last that the subject was given, at figureAt. It has nothing left after a refusal.
	figure   guard.Quota
	figureAt time.Duration
	// enoughAt is when it was last given one with enough headroom.
	enoughAt           time.Duration
	probes, paidProbes int
	sent, failed       int
	// These are for the trace.
	tracedSent, tracedFailed int
	liveWeight               float64
	// grantable holds the most that any reading of a declared rate could still grant.
	grantable tokenBucket
}

// moment is a probe, or else the part of a published record that clients act on.
type moment struct {
	at       time.Duration
	instance int
	probe    bool
	verdict  guard.Verdict
	routing  guard.Routing
	weight   float64
}

type fault struct {
	check    Check
	instance int
}

func newWatch(w *World) watch {
	wt := watch{reportedAt: longAgo, since: map[fault]time.Duration{}}
	for _, m := range w.pool {
		// A fixed window may give its limit twice, around its reset.
		grantable := tokenBucket{capacity: 2 * m.limit, tokens: 2 * m.limit, perS: m.limit / w.window.Seconds()}
		if w.limiter != fixed || !w.namesLimiter {
			grantable.capacity = m.limit
		}
		wt.seen = append(wt.seen, seen{figureAt: longAgo, enoughAt: longAgo, grantable: grantable})
	}
	return wt
}

func (r *run) violate(check Check, detail string) {
	if !slices.ContainsFunc(r.violations, func(v Violation) bool { return v.Check == check }) {
		r.violations = append(r.violations, Violation{r.w.Seed, r.now, check, detail})
		r.traceLine("BROKEN promise " + string(check) + ": " + detail)
	}
}

// lasting notes whether a fault holds for instance i now, and reports whether it has held at each look for some time.
func (r *run) lasting(check Check, i int, holds bool, grace time.Duration) bool {
	f := fault{check, i}
	if !holds {
		delete(r.since, f)
		return false
	}
	if _, began := r.since[f]; !began {
		r.since[f] = r.now
	}
	return r.now-r.since[f] >= grace
}

func (r *run) sawRecord(record guard.Record) {
	i := r.indexOf[record.Key()]
	r.history = append(r.history, moment{at: r.now, instance: i, verdict: record.Verdict, routing: record.Routing, weight: record.Weight})
	r.traceRecord(record)
	r.checkVerified(i, &record)
	r.checkWeight(i, &record)
}

func (r *run) sawProbe(i int, answer response) {
	r.history = append(r.history, moment{at: r.now, instance: i, probe: true})
	r.seen[i].probes++
	if r.w.probe == spendingProbe && answer.status == http.StatusOK {
		r.seen[i].paidProbes++
		if r.now <= r.w.length+r.w.wait && !r.w.hasSlots() {
			r.tally.ProbesSpent += 1 / r.w.cost
		}
	}
	r.checkProbes(i)
}

func (r *run) sawReading(i int, reading guard.Reading) {
	s := &r.seen[i]
	switch reading.State {
	case guard.Throttled:
		s.figure, s.figureAt = guard.Quota{Limit: 1}, r.now
	case guard.Measured:
		s.figure, s.figureAt = reading.Quotas[0], r.now
		if s.figure.HeadroomPct() >= r.view[i].Policy.MinHeadroomPct {
			s.enoughAt = r.now
		}
	}
}

func (r *run) sawReport(report Outcome) {
	r.reportedAt = r.now
	r.sawReading(r.indexOf[report.Key], report.Reading)
	r.billedUSD += report.Used[unitUSD]
	if report.Ticket != 0 {
		r.openUSD -= priceUSD
	}
	if report.Status == 0 {
		r.doubtfulUSD += priceUSD
	}
}

func (r *run) sawGrant(i int) {
	r.seen[i].grantable.take(r.w.cost, r.now, 0)
	r.openUSD += priceUSD
	r.checkGrantedOnce(i)
}
