package worlds

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/capsync/capsync/guard"
)

// Result is the judgement of one world. Its figures are in points: hundredths of all the world's calls.
type Result struct {
	World *World
	// With is the run with capsync. Twin has plain liveness, in which a standby is an instance like any other.
	With, Twin Tally
	// HeldBack is how many more failures the config itself asks for: those that the twin
	// would have without its standby, and those of callers that only the reserve could have served.
	HeldBack float64
	// Saturation is nil unless the callers ask, and the quota is known.
	Saturation *Saturation
	Violations []Violation
}

// Scored is false where callers ask under a budget, to which the promise to be no worse gives way.
func (r Result) Scored() bool { return r.World.clients != askFirst || !r.World.hasBudget() }

func (r Result) points(calls float64) float64 { return 100 * calls / float64(max(1, r.Twin.Calls)) }

// Gain is how much less the world failed than its twin.
func (r Result) Gain() float64 { return r.points(float64(r.Twin.Failed - r.With.Failed)) }

// Excess is how much more it failed, beyond 0.3 points or three standard errors, and what probes spent.
func (r Result) Excess() float64 {
	// The error is that of the difference between two proportions, pooled.
	failed := float64(r.With.Failed + r.Twin.Failed)
	chance := max(0.3, r.points(3*math.Sqrt(failed*(1-r.points(failed)/200))))
	return -r.Gain() - chance - r.points(r.With.ProbesSpent)
}

// Unasked is the Excess that the config did not ask for.
func (r Result) Unasked() float64 { return r.Excess() - r.points(r.HeldBack) }

// Seeds gives the seeds from one to another, both included.
func Seeds(from, to uint64) (seeds []uint64) {
	for seed := from; seed <= to; seed++ {
		seeds = append(seeds, seed)
	}
	return seeds
}

// Run judges the worlds of some seeds, on all cores. Each run of a world gets a new subject.
func Run(seeds []uint64, newSubject func() Subject) Report {
	results := make(Report, len(seeds))
	var taken atomic.Int64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(seeds); i = int(taken.Add(1)) - 1 {
				results[i] = judge(Draw(seeds[i]), newSubject, nil)
			}
		})
	}
	workers.Wait()
	return results
}

func judge(w *World, newSubject func() Subject, trace io.Writer) (result Result) {
	calls := w.arrivals()
	result = Result{World: w, Twin: newRun(w, nil).play(calls).tally}
	result.With = Tally{Calls: len(calls), Failed: len(calls)} // unless the subject gets through them
	defer func() {
		// One world that breaks the subject must not hide the rest. Its trace shows the stack.
		if trace != nil {
			return
		}
		if cause := recover(); cause != nil {
			result.Violations = append(result.Violations, Violation{Seed: w.Seed, Check: Crashed, Detail: fmt.Sprint(cause)})
		}
	}()

	r := newRun(w, newSubject())
	r.trace = trace
	result.With = r.play(calls).tally
	result.HeldBack = heldBack(result, calls)
	r.checkCharges()

	d := newDice(w.Seed, trialStream)
	rests, asks, odd := d.chance(0.2), d.chance(0.15), d.chance(0.3)
	if rests {
		r.rest()
	}
	found := r.violations
	if asks {
		found = append(found, withQuestions(r, calls, newSubject)...)
	}
	if odd && w.reports && !w.hasBudget() {
		found = append(found, withOddReport(w, d, newSubject)...)
	}
	if w.clients == askFirst && w.knownRate() {
		var more []Violation
		result.Saturation, more = saturate(w, d, newSubject, trace)
		for _, v := range more {
			if !slices.ContainsFunc(found, func(had Violation) bool { return had.Check == v.Check }) {
				v.Detail += ", with greedy callers"
				found = append(found, v)
			}
		}
	}
	result.Violations = found
	return result
}

// heldBack is the Result's HeldBack.
func heldBack(result Result, calls []call) (failures float64) {
	w := result.World
	if w.clients == askFirst && w.knownLimit() {
		keep := guard.DefaultPolicy().MinHeadroomPct / 100
		for _, m := range w.pool {
			if w.limiter == bucket || w.limiter == nginx {
				failures += keep * w.newLimiter(m).size() / w.cost // a bucket's reserve is kept only once
			} else {
				failures += w.supply(m, 0) - w.supply(m, keep)
			}
		}
		return min(failures, float64(result.With.TurnedAway))
	}
	// Callers that ask get the standby when the others are known to be full. For the rest it may rightly stay idle.
	if w.hasStandby() {
		twin := newRun(w, nil)
		twin.withoutStandby = true
		failures = float64(max(0, twin.play(calls).tally.Failed-result.Twin.Failed))
	}
	return failures
}
