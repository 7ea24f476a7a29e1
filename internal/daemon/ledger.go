package daemon

import (
	"crypto/rand"
	"maps"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
)

// forgetSpentAfter is how long an account outlives its last reservation.
const forgetSpentAfter = 24 * time.Hour

// accountKey names a quota: one that instances share, or one instance's own.
type accountKey struct {
	quota    string
	registry *registry
	service  string
	instance guard.Key
}

func (in *instance) account() accountKey {
	if in.meta.quota != "" {
		return accountKey{quota: in.meta.quota}
	}
	return accountKey{registry: in.pool.registry, service: in.pool.service, instance: in.target.Key}
}

// account is what has been promised on one quota.
//
// A reservation that has ended may well have been spent. So it goes on counting
// against each reading whose probe started before it ended. A shared quota can
// have several such readings, so each job keeps the tally that its own has seen.
type account struct {
	reserved     guard.Amounts
	reservations int
	ended        *tally
	endedAt      time.Time
}

// tally is the sum of an account's ended reservations at one time. It never changes.
type tally struct {
	of  *account
	sum guard.Amounts
}

type reservation struct {
	slot   slot[*reservation]
	id     string
	grants map[accountKey]guard.Amounts
}

// ledger keeps concurrent callers from being promised the same headroom. The zero value is empty.
type ledger struct {
	accounts     map[accountKey]*account
	reservations map[string]*reservation
	expiries     queue[*reservation]
}

func (l *ledger) reserve(grants map[accountKey]guard.Amounts, until time.Time) string {
	if l.accounts == nil {
		l.accounts, l.reservations = map[accountKey]*account{}, map[string]*reservation{}
	}
	r := &reservation{id: "r-" + strings.ToLower(rand.Text()[:16]), grants: grants}
	r.slot.value, l.reservations[r.id] = r, r
	l.expiries.set(&r.slot, until)
	for key, amount := range grants {
		a := l.accounts[key]
		if a == nil {
			a = &account{reserved: guard.Amounts{}}
			l.accounts[key] = a
		}
		a.reservations++
		addTo(a.reserved, amount, 1)
	}
	return r.id
}

func (l *ledger) end(r *reservation, now time.Time) {
	r.slot.leave()
	delete(l.reservations, r.id)
	for key, amount := range r.grants {
		a := l.accounts[key]
		addTo(a.reserved, amount, -1)
		sum := maps.Clone(amount)
		if a.ended != nil {
			addTo(sum, a.ended.sum, 1)
		}
		a.ended, a.endedAt = &tally{of: a, sum: sum}, now
		if a.reservations--; a.reservations == 0 {
			clear(a.reserved) // of rounding errors
		}
	}
}

func (l *ledger) expire(now time.Time) {
	for r, ok := l.expiries.take(now); ok; r, ok = l.expiries.take(now) {
		l.end(r, now)
	}
}

// promised is all that counts against an instance's quota beyond its last reading.
func (l *ledger) promised(in *instance) guard.Amounts {
	a := l.accounts[in.account()]
	if a == nil {
		return nil
	}
	total := guard.Amounts{}
	if seen := in.job.settled; l.unsettled(in) {
		addTo(total, a.ended.sum, 1)
		if seen != nil && seen.of == a {
			addTo(total, seen.sum, -1)
		}
	}
	addTo(total, a.reserved, 1)
	return total
}

// unsettled reports whether a new reading would free some of an instance's quota.
func (l *ledger) unsettled(in *instance) bool {
	a := l.accounts[in.account()]
	return a != nil && a.ended != nil && a.ended != in.job.settled
}

// tally is what a probe of the instance that starts now will have seen.
func (l *ledger) tally(in *instance, now time.Time) *tally {
	l.expire(now)
	if a := l.accounts[in.account()]; a != nil {
		return a.ended
	}
	return nil
}

func (l *ledger) sweep(now time.Time) {
	l.expire(now)
	maps.DeleteFunc(l.accounts, func(_ accountKey, a *account) bool {
		return a.reservations == 0 && now.Sub(a.endedAt) > forgetSpentAfter
	})
}

func addTo(total, amount guard.Amounts, sign float64) {
	for unit, n := range amount {
		total[unit] += sign * n
	}
}
