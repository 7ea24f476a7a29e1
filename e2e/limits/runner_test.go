package limits

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

var record = flag.Bool("record", false, "write the results of the cases that ran whole to results.json and docs/benchmarks.md")

// firstOrder puts these results after those of e2e/routing, whose file they share.
const firstOrder = 1000

// scenario is one case of the benchmark.
type scenario struct {
	// Result names it on the page.
	report.Result
	// name selects it with -bench, after its section.
	name   string
	setups []setup
	// wave is when it starts, from 0 to 2. The cases that keep the machine busy are spread over the waves.
	wave int
	// run starts the servers, sends the load and gives the trial its figures.
	run func(*trial)
}

// waveEvery is about how long a busy case lasts.
const waveEvery = 170 * time.Second

func inWave(wave int, cases ...scenario) []scenario {
	for i := range cases {
		cases[i].wave = wave
	}
	return cases
}

// onEachKind is a case on fixed windows, token buckets and sliding windows.
func onEachKind(section, name, title string, setups []setup, run func(*trial, limited.Kind)) (cases []scenario) {
	for _, kind := range []limited.Kind{limited.FixedWindow, limited.TokenBucket, limited.SlidingWindow} {
		cases = append(cases, scenario{
			Result: report.Result{Section: section, Case: title, Limiter: kind.String()},
			name:   name + "-" + strings.Fields(kind.String())[0],
			setups: setups,
			run:    func(t *trial) { run(t, kind) },
		})
	}
	return cases
}

// BenchmarkLimits runs what -bench selects, as in Limits/hidden/minute-fixed/capsync. The trials mostly sleep, so they run side by side.
func BenchmarkLimits(b *testing.B) {
	testbed.Must(capsyncbed.Binary())
	cases := slices.Concat(hiddenCases(), poolCases(), inWave(1, changeCases()...), faultCases(), slotCases(), queueCases())
	trials := make([][]*trial, len(cases))
	var waves []int
	for i, s := range cases {
		for _, under := range s.setups {
			name := s.Section + "/" + s.name + "/" + under.id
			// Sub-benchmarks can't run at one time, so this one only tells whether it was asked for.
			b.Run(name, func(sub *testing.B) {
				sub.ReportMetric(0, "ns/op")
				waves = append(waves, s.wave)
				trials[i] = append(trials[i], &trial{TB: &testbed.Scope{TB: b, Label: name}, setup: under})
			})
		}
	}
	slices.Sort(waves)
	waves = slices.Compact(waves)
	var running sync.WaitGroup
	for i, s := range cases {
		for _, t := range trials[i] {
			running.Go(func() {
				defer t.TB.(*testbed.Scope).Close()
				time.Sleep(time.Duration(slices.Index(waves, s.wave)) * waveEvery)
				s.run(t)
				t.finished = true
			})
		}
	}
	running.Wait()

	sections := map[string][]report.Result{}
	for i, s := range cases {
		finished := slices.DeleteFunc(trials[i], func(t *trial) bool { return !t.finished })
		if len(finished) == 0 {
			continue
		}
		s.Order = firstOrder + i
		for _, t := range finished {
			s.Figures, s.Disturbed = append(s.Figures, t.figures...), s.Disturbed+t.disturbed()
		}
		sections[s.Section] = append(sections[s.Section], s.Result)
		if s.Disturbed != "" {
			b.Errorf("%s/%s was disturbed, so run it again on an idle machine. %s", s.Section, s.name, s.Disturbed)
		}
		if slices.ContainsFunc(s.Figures, report.Figure.Missed) {
			b.Fail()
		}
		if *record && len(finished) == len(s.setups) {
			testbed.Check(b, report.Record(testbed.Must(testbed.Root()), s.Result))
		}
	}
	for _, section := range slices.Sorted(maps.Keys(sections)) {
		fmt.Printf("\n%s\n%s", section, report.Table(sections[section])) // b.Log would cut a table short
	}
}
