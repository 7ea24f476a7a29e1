package worlds

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// The trials in this file go beyond a world's scored run: they let it come to rest, or run it again with one thing changed.

// rest lets every timer run out, and then watches for a write.
// There is no rest while a long window refills, or while probes alone can use up a limit that no figure shows.
func (r *run) rest() {
	for i, m := range r.w.pool {
		blind := r.w.probe == spendingProbe && !r.w.showsLimit() && !r.w.hasSlots()
		probesInWindow := r.w.window.Seconds() / r.view[i].Policy.Interval.Seconds()
		if r.w.longWindow() || r.probeInterval(i) > 3*time.Minute || blind && m.limit < 2*probesInWindow {
			return
		}
	}
	r.advance(r.now + r.view[0].Policy.MaxCooldown + 2*time.Minute)
	from, saves := len(r.history), r.subject.Saves()
	r.advance(r.now + 3*time.Minute)
	if i := slices.IndexFunc(r.history[from:], func(m moment) bool { return !m.probe }); i >= 0 {
		m := r.history[from+i]
		r.violate(Restless, fmt.Sprintf("i%d's record was written at %v, as %s and %s", m.instance, m.at.Round(time.Second), m.verdict, m.routing))
	} else if r.subject.Saves() != saves {
		r.violate(Restless, "the counts were stored")
	}
	r.inspect()
}

// withQuestions plays a world again with an onlooker, whose run must be the same as the plain one.
func withQuestions(plain *run, calls []call, newSubject func() Subject) []Violation {
	r := newRun(plain.w, newSubject())
	r.every(r.w.length/200+time.Microsecond, r.w.length, r.question)
	r.play(calls).violations = nil
	same := 0
	for same < min(len(r.history), len(plain.history)) && r.history[same] == plain.history[same] {
		same++
	}
	// The first thing that only one of the runs did.
	first := moment{at: never}
	for _, history := range [][]moment{r.history, plain.history} {
		if same < len(history) && history[same].at < first.at {
			first = history[same]
		}
	}
	// A question may bring a probe forward, and the runs then rightly part.
	if first.at <= r.w.length && !first.probe {
		r.now = first.at
		r.violate(LookingChanged, fmt.Sprintf("only one of the runs published i%d as %s and %s", first.instance, first.verdict, first.routing))
	}
	return r.violations
}

// undisturbed is the world with no outage, restart or budget in usd.
func (w *World) undisturbed() *World {
	calm := *w
	calm.pool, calm.outage, calm.restartAt, calm.crashes, calm.budgetUSD = slices.Clone(w.pool), outage{}, 0, false, 0
	return &calm
}

// withOddReport tells the subject once that an idle instance has nothing left for a day.
// It must then be probed, granted or back in its clients' answers within max_cooldown. Callers that ask have only that instance.
func withOddReport(w *World, d dice, newSubject func() Subject) []Violation {
	w = w.undisturbed()
	w.length, w.pool[0].used = 0, 0
	if w.figures == hidden {
		w.figures = noFigures
	}
	if w.clients == askFirst {
		if w.pool = w.pool[:1]; w.figures == noFigures {
			w.probe = noProbe // as in drawFigures
		}
	}
	r := newRun(w, newSubject())
	r.start()
	r.advance(brief)
	quota := guard.Quota{Name: w.unit(), Unit: w.unit(), Limit: 1000 * w.cost, Remaining: 5 * w.cost, ResetS: new(day.Seconds())}
	odd := oneOf(d,
		Outcome{Status: http.StatusOK, Reading: success(0, []guard.Quota{quota}).reading},
		Outcome{Status: http.StatusTooManyRequests, Reading: guard.Reading{State: guard.Throttled, ResetS: quota.ResetS}})
	odd.Key, odd.Reading.SentAt = r.view[0].Key, r.clock().Add(-roundTrip)
	r.report(odd)
	r.advance(r.now + time.Second)

	probes, roomy := r.seen[0].probes, true
	for deadline := r.now + r.view[0].Policy.MaxCooldown + 2*long; r.now < deadline; {
		if w.clients == askFirst {
			r.arrive(w.newCall(d, r.now))
		}
		r.advance(r.now + long)
		roomy = r.servers[0].headroom(r.now) > 0.5
		inAnswers := r.routing(0) == guard.Advertise || r.routing(0) == guard.Warn && w.clients != passingOnly
		if r.seen[0].sent > 0 || w.clients != askFirst && (inAnswers || r.seen[0].probes > probes) {
			return nil
		}
	}
	if r.violations = nil; roomy {
		r.violate(Stuck, fmt.Sprintf("i0 is still untried after a %d that spoke of a day", odd.Status))
	}
	return r.violations
}

// Saturation is what callers got of a known quota while they were always asking for more.
type Saturation struct {
	// Served counts the calls that got through, and Due what the quota holds, less its reserve and what probes spent.
	Served, Due float64
}

// Share is Served over Due, at most 1.
func (s Saturation) Share() float64 { return min(1, s.Served/s.Due) }

// saturate keeps some callers waiting at all times. It gives nil if too little is due for a share to mean anything.
func saturate(w *World, d dice, newSubject func() Subject, trace io.Writer) (*Saturation, []Violation) {
	w = w.undisturbed()
	w.wait = 20 * time.Second
	// A quota that only reports tell of is not known until the first call has ended.
	var known time.Duration
	if w.probe == noProbe && w.figures == byReport && !w.longWindow() {
		known = 3*w.call/2 + time.Second
	}
	reserve, span, due := guard.DefaultPolicy().MinHeadroomPct/100, w.length, 0.0
	if !w.longWindow() {
		span = max(3*w.window, min(w.length, seconds(w.length.Seconds()*w.load)).Truncate(w.window))
	}
	w.length = span
	for _, m := range w.pool {
		if w.longWindow() {
			// When a window resets can't always be known, so no more than one window's worth is due.
			due += float64(int(min(w.supply(m, reserve), m.limit*(1-reserve)/w.cost)))
		} else {
			due += w.supply(m, reserve)
		}
	}
	w.length = known + span

	r := newRun(w, newSubject())
	r.trace = trace
	r.traceLine("again, with greedy callers")
	again := func() {
		if r.now < w.length && r.tally.Calls < 10*maxCalls {
			r.arrive(w.newCall(d, r.now))
		}
	}
	r.onAnswer = func(granted bool) {
		if granted {
			r.after(time.Millisecond, again)
		} else {
			r.after(250*time.Millisecond, again)
		}
	}
	served := func() (n float64) {
		for _, s := range r.seen {
			n += float64(s.sent - s.failed)
		}
		return n
	}
	r.start()
	for range clientCount {
		r.after(time.Millisecond, again)
	}
	r.advance(known)
	before := served()
	r.advance(w.length)
	if due -= r.tally.ProbesSpent; due < 20 {
		return nil, r.violations
	}
	return &Saturation{Served: served() - before, Due: due}, r.violations
}
