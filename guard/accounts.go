package guard

import (
	"cmp"
	"slices"
	"time"
	"unique"
)

// Accounts knows which instances draw on which quotas. Pools that come from one
// Accounts share the quotas that their instances name alike. Neither it nor its
// pools are safe for concurrent use. The zero value is empty.
type Accounts struct {
	ledgers map[ledgerName]*ledger
	// dormant holds the counts that no instance draws on now, by name.
	dormant map[string]Count
	// declared holds the counts that have yet to be revived.
	declared []*count
	unsaved  bool

	// The rest is zero but between TakeOver and StepDown. inheritedAt is the time of that Handover.
	marks                  map[markName]*mark
	legacies               map[string]*legacy
	inheritedAt, trimmedAt time.Time
}

// ledgerName is the same for instances that draw on the same quotas: either
// shared is set, or the rest. A pool's budgets have no Key.
type ledgerName struct {
	shared            string
	registry, service string
	Key
}

// NewPool makes an empty pool. registry keeps apart services of one name.
func (as *Accounts) NewPool(registry, service string) *Pool {
	return &Pool{accounts: as, registry: registry, service: service, holds: map[*hold]bool{}, renamed: map[Key]Key{}}
}

// open gives the account of a member. This is the one place that decides what is shared.
func (as *Accounts) open(m *member) *Account {
	own := ledgerName{registry: m.pool.registry, service: m.pool.service, Key: cmp.Or(m.CopyOf, m.Key)}
	name, speaksFor := own, unique.Handle[ledgerName]{}
	if m.SharedQuota != "" {
		if name = (ledgerName{shared: m.SharedQuota}); m.Policy.OwnEvidence {
			speaksFor = unique.Make(own)
		}
	}
	l := as.ledger(name)
	if i := slices.IndexFunc(l.accounts, func(a *Account) bool { return a.speaksFor == speaksFor }); i >= 0 {
		return l.accounts[i]
	}
	l.accounts = append(l.accounts, &Account{ledger: l, speaksFor: speaksFor})
	return l.accounts[len(l.accounts)-1]
}

func (as *Accounts) ledger(name ledgerName) *ledger {
	if as.ledgers == nil {
		as.ledgers = map[ledgerName]*ledger{}
	}
	if as.ledgers[name] == nil {
		l := &ledger{of: as, name: name}
		if as.ledgers[name] = l; len(as.legacies) > 0 {
			l.legacy = as.legacies[l.storedName()]
		}
	}
	return as.ledgers[name]
}

// regroup follows a change in the members of some accounts. It lets go of those that have
// left and of accounts that have none, and counts the quotas that the rest declare.
func regroup(accounts map[*Account]bool, now time.Time) {
	ledgers := map[*ledger]bool{}
	for a := range accounts {
		if a != nil {
			a.members = slices.DeleteFunc(a.members, func(m *member) bool { return m.account != a })
			a.chooseAsked()
			ledgers[a.ledger] = true
		}
	}
	for l := range ledgers {
		l.accounts = slices.DeleteFunc(l.accounts, func(a *Account) bool { return len(a.members) == 0 })
		var members []*member
		for _, a := range l.accounts {
			members = append(members, a.members...)
		}
		if len(members) > 0 {
			l.declare(members, false, now)
		} else {
			l.prune(now)
		}
	}
}
