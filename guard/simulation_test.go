package guard_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
)

// The simulation drives a Pool against models of the three kinds of limiter,
// on a virtual clock. The benchmarks in e2e/routing do the same on real ones.

const (
	window = 10 * time.Second
	step   = 10 * time.Millisecond
	seeds  = 8
)

type limiter struct {
	kind                 string
	limit                float64
	phase                time.Duration
	index                int64
	used, before, tokens float64
	at                   time.Duration
	probes               []time.Duration
	// dated limiters state a reset as an epoch second beside a Date header: that rounds twice.
	dated bool
}

// take spends one request if there is one, and answers as the limiter's headers would.
func (l *limiter) take(now time.Duration) (ok bool, remaining, reset float64) {
	if l.kind == "bucket" {
		rate := l.limit / window.Seconds()
		l.tokens, l.at = min(l.limit, l.tokens+rate*(now-l.at).Seconds()), now
		if ok = l.tokens >= 1; ok {
			l.tokens--
		}
		return ok, math.Floor(l.tokens), math.Ceil((l.limit - l.tokens) / rate)
	}
	if index := int64((now + l.phase) / window); index != l.index {
		l.index, l.before, l.used = index, l.used, 0
	}
	left := window - (now+l.phase)%window
	carried := 0.0
	if l.kind == "sliding" {
		carried = math.Round(l.before * left.Seconds() / window.Seconds())
	}
	if ok = l.used+carried < l.limit; ok {
		l.used++
	}
	if reset = math.Ceil(left.Seconds()); l.dated {
		reset = math.Ceil((now + left).Seconds()) - math.Floor(now.Seconds())
	}
	return ok, max(0, l.limit-l.used-carried), reset
}

// answer sends one request.
func (l *limiter) answer(now time.Duration) guard.Reading {
	ok, remaining, reset := l.take(now)
	r := guard.Reading{State: guard.Measured, At: epoch.Add(now), Answered: ok, Quotas: []guard.Quota{
		{Name: "requests", Unit: guard.UnitRequests, Limit: l.limit, Remaining: remaining, ResetS: &reset},
	}}
	if !ok {
		r.State, r.ResetS = guard.Throttled, &reset
		if l.kind == "bucket" {
			r.ResetS = new(1.0)
		}
	}
	return r
}

type simulation struct {
	kind      string
	limits    []float64
	staggered bool
	dated     bool
	rate      func(at time.Duration) float64
	cache     time.Duration
	// feed, if set, replaces the probes with reports of the clients' requests, which come one step late.
	feed feed
	// untold leaves client_lag at 0, whatever the cache.
	untold   bool
	interval time.Duration
	seed     uint64
	// follows, if set, has the pool give weights, and the clients draw by them.
	follows follows
	// batch is sent straight to the first instance, each second.
	batch func(at time.Duration) float64
	// apart gives each instance a daemon of its own.
	apart bool
	// lasts is a minute unless it is set.
	lasts time.Duration
}

type follows int

const (
	liveWeights follows = iota + 1
	publishedWeights
	// fixedWeights are the limits.
	fixedWeights
)

type feed int

const (
	withFigures feed = iota + 1
	// bare reports have only a status, and the limits are declared.
	bare
)

type outcome struct {
	sent, failed, probes, changes int
	limiters                      []*limiter
	// records holds what was published, with when.
	records []published
}

type published struct {
	guard.Record
	at time.Duration
}

func (o *outcome) add(more outcome) {
	o.sent, o.failed, o.probes, o.changes = o.sent+more.sent, o.failed+more.failed, o.probes+more.probes, o.changes+more.changes
}

func (o outcome) failedPct() float64 { return 100 * float64(o.failed) / float64(o.sent) }

// A setup is what routes a simulation's clients.
type setup int

const (
	unguarded setup = iota
	dryRun
	guarded
)

