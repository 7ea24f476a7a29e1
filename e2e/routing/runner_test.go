package routing

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

var (
	record = flag.Bool("record", false, "write the results of the cases that ran to results.json, docs/benchmarks.md, its charts and the README")
	cores  = flag.Float64("cores", 1.4, "about how many cores the set-ups that run side by side may keep busy")
)

const (
	// window is the length of every limiter's window, unless a case says otherwise.
	window = 10 * time.Second
	// startUp is how long a pool idles before its load, on a machine that keeps up.
	startUp = 4 * time.Second
	// smokeTime is how long each load lasts under -short, which shows only that a case runs.
	smokeTime = 3 * time.Second
	// idleMs is the processor that a set-up's own checks and probes take in a second.
	idleMs = 20
	seed   = 1
)

// scenario is one case of the benchmark.
type scenario struct {
	// Result names it on the page.
	report.Result
	// name selects it with -bench, after its section.
	name   string
	setups []setup
	pool   []member
	// settings is capsync's whole service block. Consul's checks have the interval of its probe.
	settings string
	// via is how the clients find an instance.
	via route
	// shape is their load, and batchPerS that of a job which goes straight to the first of the pool.
	shape     load.Shape
	batchPerS float64
	// The clients start after settle, and run for lasts: four windows by default.
	settle, lasts time.Duration
	// run, if set, stands in for the shape, and sends about perS requests a second.
	perS    float64
	run     func(t *trial) load.Counts
	figures func(comparison) []report.Figure
}

// trial is one case under one set-up, and what happened while its clients ran.
type trial struct {
	*arena
	*testbed.Scope
	resolver load.Resolver
	// proxyReports is true where the clients' proxy sends the reports, so that they need not.
	proxied, proxyReports bool
	// routeClient is the built example client, in the case that has one.
	routeClient string
	start       time.Time

	client, batch load.Counts
	// upstream is what the instances answered.
	upstream        limited.Counts
	changes, writes int
	took            time.Duration
}

// BenchmarkRouting runs the cases that -bench selects, as in Routing/clients/nginx.
func BenchmarkRouting(b *testing.B) {
	var selected []scenario
	for i, s := range slices.Concat(rivalCases(), clientCases(), checkCases(), overloadCases(), batchCases(), calmCases(), taskCases()) {
		s.Order = i
		// Sub-benchmarks can't run at one time, so this one only tells whether it was asked for.
		asked := false
		b.Run(s.Section+"/"+s.name, func(b *testing.B) { asked = true; b.ReportMetric(0, "ns/op") })
		if asked {
			selected = append(selected, s)
		}
	}
	testbed.Must(capsyncbed.Binary())

	var jobs []job
	var cases sync.WaitGroup
	for _, s := range selected {
		var trials sync.WaitGroup
		c := make(comparison, len(s.setups))
		for i, under := range s.setups {
			trials.Add(1)
			jobs = append(jobs, job{s.cost(under), func() {
				defer trials.Done()
				c[i] = s.try(b, under)
			}})
		}
		cases.Go(func() {
			if trials.Wait(); !slices.Contains(c, nil) {
				s.Figures, s.Disturbed = s.figures(c), c.disturbed()
				conclude(b, s.Result)
			}
		})
	}
	sideBySide(int(*cores*1000), jobs)
	cases.Wait()
}

type job struct {
	cost int
	run  func()
}

// sideBySide starts each job as soon as it fits in the budget, or nothing else runs.
func sideBySide(budget int, jobs []job) {
	used, freed := 0, make(chan int, len(jobs))
	for len(jobs) > 0 {
		i := slices.IndexFunc(jobs, func(j job) bool { return used == 0 || used+j.cost <= budget })
		if i < 0 {
			used -= <-freed
			continue
		}
		next := jobs[i]
		used, jobs = used+next.cost, slices.Delete(jobs, i, i+1)
		go func() {
			defer func() { freed <- next.cost }()
			next.run()
		}()
	}
}

// route is the case's own, or else an SRV lookup for each request.
func (s scenario) route(under setup) route {
	switch {
	case s.via.open != nil:
		return s.via
	case under.passive():
		return srv(time.Hour) // to ask again would only load the machine
	}
	return eachTime
}

