package core_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line asks for others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.nofailfile": "true", "rapid.shrinktime": "5s"} {
		testbed.Must(0, flag.Set(name, value))
	}
	os.Exit(m.Run())
}

// drawn gives lines of a scenario, with a choice made from each {this|that}. A failure thus prints a case for testdata.
func drawn(templates ...string) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		line := rapid.SampledFrom(templates).Draw(t, "template")
		for {
			before, rest, found := strings.Cut(line, "{")
			if !found {
				return line
			}
			choices, after, _ := strings.Cut(rest, "}")
			line = before + rapid.SampledFrom(strings.Split(choices, "|")).Draw(t, "choice") + after
		}
	})
}

const (
	anyID     = "{a|b|c}"
	anyTimes  = "{|,reset=0|,reset=0.5|,reset=3|,reset=60|,reset=3e8}{|,window=0.5|,window=60|,window=3e8}"
	anyFigure = "{0/100|2/100|12/100|50/100|90/100|100/100|150/100|0/1|1/1|0.5/2|1e-9/1e-9|1e308/1e308}"
	// anyFigures has one quota or two.
	anyFigures = anyFigure + anyTimes + " {|0/5000,unit=tokens|400/5000,unit=tokens,reset=9|5000/5000,unit=tokens}"
	anyReport  = "report " + anyID + " " + anyFigures + " {|||status=429|status=429 reset=2|status=429 reset=3e8|status=503 reset=60}"
)

var (
	anyPool = drawn("policy min={10|0|50|100} margin={5|0|100} hold={0s|2s} client_lag={0s|5s} max_quota_pct={100|5} min_available={33%|1|2|3};" +
		"policy weights={off|on} {|on_unknown=warn} {|when_exhausted=warn}; {||unprobed}; {||quota requests limit=100 window=1m}; {|tier premium standby};" +
		"add a {|quota=org}; add b {|quota=org|tier=free|weight=100}; add c {|tier=premium|weight=0}")
	anyEvent = drawn(
		"read "+anyID+" "+anyFigures, "read "+anyID+" {90/100|50/100}", anyReport, "report "+anyID+" {|status=429|status=500} times={1|30}",
		"{read|fail|refuse} "+anyID, "refuse "+anyID+" reset={1|60|3e8} {|status=503}",
		"wait {1ms|1s|3s|15s|2m}", "wait {1s|2s}", "{down|up|up} "+anyID, "override {*|a|b} {advertise|withhold} {1s|1m}",
		"ask requests={1|20} split as=x", "{restart|crash}",
	)
)

// forAll plays random events on random pools. start gives the check that follows each event.
func forAll(t *testing.T, start func(*rapid.T, *scenario) (check func(event string))) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := script(t, anyPool.Draw(t, "pool"))
		check := start(t, s)
		for _, event := range rapid.SliceOfN(anyEvent, 1, 40).Draw(t, "events") {
			s.script(t, "wait 1ms;"+event)
			check(event)
		}
	})
}

func accountOf(in *guard.Instance) string { return cmp.Or(in.SharedQuota, in.ID) }

