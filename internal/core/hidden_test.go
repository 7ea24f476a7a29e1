//go:build !race

package core_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed/worlds"
)

// TestWorldsWithHiddenLimits holds what is learned from refusals to what it has reached, as a mean over some seeds.
func TestWorldsWithHiddenLimits(t *testing.T) {
	const s, rates = time.Second, ""
	greedy := func(limit float64, window time.Duration, edit func(*worlds.Hidden)) worlds.Hidden {
		h := worlds.Hidden{Limits: []float64{limit}, Window: window, Call: 100 * time.Millisecond, Workers: 16, From: 5 * window, To: max(20*window, time.Minute)}
		if edit != nil {
			edit(&h)
		}
		return h
	}
	changed := func(factor float64) worlds.Hidden {
		return greedy(85, 5*s, func(h *worlds.Hidden) { h.ChangeAt, h.Factor, h.From, h.To = 60*s, factor, 110*s, 160*s })
	}
	for _, c := range []struct {
		name, limiter         string
		world                 worlds.Hidden
		mostRefused, leastUse float64
	}{
		{"85 in 5 s", rates, greedy(85, 5*s, nil), 0.01, 0.9},
		{"60 a minute", rates, greedy(60, time.Minute, nil), 0.03, 0.85},
		{"a long queue", rates, greedy(60, time.Minute, func(h *worlds.Hidden) { h.Workers = 200 }), 0.03, 0.85},
		{"10 a second", rates, greedy(10, s, nil), 0.03, 0.85},
		{"5 a minute", rates, greedy(5, time.Minute, nil), 0.05, 0.85},
		{"2,000 a minute", rates, greedy(2000, time.Minute, func(h *worlds.Hidden) { h.To = 10 * time.Minute }), 0.01, 0.9},
		{"long calls", rates, greedy(85, 5*s, func(h *worlds.Hidden) { h.Call, h.Workers = 10*s, 300 }), 0.03, 0.85},
		{"doubled", rates, changed(2), 0.02, 0.9},
		{"halved", rates, changed(0.5), 0.02, 0.9},
		{"after an outage", rates, greedy(85, 5*s, func(h *worlds.Hidden) { h.OutageAt, h.ChangeAt, h.From, h.To = 60*s, 90*s, 120*s, 150*s }), 0.02, 0.9},
		// The workers could use 4%, less what is refused.
		{"random refusals", "bucket", greedy(1000, s, func(h *worlds.Hidden) { h.Strays, h.Workers, h.Call, h.To = 0.03, 40, s, 4*time.Minute }), 0.04, 0.035},
		{"many random refusals", "bucket", greedy(1000, s, func(h *worlds.Hidden) { h.Strays, h.Workers, h.Call, h.To = 0.2, 40, s, 4*time.Minute }), 0.25, 0.025},
		{"slots", "slots that refuse", worlds.Hidden{Limits: []float64{3, 3}, Window: s, Call: 11 * s, Workers: 10, From: 55 * s, To: 300 * s}, 0.03, 0.85},
		{"many slots", "slots that refuse", worlds.Hidden{Limits: []float64{40}, Window: s, Call: s, Workers: 60, From: 10 * s, To: 60 * s}, 0.03, 0.85},
		{"slots doubled", "slots that refuse", worlds.Hidden{Limits: []float64{4}, Window: s, Call: s, Workers: 20, ChangeAt: 60 * s, Factor: 2, From: 90 * s, To: 150 * s}, 0.03, 0.85},
		{"slots halved", "slots that refuse", worlds.Hidden{Limits: []float64{8}, Window: s, Call: s, Workers: 20, ChangeAt: 60 * s, Factor: 0.5, From: 90 * s, To: 150 * s}, 0.03, 0.85},
		{"an uneven pool", rates, worlds.Hidden{Limits: []float64{100, 200, 300}, Window: 10 * s, Call: 20 * time.Millisecond, Load: 0.86, From: 50 * s, To: 150 * s}, 0.005, 0.8},
		{"a steep pool", rates, worlds.Hidden{Limits: []float64{100, 200, 400}, Window: 10 * s, Call: 20 * time.Millisecond, Load: 0.86, From: 50 * s, To: 150 * s}, 0.005, 0.8},
		{"nginx", "nginx", worlds.Hidden{Limits: []float64{20, 8, 4}, Window: s, Call: 20 * time.Millisecond, Load: 0.75, From: 15 * s, To: 100 * s}, 0.01, 0.7},
	} {
		limiters := []string{c.limiter}
		if c.limiter == rates {
			limiters = []string{"fixed", "sliding", "bucket"}
		}
		for _, limiter := range limiters {
			for _, retryAfter := range []bool{false, true} {
				world := c.world
				world.Limiter, world.RetryAfter = limiter, retryAfter
				if retryAfter && world.Strays > 0 {
					continue // the stated waits would then set the pace
				}
				t.Run(fmt.Sprintf("%s/%s/Retry-After %v", c.name, limiter, retryAfter), func(t *testing.T) {
					t.Parallel()
					const seeds = 6
					var refused, used float64
					for seed := range uint64(seeds) {
						r, u := world.Play(seed, newSubject())
						refused, used = refused+r/seeds, used+u/seeds
					}
					if t.Logf("%.2f%% refused, %.1f%% used", 100*refused, 100*used); refused > c.mostRefused || used < c.leastUse {
						t.Errorf("want at most %g%% and at least %g%%", 100*c.mostRefused, 100*c.leastUse)
					}
				})
			}
		}
	}
}
