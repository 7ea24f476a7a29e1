// Package report keeps the results of the benchmarks of routing and limits in a file, and makes
// the tables and charts of docs/benchmarks.md and the README's headline from it.
package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Files, from the top of the checkout.
const (
	resultsFile = "e2e/routing/results.json"
	pageFile    = "docs/benchmarks.md"
	readmeFile  = "README.md"
)

// headlineCaption stands above the README's table.
const headlineCaption = "Twelve unequal instances in Consul are 85% loaded, partly by a batch job that goes straight to the largest. " +
	"The other clients go through nginx.\n\n"

// The sections of the page. Each has one table.
const (
	Rivals   = "rivals"
	Clients  = "clients"
	Checks   = "checks"
	Overload = "overload"
	Batch    = "batch"
	Targets  = "targets"

	// These are measured by e2e/limits.
	Hidden  = "hidden"
	Pools   = "pools"
	Changes = "changes"
	Faults  = "faults"
	Streams = "streams"
	Holding = "holding"
	Queues  = "queues"
)

// The figures that a chart or the README picks by name.
const (
	Failed      = "Failed, %"
	Refused     = "Upstream 429s"
	Attempts    = "Attempts per request"
	BatchFailed = "Batch job failed, %"
	Gain        = "Gain or loss, %"
	Seconds     = "Seconds"
)

var sections = []struct {
	name   string
	table  func([]Result) string
	panels []panel
}{
	{Rivals, bySetup, []panel{{figure: Failed}, {figure: Refused}, {figure: BatchFailed}}},
	{Clients, bySetup, []panel{{figure: Failed}, {figure: BatchFailed}}},
	{Checks, byFigure, []panel{{Failed, "fixed window"}, {Failed, "token bucket"}}},
	{Overload, bySetup, []panel{{Gain, "fixed window"}, {Gain, "token bucket"}}},
	{Batch, bySetup, []panel{{figure: Refused}, {figure: Seconds}}},
	{Targets, byFigure, nil},
	{Hidden, byFigure, nil},
	{Pools, byFigure, nil},
	{Changes, byFigure, nil},
	{Faults, byFigure, nil},
	{Streams, bySetup, nil},
	{Holding, byFigure, nil},
	{Queues, bySetup, nil},
}

// Figure is one thing that was measured under one set-up.
type Figure struct {
	Setup    string  `json:"setup"`
	Name     string  `json:"name"`
	Value    float64 `json:"value"`
	Decimals int     `json:"decimals,omitempty"`
	// Target is what the value must be, if anything.
	Target string `json:"target,omitempty"`
	Met    bool   `json:"met,omitempty"`
	// Minor keeps it off the page, unless it misses its target.
	Minor bool `json:"minor,omitempty"`
}

// Missed reports whether the figure has a target that it does not meet.
func (f Figure) Missed() bool { return f.Target != "" && !f.Met }

func (f Figure) text() string {
	text := strconv.FormatFloat(f.Value, 'f', f.Decimals, 64)
	if strings.Trim(text, "-0.") == "" {
		return strings.TrimPrefix(text, "-")
	}
	return strings.Replace(text, "-", "−", 1)
}

// Result is one case of a benchmark.
type Result struct {
	Section string `json:"section"`
	Case    string `json:"case"`
	// Limiter tells apart the results of one case, which share their cells of the table.
	Limiter string `json:"limiter,omitempty"`
	// Order is its place among all results.
	Order int `json:"order"`
	// Disturbed says how the machine failed to keep up, if it did.
	Disturbed string   `json:"disturbed,omitempty"`
	Figures   []Figure `json:"figures"`
}

// String is a table of every figure, the minor ones too.
func (r Result) String() string {
	r.Figures = slices.Clone(r.Figures)
	for i := range r.Figures {
		r.Figures[i].Minor = false
	}
	text := strings.TrimSuffix(r.Section+": "+r.Case+", "+r.Limiter, ", ") + "\n" + bySetup([]Result{r})
	if r.Disturbed != "" {
		text += "DISTURBED, so run it again on an idle machine or with fewer -cores. " + r.Disturbed + "\n"
	}
	return text
}