func TestVerifiedMeansVerified(t *testing.T) {
	verified := 0
	t.Cleanup(func() {
		if verified < 100 && !t.Failed() {
			t.Errorf("only %d records were verified", verified)
		}
	})
	forAll(t, func(t *rapid.T, s *scenario) func(string) {
		// These are the last answer with a figure of each account, and the time of the last report.
		last, reportedAt := map[string]guard.Reading{}, time.Time{}
		return func(event string) {
			switch w := parse(strings.Fields(event)); {
			case w.plain[0] == "restart" || w.plain[0] == "crash":
				clear(last)
			case len(w.figures) > 0:
				last[accountOf(s.entry(w.plain[1]))] = s.answer(w.figures...)
			}
			if strings.HasPrefix(event, "report") {
				reportedAt = s.now
			}
			for _, in := range s.view {
				r := s.record(in.ID)
				if in.Record != nil && in.Record.Verdict == guard.CapacityVerified && r.Verdict != guard.CapacityVerified && r.Reason != guard.ReasonNotProbed {
					t.Fatalf("the registry says %s of %s, and the evidence %s", in.Record.Verdict, in.ID, r.Verdict)
				}
				if r.Verdict != guard.CapacityVerified {
					continue
				}
				verified++
				figure, interval := last[accountOf(&in)], s.policy.Interval
				if s.policy.MaxQuotaPct < 100 {
					interval = s.pacer(in.ID).Plan().Interval
				}
				read, counted := s.now.Sub(figure.At) < 3*interval, len(s.policy.Quotas) > 0 && s.now.Sub(reportedAt) < 15*time.Second
				switch least := min(s.policy.MinHeadroomPct, 99); {
				case !in.Live || !read && !counted:
					t.Fatalf("%s is verified %v after its last figure, with probes every %v", in.ID, s.now.Sub(figure.At), interval)
				case *r.HeadroomPct < least || *r.HeadroomPct == 0 || s.now.Sub(figure.At) < s.policy.Interval && *figure.HeadroomPct() < least:
					t.Fatalf("%s is verified at %v%%, on %+v", in.ID, *r.HeadroomPct, figure.Quotas)
				case strings.Contains(r.Reason.Text(), "short"):
					t.Fatalf("%s is verified, and %q", in.ID, r.Reason.Text())
				}
			}
		}
	})
}

func TestAServiceWithALiveInstanceIsNeverEmpty(t *testing.T) {
	forAll(t, func(t *rapid.T, s *scenario) func(string) {
		return func(string) {
			live, serving := false, false
			for _, in := range s.view {
				o := guard.OverrideFor(s.overrides, in.Key, s.now)
				if o != nil && in.Live && in.Record.Routing != o.Routing || !in.Live && in.Record.Routing != guard.Withhold {
					t.Fatalf("%s is %s, though live is %v and its override %+v", in.ID, in.Record.Routing, in.Live, o)
				}
				live, serving = live || in.Live && o == nil, serving || s.serves(in.ID)
			}
			if live && !serving {
				t.Fatal("every live instance is withheld")
			}
		}
	})
}

func TestEachRecordIsAChangeThatAClientCanCheck(t *testing.T) {
	forAll(t, func(t *rapid.T, s *scenario) func(string) {
		last := map[string]guard.Record{}
		return func(string) {
			for _, written := range s.written {
				r, err := guard.ParseRecord(testbed.Must(json.Marshal(written)))
				again, _ := guard.Evaluate(guard.Resource{
					ID: r.ResourceID, HealthCheckPassed: r.Reason != guard.ReasonUnhealthy, CapacityAwareCheck: r.Signature == guard.CapacityProbe, HeadroomPct: r.HeadroomPct,
				}, guard.Policy{MinHeadroomPct: r.ThresholdPct})
				if err != nil || again != r.Manifest {
					t.Fatalf("recomputed %+v, %v from %+v", again, err, written)
				}
				if !(r.Weight <= r.FullWeight && r.Weight >= r.FullWeight/21) || r.Weight > 0 && !s.policy.Weights {
					t.Fatalf("the weight is %v of %v", r.Weight, r.FullWeight)
				}
				was := last[r.ResourceID]
				if r.Seq != was.Seq+1 || was.Verdict == r.Verdict && was.Rank == r.Rank && was.Routing == r.Routing && was.Reason == r.Reason &&
					was.OverrideUntil.Equal(r.OverrideUntil) && was.Weight == r.Weight && was.FullWeight == r.FullWeight {
					t.Fatalf("%+v follows %+v", r, was)
				}
				last[r.ResourceID] = r
			}
			s.script(t, "writes any")
		}
	})
}

