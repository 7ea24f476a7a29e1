package routing

import (
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// checkCases set capsync, with no weights, beside all that Consul can do by itself.
func checkCases() (cases []scenario) {
	add := func(name, title string, kind limited.Kind, s scenario) {
		s.Result, s.name = report.Result{Section: report.Checks, Case: title, Limiter: kind.String()}, named(name, kind)
		if s.setups == nil {
			s.setups = []setup{liveness, consulsBest, fixedWeights, inOrOut}
		}
		cases = append(cases, s)
	}
	const lag = 2 * time.Second
	ramp := load.Ramp(30, 130, 4*window).WithBursts(150, 1500*time.Millisecond, 8*time.Second)
	for _, kind := range bothKinds {
		pool := threeUneven(limited.Config{Kind: kind})
		add("steady", "Steady", kind, scenario{pool: pool, settings: defaultProbe, shape: share(75, pool), figures: probed(nearlyNone)})
		add("ramp", "Ramp and bursts", kind, scenario{pool: pool, settings: defaultProbe, shape: ramp, figures: probed(halfOfConsuls)})
		add("caching", "Answers kept 2 s¹", kind, scenario{
			pool: pool, settings: fmt.Sprintf("client_lag = %q\n%s", lag, spendingProbe), via: srv(lag), shape: share(75, pool), figures: probed(nearlyNone),
		})
	}
	sliding := threeUneven(limited.Config{Kind: limited.SlidingWindow})
	add("steady", "Sliding window", limited.SlidingWindow, scenario{
		pool: sliding, settings: defaultProbe, shape: share(75, sliding), figures: probed(halfOfConsuls),
	})

	// In these pools probes fail, so capsync has reports instead. Two leave out Consul's best, which another case has for their pool.
	noRepeat := []setup{liveness, fixedWeights, inOrOut}
	for _, kind := range bothKinds {
		onlyWork, noFigures := threeUneven(limited.Config{Kind: kind, OnlyWork: true}), threeUneven(limited.Config{Kind: kind, NoFigures: true})
		pool := func(name, title string, loadPct, failedPct float64, s scenario) {
			s.settings, s.shape = rig.NoProbe+s.settings, share(loadPct, s.pool)
			s.figures = func(c comparison) []report.Figure { return c.failedPct().atMost(inOrOut, failedPct) }
			add(name, title+"²", kind, s)
		}
		pool("work", "Figures only with real work", 75, 0.3, scenario{pool: onlyWork})
		pool("haproxy", "The same, behind HAProxy", 75, 0.5, scenario{setups: noRepeat, pool: onlyWork, via: haproxy, settings: `client_lag = "200ms"`})
		pool("declared", "No figures, limits declared", 75, 0.3, scenario{pool: noFigures, settings: declared(noFigures)})
		pool("twelve", "The twelve, at 85%", 85, 0.3, scenario{setups: noRepeat, pool: twelveUneven(kind)})
		pool("small", "Limits of 100, 30, 30", 75, 0.3, scenario{pool: sizedPool(limited.Config{Kind: kind}, 100, 30, 30)})
	}
	return cases
}

// probed holds capsync to a target for failures, which it may not buy with many more probes than Consul's.
func probed(target func(measure) measure) func(comparison) []report.Figure {
	return func(c comparison) []report.Figure {
		probes := c.count("Probes", func(t *trial) int { return t.upstream.Probes })
		return slices.Concat(target(c.failedPct()), probes.atMost(inOrOut, 1.5*probes.under(consulsBest).Value).minor(),
			c.count("Empty DNS answers", func(t *trial) int { return t.client.Unresolved }).minor())
	}
}

func nearlyNone(failed measure) measure {
	return failed.want(inOrOut, "≤ 0.3, ≤ Consul's/10", func(v float64) bool { return v <= min(0.3, failed.under(consulsBest).Value/10) })
}

func halfOfConsuls(failed measure) measure {
	return failed.want(inOrOut, "≤ Consul's/2", func(v float64) bool { return v <= failed.under(consulsBest).Value/2 })
}

// declared states each instance's limit and kind of limiter.
func declared(pool []member) (settings string) {
	limiters := map[limited.Kind]string{limited.FixedWindow: "fixed", limited.TokenBucket: "bucket"}
	for _, m := range pool {
		settings += fmt.Sprintf("instance %q {\nquota \"requests\" {\nlimit = %d\nwindow = %q\nlimiter = %q\n}\n}\n", m.id, m.Limit, m.Window, limiters[m.Kind])
	}
	return settings
}
