package quota

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

// orphan is a stored count with the parts of its name.
type orphan struct {
	Count
	name, ledger, label string
}

func newOrphan(name string, c Count) orphan {
	i := max(0, strings.LastIndex(name, ` "`))
	label, _ := strconv.Unquote(strings.TrimSpace(name[i:])) // a name that is not ours matches nothing
	c.Unit = guard.Unit(cmp.Or(c.Unit, label))
	return orphan{c, name, name[:i], guard.Unit(label)}
}

// claim takes from stored counts what has been spent of some declared ones. A count follows its unit, not
// its label: one with no exact match takes what its ledger, or else its service, has left over in that unit.
func claim(stored map[string]Count, counts []*Quota) map[*Quota]Count {
	found := map[*Quota]Count{}
	counts = slices.DeleteFunc(slices.Clone(counts), func(c *Quota) bool {
		s, ok := stored[c.countName()]
		if ok = ok && s.Unit == c.Unit && s.WindowS == c.count.Window.Seconds(); ok {
			found[c] = s
			delete(stored, c.countName())
		}
		return ok
	})
	if len(counts) == 0 {
		return found
	}
	byLedger := map[string][]orphan{}
	for name, c := range stored {
		o := newOrphan(name, c)
		byLedger[o.ledger] = append(byLedger[o.ledger], o)
	}
	largest := func(ledger string, c *Quota, fits match) (best orphan) {
		for _, o := range byLedger[ledger] {
			if _, free := stored[o.name]; free && fits(c, o) && (best.name == "" || o.Total() > best.Total()) {
				best = o
			}
		}
		return best
	}
	for _, fits := range []match{sameWindow, sameLabel, sameUnit} {
		counts = slices.DeleteFunc(counts, func(c *Quota) bool {
			o := largest(c.ledger.storedName(), c, fits)
			found[c] = o.Count
			delete(stored, o.name)
			return o.name != ""
		})
	}
	// Nothing says which endpoint was renamed to which, or which instance spent a budget, so each takes the most that it may have.
	var taken []string
	for _, c := range counts {
		for ledger := range byLedger {
			if !c.mayInherit(ledger) {
				continue
			}
			o := largest(ledger, c, sameUnit)
			taken = append(taken, o.name)
			if c.OfService() {
				found[c] = found[c].plus(o.Count)
			} else if o.Total() > found[c].Total() {
				found[c] = o.Count
				c.ledger.succeeds(ledger)
			}
		}
	}
	for _, name := range taken {
		delete(stored, name)
	}
	return found
}

// succeeds notes that an endpoint has the count that was stored for another, so that it is charged for that one's open calls too.
func (l *ledger) succeeds(stored string) {
	id, err := strconv.Unquote(stored[strings.LastIndex(stored, ` "`)+1:])
	heir, gone := l.accounts[0].Instances[0], guard.Key{ID: id}
	if err == nil && id != "" && heir.Pool.Successor(gone) == nil {
		heir.Pool.renamed[gone] = heir.Key
	}
}

// match says whether a stored count may be that of a declared one.
type match func(*Quota, orphan) bool

func sameUnit(c *Quota, o orphan) bool { return o.Unit == c.Unit }
func sameWindow(c *Quota, o orphan) bool {
	return o.Unit == c.Unit && o.WindowS == c.count.Window.Seconds()
}

// sameLabel allows for a count that was stored without its unit.
func sameLabel(c *Quota, o orphan) bool {
	return o.label == c.alias && (o.Unit == c.Unit || o.Unit == o.label || o.WindowS == 0)
}

// mayInherit reports whether another ledger of the count's service may have had it before an edit.
// Instances in a registry come and go with no edit, so one of them takes nothing from another.
func (q *Quota) mayInherit(ledger string) bool {
	name := q.ledger.name
	whole := ledgerName{registry: name.registry, service: name.service}.stored()
	service := strings.TrimSuffix(whole, `""`)
	return name.shared == "" && strings.HasPrefix(ledger, service) && (ledger == whole || q.OfService() || q.count.ofEndpoint)
}

// chargeDormant adds to the counts of a ledger that is gone, and may come back. It gives nothing back.
func (b *Book) chargeDormant(ledger ledgerName, more guard.Amounts, now time.Time) {
	for name, c := range b.dormant {
		if o := newOrphan(name, c); o.ledger == ledger.stored() && more[o.Unit] > 0 {
			c = c.plus(Count{Spent: []Spend{{At: now.UTC(), Amount: more[o.Unit]}}})
			c.Until = timetable.Latest(c.Until, now.Add(limiter.Seconds(c.WindowS)).UTC())
			b.dormant[name], b.unsaved = c, true
		}
	}
}

// LeftBehind gives, by service, what was spent of budgets that are no longer declared.
func (b *Book) LeftBehind(now time.Time) map[string]guard.Amounts {
	all := map[string]guard.Amounts{}
	for name, c := range b.dormant {
		o := newOrphan(name, c)
		registry, _ := strconv.QuotedPrefix(o.ledger)
		quoted, _ := strconv.QuotedPrefix(strings.TrimSpace(o.ledger[len(registry):]))
		wasBudget := guard.DeclaredQuota{Limit: 1, Unit: o.Unit, Window: c.Until.Sub(now)}.IsBudget()
		if service, err := strconv.Unquote(quoted); err == nil && c.Until.After(now) && wasBudget {
			all[service] = all[service].Plus(guard.Amounts{o.Unit: c.Total()}, 1)
		}
	}
	return all
}