func (s simulation) run(by setup) outcome {
	rng := rand.New(rand.NewPCG(s.seed, 1))
	policy := guard.DefaultPolicy()
	policy.Interval, policy.ClientLag = time.Second, s.cache
	if s.interval > 0 {
		policy.Interval = s.interval
	}
	if s.untold {
		policy.ClientLag = 0
	}
	if s.feed != 0 {
		policy.NoProbe, policy.Interval = true, 5*time.Second
	}
	policy.Weights = s.follows == liveWeights || s.follows == publishedWeights
	var o outcome
	var view []guard.Instance
	var firstProbe []time.Duration
	phase := time.Duration(rng.Int64N(int64(window)))
	for i, limit := range s.limits {
		if s.staggered {
			phase = time.Duration(rng.Int64N(int64(window)))
		}
		o.limiters = append(o.limiters, &limiter{kind: s.kind, limit: limit, tokens: limit, phase: phase, dated: s.dated})
		own := policy
		if s.feed == bare {
			own.Quotas = []guard.DeclaredQuota{{Name: "requests", Unit: guard.UnitRequests, Limit: limit, Window: window}}
		}
		view = append(view, guard.Instance{Key: guard.Key{ID: fmt.Sprint(i)}, Live: true, Owned: true, Policy: &own, Observe: by != guarded})
		firstProbe = append(firstProbe, time.Duration(rng.Int64N(int64(policy.Interval))))
	}
	daemons := newDaemons(view, s.apart)

	var answer []float64
	var answerAt time.Duration
	var owed, batchOwed float64
	reports := make([][]guard.Reading, len(view))
	for at := time.Duration(0); at < 2*time.Second+cmp.Or(s.lasts, time.Minute); at += step {
		now := epoch.Add(at)
		for i, in := range view {
			if pool := daemons.of(i); by != unguarded && s.feed == 0 && at >= firstProbe[i] && !pool.Schedule(in.Key).Next.After(now) {
				pool.Observe(in.Key, o.limiters[i].answer(at))
				o.probes, o.limiters[i].probes = o.probes+1, append(o.limiters[i].probes, at)
			}
		}
		for i, readings := range reports {
			for _, r := range readings {
				if r.Reported, r.SentAt, r.At = true, r.At, now; s.feed == bare {
					if r.Quotas, r.ResetS = nil, nil; r.Answered {
						r.State = guard.Unknown
					}
				}
				daemons.of(i).Spend(view[i].Key, guard.Amounts{guard.UnitRequests: 1}, r.SentAt, now)
				daemons.of(i).Observe(view[i].Key, r)
			}
			reports[i] = nil
		}
		for _, c := range daemons.settle(now) {
			if o.records = append(o.records, published{c.Record, at}); c.From != "" && c.From != c.Record.Routing {
				o.changes++
			}
		}
		if answer == nil || s.follows != 0 && at == 2*time.Second || at-answerAt >= s.cache && (s.follows != liveWeights || at%(10*step) == 0) {
			answer, answerAt = s.resolve(daemons, now), at
		}
		if at < 2*time.Second {
			continue
		}
		for owed += s.rate(at-2*time.Second) * step.Seconds(); owed >= 1; owed-- {
			o.sent++
			to := s.draw(answer, rng)
			r := o.limiters[to].answer(at)
			if !r.Answered {
				o.failed++
			}
			if s.feed != 0 && by != unguarded {
				reports[to] = append(reports[to], r)
			}
		}
		if s.batch == nil {
			continue
		}
		for batchOwed += s.batch(at-2*time.Second) * step.Seconds(); batchOwed >= 1; batchOwed-- {
			if o.sent++; !o.limiters[0].answer(at).Answered {
				o.failed++
			}
		}
	}
	return o
}

// resolve gives each instance's weight in an answer, which is 0 if it is withheld.
func (s simulation) resolve(all daemons, now time.Time) (weights []float64) {
	for i, in := range all.view {
		weight := -1.0
		switch {
		case in.Record != nil && in.Record.Routing == guard.Withhold:
			weight = 0
		case s.follows == fixedWeights:
			weight = s.limits[i]
		case s.follows == publishedWeights && in.Record != nil:
			weight = cmp.Or(in.Record.Weight, weight)
		case s.follows == liveWeights:
			r, _ := all.of(i).Record(in.Key, now)
			weight = cmp.Or(r.Weight, weight)
		}
		weights = append(weights, weight)
	}
	// One with no weight gets the median.
	known := slices.DeleteFunc(slices.Sorted(slices.Values(weights)), func(w float64) bool { return w <= 0 })
	for i := range weights {
		if weights[i] < 0 {
			weights[i] = append(known, 1)[len(known)/2]
		}
	}
	return weights
}

func (s simulation) draw(weights []float64, rng *rand.Rand) int {
	var serving []int
	sum := 0.0
	for i, w := range weights {
		if sum += w; w > 0 {
			serving = append(serving, i)
		}
	}
	if s.follows == 0 {
		return serving[rng.IntN(len(serving))]
	}
	left := sum * rng.Float64()
	for _, i := range serving {
		if left -= weights[i]; left < 0 {
			return i
		}
	}
	return serving[0]
}

// daemons is one pool that owns every instance, or a pool for each, on a registry that shows each record at once.
type daemons struct {
	view  []guard.Instance
	pools []*guard.Pool
}

func newDaemons(view []guard.Instance, apart bool) daemons {
	all := daemons{view: view, pools: []*guard.Pool{guard.NewPool("api")}}
	for apart && len(all.pools) < len(view) {
		all.pools = append(all.pools, guard.NewPool("api"))
	}
	all.sync(epoch)
	return all
}

func (d daemons) of(instance int) *guard.Pool { return d.pools[instance%len(d.pools)] }

