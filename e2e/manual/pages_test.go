package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

func fromRoot(path string) string { return filepath.Join("..", "..", path) }

// pages names each page of the manual, from the top of the checkout.
func pages() []string {
	names := []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md"}
	for _, path := range testbed.Must(filepath.Glob(fromRoot("docs/*.md"))) {
		names = append(names, "docs/"+filepath.Base(path))
	}
	return names
}

func prose(page string) string { return testbed.Fenced.ReplaceAllString(testbed.Shipped(page), "") }

// anchors gives a page's headings as GitHub names them.
func anchors(page string) (names []string) {
	punctuation := regexp.MustCompile(`[^\w\- ]`)
	for _, m := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(prose(page), -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range pages() {
		for _, m := range link.FindAllStringSubmatch(prose(page), -1) {
			target := page
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			if _, err := os.Stat(fromRoot(target)); err != nil {
				t.Errorf("%s links to %s, which is not there", page, target)
			} else if m[2] != "" && !slices.Contains(anchors(target), m[2]) {
				t.Errorf("%s links to #%s, which %s lacks", page, m[2], target)
			}
		}
	}
}

func TestTheREADMELeadsToEveryPage(t *testing.T) {
	t.Parallel()
	readme := testbed.Shipped("README.md")
	for _, page := range pages()[1:] {
		if !strings.Contains(readme, "]("+page+")") {
			t.Errorf("README.md has no link to %s", page)
		}
	}
}

func TestEveryMakeTargetShownExists(t *testing.T) {
	t.Parallel()
	makefile, shown := testbed.Shipped("Makefile"), regexp.MustCompile("(?m)(?:^|`)make ([a-z-]+)")
	for _, page := range pages() {
		for _, m := range shown.FindAllStringSubmatch(testbed.Shipped(page), -1) {
			if !strings.Contains(makefile, "\n"+m[1]+":") {
				t.Errorf("%s shows make %s, which the Makefile lacks", page, m[1])
			}
		}
	}
}
