package quota

import (
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// FreshFor is how many probe intervals a figure is evidence.
	FreshFor = 3
	// FeedLasts is how long after a service's last report its counts are taken to be complete.
	FeedLasts = 15 * time.Second
	// maxMissed is how many served requests in a row may leave a quota out before it is forgotten.
	maxMissed = 3
)

// Account is the evidence about the quotas that one or more instances draw on. One probe serves them all.
type Account struct {
	ledger *ledger
	// speaksFor tells it from the ledger's other accounts.
	speaksFor string
	Instances []*Instance

	// quotas holds those that answers have shown.
	quotas  []*Quota
	refusal Refusal
	calls   calls
	// spendings is what was granted or reported that some figure may not show, oldest first.
	spendings []*spending

	// interval is the time between probes, which rest until restUntil.
	interval  time.Duration
	restUntil time.Time

	Last Last
	// Receipt is the last that was verified. Its tier outlives it, so that a standby stays one when its probe fails.
	Receipt, tier string
}

// Last is what an account keeps of its last probe or served request, whatever that gave.
type Last struct {
	At       time.Time
	State    guard.State
	Reason   guard.Reason
	Detail   string
	Answered bool
	// Figures is true once any reading has had a figure or a refusal.
	Figures bool
}

// OtherResources gives the figures that Measured leaves out, with their resets counted from some time.
func (a *Account) OtherResources(from, now time.Time) (figures []guard.Quota) {
	for _, q := range a.quotas {
		if figure := q.Quota; q.OtherResource && q.Reset().After(now) {
			figure.ResetS = new(q.Reset().Sub(from).Seconds())
			figures = append(figures, figure)
		}
	}
	return figures
}

// Measured gives the quotas that answers have shown, but for those of other resources. The caller must not change them.
func (a *Account) Measured() []*Quota {
	other := func(q *Quota) bool { return q.OtherResource }
	if !slices.ContainsFunc(a.quotas, other) {
		return a.quotas
	}
	return slices.DeleteFunc(slices.Clone(a.quotas), other)
}

// Siblings gives all the accounts of the same quotas, this one included.
func (a *Account) Siblings() []*Account { return a.ledger.accounts }

// Interval is the time between probes.
func (a *Account) Interval() time.Duration { return a.interval }

// SetPace says how often probes come, and until when they rest. Figures last until the next could have come.
func (a *Account) SetPace(interval time.Duration, restUntil time.Time) {
	a.interval, a.restUntil = interval, restUntil
}

// AdoptTier carries on from the record of a receipt that an earlier daemon verified.
func (a *Account) AdoptTier(r *guard.Record) {
	if r.Receipt != "" {
		a.tier = r.Tier
	}
}

func (a *Account) expiry(heldAt time.Time, source guard.Evidence) time.Time {
	expires := heldAt.Add(FreshFor * a.interval)
	if source == guard.EvidenceProbe && !a.restUntil.IsZero() {
		return timetable.Latest(expires, a.restUntil.Add(a.interval))
	}
	return expires
}

func (a *Account) quota(name string) *Quota { return named(a.quotas, name) }

func named(quotas []*Quota, name string) *Quota {
	for _, q := range quotas {
		if q.Name == name {
			return q
		}
	}
	return nil
}

// Read takes a valid reading of the instance, for all that share its account.
func (in *Instance) Read(r guard.Reading) {
	a := in.Account
	if r.Reported {
		in.Pool.reportedAt = timetable.Latest(in.Pool.reportedAt, r.At)
	}
	if r.Unavailable && in.SharedQuota != "" {
		if in.unavailable == nil {
			in.unavailable = &Refusal{}
		}
		in.unavailable.observe(r)
		return
	}
	if in.unavailable != nil && r.Served() {
		in.unavailable.observe(r)
	}
	a.refusal.observe(r)
	for _, figure := range r.Quotas {
		in.take(figure, r)
	}
	a.trimSpendings()
	if r.Served() {
		a.forgetUnnamed(r, in.Policy.Cooldown())
	}
	if !r.Reported {
		a.calls.count(Tally{Requests: 1, Refused: btou(r.State == guard.Throttled && !r.Answered), Failed: btou(r.State == guard.Unknown && !r.Answered)}, in.lacksRoom(r.At), r.At)
	}
	if r.State != guard.Unknown {
		a.Receipt, a.Last.Figures = r.Receipt, true
	}
	if r.Receipt != "" {
		a.tier = r.Tier
	}
	if !r.Reported || r.Served() {
		a.Last = Last{At: r.At, State: r.State, Reason: r.Reason, Detail: r.Detail, Answered: r.Answered, Figures: a.Last.Figures}
	}
}

func btou(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// take learns from one figure, unless a truer one is in hand.
func (in *Instance) take(figure guard.Quota, r guard.Reading) {
	a := in.Account
	q := a.quota(figure.Name)
	if q == nil {
		if len(a.quotas) == guard.MaxQuotas {
			oldest := slices.MinFunc(a.quotas, func(a, b *Quota) int { return a.HeldAt.Compare(b.HeldAt) })
			a.quotas = slices.DeleteFunc(a.quotas, func(q *Quota) bool { return q == oldest })
		}
		q = &Quota{ledger: a.ledger, alias: guard.Unit(figure.Name)}
		a.quotas = append(a.quotas, q)
	} else if q.outdates(figure, r) {
		return
	}
	before, usedBefore := q.sentAt, q.used()
	q.take(figure, r, in.Policy, a.requestsPerS(r.At))
	q.judgeCharging(a.spendings, before, usedBefore)
	q.correct(a.spendings, before)
	if c := named(a.ledger.counts, q.Name); c != nil && q.standsInFor(c) {
		// Should the figures stop, or the daemon, the count goes on from here.
		c.setUsed(q.Limit-q.Limiter().Remaining(r.At), r.At)
	}
}

// forgetUnnamed lets go of the quotas that the answers have stopped naming, so that no odd one binds for good.
func (a *Account) forgetUnnamed(r guard.Reading, cooldown time.Duration) {
	a.quotas = slices.DeleteFunc(a.quotas, func(q *Quota) bool {
		if !q.sentAt.Before(r.Sent()) || slices.ContainsFunc(r.Quotas, func(f guard.Quota) bool { return f.Name == q.Name }) {
			return false
		}
		// A probe and real traffic may well be shown different quotas, and so may two resources.
		if q.Source == r.Source() && !q.OtherResource && (len(r.Quotas) == 0 || !r.Quotas[0].OtherResource) {
			q.missed++
		}
		return q.missed >= maxMissed || r.At.Sub(q.HeldAt) >= cooldown
	})
}

// lacksRoom reports whether some quota explains a refusal.
func (in *Instance) lacksRoom(now time.Time) bool {
	var buffer [4]*Quota
	return slices.ContainsFunc(in.Quotas(buffer[:0], now), func(q *Quota) bool { return q.Left(now) < q.PerRequest() })
}
