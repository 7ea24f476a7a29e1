package guard

import "time"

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
	Limit  float64
	Window time.Duration
	// Limiter is empty if the config doesn't say.
	Limiter LimiterKind
	// Budget is true for one quota that the whole service draws on.
	Budget bool
}

// IsBudget reports whether the quota must never be granted twice or spent blind: it counts money, or its window is over an hour.
func (d DeclaredQuota) IsBudget() bool {
	return d.Limit > 0 && (d.Unit == "usd" || d.Window > time.Hour)
}
