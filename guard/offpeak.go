package guard

import (
	"fmt"
	"strings"
	"time"
)

// OffPeak is a daily period to which tasks too large for one window are deferred.
type OffPeak struct {
	// Start and End are clock times, as the time since midnight. End may be the earlier one.
	Start, End time.Duration
	Zone       *time.Location
}

// ParseOffPeak reads "22:00-06:00 Europe/Berlin". Without a zone it is UTC.
// loadZone is usually time.LoadLocation, which reads files.
func ParseOffPeak(s string, loadZone func(string) (*time.Location, error)) (*OffPeak, error) {
	malformed := fmt.Errorf(`%q is not a period such as "22:00-06:00 Europe/Berlin"`, s)
	from, rest, _ := strings.Cut(strings.Replace(s, "–", "-", 1), "-")
	to, zone, _ := strings.Cut(strings.TrimSpace(rest), " ")
	start, okStart := clockTime(from)
	end, okEnd := clockTime(to)
	if !okStart || !okEnd || start == end {
		return nil, malformed
	}
	loc, err := loadZone(strings.TrimSpace(zone))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", malformed, err)
	}
	return &OffPeak{Start: start, End: end, Zone: loc}, nil
}

func clockTime(s string) (time.Duration, bool) {
	if s = strings.TrimSpace(s); s == "24:00" {
		return 0, true
	}
	t, err := time.Parse("15:04", s)
	return sinceMidnight(t), err == nil
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

// Contains reports whether t is off-peak.
func (o OffPeak) Contains(t time.Time) bool {
	clock := sinceMidnight(t.In(o.Zone))
	if o.Start < o.End {
		return clock >= o.Start && clock < o.End
	}
	return clock >= o.Start || clock < o.End
}

// NextStart is the first start of the period after t.
func (o OffPeak) NextStart(t time.Time) time.Time {
	y, m, d := t.In(o.Zone).Date()
	for ; ; d++ {
		// By the calendar, not by adding 24 hours: a day can have 23 or 25.
		if start := time.Date(y, m, d, 0, int(o.Start/time.Minute), 0, 0, o.Zone); start.After(t) {
			return start
		}
	}
}
