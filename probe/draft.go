package probe

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/capsync/capsync/guard"
)

// draft is a quota as an answer states it, before its figures are checked.
type draft struct {
	// header and dialect say where it was found.
	header, dialect string
	vendor, name    string
	// partition is the IETF partition key, which joins a remainder to its policy.
	partition              string
	unit                   string
	limit, remaining, used figure
	reset, window          figure
	// relative is true when the reset was a delay, not a point in time.
	relative bool
	// mayOverdraw is true when a negative remainder is known to be an overdraft.
	mayOverdraw bool
}

// placeholderFactor is how many times its limit a remainder may be, as with a burst allowance.
// Past that it stands for "not known" or "no limit", as 2^63-1 does.
const placeholderFactor = 10

// largestCount is where a float stops counting in ones. It tells a placeholder that has no limit beside it.
const largestCount = 1 << 53

func isPlaceholder(remaining float64, limit figure) bool {
	if limit.ok && limit.value > 0 {
		return remaining > placeholderFactor*limit.value
	}
	return remaining >= largestCount
}

func placeholderFailure() *failure {
	return fail(reasonBadFigures, "the remainder is over %d times the limit, so it is taken for a placeholder", placeholderFactor)
}

// setUtilization makes d a level: used times scale is the percentage in use.
func (d *draft) setUtilization(used figure, scale float64) {
	if used.ok {
		used = known(round(used.value * scale))
	}
	d.unit, d.limit, d.used = guard.UnitUtilization, known(100), used
}

// settle derives the unit, the window and the missing one of limit and
// remainder. It says why the quota is not usable, if it is not.
func (d *draft) settle(configured limits) *failure {
	unit, window := describe(d.name)
	if d.vendor == vendorAI && unit == guard.UnitRequests && !strings.Contains(d.name, "request") {
		unit = guard.UnitTokens
	}
	d.unit, d.window = cmp.Or(d.unit, unit), d.window.or(window)
	d.window.ok = d.window.ok && d.window.value > 0
	usedOK := d.used.ok && d.used.value >= 0
	// Azure sends -1 for "not known", with no positive limit beside it.
	if d.remaining.value == -1 && !d.mayOverdraw && (!d.limit.ok || d.limit.value <= 0) {
		d.remaining.ok = false
	}
	if !d.limit.sent && d.remaining.ok && usedOK && !isPlaceholder(d.remaining.value, d.limit) {
		d.limit = known(d.remaining.value + d.used.value)
	}
	d.remaining.value = max(0, d.remaining.value)
	if !d.limit.ok || d.limit.value <= 0 {
		d.limit = configured.of(d.name, d.unit).or(d.limit)
	}
	if !d.remaining.sent && d.limit.ok && usedOK {
		d.remaining = known(max(0, round(d.limit.value-d.used.value)))
	}
	switch {
	case d.remaining.ok && isPlaceholder(d.remaining.value, d.limit):
		return placeholderFailure()
	case !d.limit.sent && (d.remaining.ok || usedOK && !d.remaining.sent):
		unit, _ = describe(d.unit) // a word of capsync's, not one that the answer chose
		return fail(reasonNoLimit, "no limit is sent: set limit = { %s = ... }", unit)
	case !d.limit.ok || d.limit.value <= 0:
		return &failure{reasonBadFigures, "the limit is not a number above zero"}
	case !d.remaining.ok:
		return &failure{reasonBadFigures, "the remainder is not a usable number"}
	}
	return nil
}

func (d *draft) quota() guard.Quota {
	q := guard.Quota{
		Name: cmp.Or(d.name, d.unit), Unit: d.unit,
		Limit: d.limit.value, Remaining: d.remaining.value,
		ResetS: d.reset.pointer(), WindowS: d.window.pointer(),
	}
	if d.unit == guard.UnitConcurrency && d.used.ok {
		q.Queued = max(0, d.used.value-q.Limit)
	}
	return q
}

// limits holds the configured limits by quota name or unit.
type limits map[string]float64

func (l limits) has(name string) bool {
	_, ok := l[name]
	return ok
}

func (l limits) of(name, unit string) figure {
	if v := cmp.Or(l[name], l[unit]); v > 0 {
		return known(v)
	}
	return figure{}
}

// numberRepeats makes names unique: the second "requests" becomes "requests_2".
func numberRepeats(quotas []guard.Quota) {
	for i := 1; i < len(quotas); i++ {
		base := quotas[i].Name
		for n := 2; isTaken(quotas[:i], quotas[i].Name); n++ {
			quotas[i].Name = base + "_" + strconv.Itoa(n)
		}
	}
}

func isTaken(quotas []guard.Quota, name string) bool {
	return slices.ContainsFunc(quotas, func(q guard.Quota) bool { return q.Name == name })
}