func (d daemons) sync(now time.Time) {
	for _, pool := range d.pools {
		view := slices.Clone(d.view)
		for i := range view {
			view[i].Owned = d.of(i) == pool
		}
		pool.Sync(view, now)
	}
}

func (d daemons) settle(now time.Time) (all []guard.Change) {
	if len(d.pools) == 1 {
		return settle(d.pools[0], d.view, now)
	}
	for i, pool := range d.pools {
		if due := pool.Due(now); !due.IsZero() && !due.After(now) {
			for _, c := range pool.Decide(now) {
				all, d.view[i].Record = append(all, c), &c.Record
				d.sync(now)
			}
		}
	}
	return all
}

func steady(perS float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return perS }
}

// rampAndBurst climbs from 30 to 160 a second, and doubles for one second in seven.
func rampAndBurst(at time.Duration) float64 {
	rate := 30 + 130*at.Seconds()/60
	if at%(7*time.Second) >= 6*time.Second {
		rate *= 2
	}
	return rate
}

func eachLimiter(t *testing.T, f func(t *testing.T, kind string)) {
	for _, kind := range []string{"fixed", "sliding", "bucket"} {
		t.Run(kind, func(t *testing.T) { t.Parallel(); f(t, kind) })
	}
}

// total sums runs of s over several seeds.
func total(s simulation, by setup) (sum outcome) {
	for s.seed = range uint64(seeds) {
		sum.add(s.run(by))
	}
	return sum
}

func uneven() []float64 { return []float64{1600, 200, 200} }

func twelve() []float64 { return []float64{640, 520, 430, 350, 280, 230, 190, 150, 120, 100, 80, 60} }

func TestInstancesLeaveBeforeTheyRefuse(t *testing.T) {
	eachLimiter(t, func(t *testing.T, kind string) {
		for _, c := range []struct {
			name string
			sim  simulation
			most float64
		}{
			{"steady", simulation{rate: steady(150)}, 0.3},
			{"steady, windows out of step", simulation{rate: steady(150), staggered: true}, 0.3},
			{"ramp and bursts", simulation{rate: rampAndBurst}, 1},
			{"caching client", simulation{rate: steady(150), cache: 2 * time.Second}, 0.3},
			{"caching client, windows out of step", simulation{rate: steady(150), cache: 2 * time.Second, staggered: true, dated: true}, 0.3},
		} {
			c.sim.kind, c.sim.limits = kind, uneven()
			if kind == "sliding" && c.sim.cache > 0 {
				c.most = 2 // the big instance is itself near its limit, and a sliding window gives it no fresh start
			}
			with, without := total(c.sim, guarded), total(c.sim, unguarded)
			t.Logf("%s: %.2f%% failed, %.1f%% unguarded, %d probes, %d changes", c.name, with.failedPct(), without.failedPct(), with.probes, with.changes)
			if with.failedPct() > c.most || without.failedPct() < 10 {
				t.Errorf("%s: want at most %v%% failed, and at least 10%% unguarded", c.name, c.most)
			}
		}
	})
}

func TestLightLoadChangesNoRouting(t *testing.T) {
	eachLimiter(t, func(t *testing.T, kind string) {
		if o := total(simulation{kind: kind, limits: uneven(), rate: steady(40)}, guarded); o.changes > 0 || o.failed > 0 {
			t.Errorf("%d changes of routing and %d failures, want none", o.changes, o.failed)
		}
	})
}

func TestOverloadServesNoLessThanWithoutAGuard(t *testing.T) {
	equal := make([]float64, 40)
	for i := range equal {
		equal[i] = 200
	}
	eachLimiter(t, func(t *testing.T, kind string) {
		for name, s := range map[string]simulation{
			"uneven":             {limits: uneven(), rate: steady(260)},
			"equal":              {limits: equal, rate: steady(1040)},
			"equal, out of step": {limits: equal, rate: steady(1040), staggered: true},
		} {
			s.kind, s.seed = kind, 1
			with, without := s.run(guarded), s.run(unguarded)
			served, floor := with.sent-with.failed, without.sent-without.failed-with.probes
			t.Logf("%s: served %d, floor %d, %d changes", name, served, floor, with.changes)
			if served < floor {
				t.Errorf("%s: served %d, want at least %d", name, served, floor)
			}
		}
	})
}

