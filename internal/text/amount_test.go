package text

import (
	"testing"
	"time"
)

func TestAmountsAndSpansReadEasily(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 0.00123: "0.0012", 0.1 + 0.2: "0.3", 412.504: "412.5", 1234567: "1,234,567"} {
		if got := Amount(n); got != want {
			t.Errorf("%v is %q, want %q", n, got, want)
		}
	}
	for d, want := range map[time.Duration]string{-time.Second: "0s", 1234 * time.Millisecond: "1.2s", 90400 * time.Millisecond: "1m30s", 700 * time.Hour: "29d 4h"} {
		if got := Span(d); got != want {
			t.Errorf("%v is %q, want %q", d, got, want)
		}
	}
}
