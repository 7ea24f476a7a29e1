package guard

import (
	"slices"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// feedLasts is how long after a service's last report its counts are taken to be complete.
const feedLasts = 15 * time.Second

// count is a declared quota, which is known from what grants and reports have spent of it.
type count struct {
	quota
	declared DeclaredQuota
	ledger   *ledger
	// endpoint is nil unless it counts for one.
	endpoint *member
	// superseded is not zero while the instance's own figures stand in for it. That ends if it is spent after this time.
	superseded time.Time
	storage
}

func (l *ledger) count(name string) *count {
	if i := slices.IndexFunc(l.counts, func(c *count) bool { return c.Name == name }); i >= 0 {
		return l.counts[i]
	}
	return nil
}

// declare brings a ledger's counts in line with the budgets, or the other
// quotas, of some members. Where they differ, the lowest limit holds.
func (l *ledger) declare(members []*member, budgets bool, now time.Time) {
	var wanted []DeclaredQuota
	for _, m := range members {
		for _, d := range m.Policy.Quotas {
			switch i := slices.IndexFunc(wanted, func(w DeclaredQuota) bool { return w.Name == d.Name }); {
			case d.Limit == 0 || d.Budget != budgets:
			case i < 0:
				wanted = append(wanted, d)
			case d.Limit < wanted[i].Limit:
				wanted[i] = d
			}
		}
	}
	l.counts = slices.DeleteFunc(l.counts, func(c *count) bool {
		if slices.Contains(wanted, c.declared) {
			return false
		}
		l.retire(c, now)
		return true
	})
	for _, d := range wanted {
		if l.count(d.Name) == nil {
			c := &count{declared: d, ledger: l, quota: quota{source: EvidenceCount}}
			c.Quota = Quota{Name: d.Name, Unit: d.Unit, Limit: d.Limit, WindowS: new(d.Window.Seconds())}
			// When an instance's own window begins is unknown, and what fits a sliding window fits any fixed one.
			if c.gauge.Declared = limiter.Sliding; d.Limiter == TokenBucket || d.Limiter == FixedWindow && d.Budget {
				c.gauge.Declared = d.Limiter.kind()
			}
			if members[0].URL != "" && !budgets {
				c.endpoint = members[0]
			}
			c.start(nil, now)
			l.counts, l.of.declared = append(l.counts, c), append(l.of.declared, c)
		}
	}
}

func (p *Pool) declareBudgets(now time.Time) {
	l := p.accounts.ledger(ledgerName{registry: p.registry, service: p.service})
	l.declare(slices.DeleteFunc(slices.Clone(p.members), func(m *member) bool { return m.Policy == nil }), true, now)
	if p.budgets, l.inUse = l, len(l.counts) > 0; !l.inUse {
		p.budgets = nil
		l.prune(now)
	}
}

func (p *Pool) isBudget(q *quota) bool {
	return p.budgets != nil && slices.ContainsFunc(p.budgets.counts, func(c *count) bool { return &c.quota == q })
}

// heardReport notes that the service's feed of reports works.
func (p *Pool) heardReport(now time.Time) {
	p.dirty = p.dirty || now.Sub(p.reportedAt) >= feedLasts
	p.reportedAt = latest(p.reportedAt, now)
}

func (c *count) start(spent []limiter.Spent, now time.Time) {
	c.limiter = limiter.Counted(c.gauge.Declared, c.Limit, c.declared.Window, spent, now)
}

func (c *count) spend(amount float64, at time.Time) {
	if c.limiter.Spend(amount, at); amount > 0 && at.After(c.superseded) {
		c.superseded = time.Time{}
	}
	c.spentInAll += amount
}

// correct has the count of a measured quota follow its new figure. A figure whose limit is
// no higher supersedes the count. Any other can only lower it, so that the declared limit holds.
func (l *ledger) correct(q *quota, now time.Time) {
	c := l.count(q.Name)
	if c == nil || l.predates(q) {
		return
	}
	shown := q.limiter.Remaining(now)
	overstated := c.limiter.Remaining(now) - shown
	if c.superseded = (time.Time{}); q.Limit > c.Limit {
		c.spend(max(0, overstated), now)
	} else {
		// Should the figures stop, or the daemon, the count goes on from here.
		spentAt := now
		if full := q.limiter.Fits(q.Limit); !full.IsZero() && c.gauge.Declared == limiter.Sliding {
			spentAt = earliest(now, full.Add(-c.declared.Window))
		}
		c.start([]limiter.Spent{{At: spentAt, Amount: c.Limit - shown}}, now)
		c.spentInAll, c.superseded = c.spentInAll+overstated, q.expires
	}
	l.noteUse(now)
}

// refresh makes the present remainder the count's figure, and gives the step that it has made, if it has made one.
func (c *count) refresh(now time.Time, interval time.Duration) (limiter.Step, bool) {
	if now.Before(c.heldAt) {
		return limiter.Step{}, false
	}
	c.limiter.Spend(0, now)
	remaining := max(0, c.limiter.Remaining(now))
	if remaining != c.Remaining {
		c.changes++
	}
	c.Remaining, c.heldAt, c.ResetS, c.expires = remaining, now, nil, time.Time{}
	if remaining < c.Limit {
		c.expires = now.Add(interval) // so that it is seen to refill
		if full := c.limiter.Fits(c.Limit); c.gauge.Declared == limiter.Fixed {
			c.ResetS, c.expires = new(full.Sub(now).Seconds()), earliest(c.expires, full)
		}
	}
	return c.gauge.Observe(limiter.Figure{At: now, Limit: c.Limit, Remaining: remaining, ResetS: c.ResetS, WindowS: c.WindowS}, leastPeriod/stepsPerPeriod)
}
