package daemon

import (
	"crypto/rand"
	"maps"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
)

// forgetSpentAfter is how long an ended reservation counts if no reading ever follows it.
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

// account is what has been promised on one quota and is not yet in a reading.
//
// A reservation that has ended may well have been spent. So it moves from
// reserved to spent, to checking when a probe starts, and stops counting only
// when that probe brings a reading.
type account struct {
	reserved, spent, checking guard.Amounts
	reservations              int
	endedAt                   time.Time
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
			a = &account{reserved: guard.Amounts{}, spent: guard.Amounts{}, checking: guard.Amounts{}}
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
		addTo(a.spent, amount, 1)
		a.endedAt = now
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

// promised is all that counts against a quota beyond its last reading.
func (l *ledger) promised(key accountKey) guard.Amounts {
	a := l.accounts[key]
	if a == nil {
		return nil
	}
	total := maps.Clone(a.reserved)
	addTo(total, a.spent, 1)
	addTo(total, a.checking, 1)
	return total
}

// unsettled reports whether a new reading would free some of a quota.
func (l *ledger) unsettled(key accountKey) bool {
	a := l.accounts[key]
	return a != nil && len(a.spent)+len(a.checking) > 0
}

func (l *ledger) probeStarted(in *instance, now time.Time) {
	l.expire(now)
	if a := l.accounts[in.account()]; a != nil {
		addTo(a.checking, a.spent, 1)
		clear(a.spent)
	}
}

func (l *ledger) probeEnded(key accountKey) {
	if a := l.accounts[key]; a != nil {
		if clear(a.checking); a.reservations == 0 && len(a.spent) == 0 {
			delete(l.accounts, key)
		}
	}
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
