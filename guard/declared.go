package guard

import (
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// LimiterKind is a way to limit.
type LimiterKind string

// The kinds of limiter that a config can name.
const (
	FixedWindow   LimiterKind = "fixed"
	SlidingWindow LimiterKind = "sliding"
	TokenBucket   LimiterKind = "bucket"
)

func (k LimiterKind) kind() limiter.Kind {
	return map[LimiterKind]limiter.Kind{FixedWindow: limiter.Fixed, SlidingWindow: limiter.Sliding, TokenBucket: limiter.Bucket}[k]
}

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

// Count is what has been spent of a declared quota. It is stored as this JSON.
type Count struct {
	Spent []Spend `json:"spent"`
	// Until is when all of it is back, so that the count of an instance that is gone can go too.
	Until time.Time `json:"until,omitzero"`
	// Unit and WindowS let it follow a quota that is renamed. One that lacks them is matched by its name.
	Unit    string  `json:"unit,omitempty"`
	WindowS float64 `json:"window_s,omitempty"`
	// Own, if set, says that peers have counted all of Spent but this much, which is the latest.
	Own *float64 `json:"own,omitempty"`
}

// Spend is an amount that was spent at one time.
type Spend struct {
	At     time.Time `json:"at"`
	Amount float64   `json:"amount"`
}
