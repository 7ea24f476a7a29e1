package quota

import (
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/timetable"
)

// maxSpendings bounds an account's memory of the calls that have ended since its last figure.
const maxSpendings = 1000

// Once upFrontAfter figures have shown that calls are charged as they arrive, a figure is taken to show any that was granted arrivesWithin before it.
const upFrontAfter, arrivesWithin = 3, time.Second

// spending is an amount that was granted or reported at some time.
type spending struct {
	at     time.Time
	amount guard.Amounts
	// sentBy is when its request had surely left, and chargedBy when its tokens were all counted: some
	// vendors count them as they are made, or after the response. Both are zero while they are unknown.
	sentBy, chargedBy time.Time
	// isSum is true for an account's own sum of several.
	isSum bool
}

// inDoubt reports whether a quota's figure may leave it out.
func (s *spending) inDoubt(q *Quota) bool {
	return s.sentBy.IsZero() || s.sentBy.After(q.sentAt) || s.chargedBy.After(q.sentAt) && guard.IsTokens(q.Unit)
}

func (l *ledger) spendMeasured(s *spending) {
	for _, a := range l.accounts {
		a.spendings = append(a.spendings, s)
		for _, q := range a.quotas {
			if q.base == nil {
				q.base = q.Limiter()
				q.limiter = q.base.Clone()
			}
			if s.at.After(q.sentAt) {
				q.limiter.Spend(q.Of(s.amount), s.at)
			} else if s.inDoubt(q) {
				// It was granted in the very moment of the figure, which can't show it.
				q.base.Spend(q.Of(s.amount), s.at)
				q.limiter.Spend(q.Of(s.amount), s.at)
			}
		}
		if len(a.spendings)%(maxSpendings/10) == 0 {
			a.trimSpendings()
		}
	}
}

// judgeCharging looks at how far a bucket has sunk between two figures. If no call ended meanwhile, only new ones can have taken that.
// OpenAI charges the greater of a call's input and output, so half of its estimate is enough, less a little for rounding.
func (q *Quota) judgeCharging(spendings []*spending, before time.Time, usedBefore float64) {
	shape, granted := q.gauge.Shape(q.figure()), 0.0
	if shape.Kind != limiter.Bucket || shape.Window == 0 || before.IsZero() {
		return
	}
	for _, s := range spendings {
		if s.chargedBy.After(before) && !s.chargedBy.After(q.sentAt) {
			return
		}
		if s.at.After(before) && !s.at.After(q.sentAt) {
			granted += q.Of(s.amount)
		}
	}
	refilled := shape.Limit * q.sentAt.Sub(before).Seconds() / shape.Window.Seconds()
	if taken := q.used() - max(0, usedBefore-refilled); taken < 0.45*granted {
		q.upFront = max(0, q.upFront-1)
	} else if granted > 0 {
		q.upFront = min(q.upFront+1, 2*upFrontAfter)
	}
}

// correct brings the limiters in line with a new figure. The one before was of a request sent at some time.
func (q *Quota) correct(spendings []*spending, before time.Time) {
	if q.base == nil && len(spendings) == 0 {
		return
	}
	shape, first := q.gauge.Shape(q.figure()), q.base == nil
	if first {
		q.base, before = &limiter.Limiter{}, q.sentAt
	}
	// A grant from before this window is no longer in doubt, nor one that has arrived where that is when it is charged.
	var doubtFrom time.Time
	if shape.Window > 0 {
		doubtFrom = q.sentAt.Add(-shape.Window)
		if shape.Kind <= limiter.Fixed && !shape.Reset.IsZero() && !q.Uncharged() {
			doubtFrom = shape.Reset.Add(-shape.Window - limiter.Rounding)
		}
	}
	if q.upFront >= upFrontAfter {
		doubtFrom = timetable.Latest(doubtFrom, q.sentAt.Add(-arrivesWithin))
	}
	doubtful := 0.0
	for _, s := range spendings {
		if s.at.After(q.sentAt) {
			continue
		}
		if s.at.After(before) {
			q.base.Spend(q.Of(s.amount), s.at)
		}
		if s.at.After(doubtFrom) && s.inDoubt(q) {
			doubtful += q.Of(s.amount)
		}
	}
	q.base.Correct(shape, q.used(), doubtful, q.sentAt)
	if first {
		q.base.Spend(doubtful-q.used(), q.sentAt)
	}
	q.replay(spendings)
}

// replay takes from the figure all that was spent after it.
func (q *Quota) replay(spendings []*spending) {
	if q.base == nil {
		return
	}
	q.limiter = q.base.Clone()
	for _, s := range spendings {
		if s.at.After(q.sentAt) {
			q.limiter.Spend(q.Of(s.amount), s.at)
		}
	}
}

// trimSpendings lets go of what every figure shows. Where figures have stopped, the oldest go into the base limiters.
func (a *Account) trimSpendings() {
	excess, kept := len(a.spendings)-maxSpendings, a.spendings[:0]
	var sum *spending
	for _, s := range a.spendings {
		switch {
		case s.sentBy.IsZero():
			kept = append(kept, s)
		case !slices.ContainsFunc(a.quotas, s.inDoubt):
		case !slices.ContainsFunc(a.quotas, func(q *Quota) bool { return s.sentBy.After(q.sentAt) }):
			// Of those that have arrived, and may not have been charged, it is enough to know the sum for each second.
			if sum != nil && s.at.Sub(sum.at) < time.Second && s.chargedBy.Sub(sum.chargedBy).Abs() < time.Second {
				sum.amount.Plus(s.amount, 1)
				continue
			}
			if sum = s; !s.isSum {
				sum = &spending{s.at, guard.Amounts{}.Plus(s.amount, 1), s.sentBy, s.chargedBy, true}
			}
			kept = append(kept, sum)
		case excess <= 0:
			kept = append(kept, s)
		default:
			excess--
			for _, q := range a.quotas {
				if q.base != nil && s.at.After(q.sentAt) {
					q.base.Spend(q.Of(s.amount), s.at)
				}
			}
		}
	}
	clear(a.spendings[len(kept):])
	a.spendings = kept
}
