package main

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

// The figures depend on the machine's speed, so only what does not is held here.
func TestDemoServesBothFleets(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, 3*time.Second); err != nil {
		t.Fatal(err)
	}
	for _, row := range []string{`the SDK alone +\d+ +[1-9]\d*% +\d+ of [1-9]`, `with capsync +0 +[1-9]\d*% +0 of [1-9]`} {
		if !regexp.MustCompile(row).MatchString(out.String()) {
			t.Errorf("no row like %q in:\n%s", row, &out)
		}
	}
}
