package dns

import (
	"regexp"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/proxybed"
)

// e2e/interop runs the files of packaging/, so the manual's copies must be the same but for comments.
func TestTheManualShowsTheShippedConfigs(t *testing.T) {
	comments := regexp.MustCompile(`(?m)^ *#.*\n`)
	for file, page := range map[string]string{"coredns/Corefile": "weights.md", "nginx/discovery.conf": "nginx.md"} {
		want := strings.TrimSpace(comments.ReplaceAllString(proxybed.Shipped(file), ""))
		if !strings.Contains(testbed.ReadFile("../../docs/"+page), "\n"+want+"\n```") {
			t.Errorf("docs/%s lacks %s:\n%s", page, file, want)
		}
	}
}
