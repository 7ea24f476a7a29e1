package routing

import (
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

// calmCases are pools that need no help, where capsync must keep still.
func calmCases() (cases []scenario) {
	add := func(name, title string, kind limited.Kind, s scenario) {
		s.Result, s.name = report.Result{Section: report.Targets, Case: title, Limiter: kind.String()}, named(name, kind)
		if s.setups == nil {
			s.setups = []setup{liveness, inOrOut}
		}
		cases = append(cases, s)
	}
	for _, kind := range bothKinds {
		add("rest", "Weights on, no load¹", kind, scenario{
			setups: []setup{liveness, weightedAtRest}, pool: twelveUneven(kind), settings: spendingProbe, settle: window,
			run: func(t *trial) load.Counts {
				load.SleepUntil(t.Context(), t.start.Add(shortened(3*window)))
				return load.Counts{}
			},
			figures: func(c comparison) []report.Figure { return c.writes().exactly(weightedAtRest, 0) },
		})
	}
	for _, kind := range []limited.Kind{limited.FixedWindow, limited.TokenBucket, limited.SlidingWindow} {
		pool := threeUneven(limited.Config{Kind: kind})
		add("light", "20% load¹", kind, scenario{
			pool: pool, settings: spendingProbe, shape: share(20, pool), lasts: 2 * window,
			figures: func(c comparison) []report.Figure {
				return slices.Concat(c.changes().exactly(inOrOut, 0), c.failedPct().minor())
			},
		})
	}
	add("hovering", fmt.Sprintf("Headroom hovers, %d–%d%%¹", hoverLow, hoverHigh), limited.FixedWindow, scenario{
		pool: hoveringPool(), settings: spendingProbe, run: hover,
		figures: func(c comparison) []report.Figure { return c.changes().exactly(inOrOut, 1) },
	})
	for _, level := range []struct{ pct, mostChanges float64 }{{85, 8}, {75, 0}} {
		even := func(name, suffix string, kind limited.Kind, via route) {
			pool := equalPool(4, limited.Config{Kind: kind, Limit: 270, Window: window})
			add(fmt.Sprint(name, level.pct), fmt.Sprintf("Four equal, %g%%%s", level.pct, suffix), kind, scenario{
				pool: pool, settings: defaultProbe, via: via, shape: share(level.pct, pool),
				figures: func(c comparison) []report.Figure {
					return slices.Concat(c.changes().atMost(inOrOut, level.mostChanges),
						c.count("Failed", func(t *trial) int { return t.client.Failed() }).exactly(inOrOut, 0).minor())
				},
			})
		}
		even("even-", "", limited.FixedWindow, srv(time.Second))
		even("even-", "", limited.TokenBucket, srv(time.Second))
		even("even-haproxy-", ", HAProxy", limited.FixedWindow, haproxy)
	}
	return cases
}

// weightedAtRest shares its column with capsync's other cases.
var weightedAtRest = setup{name: inOrOut.name, capsync: true, weights: true}

func hover(t *trial) load.Counts {
	// Each level lasts longer than the hold, which therefore can't be what keeps routing still.
	const stay = 3500 * time.Millisecond
	for i, pct := range []float64{hoverLow, hoverHigh, hoverLow, hoverHigh, hoverLow, hoverHigh} {
		t.Servers["hovering"].SetHeadroom(pct)
		load.SleepUntil(t.Context(), t.start.Add(shortened(time.Duration(i+1)*stay)))
	}
	return load.Counts{}
}
