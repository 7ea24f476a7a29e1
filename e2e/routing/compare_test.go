package routing

import (
	"context"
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
)

var record = flag.Bool("record", false, "write the benchmarks' results to results.json, docs/benchmarks.md and its chart")

const (
	// window is the length of every limiter's window, unless a case says otherwise.
	window = 10 * time.Second
	// startUp is how long a pool idles before its load, on a machine that keeps up.
	startUp = 3 * time.Second
	seed    = 1
)

// unevenPool has one large instance and two small ones: 200 requests a second in all.
func unevenPool(kind limited.Kind) []member {
	return []member{
		{id: "large", Config: limited.Config{Kind: kind, Limit: 1600, Window: window}},
		{id: "small-1", Config: limited.Config{Kind: kind, Limit: 200, Window: window}},
		{id: "small-2", Config: limited.Config{Kind: kind, Limit: 200, Window: window}},
	}
}

func equalPool(n int, cfg limited.Config) (pool []member) {
	for i := range n {
		pool = append(pool, member{id: fmt.Sprintf("api-%02d", i), Config: cfg})
	}
	return pool
}

// trial is what happened to one rig while its clients ran.
type trial struct {
	*rig
	client load.Counts
	// probes and probesServed leave out start-up.
	probes, probesServed int
	start                time.Time
	took                 time.Duration
}

// comparison is one case under every set-up.
type comparison [report.Setups]trial

// clients sends a case's requests, from start on, and counts them.
type clients func(r *rig, start time.Time) load.Counts

// compare runs a case under the three set-ups side by side, each with its own
// agent and instances. The clients start together, as a window does.
func compare(b *testing.B, settings string, pool []member, run clients) (c comparison) {
	var rigs []*rig
	for setup := range report.Setups {
		rigs = append(rigs, newRig(b, setup))
	}
	origin := prepare(b, settings, pool, rigs...)
	start := nextWindow(origin)
	var all sync.WaitGroup
	for _, r := range rigs {
		all.Go(func() { c[r.setup] = r.try(b.Context(), start, run) })
	}
	all.Wait()
	c.requireSound(b)
	return c
}

// requireSound ends a case in which the machine, and not the routing, made requests fail.
func (c comparison) requireSound(b *testing.B) {
	for _, t := range c {
		if t.client.Errors > t.client.Sent()/1000 {
			b.Fatalf("%v: %d of %d requests failed for no fault of routing, so the figures mean nothing. Is the machine busy? The first: %s",
				t.setup, t.client.Errors, t.client.Sent(), t.client.FirstError)
		}
	}
}

// prepare populates rigs and waits until they are ready. It gives the origin of their windows.
func prepare(b *testing.B, settings string, pool []member, rigs ...*rig) time.Time {
	testbed.Must(capsyncbed.Binary())
	origin := time.Now().Add(startUp + time.Second).Truncate(time.Second)
	pool = slices.Clone(pool)
	for i := range pool {
		if pool[i].Window != 0 {
			pool[i].Origin = origin
		}
	}
	for _, r := range rigs {
		r.populate(b, settings+"\n"+spendingProbe, pool...)
	}
	for _, r := range rigs {
		r.awaitReady(b)
	}
	return origin
}

func nextWindow(origin time.Time) time.Time {
	for origin.Before(time.Now()) {
		origin = origin.Add(window)
	}
	return origin
}

func (r *rig) try(ctx context.Context, start time.Time, run clients) trial {
	load.SleepUntil(ctx, start)
	before := r.counts()
	client := run(r, start)
	after := r.counts()
	return trial{
		rig: r, client: client, start: start, took: time.Since(start),
		probes: after.Probes - before.Probes, probesServed: after.ProbesServed - before.ProbesServed,
	}
}

// stream is clients that send a shape of load to what resolver gives for a rig.
func stream(b *testing.B, shape load.Shape, d time.Duration, resolver func(*rig) load.Resolver) clients {
	return func(r *rig, start time.Time) load.Counts {
		client := load.Client{Shape: shape, Duration: d, Seed: seed, Resolve: resolver(r)}
		return client.Run(b.Context(), start)
	}
}

func eachTime(r *rig) load.Resolver { return r.resolve }

func (c comparison) figure(name string, decimals int, of func(trial) float64) report.Figure {
	f := report.Figure{Name: name, Decimals: decimals}
	for setup, t := range c {
		f.Values[setup] = new(of(t))
	}
	return f
}

func (c comparison) count(name string, of func(trial) int) report.Figure {
	return c.figure(name, 0, func(t trial) float64 { return float64(of(t)) })
}

func (c comparison) failedPct() report.Figure {
	return c.figure("failed, %", 2, func(t trial) float64 { return t.client.FailedPct() })
}

func (c comparison) served() report.Figure {
	return c.count("served", func(t trial) int { return t.client.Served })
}

func (c comparison) refused() report.Figure {
	return c.count("429s", func(t trial) int { return t.client.Throttled })
}

// exactly gives a figure the target of one value.
func exactly(want int, f report.Figure) report.Figure {
	return f.Want(fmt.Sprint(want), f.Of(report.Capsync) == float64(want))
}

// conclude prints a case's figures, records them if asked to, and fails on a missed target.
func conclude(b *testing.B, section, name string, figures ...report.Figure) {
	b.Helper()
	result := report.Result{Section: section, Case: name, Figures: figures}
	fmt.Printf("\n%s\n", report.Table(result)) // b.Log would cut a table short
	b.ReportMetric(0, "ns/op")                 // the time that a case takes means nothing
	for _, f := range figures {
		if f.Missed() {
			b.Errorf("%s: %s is %.6g, and the target is %s", name, f.Name, f.Of(report.Capsync), f.Target)
		}
	}
	if *record {
		if err := report.Record(testbed.Must(testbed.Root()), result); err != nil {
			b.Error(err)
		}
	}
}

// forKinds runs a sub-benchmark for each kind of limiter.
func forKinds(b *testing.B, run func(*testing.B, limited.Kind), kinds ...limited.Kind) {
	for _, kind := range kinds {
		b.Run(strings.Fields(kind.String())[0], func(b *testing.B) { run(b, kind) })
	}
}
