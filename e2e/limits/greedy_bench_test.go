package limits

import (
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

// warmUp is how many windows pass before anything is measured.
const warmUp = 5

const refusedPct, usedPct = "Refused, %", "Used, %"

var agentSetups = []setup{backoff, adaptive, defaults}

// quick and slow are calls of about 0.2 s and about 1 s.
func quick(agents int, until time.Duration) crew {
	return crew{agents: agents, shortest: 100 * time.Millisecond, longest: 300 * time.Millisecond, until: until}
}

func slow(agents int, until time.Duration) crew {
	return crew{agents: agents, shortest: 500 * time.Millisecond, longest: 1500 * time.Millisecond, until: until}
}

// hiddenCases have agents that want at least four times the limit.
func hiddenCases() []scenario {
	hidden := func(name, title string, cfg limited.Config, from time.Duration, c crew, refused, used float64) []scenario {
		return onEachKind(report.Hidden, name, title, agentSetups, func(t *trial, kind limited.Kind) {
			cfg := cfg
			cfg.Kind = kind
			t.startFleet("", cfg).run(c)
			measured := t.sent(from, c.until)
			t.figure(refusedPct, 1, measured.refusedPct(), atMost(refused))
			t.figure(usedPct, 0, measured.usedPct(cfg.Limit*int((c.until-from)/cfg.Window)), atLeast(used))
		})
	}
	const short, minute = 5 * time.Second, time.Minute
	return slices.Concat(
		inWave(2, hidden("seconds", "85 in 5 s", limited.Config{Limit: 85, Window: short, NoFigures: true}, warmUp*short, quick(16, (warmUp+24)*short), 1, 90)...),
		hidden("minute", "60 a minute", limited.Config{Limit: 60, Window: minute, NoFigures: true}, warmUp*minute, slow(8, (warmUp+3)*minute), 3, 85),
		inWave(2, hidden("stated", "600 a minute stated, 10 a second enforced", limited.Config{Limit: 600, Window: minute, PerSecond: 10},
			warmUp*time.Second, slow(40, warmUp*time.Second+3*minute), 3, 85)...),
	)
}

// outageLasts is how long an endpoint fails every call.
const outageLasts = 20 * time.Second

func (f *fleet) outage(from time.Duration, status int) {
	f.at(from, func() { f.servers[0].Fail(math.MaxInt, status) })
	f.at(from+outageLasts, func() { f.servers[0].Fail(0, 0) })
}

// changeCases change the room under agents that have had ten windows to learn it.
func changeCases() []scenario {
	const (
		limit, window = 100, 5 * time.Second
		changeAt      = 10 * window
		// A change is watched for so many windows, and must be found within so many.
		watched, within = 25, 10
		end             = changeAt + watched*window
	)
	change := func(name, title string, room int, arrange func(*fleet)) []scenario {
		return onEachKind(report.Changes, name, title, []setup{adaptive, defaults}, func(t *trial, kind limited.Kind) {
			f := t.startFleet("", limited.Config{Kind: kind, Limit: limit, Window: window, NoFigures: true})
			arrange(f)
			f.run(quick(16, end))
			span := func(first, last int) calls {
				return t.sent(changeAt+time.Duration(first)*window, changeAt+time.Duration(last)*window)
			}
			fits := func(first, last int) bool {
				return span(first, last).refusedPct() <= 3 && span(first, last).usedPct(room*(last-first)) >= 85
			}
			found := 0
			for found < watched && (!fits(found, found+1) || !fits(found, watched)) {
				found++
			}
			t.figure("Windows until found", 0, float64(found), atMost(within))
			t.figure("Refused after ten, %", 1, span(within, watched).refusedPct(), noTarget)
			t.figure("Used after ten, %", 0, span(within, watched).usedPct(room*(watched-within)), noTarget)
		})
	}
	resize := func(to int) func(*fleet) {
		return func(f *fleet) { f.at(changeAt, func() { f.servers[0].SetLimit(to) }) }
	}
	return slices.Concat(
		change("doubled", "Doubled", 2*limit, resize(2*limit)),
		change("halved", "Halved", limit/2, resize(limit/2)),
		change("job", "A batch job takes half", limit/2, func(f *fleet) {
			job := load.Client{Shape: load.Steady(limit / 2 / window.Seconds()), Duration: end - changeAt, Seed: seed, Resolve: load.Fixed(f.servers[0].Addr())}
			f.at(changeAt, func() { job.Run(f.Context(), f.start.Add(changeAt)) })
		}),
		change("outage", "After 20 s of 429s", limit, func(f *fleet) { f.outage(changeAt-outageLasts, http.StatusTooManyRequests) }),
	)
}

// faultCases have an endpoint with room to spare. Some time after a fault, its agents grow fourfold, and nothing may hold them back.
func faultCases() []scenario {
	const faultAt, growAt, end = 20 * time.Second, 65 * time.Second, 85 * time.Second
	fault := func(name, title string, arrange func(*fleet)) scenario {
		return scenario{Result: report.Result{Section: report.Faults, Case: title}, name: name, setups: agentSetups, run: func(t *trial) {
			f := t.startFleet("", limited.Config{Limit: 1_000_000, NoFigures: true})
			arrange(f)
			more := slow(12, end)
			more.from = growAt
			f.run(slow(4, end), more)
			t.figure("Agents busy, %", 0, t.busyPct(16, growAt, end), atLeast(95))
		}}
	}
	return []scenario{
		fault("stray", "One stray 429", func(f *fleet) { f.at(faultAt, func() { f.servers[0].Fail(1, http.StatusTooManyRequests) }) }),
		fault("503", "20 s of 503s", func(f *fleet) { f.outage(faultAt, http.StatusServiceUnavailable) }),
		fault("429", "20 s of 429s", func(f *fleet) { f.outage(faultAt, http.StatusTooManyRequests) }),
	}
}