// cost is about how many milliseconds of processor a set-up of the case takes in a second.
func (s scenario) cost(under setup) int {
	ms := requestMs + s.route(under).ms
	if under == reported || under.capsync && strings.Contains(s.settings, rig.NoProbe) {
		ms += reportMs
	}
	perS := s.perS
	if s.shape != nil {
		perS = s.shape(2 * window)
	}
	return int(idleMs + perS*ms + s.batchPerS*requestMs)
}

// starting lets one set-up start its programs at a time, which would otherwise stall those that run.
var starting sync.Mutex

// try runs the case under one set-up, with an agent and instances of its own.
func (s scenario) try(b *testing.B, under setup) *trial {
	t := &trial{Scope: &testbed.Scope{TB: b, Label: s.Section + "/" + s.name + ", " + under.name}}
	defer t.Close()
	if under == reported {
		s.settings = rig.NoProbe
	}
	var origin time.Time
	t.arena, origin = prepare(t.Scope, under, s.settings, s.pool)
	t.resolver = s.route(under).open(t)
	// A proxy that has just started needs a moment to resolve every instance.
	for t.start = origin.Add(s.settle); time.Until(t.start) < time.Second/2; {
		t.start = t.start.Add(window)
	}
	load.SleepUntil(b.Context(), t.start)

	before, index, changes := t.counts(), t.catalogIndex(), t.watchChanges()
	if s.run != nil {
		t.client = s.run(t)
	} else {
		s.stream(t)
	}
	t.took = time.Since(t.start)
	after := t.counts()
	t.upstream = limited.Counts{
		Served: after.Served - before.Served, Refused: after.Refused - before.Refused,
		Probes: after.Probes - before.Probes, ProbesServed: after.ProbesServed - before.ProbesServed,
	}
	t.changes, t.writes = changes(), t.catalogIndex()-index
	return t
}

// prepare starts an arena and waits until it is ready. It gives the origin of the pool's windows.
func prepare(t testing.TB, under setup, settings string, pool []member) (r *arena, origin time.Time) {
	func() {
		starting.Lock()
		defer starting.Unlock()
		r = newArena(t, under)
		r.checkEvery = 2 * time.Second
		if strings.Contains(settings, spendingProbe) {
			r.checkEvery = time.Second
		}
		origin = time.Now().Add(startUp + time.Second).Truncate(time.Second)
		pool = slices.Clone(pool)
		port := testbed.Must(testbed.FreePorts(1))[0]
		for i := range pool {
			if pool[i].Window != 0 {
				pool[i].Origin = origin.Add(pool[i].phase)
			}
			// A client of A records tells instances apart by address alone.
			pool[i].Host, pool[i].Port = fmt.Sprint("127.0.0.", 1+i), port
		}
		r.populate(t, settings, pool...)
	}()
	r.awaitReady(t)
	return r, origin
}

// stream sends the case's shape of load, and its batch job.
func (s scenario) stream(t *trial) {
	lasts := shortened(cmp.Or(s.lasts, 4*window))
	var job sync.WaitGroup
	defer job.Wait()
	if s.batchPerS > 0 {
		batch := load.Client{Shape: load.Steady(s.batchPerS), Duration: lasts, Seed: seed + 1, Resolve: load.Fixed(t.Servers[s.pool[0].id].Addr())}
		job.Go(func() { t.batch = batch.Run(t.Context(), t.start) })
	}
	client := load.Client{Shape: s.shape, Duration: lasts, Seed: seed, Resolve: t.resolver}
	if t.syslog != "" && !t.proxyReports {
		client.Answered = t.reporter()
	}
	t.client = client.Run(t.Context(), t.start)
	for id := range t.Servers {
		if t.proxied && t.passive() && t.reached(id) == 0 {
			t.Fatalf("the proxy never found %s, so this is no fair rival", id)
		}
	}
}

func shortened(d time.Duration) time.Duration {
	if testing.Short() {
		return min(d, smokeTime)
	}
	return d
}

var concluding sync.Mutex

// conclude prints a case's figures, records them if asked to, and fails on a missed target.
func conclude(b *testing.B, result report.Result) {
	concluding.Lock()
	defer concluding.Unlock()
	fmt.Printf("\n%s\n", result) // b.Log would cut a table short
	if testing.Short() {
		return
	}
	if result.Disturbed != "" || slices.ContainsFunc(result.Figures, report.Figure.Missed) {
		b.Fail()
	}
	if *record {
		if err := report.Record(testbed.Must(testbed.Root()), result); err != nil {
			b.Error(err)
		}
	}
}
