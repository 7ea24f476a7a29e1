package quota

import (
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// Budgets gives the budgets that the instance draws on, even one for which a measured quota stands in.
func (in *Instance) Budgets() (budgets []*Quota) {
	in.eachCount(func(c *Quota) {
		if c.IsBudget() {
			budgets = append(budgets, c)
		}
	})
	return budgets
}

// Charged reports whether this daemon has counted any amount against a budget.
func (q *Quota) Charged() bool { return q.count.charged || q.count.spent != 0 }

// RenewsAt is when a budget's fixed window ends. For any other it is when all that is spent has come back, and zero if nothing is.
func (q *Quota) RenewsAt(now time.Time) time.Time {
	l := q.limiter.Clone()
	if l.Kind == limiter.Calendar {
		l.Spend(q.Limit, now)
	}
	if at := l.Fits(q.Limit, now); at.After(now) {
		return at
	}
	return time.Time{}
}