func TestGrantsAddUpAndKeepToTheirTierAndOverrides(t *testing.T) {
	anyAsk := drawn("ask requests={1|7|85|300} {|tokens=1|tokens=4000} {|split} {|max_tier=free|max_tier=standard}")
	forAll(t, func(t *rapid.T, s *scenario) func(string) {
		return func(string) {
			s.script(t, anyAsk.Draw(t, "ask"))
			request, drawnOn := s.named[""], map[string]bool{}
			answer := request.Answer.Placement
			sum := guard.Amounts{}.Plus(answer.Unplaced, 1)
			for _, g := range answer.Grants {
				in := s.entry(g.ResourceID)
				o := guard.OverrideFor(s.overrides, in.Key, s.now)
				if !in.Live || drawnOn[accountOf(in)] || o != nil && o.Routing == guard.Withhold ||
					request.MaxTier != "" && s.policy.Tiers[g.Tier].Cost > s.policy.Tiers[request.MaxTier].Cost {
					t.Fatalf("%s must not be in %+v", in.ID, answer)
				}
				drawnOn[accountOf(in)], sum = true, sum.Plus(g.Amount, 1)
			}
			done := answer.Directive.Action == guard.ActionProceed || answer.Directive.Action == guard.ActionUseBackup
			if !reflect.DeepEqual(sum, request.Need) || done != (len(answer.Unplaced) == 0) || !request.Split && len(answer.Grants) > 0 && !done {
				t.Fatalf("%+v answers %+v", answer, request.Task)
			}
			testbed.Must(json.Marshal(answer))
		}
	})
}

func TestLookingChangesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		pool := anyPool.Draw(t, "pool")
		watched, alone := script(t, pool), script(t, pool)
		for _, event := range rapid.SliceOfN(anyEvent, 1, 40).Draw(t, "events") {
			watched.script(t, "ask requests=1; ask requests=500 split;"+event)
			alone.script(t, event)
			for _, in := range watched.view {
				watched.record(in.ID)
			}
		}
		shown := func(s *scenario) string {
			s.script(t, "ask requests=500 split")
			all := fmt.Sprintf("%s %s", s.stored, testbed.Must(json.Marshal(s.named[""].Answer)))
			for _, in := range s.view {
				all += fmt.Sprintf("\n%s %+v", testbed.Must(json.Marshal(append(s.written, s.record(in.ID)))), s.pacer(in.ID).Plan())
			}
			return all
		}
		if got, want := shown(watched), shown(alone); got != want {
			t.Fatalf("with questions:\n%s\nwithout:\n%s", got, want)
		}
	})
}

// probeFor answers each probe that is planned, for some time.
func (r *rig) probeFor(d time.Duration, figure func(id string) guard.Quota) {
	for end := r.now.Add(d); r.now.Before(end); {
		next := end
		for _, in := range r.view {
			pacer := r.pacer(in.ID)
			if pacer.Asked == nil {
				continue
			}
			if !r.now.Before(pacer.Plan().Next) {
				r.probed(pacer.Asked.ID, r.answer(figure(pacer.Asked.ID)))
			}
			if at := pacer.Plan().Next; at.Before(next) {
				next = at
			}
		}
		r.wait(max(next.Sub(r.now), time.Millisecond))
	}
}

func TestAPoolAtRestWritesNothing(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := script(t, anyPool.Draw(t, "pool")+"; policy interval=10s max_cooldown=1m")
		s.script(t, strings.Join(rapid.SliceOfN(anyEvent, 0, 15).Draw(t, "events"), ";"))
		left := rapid.SliceOfN(rapid.SampledFrom([]float64{5, 10, 12, 15, 50, 100}), 3, 3).Draw(t, "left")
		if len(s.policy.Quotas) > 0 {
			left = []float64{100, 100, 100} // in a window of a minute, any less would be traffic
		}
		figure := func(id string) guard.Quota { return requests(left[id[0]-'a'], 100, 0) }
		s.probeFor(6*time.Minute, figure)
		s.script(t, "writes any; saves any")
		if s.probeFor(2*time.Minute, figure); len(s.written) > 0 || s.saves > 0 {
			t.Fatalf("at rest there were %d saves, and the writes %+v", s.saves, s.written)
		}
	})
}

