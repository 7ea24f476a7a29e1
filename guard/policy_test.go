package guard_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/capsync/capsync/guard"
)

func TestMinAvailable(t *testing.T) {
	for _, c := range []struct {
		text       string
		live, want int
	}{{"33%", 3, 1}, {"33%", 4, 2}, {"33%", 100, 33}, {"7 %", 100, 7}, {"0%", 9, 1}, {"50%", 0, 1}, {" 2 ", 40, 2}} {
		m, err := guard.ParseMinAvailable(c.text)
		if err != nil || !m.MetBy(c.want, float64(c.want), c.live) || m.MetBy(c.want-1, float64(c.want-1), c.live) {
			t.Errorf("%q of %d is %+v, %v; want it met by %d, and no fewer", c.text, c.live, m, err, c.want)
		}
	}
	for _, bad := range []string{"", "0", "-1", "1.5", "101%", "NaN%", "%", "a third"} {
		if _, err := guard.ParseMinAvailable(bad); err == nil {
			t.Errorf("%q is accepted", bad)
		}
	}
}

func TestOffPeak(t *testing.T) {
	for _, c := range []struct {
		period, now, next string
		within            bool
	}{
		{"22:00-06:00 Europe/Berlin", "2026-01-01T12:00:00Z", "2026-01-01T21:00:00Z", false},
		{"22:00-06:00 Europe/Berlin", "2026-01-01T04:59:00Z", "2026-01-01T21:00:00Z", true},
		{"22:00-06:00 Europe/Berlin", "2026-03-28T21:00:00Z", "2026-03-29T20:00:00Z", true}, // the clocks go forward
		{"1:30 – 24:00", "2026-01-01T01:00:00Z", "2026-01-01T01:30:00Z", false},
		{"09:00-17:00", "2026-01-01T17:00:00Z", "2026-01-02T09:00:00Z", false},
	} {
		o, err := guard.ParseOffPeak(c.period, time.LoadLocation)
		if err != nil {
			t.Fatal(err)
		}
		now, _ := time.Parse(time.RFC3339, c.now)
		if next := o.NextStart(now).UTC().Format(time.RFC3339); next != c.next || o.Contains(now) != c.within {
			t.Errorf("%s at %s: next %s, within %v; want %s, %v", c.period, c.now, next, o.Contains(now), c.next, c.within)
		}
	}
	for _, bad := range []string{"", "night", "22:00", "25:00-06:00", "06:00-06:00", "22:00-06:00 Mars/Olympus"} {
		if _, err := guard.ParseOffPeak(bad, time.LoadLocation); err == nil {
			t.Errorf("%q is accepted", bad)
		}
	}
}
