package worlds

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
)

// seedsWhere gives the first n seeds whose worlds are of some kind.
func seedsWhere(n int, keep func(*World) bool) (seeds []uint64) {
	for seed := uint64(1); len(seeds) < n; seed++ {
		if keep(Draw(seed)) {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

func routed(w *World) bool { return w.clients != askFirst }

func TestASubjectThatDoesNothingTiesWithItsTwin(t *testing.T) {
	t.Parallel()
	report := Run(Seeds(1, 150), fake{}.maker())
	failed := 0
	for _, r := range report {
		if failed += r.Twin.Failed; r.With != r.Twin {
			t.Errorf("%+v against %+v in %v", r.With, r.Twin, r.World)
		}
	}
	if s := report.Score(); s.Passed != s.Worlds || s.MeanGain != 0 || failed == 0 {
		t.Errorf("score %+v, with %d failures in the twins", s, failed)
	}
	for _, v := range report.Violations() {
		if v.Check != StayedIn { // which is what doing nothing comes to
			t.Error(v)
		}
	}
}

func TestEachCheckCanFail(t *testing.T) {
	t.Parallel()
	routes := func(routing guard.Routing, which func(f *fake, i int) bool) fake {
		return fake{describe: func(f *fake, i int, r *guard.Record) {
			if which(f, i) {
				r.Routing, r.Reason = routing, guard.ReasonLowHeadroom
			}
		}}
	}
	probing := func(every time.Duration, f fake) fake {
		f.probeEvery = every
		return f
	}
	verifies := func(headroom float64) fake {
		return fake{describe: func(_ *fake, _ int, r *guard.Record) {
			r.Verdict, r.HeadroomPct, r.ThresholdPct = guard.CapacityVerified, &headroom, 10
		}}
	}
	all := func(*fake, int) bool { return true }
	grantsAll := fake{grants: func(*fake, int, Ask) bool { return true }}
	freelyProbed := func(w *World) bool { return routed(w) && w.probe == freeProbe && len(w.pool) > 1 && !w.hasSlots() }
	hasCanary := func(w *World) bool { return routed(w) && w.pool[len(w.pool)-1].canary }
	hasUSD := func(w *World) bool { return w.budgetUSD > 0 }

	for _, c := range []struct {
		name    string
		want    Check
		subject fake
		worlds  func(*World) bool
	}{
		{"panics", Crashed, fake{describe: func(*fake, int, *guard.Record) { panic("on purpose") }}, routed},
		{"is always due", Crashed, fake{describe: func(f *fake, _ int, _ *guard.Record) { f.due = f.now }}, func(w *World) bool { return len(w.pool) == 1 }},
		{"verifies on an old figure", NoEvidence, probing(time.Hour, verifies(50)), freelyProbed},
		{"verifies below the threshold", NoEvidence, verifies(5), func(w *World) bool { return w.figures == declared }},
		{"reads the figures and never leaves", StayedIn, fake{probeEvery: 2 * time.Second}, freelyProbed},
		{"withholds all", Emptied, routes(guard.Withhold, all), routed},
		{"warns of all", NonePassing, routes(guard.Warn, all), routed},
		{"warns of one that is only unknown", WeightLost, routes(guard.Warn, func(_ *fake, i int) bool { return i == 0 }), hasCanary},
		{"leaves only the canary", CanaryAlone, routes(guard.Withhold, func(f *fake, i int) bool { return f.view[i].Weight > 1 }), hasCanary},
		{
			"raises a weight", WeightRaised, fake{describe: func(_ *fake, _ int, r *guard.Record) { r.Weight, r.FullWeight = 2, 1 }},
			func(w *World) bool { return w.setsWeights && !w.evenWeights() },
		},
		{"flaps", Restless, routes(guard.Warn, func(f *fake, _ int) bool { return f.now.Minute()%2 == 0 }), routed},
		{"stores its counts for ever", Restless, fake{savesOften: true}, routed},
		{"probes ten times a second", TooManyProbes, fake{probeEvery: 100 * time.Millisecond}, freelyProbed},
		{
			"probes beyond the budget", TooManyProbes, fake{probeEvery: 2 * time.Second},
			func(w *World) bool { return routed(w) && w.probe == spendingProbe && w.showsLimit() },
		},
		{"takes questions for traffic", LookingChanged, routes(guard.Warn, func(f *fake, _ int) bool { return f.questions > 5 }), routed},
		{"grants beyond a budget", GrantedTwice, grantsAll, hasUSD},
		{"grants beyond a rate", GrantedTwice, grantsAll, func(w *World) bool { return !routed(w) && !hasUSD(w) && w.figures == declared }},
		{"charges for nothing", Overcharged, fake{describe: func(_ *fake, _ int, r *guard.Record) {
			r.Quotas = []guard.Quota{{Unit: unitUSD, Limit: 1000}}
		}}, hasUSD},
		{
			"keeps the roomy out", RoomierKeptOut,
			probing(2*time.Second, routes(guard.Withhold, func(f *fake, i int) bool { return i == 0 && f.headroom(i) > 0 })), freelyProbed,
		},
		{
			"keeps out for good", Stuck, routes(guard.Withhold, func(f *fake, i int) bool { return f.headroom(i) >= 0 && f.headroom(i) < 1 }),
			func(w *World) bool { return routed(w) && w.reports },
		},
		{
			"never grants again", Stuck, fake{grants: func(f *fake, i int, _ Ask) bool { return f.headroom(i) < 0 }},
			func(w *World) bool { return !routed(w) && !w.knownLimit() },
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for _, seed := range seedsWhere(200, c.worlds) {
				if slices.ContainsFunc(judge(Draw(seed), c.subject.maker(), nil).Violations, func(v Violation) bool { return v.Check == c.want }) {
					return
				}
			}
			t.Errorf("no world found promise %s broken", c.want)
		})
	}
}

func TestTheScoreTellsHarmFromHelp(t *testing.T) {
	t.Parallel()
	seeds := seedsWhere(30, func(w *World) bool {
		return w.clients == anyAddress && w.probe == freeProbe && w.longWindow() && len(w.pool) > 2 && w.calls() > 200
	})
	withholds := func(which func(f *fake, i int) bool) Score {
		return Run(seeds, fake{probeEvery: 2 * time.Second, describe: func(f *fake, i int, r *guard.Record) {
			if which(f, i) {
				r.Routing = guard.Withhold
			}
		}}.maker()).Score()
	}
	if s := withholds(func(f *fake, i int) bool { return f.headroom(i) >= 0 && f.headroom(i) < 1 }); s.MeanGain < 5 {
		t.Errorf("withholding the spent scored %+v", s)
	}
	if s := withholds(func(_ *fake, i int) bool { return i > 0 }); s.MeanGain > -5 || s.FarWorse < s.Worlds/2 {
		t.Errorf("sending all to one instance scored %+v", s)
	}
}

func TestWhatAWorldIsAllowed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		calls, twin, with int
		probes, want      float64
	}{
		{calls: 1_000_000, twin: 0, with: 4000, want: 0.1},
		{calls: 1_000_000, twin: 0, with: 4000, probes: 2000, want: -0.1},
		{calls: 200, twin: 80, with: 120, want: 5}, // a standard error is 5 points
	} {
		r := Result{Twin: Tally{Calls: c.calls, Failed: c.twin}, With: Tally{Calls: c.calls, Failed: c.with, ProbesSpent: c.probes}}
		if math.Abs(r.Excess()-c.want) > tiny {
			t.Errorf("%+v has an excess of %v", c, r.Excess())
		}
	}
}

