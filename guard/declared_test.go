package guard_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/capsync/capsync/guard"
)

const day = 24 * time.Hour

func inZone(t *testing.T, name string, window time.Duration, months int) guard.DeclaredQuota {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return guard.DeclaredQuota{Window: window, Months: months, Zone: zone}
}

func TestAFixedWindowEndsByItsZonesClocks(t *testing.T) {
	for _, c := range []struct {
		name, zone string
		window     time.Duration
		months     int
		at, want   string
	}{
		{"a day in winter", "America/Los_Angeles", day, 0, "2026-01-10T07:59:59Z", "2026-01-10T08:00:00Z"},
		{"a day of 23 hours", "America/Los_Angeles", day, 0, "2026-03-08T08:00:00Z", "2026-03-09T07:00:00Z"},
		{"a day of 25 hours", "America/Los_Angeles", day, 0, "2026-11-01T07:00:00Z", "2026-11-02T08:00:00Z"},
		{"a midnight that is skipped", "America/Santiago", day, 0, "2025-09-07T03:30:00Z", "2025-09-07T04:00:00Z"},
		{"a last hour that is repeated", "America/Santiago", day, 0, "2025-04-06T02:30:00Z", "2025-04-06T04:00:00Z"},
		{"a midnight that is repeated", "America/Havana", day, 0, "2025-11-02T04:30:00Z", "2025-11-03T05:00:00Z"},
		{"a minute before the clocks go back", "Europe/Berlin", time.Minute, 0, "2026-10-25T00:59:30Z", "2026-10-25T01:00:00Z"},
		{"an hour in India", "Asia/Kolkata", time.Hour, 0, "2026-01-10T08:00:00Z", "2026-01-10T08:30:00Z"},
		{"a week", "UTC", 7 * day, 0, "2026-01-01T00:00:00Z", "2026-01-05T00:00:00Z"},
		{"a leap February", "UTC", 31 * day, 1, "2028-02-29T12:00:00Z", "2028-03-01T00:00:00Z"},
		{"a month that is already over in Tokyo", "Asia/Tokyo", 31 * day, 1, "2026-12-31T15:00:00Z", "2027-01-31T15:00:00Z"},
		{"a month in which the clocks change", "America/Los_Angeles", 31 * day, 1, "2026-03-01T08:00:00Z", "2026-04-01T07:00:00Z"},
		{"a quarter", "UTC", 93 * day, 3, "2026-11-15T00:00:00Z", "2027-01-01T00:00:00Z"},
	} {
		at, err := time.Parse(time.RFC3339, c.at)
		if got := inZone(t, c.zone, c.window, c.months).WindowEnd(at).UTC().Format(time.RFC3339); err != nil || got != c.want {
			t.Errorf("%s: got %s, want %s (%v)", c.name, got, c.want, err)
		}
	}
}

// If two times in one window disagreed on its end, a part of a budget would come back early.
func TestEveryTimeInAWindowGivesTheSameEnd(t *testing.T) {
	for _, zone := range []string{"America/Los_Angeles", "America/Santiago", "America/Havana", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Kiritimati"} {
		for _, q := range []guard.DeclaredQuota{inZone(t, zone, 90*time.Minute, 0), inZone(t, zone, 2*time.Hour, 0), inZone(t, zone, day, 0), inZone(t, zone, 31*day, 1)} {
			var end time.Time
			for at := time.Date(2028, 1, 1, 0, 0, 0, 0, time.UTC); at.Before(time.Date(2029, 1, 5, 0, 0, 0, 0, time.UTC)); at = at.Add(30 * time.Minute) {
				got := q.WindowEnd(at)
				if !got.After(at) || at.Before(end) && !got.Equal(end) {
					t.Fatalf("%v in %s: at %v the window ends at %v, and just before at %v", q.Window, zone, at, got, end)
				}
				end = got
			}
		}
	}
}

func TestAReloadedZoneIsTheSameQuota(t *testing.T) {
	q := inZone(t, "Asia/Tokyo", day, 0)
	if !q.Equal(inZone(t, "Asia/Tokyo", day, 0)) || q.Equal(inZone(t, "Asia/Seoul", day, 0)) || inZone(t, "UTC", day, 0).Equal(guard.DeclaredQuota{Window: day}) {
		t.Error("Equal doesn't go by the zone's name")
	}
}
