package guard

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Total is all that was spent.
func (c Count) Total() (sum float64) {
	for _, s := range c.Spent {
		sum += s.Amount
	}
	return sum
}

func (c Count) own() float64 { return valueOr(c.Own, c.Total()) }

func (c Count) plus(other Count) Count {
	sum := Count{Spent: slices.Concat(c.Spent, other.Spent), Own: new(c.own() + other.own())}
	slices.SortStableFunc(sum.Spent, func(a, b Spend) int { return a.At.Compare(b.At) })
	return sum
}

// labelled is a stored count with the parts of its name.
type labelled struct {
	Count
	name, ledger, label string
}

func labelOf(name string, c Count) labelled {
	i := max(0, strings.LastIndex(name, ` "`))
	label, _ := strconv.Unquote(strings.TrimSpace(name[i:]))
	c.Unit = Unit(cmp.Or(c.Unit, label))
	return labelled{c, name, name[:i], Unit(label)}
}

// claim takes from stored counts what has been spent of some declared ones. A count follows its unit, so one
// with no match by name takes what its ledger, or else its service, has left over in that unit.
func claim(stored map[string]Count, counts []*count) map[*count]Count {
	found := map[*count]Count{}
	counts = slices.DeleteFunc(slices.Clone(counts), func(c *count) bool {
		name := c.ledger.countName(c.Name)
		s, ok := stored[name]
		if ok = ok && s.Unit == c.Unit && s.WindowS == *c.WindowS; ok {
			found[c] = s
			delete(stored, name)
		}
		return ok
	})
	if len(counts) == 0 {
		return found
	}
	left := map[string][]labelled{}
	for name, c := range stored {
		s := labelOf(name, c)
		left[s.ledger] = append(left[s.ledger], s)
	}
	largest := func(ledger string, fits func(labelled) bool) (best labelled) {
		for _, s := range left[ledger] {
			if _, free := stored[s.name]; free && fits(s) && (best.name == "" || s.Total() > best.Total()) {
				best = s
			}
		}
		return best
	}
	for _, fits := range []func(*count, labelled) bool{
		func(c *count, s labelled) bool { return s.Unit == c.Unit && s.WindowS == *c.WindowS },
		func(c *count, s labelled) bool {
			return s.label == Unit(c.Name) && (s.Unit == c.Unit || s.Unit == s.label || s.WindowS == 0)
		},
		func(c *count, s labelled) bool { return s.Unit == c.Unit },
	} {
		counts = slices.DeleteFunc(counts, func(c *count) bool {
			s := largest(c.ledger.storedName(), func(s labelled) bool { return fits(c, s) })
			found[c] = s.Count
			delete(stored, s.name)
			return s.name != ""
		})
	}
	// Nothing says which endpoint was renamed to which, or which instance spent a budget, so each takes the most that it may have.
	var taken []string
	for _, c := range counts {
		n := c.ledger.name
		whole := (&ledger{name: ledgerName{registry: n.registry, service: n.service}}).storedName()
		service := whole[:strings.LastIndex(whole, ` "`)+1]
		for ledger := range left {
			if n.shared != "" || !strings.HasPrefix(ledger, service) || ledger != whole && !c.declared.Budget && c.endpoint == nil {
				continue
			}
			s := largest(ledger, func(s labelled) bool { return s.Unit == c.Unit })
			if taken = append(taken, s.name); c.declared.Budget {
				found[c] = found[c].plus(s.Count)
			} else if s.Total() > found[c].Total() {
				found[c] = s.Count
				if id, _ := strconv.Unquote(ledger[len(service):]); id != "" {
					c.endpoint.pool.renamed[Key{ID: id}] = c.endpoint.Key
				}
			}
		}
	}
	for _, name := range taken {
		delete(stored, name)
	}
	return found
}

// revive starts the counts that have just been declared from what was spent before.
func (as *Accounts) revive(now time.Time) {
	for c, stored := range claim(as.dormant, as.declared) {
		c.resume(stored, now)
	}
	as.declared = nil
}

// LeftBehind gives, by service, what was spent of budgets that are no longer declared.
func (as *Accounts) LeftBehind(now time.Time) map[string]Amounts {
	all := map[string]Amounts{}
	for name, c := range as.dormant {
		s := labelOf(name, c)
		registry, _ := strconv.QuotedPrefix(s.ledger)
		quoted, _ := strconv.QuotedPrefix(strings.TrimSpace(s.ledger[len(registry):]))
		if service, err := strconv.Unquote(quoted); err == nil && c.Until.After(now) && (s.Unit == "usd" || c.Until.Sub(now) > time.Hour) {
			all[service] = all[service].plus(Amounts{s.Unit: c.Total()}, 1)
		}
	}
	return all
}

// followEdits has the open holds draw on what their instances now do. An endpoint that went as another came was renamed.
func (p *Pool) followEdits(before map[Key]*member, now time.Time) {
	for key, gone := range before {
		if p.byKey[key] != nil || gone.URL == "" {
			continue
		}
		var heir *member
		for _, m := range p.members {
			if before[m.Key] == nil && (heir == nil || m.URL == gone.URL) {
				heir = m
			}
		}
		if heir != nil {
			p.renamed[key] = heir.Key
		}
	}
	for h := range p.holds {
		if m := p.successor(h.key); m != nil {
			old := h.ledgers
			h.count(-1)
			h.ledgers = m.ledgers()
			h.count(1)
			for _, l := range old {
				l.prune(now)
			}
		}
	}
}

// successor is the member that has a key, or had it before a rename.
func (p *Pool) successor(k Key) *member {
	for range len(p.renamed) + 1 {
		if m := p.byKey[k]; m != nil && m.account != nil {
			return m
		}
		k = p.renamed[k]
	}
	return nil
}