func TestRoutingFollowsTheFigures(t *testing.T) {
	t.Parallel()
	anyFigure := drawn("{2|8|20|30|45|70|98}/100", "{20|80|300|700|1000}/1000")
	rapid.Check(t, func(t *rapid.T) {
		s := script(t, drawn("policy min={10|50} client_lag={0s|5s} min_available={33%|2} weights={off|on}; add a b c").Draw(t, "pool"))
		times := drawn("{|,reset=1|,reset=30,window=60}").Draw(t, "times")
		figures := map[string]guard.Quota{}
		for _, lasts := range []time.Duration{time.Second, 2 * time.Second, 30 * time.Second} {
			for _, in := range s.view {
				figures[in.ID] = parse([]string{anyFigure.Draw(t, in.ID) + times}).figures[0]
			}
			s.probeFor(lasts, func(id string) guard.Quota { return figures[id] })
		}
		for out, q := range figures {
			for in, less := range figures {
				if !s.serves(out) && s.serves(in) && less.Remaining < q.Remaining && less.HeadroomPct() < q.HeadroomPct() {
					t.Fatalf("%s is out with %v of %v, and %s serves with %v of %v: %s", out, q.Remaining, q.Limit, in, less.Remaining, less.Limit, s.record(out).Directive)
				}
			}
		}
	})
}

// Low figures that rise look like a bucket under load, which few drawn cases do.
func TestNoForecastOutranksTheFiguresForLong(t *testing.T) {
	s := script(t, "add a b c")
	for i, left := range [][]float64{{2, 2, 2}, {8, 2, 2}, {20, 2, 30}} {
		lasts := []time.Duration{time.Second, 2 * time.Second, 30 * time.Second}[i]
		s.probeFor(lasts, func(id string) guard.Quota { return parse([]string{fmt.Sprint(left[id[0]-'a'], "/100")}).figures[0] })
	}
	if c := s.record("c"); c.Verdict != guard.InsufficientHeadroom || !s.serves("c") || !s.serves("a") {
		t.Errorf("c has the most room, and is %s: %s", c.Routing, c.Directive)
	}
}

func TestWhateverAReportSaidAnInstanceIsTriedAgain(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := script(t, drawn("policy max_cooldown=1m max_quota_pct={100|5}; {|unprobed}; add a b c").Draw(t, "pool"))
		healthy := func(string) guard.Quota { return requests(990, 1000, 10) }
		s.probeFor(5*time.Second, healthy)
		report := drawn(anyReport).Draw(t, "report")
		id := strings.Fields(report)[1]
		s.script(t, report)
		// It has the time of a hold and a probe to return.
		s.probeFor(time.Minute+5*time.Second, healthy)
		s.script(t, "ask requests=3000 split")
		if !s.serves(id) || !slices.ContainsFunc(s.named[""].Answer.Grants, func(g guard.Grant) bool { return g.ResourceID == id }) {
			t.Fatalf("it is %s, and a large task gets %+v", s.record(id).Routing, s.named[""].Answer.Placement)
		}
	})
}

// One of three instances gets more than its fixed window allows, the others have room, and clients follow in client_lag.
func TestAnInstanceLeavesBeforeItRefuses(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := script(t, drawn("policy interval={1s|2s} client_lag={0s|2s|5s} min={10|2}; add a b c").Draw(t, "pool"))
		const step = 250 * time.Millisecond
		limit := float64(rapid.IntRange(600, 60_000).Draw(t, "limit"))
		perStep := 3 * limit / 60 * step.Seconds() * rapid.Float64Range(1.2, 2).Draw(t, "load")
		limits, used := []float64{limit, 10 * limit, 10 * limit}, make([]float64, 3)
		var served []bool
		for at := time.Duration(0); at < 70*time.Second; at += step {
			if at%time.Minute == 0 {
				clear(used)
			}
			for i, in := range s.view {
				if !s.now.Before(s.pacer(in.ID).Plan().Next) {
					s.probed(in.ID, s.answer(requests(limits[i]-used[i], limits[i], (time.Minute-at%time.Minute).Seconds())))
				}
			}
			served = append(served, s.serves("a"))
			if served[max(0, len(served)-1-int(s.policy.ClientLag/step))] {
				used[0], used[1], used[2] = used[0]+perStep/3, used[1]+perStep/3, used[2]+perStep/3
			} else {
				used[1], used[2] = used[1]+perStep/2, used[2]+perStep/2
			}
			if s.wait(step); used[0] > limit {
				t.Fatalf("it refuses after %v", at)
			}
		}
		if turns(s.written) != 2 {
			t.Fatalf("the routing changed %d times, want it to leave and return", turns(s.written))
		}
	})
}
