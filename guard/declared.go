package guard

import (
	"cmp"
	"time"
)

// LimiterKind is a way to limit.
type LimiterKind string

// The kinds of limiter that a config can name.
const (
	FixedWindow   LimiterKind = "fixed"
	SlidingWindow LimiterKind = "sliding"
	TokenBucket   LimiterKind = "bucket"
)

// DeclaredQuota is what the config says of a quota.
type DeclaredQuota struct {
	Name, Unit string
	// Limit is 0 if this only describes the measured quota of that name.
	Limit float64
	// Window is 0 for slots. For a window of Months it is 31 days for each, the most that they can have.
	Window time.Duration
	Months int
	// Zone is that of a fixed window's start. It is nil if the config doesn't say.
	Zone *time.Location
	// Limiter is empty if the config doesn't say.
	Limiter LimiterKind
	// Budget is true for one quota that the whole service draws on.
	Budget bool
}

// IsBudget reports whether the quota must never be granted twice or spent blind: it counts money, or its window is over an hour.
func (d DeclaredQuota) IsBudget() bool {
	return d.Limit > 0 && (d.Unit == UnitUSD || d.Window > time.Hour)
}

// Equal compares zones by name, since each reading of a config loads them anew.
func (d DeclaredQuota) Equal(other DeclaredQuota) bool {
	if d.Zone != nil && other.Zone != nil && d.Zone.String() == other.Zone.String() {
		d.Zone = other.Zone
	}
	return d == other
}

// FollowsCalendar reports whether it is known when the windows begin. An instance's own may begin with any request.
func (d DeclaredQuota) FollowsCalendar() bool {
	return d.Limiter == FixedWindow && (d.Budget || d.Zone != nil || d.Months > 0)
}

// WindowEnd is when the fixed window that holds t ends. Days begin at midnight, weeks on Monday, and months are counted from January.
func (d DeclaredQuota) WindowEnd(t time.Time) time.Time {
	zone := cmp.Or(d.Zone, time.UTC)
	// wall is what the zone's clocks show, written as a time in UTC.
	wall := t.UTC().Add(offset(t.In(zone)))
	if d.Window <= time.Hour {
		// An hour that the clocks repeat has windows of its own.
		return t.Add(wall.Truncate(d.Window).Add(d.Window).Sub(wall))
	}
	end := t
	for !end.After(t) {
		if month := int(wall.Month()) - 1; d.Months > 0 {
			wall = time.Date(wall.Year(), time.Month(1+month-month%d.Months+d.Months), 1, 0, 0, 0, 0, time.UTC)
		} else {
			wall = wall.Truncate(d.Window).Add(d.Window)
		}
		end = firstShown(wall, zone)
	}
	return end
}

// firstShown is when a zone's clocks first reach a time. time.Date promises nothing for one that they skip or repeat, as some do at midnight.
func firstShown(wall time.Time, zone *time.Location) time.Time {
	before := wall.Add(-24 * time.Hour).In(zone)
	_, change := before.ZoneBounds()
	if at := wall.Add(-offset(before)); change.IsZero() || at.Before(change) {
		return at
	}
	if at := wall.Add(-offset(change)); at.After(change) {
		return at
	}
	return change.UTC()
}

func offset(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
