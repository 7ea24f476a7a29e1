package guard

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// Instance is one member of a pool, as its registry and the config describe it.
type Instance struct {
	Key
	Address string
	// URL is where callers send, if the instance has one of its own.
	URL  string
	Live bool
	// Policy is nil for an instance that the config does not cover.
	Policy *Policy
	// Owned instances are decided here. The others count as their Record says.
	Owned bool
	// Observe marks an owned instance whose records are not published.
	Observe bool
	// Tier applies unless a verified receipt names one. Empty means standard.
	Tier     string
	Priority int
	// Weight is the one that its owner has registered. It matters only where those of a pool differ.
	Weight float64
	// SharedQuota is the same for instances that draw on one quota, else empty.
	SharedQuota string
	// CopyOf is the same for all the registrations of one instance, if it has several. They count once.
	CopyOf Key
	// Record is what the registry shows now, if anything.
	Record *Record
	// Orphaned is true when the daemon that wrote Record is dead or hung. Nothing
	// keeps that record true, so no other instance leaves on the strength of it.
	Orphaned bool
}

// Pool decides for the instances of one service name. Give it views of the
// registry and readings, call Decide whenever it is Due, and publish the
// records that it returns. It is not safe for concurrent use.
type Pool struct {
	accounts          *Accounts
	registry, service string
	byKey             map[Key]*member
	members           []*member // by node and id
	overrides         []Override
	// budgets is nil unless a quota is declared for the whole service.
	budgets *ledger
	holds   map[*hold]bool
	// renamed maps endpoints that are gone to those that came in their place.
	renamed map[Key]Key
	// reportedAt is when the last report came.
	reportedAt time.Time

	// largest is the highest limit that a task has met, by unit.
	largest Amounts
	// preferred is nil until Place needs it after a decision, and sampled is where its last sample began.
	preferred []*member
	sampled   int

	dirty bool
	wake  time.Time
	// These are as of the last decision.
	primaries, soundServing int
	// meanWeight is that of the primaries, as they are registered.
	meanWeight float64
	// largestWithRoom is the highest limit of an owned primary that is not exhausted.
	largestWithRoom float64
	failover        *failoverLoad
	backups         []Key
	flows           map[string]*flows
	// scale is nil unless some member is weighed.
	scale *scale
}

// NewPool makes an empty pool that shares no quota with another.
func NewPool(service string) *Pool { return new(Accounts).NewPool("", service) }

// Sync takes one consistent view of the whole pool.
func (p *Pool) Sync(view []Instance, now time.Time) {
	byKey, touched := make(map[Key]*member, len(view)), map[*Account]bool{}
	p.members = make([]*member, 0, len(view))
	var gained []*member
	for _, in := range view {
		if byKey[in.Key] != nil {
			continue
		}
		m := p.byKey[in.Key]
		if m == nil {
			m = &member{pool: p}
		}
		if m.sync(in, touched) {
			gained = append(gained, m)
		}
		byKey[in.Key], p.members = m, append(p.members, m)
	}
	for key, m := range p.byKey {
		if byKey[key] == nil {
			touched[m.account], m.account = true, nil
		}
	}
	if len(touched) > 0 {
		regroup(touched, now)
		p.declareBudgets(now)
		before := p.byKey
		p.byKey = byKey
		p.followEdits(before, now)
		p.accounts.revive(now)
	}
	for _, m := range gained {
		m.takeOver(now)
	}
	slices.SortFunc(p.members, func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
	})
	p.byKey, p.preferred, p.dirty = byKey, nil, true
}

// SetOverrides replaces the overrides of this service.
func (p *Pool) SetOverrides(overrides []Override) {
	if len(overrides) > 0 || len(p.overrides) > 0 {
		p.overrides, p.dirty = overrides, true
	}
}

// Account is the account that an instance draws on, nil if it has no policy.
func (p *Pool) Account(k Key) *Account {
	if m := p.byKey[k]; m != nil {
		return m.account
	}
	return nil
}

// eachAccount gives each account of the pool once, with one of its members.
func (p *Pool) eachAccount() iter.Seq2[*Account, *member] {
	return func(yield func(*Account, *member) bool) {
		seen := map[*Account]bool{}
		for _, m := range p.members {
			if m.account == nil || seen[m.account] {
				continue
			}
			if len(m.account.members) > 1 {
				seen[m.account] = true
			}
			if !yield(m.account, m) {
				return
			}
		}
	}
}

// Observe takes a reading of an instance, for all that share its account. One
// with a figure out of range counts as unknown.
func (p *Pool) Observe(k Key, r Reading) {
	m := p.byKey[k]
	if m == nil || m.account == nil || !r.Reported && r.At.Before(m.account.pacer.probedAt) {
		return
	}
	if err := r.Validate(); err != nil {
		r = Reading{State: Unknown, At: r.At, Reported: r.Reported, Answered: r.Answered, Reason: ReasonInvalidReading, Detail: err.Error()}
	}
	if r.Reported {
		p.heardReport(r.At)
	}
	m.account.observe(m, r)
	for _, sharer := range m.account.members {
		sharer.reconsider(r, sharer == m)
	}
}

// Due is when Decide must next be called: now or earlier if something has
// changed, and the zero time if nothing is pending.
func (p *Pool) Due(now time.Time) time.Time {
	if p.dirty {
		return now
	}
	return p.wake
}

// Schedule says when to probe an instance's account.
func (p *Pool) Schedule(k Key) Schedule {
	if a := p.Account(k); a != nil {
		return a.schedule()
	}
	return Schedule{}
}

// ThresholdCapped reports whether an owned instance's threshold should be
// higher than it can be: its probes are too slow for how fast its quota burns.
func (p *Pool) ThresholdCapped(k Key) bool {
	m := p.byKey[k]
	return m != nil && m.Owned && m.assessment.capped
}
