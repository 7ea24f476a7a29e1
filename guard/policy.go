package guard

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// The built-in tiers, by rising cost.
const (
	TierFree     = "free"
	TierStandard = "standard"
	TierPremium  = "premium"
)

// Tier is a class of instances that cost the same.
type Tier struct {
	Cost float64
	// Standby instances serve only when too few primaries can.
	Standby bool
	// MinHeadroomPct, if set, replaces the policy's.
	MinHeadroomPct *float64
}

// Policy is how one service is guarded. Start from DefaultPolicy.
type Policy struct {
	MinHeadroomPct float64
	// RecoverMarginPct is added to the threshold while an instance is short.
	RecoverMarginPct float64
	// Hold is how long a short instance must have had enough headroom before it returns.
	// It is left out after a reset that refilled the quota, unless HoldAfterReset is set.
	Hold           time.Duration
	HoldAfterReset bool
	// ClientLag is how long clients keep an answer.
	ClientLag time.Duration
	// MaxCooldown bounds how long an exhausted instance rests unprobed.
	MaxCooldown  time.Duration
	MinAvailable MinAvailable
	OnUnknown    Routing
	// WhenExhausted routes a short instance that is needed. If it is empty, the
	// instance is advertised while it can still serve, and gets Warn once it is spent.
	WhenExhausted Routing
	// AcceptRiskPriority, if set, keeps short instances of at least this priority serving.
	AcceptRiskPriority *int
	OffPeak            *OffPeak
	Tiers              map[string]Tier
	// Weights gives each record a weight.
	Weights bool

	// Interval is the usual time between probes.
	Interval time.Duration
	// MaxQuotaPct is the share of a request quota that probes may spend. At
	// 100 there is no budget: that is for probes that spend nothing.
	MaxQuotaPct float64
	// OwnEvidence is true when only an instance's own answer can speak for it,
	// as with receipts. Grants on a shared quota still count once.
	OwnEvidence bool
	// NoProbe is true when reports and counts are the only evidence. They last three times Interval.
	NoProbe bool
	// Quotas is what the config says of an instance's quotas. Those with a limit are counted.
	Quotas []DeclaredQuota
	// PricePerMillion gives the dollars that a million of each unit cost.
	PricePerMillion Amounts
}

// DefaultPolicy is the policy of a service block that sets nothing.
func DefaultPolicy() Policy {
	return Policy{
		MinHeadroomPct:   10,
		RecoverMarginPct: 5,
		Hold:             2 * time.Second,
		MaxCooldown:      10 * time.Minute,
		MinAvailable:     MinAvailable{Pct: 33},
		OnUnknown:        Advertise,
		Tiers:            map[string]Tier{TierFree: {Cost: 0}, TierStandard: {Cost: 1}, TierPremium: {Cost: 2}},
		Interval:         2 * time.Second,
		MaxQuotaPct:      5,
	}
}

// Validate names every setting that is out of range.
func (p Policy) Validate() error {
	var errs []error
	check := func(ok bool, setting, rule string) {
		if !ok {
			errs = append(errs, errors.New(setting+" "+rule))
		}
	}
	pct, routing := ErrOutOfRange.Error(), "must be advertise, warn or withhold"
	check(isPct(p.MinHeadroomPct), "min_headroom_pct", pct)
	check(isPct(p.RecoverMarginPct), "recover_margin_pct", pct)
	check(isPct(p.MaxQuotaPct) && p.MaxQuotaPct > 0, "max_quota_pct", "must be above 0 and at most 100")
	check(isPct(p.MinAvailable.Pct) && p.MinAvailable.Count >= 0, "min_available", "must be a count or a percentage")
	check(p.Hold >= 0, "hold", "must not be negative")
	check(p.ClientLag >= 0, "client_lag", "must not be negative")
	check(p.MaxCooldown > 0, "max_cooldown", "must be positive")
	check(p.Interval > 0, "interval", "must be positive")
	check(p.OnUnknown.Valid(), "on_unknown", routing)
	check(p.WhenExhausted == "" || p.WhenExhausted.Valid(), "when_exhausted", routing)
	check(p.AcceptRiskPriority == nil || isPct(float64(*p.AcceptRiskPriority)), "accept_risk_priority", pct)
	for name, t := range p.Tiers {
		check(isPct(valueOr(t.MinHeadroomPct, 0)), fmt.Sprintf("min_headroom_pct of tier %q", name), pct)
		check(t.Cost >= 0 && !math.IsInf(t.Cost, 0), fmt.Sprintf("cost of tier %q", name), "must be a number of zero or more")
	}
	return errors.Join(errs...)
}

// Tier finds a tier that a caller has named, in any letter case.
func (p *Policy) Tier(name string) (Tier, bool) {
	if t, ok := p.Tiers[name]; ok {
		return t, true
	}
	t, ok := p.Tiers[strings.ToLower(name)]
	return t, ok
}

// Cooldown is the longest that an exhausted instance goes untried.
func (p *Policy) Cooldown() time.Duration { return max(p.MaxCooldown, p.Interval) }

// MinAvailable is how many instances must serve before a short one may be
// withheld: Count if it is set, else Pct of the live primaries.
type MinAvailable struct {
	Count int
	Pct   float64
}

// ParseMinAvailable reads a count such as "2" or a share such as "33%".
func ParseMinAvailable(s string) (MinAvailable, error) {
	if number, ok := strings.CutSuffix(strings.TrimSpace(s), "%"); ok {
		if pct, err := strconv.ParseFloat(strings.TrimSpace(number), 64); err == nil && isPct(pct) {
			return MinAvailable{Pct: pct}, nil
		}
	} else if n, err := strconv.Atoi(number); err == nil && n >= 1 {
		return MinAvailable{Count: n}, nil
	}
	return MinAvailable{}, fmt.Errorf(`%q is not a count of 1 or more, or a share from "0%%" to "100%%"`, s)
}

// MetBy reports whether so many instances are enough for a pool. size is what they count
// for by their registered weights, where one of the primaries' mean weight counts as 1.
func (m MinAvailable) MetBy(instances int, size float64, livePrimaries int) bool {
	if m.Count > 0 {
		return instances >= m.Count && math.Round(size) >= float64(m.Count)
	}
	return size > 0 && size >= m.Pct*float64(livePrimaries)/100
}
