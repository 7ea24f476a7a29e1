// Package quota knows what is left of each quota, when an amount fits, and how much traffic comes.
// It has no I/O or clock, and only a reading, a report or a grant changes it.
package quota

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// Book holds all the quotas that one daemon knows. It is not safe for concurrent use. The zero value is empty.
type Book struct {
	ledgers map[ledgerName]*ledger
	// dormant holds the stored counts that no declared quota has claimed, by name.
	dormant map[string]Count
	// promised holds what the last granter's open grants may take, by ledger.
	promised map[string][]Promise
	unsaved  bool
	// Sharers is how many daemons grant from these quotas without hearing of each other. Each takes an equal part.
	Sharers int
}

// ledgerName is the same for instances that draw on the same quotas: either
// shared is set, or the rest. The ledger of a whole service has no Key.
type ledgerName struct {
	shared            string
	registry, service string
	guard.Key
}

// ledger is one set of quotas.
type ledger struct {
	book *Book
	name ledgerName
	// accounts has one entry, unless each instance that shares it needs its own evidence.
	accounts []*Account
	// counts holds the quotas that the config declares.
	counts []*Quota
	// held is the room that open grants keep without having spent it.
	held guard.Amounts
	// learned is nil until it has had traffic.
	learned *Learned
}

func (b *Book) ledger(name ledgerName) *ledger {
	if b.ledgers == nil {
		b.ledgers = map[ledgerName]*ledger{}
	}
	if b.ledgers[name] == nil {
		b.ledgers[name] = &ledger{book: b, name: name}
	}
	return b.ledgers[name]
}

// Pool is the instances of one service name.
type Pool struct {
	book              *Book
	Registry, Service string
	// Instances is sorted by node and id.
	Instances []*Instance
	Overrides []guard.Override
	byKey     map[guard.Key]*Instance
	// renamed maps the keys of endpoints that are gone to those that came in their place.
	renamed map[guard.Key]guard.Key
	// whole holds the quotas of the whole service. It is nil if there is none.
	whole *ledger
	// reportedAt is when the last report came.
	reportedAt time.Time
	// Uneven is true if the instances are registered with different weights.
	Uneven             bool
	counted, hasBudget bool
}

// NewPool makes an empty pool. registry keeps apart services of one name.
func (b *Book) NewPool(registry, service string) *Pool {
	return &Pool{book: b, Registry: registry, Service: service, renamed: map[guard.Key]guard.Key{}}
}

// Instance is nil if the pool has none of that key.
func (p *Pool) Instance(k guard.Key) *Instance { return p.byKey[k] }

// Sharers is that of its Book.
func (p *Pool) Sharers() int { return p.book.Sharers }

// Counted reports whether some instance draws on a declared quota.
func (p *Pool) Counted() bool { return p.counted }

// CountedWhole reports whether some quota is declared for the whole service.
func (p *Pool) CountedWhole() bool { return p.whole != nil }

// HasBudget reports whether some instance draws on one.
func (p *Pool) HasBudget() bool { return p.hasBudget }

// Sync takes one consistent view of the whole pool. An instance that stays keeps its pointer.
func (p *Pool) Sync(view []guard.Instance, now time.Time) {
	before, touched := p.byKey, map[*Account]bool{}
	p.byKey, p.Instances = make(map[guard.Key]*Instance, len(view)), make([]*Instance, 0, len(view))
	for _, v := range view {
		if p.byKey[v.Key] == nil {
			in := before[v.Key]
			if in == nil {
				in = &Instance{Pool: p}
			}
			in.update(v, touched)
			p.byKey[v.Key], p.Instances = in, append(p.Instances, in)
		}
	}
	slices.SortFunc(p.Instances, func(a, b *Instance) int { return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID)) })
	p.Uneven = slices.ContainsFunc(view, func(v guard.Instance) bool { return v.Weight != view[0].Weight })
	p.counted, p.hasBudget = false, false
	for _, v := range view {
		for i := 0; v.Policy != nil && i < len(v.Policy.Quotas); i++ {
			p.counted, p.hasBudget = p.counted || v.Policy.Quotas[i].Limit > 0, p.hasBudget || v.Policy.Quotas[i].IsBudget()
		}
	}
	for key, gone := range before {
		if p.byKey[key] == nil {
			touched[gone.Account], gone.Account = true, nil
			p.noteRename(gone, before)
		}
	}
	if delete(touched, nil); len(touched) > 0 {
		p.regroup(touched, now)
	}
}

// noteRename takes an endpoint that went as another came for renamed, so that its open calls are still charged.
func (p *Pool) noteRename(gone *Instance, before map[guard.Key]*Instance) {
	if gone.URL == "" {
		return
	}
	found := false
	for _, in := range p.Instances {
		if before[in.Key] == nil && (!found || in.URL == gone.URL) {
			p.renamed[gone.Key], found = in.Key, true
		}
	}
}

// Successor is the instance that has a key, or had it before a rename. It is nil if the config covers none.
func (p *Pool) Successor(k guard.Key) *Instance {
	for range len(p.renamed) + 1 {
		if in := p.byKey[k]; in != nil && in.Account != nil {
			return in
		}
		k = p.renamed[k]
	}
	return nil
}

// regroup follows a change in who draws on some accounts, or in what their config declares.
func (p *Pool) regroup(accounts map[*Account]bool, now time.Time) {
	b, ledgers := p.book, map[*ledger]bool{}
	for a := range accounts {
		a.Instances = slices.DeleteFunc(a.Instances, func(in *Instance) bool { return in.Account != a })
		ledgers[a.ledger] = true
	}
	var declared []*Quota
	for l := range ledgers {
		l.accounts = slices.DeleteFunc(l.accounts, func(a *Account) bool { return len(a.Instances) == 0 })
		var instances []*Instance
		for _, a := range l.accounts {
			instances = append(instances, a.Instances...)
		}
		declared = append(declared, l.declare(instances, false, now)...)
		if len(instances) == 0 {
			delete(b.ledgers, l.name)
		}
	}
	p.whole = b.ledger(ledgerName{registry: p.Registry, service: p.Service})
	declared = append(declared, p.whole.declare(p.Instances, true, now)...)
	if len(p.whole.counts) == 0 {
		delete(b.ledgers, p.whole.name)
		p.whole = nil
	}
	b.revive(declared, now)
}
