package report

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

func contents(root, name string) string {
	return string(testbed.Must(os.ReadFile(filepath.Join(root, name))))
}

func TestDocsShowTheRecordedResults(t *testing.T) {
	root := testbed.Must(testbed.Root())
	for name, want := range testbed.Must(render(root, testbed.Must(read(root)))) {
		if contents(root, name) != want {
			t.Errorf("%s does not match %s: run a benchmark with -record", name, resultsFile)
		}
	}
}

func TestRecordReplacesItsCaseAndKeepsTheProse(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{resultsFile: "[]", pageFile: "before\n<!-- results: forecast -->\n<!-- end -->\nafter\n"} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, pct := range []float64{0, 7.25} {
		failed := Figure{Name: "failed", Decimals: 2, Values: [Setups]*float64{new(30.0), new(5.0), &pct}}
		if err := Record(root, Result{Section: Charted, Case: "a & b", Figures: []Figure{failed.Want("none", pct == 0)}}); err != nil {
			t.Fatal(err)
		}
	}
	page := contents(root, pageFile)
	if !strings.HasPrefix(page, "before\n") || !strings.HasSuffix(page, "--- |\n| a & b | failed | 30.00 | 5.00 | 7.25 | none: **missed** |\n<!-- end -->\nafter\n") {
		t.Errorf("the page is:\n%s", page)
	}
	var svg struct {
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(contents(root, chartFile)), &svg); err != nil || !strings.HasSuffix(strings.Join(svg.Texts, "|"), "a & b|30.00%|5.00%|7.25%") {
		t.Errorf("the chart says %q, error %v", svg.Texts, err)
	}
	if err := Record(root, Result{Section: "other"}); err == nil {
		t.Error("a result with no place on the page was accepted")
	}
}
