package quota

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

// Instance is one member of a pool, with the quotas that it draws on.
type Instance struct {
	guard.Instance
	Pool *Pool
	// Account is nil if it has no policy, or has left the pool.
	Account *Account
	// unavailable is a refusal of its own, such as a 503, where it shares its account. It may be nil.
	unavailable *Refusal
}

// update takes the instance's entry in a new view, and notes the accounts that this bears on.
func (in *Instance) update(v guard.Instance, touched map[*Account]bool) {
	v.Owned = v.Owned && v.Policy != nil
	was, left := in.Instance, in.Account
	in.Instance = v
	if was.Policy == v.Policy && was.Address == v.Address && was.SharedQuota == v.SharedQuota && was.CopyOf == v.CopyOf {
		return
	}
	in.Account = in.open()
	touched[left], touched[in.Account] = true, true
	if in.Account != left && in.Account != nil {
		in.Account.Instances = append(in.Account.Instances, in)
	}
	if in.Account != left || was.Address != v.Address {
		in.unavailable = nil
	}
}

// open gives the instance's account. This is the one place that decides what is shared.
func (in *Instance) open() *Account {
	if in.Policy == nil {
		return nil
	}
	original := cmp.Or(in.CopyOf, in.Key)
	name := ledgerName{registry: in.Pool.Registry, service: in.Pool.Service, Key: original}
	// What was read at another address is no evidence.
	speaksFor := in.Address
	if in.SharedQuota != "" {
		name, speaksFor = ledgerName{shared: in.SharedQuota}, ""
		if in.Policy.OwnEvidence {
			speaksFor = in.Pool.Service + " " + original.String() + " " + in.Address
		}
	} else if in.CopyOf != (guard.Key{}) && in.CopyOf != in.Key {
		if l := in.Pool.book.ledgers[name]; l != nil && len(l.accounts) > 0 {
			return l.accounts[len(l.accounts)-1]
		}
	}
	l := in.Pool.book.ledger(name)
	if i := slices.IndexFunc(l.accounts, func(a *Account) bool { return a.speaksFor == speaksFor }); i >= 0 {
		return l.accounts[i]
	}
	a := &Account{ledger: l, speaksFor: speaksFor, interval: in.Policy.Interval}
	l.accounts = append(l.accounts, a)
	return a
}

// ledgers gives all that the instance draws on. The second may be nil.
func (in *Instance) ledgers() [2]*ledger {
	if in.Pool.whole != nil && slices.ContainsFunc(in.Policy.Quotas, func(d guard.DeclaredQuota) bool { return d.Budget }) {
		return [2]*ledger{in.Account.ledger, in.Pool.whole}
	}
	return [2]*ledger{in.Account.ledger}
}

// Quotas appends to a list the quotas that bind the instance: those that it has shown, and those that are declared.
func (in *Instance) Quotas(list []*Quota, now time.Time) []*Quota {
	a := in.Account
	list = append(list, a.Measured()...)
	for _, l := range in.ledgers() {
		for i := 0; l != nil && i < len(l.counts); i++ {
			if q := a.quota(l.counts[i].Name); q == nil || !q.standsInFor(l.counts[i]) || !in.Fresh(q, now) {
				list = append(list, l.counts[i])
			}
		}
	}
	return list
}

// QuotasFor is Quotas, with those of the other resources that a need names.
func (in *Instance) QuotasFor(need guard.Amounts, list []*Quota, now time.Time) []*Quota {
	for _, q := range in.Account.quotas {
		if q.OtherResource && q.Of(need) > 0 {
			list = append(list, q)
		}
	}
	return in.Quotas(list, now)
}

// Expiry is when a quota's figure stops being evidence. A count is evidence while its service's reports keep coming.
func (in *Instance) Expiry(q *Quota) time.Time {
	if q.count != nil && q.IsLevel() {
		// Only grants take slots, so the reports of calls that had none say nothing of them.
		return timetable.Earliest(q.count.usedAt.Add(FeedLasts), in.Pool.reportedAt.Add(FeedLasts))
	} else if q.count != nil {
		return in.Pool.reportedAt.Add(FeedLasts)
	}
	// What was read before a refusal began or ended says nothing of the time after it.
	if q.sentAt.Before(in.Account.refusal.turnedAt) {
		return q.HeldAt
	}
	return in.Account.expiry(q.HeldAt, q.Source)
}

// Fresh reports whether a quota's figure is evidence.
func (in *Instance) Fresh(q *Quota, now time.Time) bool { return now.Before(in.Expiry(q)) }

// Shares reports whether two instances draw on the same quotas.
func (in *Instance) Shares(other *Instance) bool { return in.Account.ledger == other.Account.ledger }

// Override is the one in force for the instance, nil if there is none.
func (in *Instance) Override(now time.Time) *guard.Override {
	return guard.OverrideFor(in.Pool.Overrides, in.Key, now)
}

// TierName is the tier of its last receipt, else of its record if another daemon decides for it, else of its metadata.
func (in *Instance) TierName() string {
	if a := in.Account; a != nil && a.tier != "" {
		if _, known := in.Policy.Tiers[a.tier]; known {
			return a.tier
		}
	}
	if !in.Owned && in.Record != nil && in.Record.Tier != "" {
		return in.Record.Tier
	}
	return cmp.Or(in.Tier, guard.TierStandard)
}

// Class is what the config says of the instance's tier.
func (in *Instance) Class() guard.Tier {
	if in.Policy == nil {
		return guard.Tier{}
	}
	return in.Policy.Tiers[in.TierName()]
}

// ReservePct is the part of each quota that the instance keeps back.
func (in *Instance) ReservePct() float64 {
	if own := in.Class().MinHeadroomPct; own != nil {
		return *own
	}
	return in.Policy.MinHeadroomPct
}
