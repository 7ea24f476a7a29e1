package report

import (
	"encoding/xml"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

var update = flag.Bool("update", false, "write the docs anew from results.json")

func contents(root, name string) string {
	return string(testbed.Must(os.ReadFile(filepath.Join(root, name))))
}

func TestDocsShowTheRecordedResults(t *testing.T) {
	root := testbed.Must(testbed.Root())
	if *update {
		record(t, root)
	}
	for name, want := range testbed.Must(render(root, testbed.Must(read(root)))) {
		if contents(root, name) != want {
			t.Errorf("%s does not match %s: run this test with -update", name, resultsFile)
		}
	}
	expect(t, root, readmeFile, "<!-- headline -->", "<!-- /headline -->")
}

// checkout has no results, and a place on its page for some sections.
func checkout(t *testing.T, readme string, places ...string) string {
	root, page := t.TempDir(), "before\n"
	for _, name := range places {
		page += "<!-- " + name + " --><!-- /" + name + " -->\n"
	}
	for name, text := range map[string]string{resultsFile: "[]", pageFile: page + "after\n", readmeFile: readme} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

func record(t *testing.T, root string, results ...Result) {
	t.Helper()
	if err := Record(root, results...); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, root, name string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := contents(root, name); !strings.Contains(text, part) {
			t.Errorf("%s lacks %q:\n%s", name, part, text)
		}
	}
}

func failing(section, title, limiter string, order int, pct float64) Result {
	return Result{Section: section, Case: title, Limiter: limiter, Order: order, Figures: []Figure{
		{Setup: "rival", Name: Failed, Value: 30},
		{Setup: "capsync", Name: Failed, Value: pct, Decimals: 2, Target: "0", Met: pct == 0},
	}}
}

func TestRecordReplacesOnlyItsCaseAndKeepsTheProse(t *testing.T) {
	root := checkout(t, "no markers", "tally", Checks)
	record(t, root, failing(Checks, "c", "fixed window", 3, 0), failing(Checks, "a & b", "token bucket", 2, 0), failing(Checks, "a & b", "fixed window", 1, 0))
	record(t, root, failing(Checks, "a & b", "fixed window", 1, 7.25))
	expect(t, root, pageFile, "before\n", "Of 3 targets for routing and limits, 2 are met.\n",
		"| a & b | 30; 30 | **7.25**; 0.00 | 0: **missed** |\n| c | 30 | 0.00 | 0: met |\n<!-- /checks -->\nafter\n")
	var svg struct {
		Texts []string `xml:"text"`
	}
	err := xml.Unmarshal([]byte(contents(root, "docs/benchmarks-checks.svg")), &svg)
	if err != nil || !strings.Contains(strings.Join(svg.Texts, "|"), "a & b|rival|30|30|capsync|7.25|0.00|c|") {
		t.Errorf("the chart says %q, error %v", svg.Texts, err)
	}
	for _, section := range []string{"unknown", Batch} {
		if err := Record(root, Result{Section: section}); err == nil {
			t.Errorf("a result of %s was accepted, with no place on the page", section)
		}
	}
}

func TestAMinorFigureIsShownOnlyIfItMisses(t *testing.T) {
	root := checkout(t, "", Batch)
	r := failing(Batch, "a", "", 0, 0)
	r.Figures = append(r.Figures, Figure{Setup: "capsync", Name: "Kept", Minor: true, Target: "0", Met: true},
		Figure{Setup: "capsync", Name: "Lost", Value: -2, Minor: true, Target: "0"})
	record(t, root, r)
	expect(t, root, pageFile, "| Set-up | Failed, % | Lost |\n", "| capsync | 0.00 (0: met) | **−2** (0: **missed**) |\n")
}

func TestADisturbedCaseIsMarkedOnThePageAndInTheHeadline(t *testing.T) {
	root := checkout(t, "top\n<!-- headline -->\nold\n<!-- /headline -->\nend\n", "tally", Rivals)
	late := failing(Rivals, "late", "", 1, 0)
	late.Disturbed = "it was late"
	record(t, root, failing(Rivals, "calm", "", 0, 0), late)
	expect(t, root, pageFile, "marked † the machine did not keep up", "| calm | rival |", "| late† | rival |")
	expect(t, root, readmeFile, "top\n<!-- headline -->\n"+headlineCaption+"| Case |", "| late† | rival |", "|\n<!-- /headline -->\nend\n")
}
