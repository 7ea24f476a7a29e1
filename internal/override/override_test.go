package override

import (
	"strings"
	"testing"
	"time"
)

func TestAnOverrideNamesWhoRanSudoAndBoundsItsReason(t *testing.T) {
	t.Setenv("SUDO_USER", "oncall")
	args := []string{"api", "withhold"}
	if o, err := Parse(args, time.Hour, strings.Repeat("é", 200)); err != nil || !strings.HasPrefix(o.Author, "oncall@") || o.Since.IsZero() {
		t.Errorf("got %+v, %v", o, err)
	}
	if _, err := Parse(args, time.Hour, strings.Repeat("é", 201)); err == nil || !strings.Contains(err.Error(), "201 characters") {
		t.Errorf("a long reason gave %v", err)
	}
}