// Table is the table of a section's results, as the page has it.
func Table(results []Result) string {
	for _, s := range sections {
		if s.name == results[0].Section {
			return s.table(results)
		}
	}
	return bySetup(results)
}

// Record puts results in the results file under root, each in place of the last
// one of its case, and rewrites all that is made from that file.
func Record(root string, fresh ...Result) error {
	results, err := read(root)
	if err != nil {
		return err
	}
	for _, r := range fresh {
		results = append(slices.DeleteFunc(results, func(old Result) bool {
			return old.Section == r.Section && old.Case == r.Case && old.Limiter == r.Limiter
		}), r)
	}
	slices.SortStableFunc(results, func(a, b Result) int { return cmp.Compare(a.Order, b.Order) })
	files, err := render(root, results)
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(root, name), []byte(text), 0o644))
	}
	return err
}

func read(root string) ([]Result, error) {
	data, err := os.ReadFile(filepath.Join(root, resultsFile))
	if err != nil {
		return nil, err
	}
	var results []Result
	if err := json.Unmarshal(data, &results); err != nil {
		return nil, fmt.Errorf("read %s: %w", resultsFile, err)
	}
	return results, nil
}

// render gives the text of each file. Of the page and the README, it changes
// only what stands between <!-- NAME --> and <!-- /NAME -->.
func render(root string, results []Result) (map[string]string, error) {
	page, err1 := os.ReadFile(filepath.Join(root, pageFile))
	readme, err2 := os.ReadFile(filepath.Join(root, readmeFile))
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	bySection := map[string][]Result{}
	var lines []string
	for _, r := range results {
		bySection[r.Section] = append(bySection[r.Section], r)
		line, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		lines = append(lines, "\n"+string(line))
	}
	files := map[string]string{resultsFile: "[" + strings.Join(lines, ",") + "\n]\n", pageFile: fill(string(page), "tally", tally(results))}
	if rivals := bySection[Rivals]; rivals != nil {
		files[readmeFile] = fill(string(readme), "headline", headlineCaption+bySetup(headline(rivals)))
	}
	for _, s := range sections {
		text := "Not yet measured.\n"
		if shown := bySection[s.name]; shown != nil {
			if text = s.table(shown); s.panels != nil {
				name := "benchmarks-" + s.name + ".svg"
				files["docs/"+name] = chart(shown, s.panels)
				text = fmt.Sprintf("![The table below, as bars](%s)\n\n%s", name, text)
			}
		}
		if files[pageFile] = fill(files[pageFile], s.name, text); strings.Contains(files[pageFile], "<!-- /"+s.name+" -->") {
			delete(bySection, s.name)
		}
	}
	for name := range bySection {
		return nil, fmt.Errorf("%s has no place for the results of %q", pageFile, name)
	}
	return files, nil
}

// fill replaces what a pair of markers holds, if the text has them.
func fill(text, marker, with string) string {
	opening, closing := "<!-- "+marker+" -->", "<!-- /"+marker+" -->"
	before, rest, _ := strings.Cut(text, opening)
	if _, after, found := strings.Cut(rest, closing); found {
		return before + opening + "\n" + with + closing + after
	}
	return text
}

// only keeps the figures with these names.
// headline keeps the few figures that the README shows.
func headline(results []Result) (kept []Result) {
	for _, r := range results {
		r.Figures = slices.DeleteFunc(slices.Clone(r.Figures), func(f Figure) bool {
			return f.Setup == "Fixed weights, retries" || !slices.Contains([]string{Failed, Refused, BatchFailed}, f.Name)
		})
		if r.Case != "Without" {
			kept = append(kept, r)
		}
	}
	return kept
}

func tally(results []Result) string {
	targets, met, note := 0, 0, ""
	for _, r := range results {
		for _, f := range r.Figures {
			if f.Target != "" {
				targets++
			}
			if f.Met {
				met++
			}
		}
		if r.Disturbed != "" {
			note = " In cases marked " + disturbedMark + " the machine did not keep up."
		}
	}
	return fmt.Sprintf("Of %d targets for routing and limits, %d are met.%s\n", targets, met, note)
}
