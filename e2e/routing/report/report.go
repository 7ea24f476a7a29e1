// Package report keeps the results of the routing benchmarks in a file, and
// makes the tables and the chart of docs/benchmarks.md from it.
package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Files, from the top of the checkout.
const (
	resultsFile = "e2e/routing/results.json"
	pageFile    = "docs/benchmarks.md"
	chartFile   = "docs/benchmarks.svg"
)

// Setup is one way to route. Every case runs under all of them.
type Setup int

// The set-ups, and how many there are.
const (
	LivenessOnly Setup = iota
	ConsulsBest
	Capsync
	Setups
)

func (s Setup) String() string { return [Setups]string{"Liveness only", "Consul's best", "capsync"}[s] }

// Figure is one thing that was measured.
type Figure struct {
	Name     string `json:"name"`
	Decimals int    `json:"decimals,omitempty"`
	// Values has nil for a set-up to which the figure does not apply.
	Values [Setups]*float64 `json:"values"`
	// Target is what capsync's value must be, if anything.
	Target string `json:"target,omitempty"`
	Met    bool   `json:"met,omitempty"`
}

// Of is the value of a set-up that has one.
func (f Figure) Of(s Setup) float64 { return *f.Values[s] }

// Want gives the figure a target.
func (f Figure) Want(target string, met bool) Figure {
	f.Target, f.Met = target, met
	return f
}

// Missed reports whether the figure has a target that it does not meet.
func (f Figure) Missed() bool { return f.Target != "" && !f.Met }

func (f Figure) text(s Setup) string {
	if f.Values[s] == nil {
		return "–"
	}
	return strconv.FormatFloat(f.Of(s), 'f', f.Decimals, 64)
}

// Result is one case of a benchmark.
type Result struct {
	// Section names the table of the page that shows it.
	Section string   `json:"section"`
	Case    string   `json:"case"`
	Figures []Figure `json:"figures"`
}

// Table lays results out in Markdown.
func Table(results ...Result) string {
	var table strings.Builder
	row := func(cells ...string) { table.WriteString("| " + strings.Join(cells, " | ") + " |\n") }
	row("Case", "Figure", LivenessOnly.String(), ConsulsBest.String(), Capsync.String(), "Target")
	row("---", "---", "--:", "--:", "--:", "---")
	for _, r := range results {
		name := r.Case
		for _, f := range r.Figures {
			target := f.Target
			if f.Missed() {
				target += ": **missed**"
			} else if f.Met {
				target += ": met"
			}
			row(name, f.Name, f.text(LivenessOnly), f.text(ConsulsBest), f.text(Capsync), target)
			name = ""
		}
	}
	return table.String()
}

// Record puts a result in the results file under root, in place of the last
// one of its case, and rewrites the page and the chart.
func Record(root string, r Result) error {
	results, err := read(root)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(results, func(old Result) bool { return old.Section == r.Section && old.Case == r.Case }); i >= 0 {
		results[i] = r
	} else {
		results = append(results, r)
	}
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

// render gives the text of each file. Of the page, it changes only what stands
// between <!-- results: SECTION --> and <!-- end -->.
func render(root string, results []Result) (map[string]string, error) {
	page, err := os.ReadFile(filepath.Join(root, pageFile))
	if err != nil {
		return nil, err
	}
	sections := map[string][]Result{}
	var lines []string
	for _, r := range results {
		sections[r.Section] = append(sections[r.Section], r)
		line, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		lines = append(lines, string(line))
	}
	for name, section := range sections {
		opening := "<!-- results: " + name + " -->\n"
		place := regexp.MustCompile("(?s)" + regexp.QuoteMeta(opening) + ".*?<!-- end -->")
		if !place.Match(page) {
			return nil, fmt.Errorf("%s has no place for the results of %q", pageFile, name)
		}
		page = place.ReplaceAllLiteral(page, []byte(opening+Table(section...)+"<!-- end -->"))
	}
	return map[string]string{
		resultsFile: "[\n" + strings.Join(lines, ",\n") + "\n]\n",
		pageFile:    string(page),
		chartFile:   chart(sections[Charted]),
	}, nil
}
