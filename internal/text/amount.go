package text

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// Amount is a figure for a person to read: with commas, and up to two decimals unless it is less than a hundredth.
func Amount(n float64) string {
	if n < 0.01 {
		return fmt.Sprintf("%.2g", n)
	}
	return humanize.Commaf(math.Round(n*100) / 100)
}

// Span is a length of time, to a precision that suits it.
func Span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return max(d, 0).Round(100 * time.Millisecond).String()
	case d < day:
		return d.Round(time.Second).String()
	}
	d = d.Round(time.Hour)
	return fmt.Sprintf("%dd %dh", d/day, d%day/time.Hour)
}