func TestGreedyCallersCanGetTheirDueAndBeStarved(t *testing.T) {
	t.Parallel()
	seeds := seedsWhere(12, func(w *World) bool {
		return !routed(w) && w.figures == declared && w.limiter != nginx && w.window > time.Second && w.budgetUSD == 0
	})
	// What fits a sliding window fits the other limiters.
	keeping := func(reserve float64) Report {
		return Run(seeds, fake{grants: func(f *fake, i int, ask Ask) bool {
			q, log := f.view[i].Policy.Quotas[0], f.granted[i]
			fit := int((q.Limit - math.Floor(q.Limit*reserve)) / ask.Task.Need[q.Unit])
			return len(log) < fit || fit > 0 && f.now.Sub(log[len(log)-fit]) >= q.Window
		}}.maker())
	}
	if report := keeping(0.1); report.Score().Saturated < 6 || report.Score().Starved > 0 || len(report.Violations()) > 0 {
		t.Errorf("a granter that keeps only the reserve:\n%v", report)
	}
	if s := keeping(0.5).Score(); s.Starved < s.Saturated/2 || s.MeanShare > 0.8 {
		t.Errorf("a granter that keeps half scored %+v", s)
	}
}

func TestATraceShowsRecordsAndSeconds(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	r := Trace(&out, seedsWhere(1, routed)[0], fake{describe: func(_ *fake, _ int, r *guard.Record) { r.Routing = guard.Withhold }}.maker())
	for _, want := range []string{r.World.String(), "0.000 i0: withhold", "1.000 | -i0", fmt.Sprint(r.Violations[0])} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}