func TestProbesKeepToTheBudgetInEveryWindow(t *testing.T) {
	eachLimiter(t, func(t *testing.T, kind string) {
		for _, interval := range []time.Duration{50 * time.Millisecond, 300 * time.Millisecond, time.Second} {
			o := simulation{kind: kind, limits: uneven(), rate: steady(150), interval: interval, seed: 1}.run(guarded)
			for _, l := range o.limiters {
				if kind == "bucket" && l.limit == 1600 {
					continue // it stays full, which hides its window, and probes take only refill that would be lost
				}
				most, allowed := 0, l.limit*0.05
				for i, from := range l.probes {
					n := 0
					for _, at := range l.probes[i:] {
						if at < from+window {
							n++
						}
					}
					// The first window is spent learning how long a window is.
					if from > window+2*time.Second {
						most = max(most, n)
					}
				}
				// A bucket's window is worked out from resets in whole seconds, so it is a tenth short.
				if kind == "bucket" {
					allowed *= 1.15
				}
				if float64(most) > allowed+1 || most == 0 {
					t.Errorf("every %v, limit %v: %d probes in one window, want 1 to %v", interval, l.limit, most, allowed)
				}
			}
		}
	})
}

func TestAHealthyPoolDoesNotFlap(t *testing.T) {
	t.Parallel()
	for _, staggered := range []bool{false, true} {
		// The README's config, and a client that keeps answers for a second.
		s := simulation{
			kind: "fixed", limits: []float64{270, 270, 270, 270}, staggered: staggered, dated: true,
			interval: 2 * time.Second, cache: time.Second, untold: true, rate: steady(0.75 * 108),
		}
		if o := total(s, guarded); o.changes > 0 || o.failed > 0 {
			t.Errorf("at 75%%: %d changes and %d failures, want none", o.changes, o.failed)
		}
		s.rate = steady(0.85 * 108)
		// Chance alone overruns a window now and then, guarded or not.
		with, without := total(s, guarded), total(s, dryRun)
		if per40s := with.changes * 40 / (seeds * 60); per40s > 8 || with.failed > without.failed+with.sent/2000 {
			t.Errorf("at 85%%: %d changes in 40 s, and %d failures against %d", per40s, with.failed, without.failed)
		}
	}
}

// randomPool has 2 to 8 instances, from equal to very uneven, at 50% to 110% of their capacity.
func randomPool(kind string, seed uint64) simulation {
	rng := rand.New(rand.NewPCG(seed, 2))
	s := simulation{
		kind: kind, seed: seed, staggered: rng.IntN(2) == 0, dated: rng.IntN(2) == 0,
		interval: time.Duration(1+rng.IntN(2)) * time.Second, cache: time.Duration(rng.IntN(3)) * time.Second,
	}
	sum, spread := 0.0, []float64{0, 0.3, 2, 9}[rng.IntN(4)]
	for range 2 + rng.IntN(7) {
		limit := math.Round(200 * (1 + spread*rng.Float64()*rng.Float64()))
		s.limits, sum = append(s.limits, limit), sum+limit
	}
	s.rate = steady(sum / window.Seconds() * (0.5 + 0.6*rng.Float64()))
	return s
}

func TestRandomPoolsFareNoWorseThanInADryRun(t *testing.T) {
	eachLimiter(t, func(t *testing.T, kind string) {
		var with, without int
		for seed := range uint64(16) {
			s := randomPool(kind, seed)
			ours, dry := s.run(guarded), s.run(dryRun)
			with, without = with+ours.failed, without+dry.failed
			t.Logf("seed %d, %v at %.0f/s: %.2f%% failed, %.2f%% in a dry run", seed, s.limits, s.rate(0), ours.failedPct(), dry.failedPct())
			if ours.failedPct() > dry.failedPct()+1 {
				t.Errorf("seed %d fares worse", seed)
			}
		}
		if with > without*9/10 {
			t.Errorf("%d failed in all, against %d", with, without)
		}
	})
}

func TestReportsAloneKeepAPoolFromRefusing(t *testing.T) {
	eachLimiter(t, func(t *testing.T, kind string) {
		for name, s := range map[string]simulation{
			"uneven":         {limits: uneven(), rate: steady(150), feed: withFigures},
			"caching client": {limits: uneven(), rate: steady(150), feed: withFigures, cache: time.Second},
			"twelve":         {limits: twelve(), rate: steady(0.85 * 315), feed: withFigures, staggered: true, dated: true},
			"small":          {limits: []float64{100, 30, 30}, rate: steady(12), feed: withFigures},
			"declared":       {limits: uneven(), rate: steady(150), feed: bare},
		} {
			s.kind = kind
			var o outcome
			for s.seed = range uint64(2) {
				o.add(s.run(guarded))
			}
			if t.Logf("%s: %.2f%% failed, %d changes", name, o.failedPct(), o.changes); o.failedPct() > 0.3 || o.changes > 2*60*len(s.limits) {
				t.Errorf("%s: want at most 0.3%% failed, and a change a second for each instance", name)
			}
		}
		over := simulation{kind: kind, limits: uneven(), rate: steady(260), feed: withFigures}
		if with, without := over.run(guarded), over.run(unguarded); with.failed > without.failed || with.changes > 60*3 {
			t.Errorf("overloaded: %d failed against %d, with %d changes", with.failed, without.failed, with.changes)
		}
	})
}
