package probe

import (
	"cmp"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
)

// source is where a json or prometheus probe finds one figure.
type source struct {
	// expression is a path or a selector. It is empty for a constant, and for a figure that is not set.
	expression string
	constant   figure
}

// mapping is a compiled QuotaSpec.
type mapping struct {
	name, unit, aggregate         string
	limit, remaining, used, reset source
}

// mappings compiles the quota blocks. compile checks, and may keep, each expression.
func (v *validation) mappings(c Config, compile func(expression string) error) []mapping {
	v.check(len(c.Quotas) > 0, place{}, "", "a %s probe needs at least one quota block", c.kind())
	v.check(len(c.Quotas) <= guard.MaxQuotas, place{}, "", "%d quota blocks are more than the limit of %d", len(c.Quotas), guard.MaxQuotas)
	var all []mapping
	for _, q := range c.Quotas {
		at := place{"quota", q.Name}
		sourceOf := func(key, expression string) source {
			if expression = strings.TrimSpace(expression); expression == "" {
				return source{}
			}
			if n := scientific(expression); n.ok {
				v.check(n.value > 0 || n.value == 0 && key != "limit", at, key, "must be a number above zero")
				return source{constant: n}
			}
			err := compile(expression)
			v.check(err == nil, at, key, "%v", err)
			return source{expression: expression}
		}
		m := mapping{
			name: q.Name, unit: q.Unit, aggregate: q.Aggregate,
			limit: sourceOf("limit", q.Limit), remaining: sourceOf("remaining", q.Remaining),
			used: sourceOf("used", q.Used), reset: sourceOf("reset", q.Reset),
		}
		v.check(q.Name != "", at, "", "needs a name")
		v.check(!slices.ContainsFunc(all, func(m mapping) bool { return m.name == q.Name }), at, "", "is defined twice")
		v.check(q.Unit == slug(q.Unit), at, "unit", "must be a lower-case word such as requests or input_tokens")
		v.check(q.Aggregate == "" || q.Aggregate == "sum" || q.Aggregate == "max", at, "aggregate", "must be sum or max")
		v.check(q.Limit != "" && (q.Remaining != "") != (q.Used != "") || q.Limit == "" && q.Remaining != "" && q.Used != "",
			at, "", "needs exactly two of limit, remaining and used")
		all = append(all, m)
	}
	return all
}

// tally is the values that one expression matched, in constant memory.
type tally struct {
	count    int
	sum, max float64
	// bad is true when one of them is not a number of zero or more.
	bad bool
}

func (t *tally) add(f figure) {
	t.count++
	t.bad = t.bad || !f.ok || f.value < 0
	t.sum, t.max = t.sum+f.value, max(t.max, f.value)
}

// values is what a body holds for an expression.
type values interface {
	tally(expression string) tally
	// until is the latest of the times that the expression matches.
	until(expression string, c *clock) figure
}

// readMappings gives every quota or none: the one that is missing may be the one that binds.
func readMappings(mappings []mapping, body values, a *answer) (guard.Reading, *failure) {
	quotas := make([]guard.Quota, len(mappings))
	for i := range mappings {
		var fault *failure
		if quotas[i], fault = mappings[i].read(body, a); fault != nil {
			return guard.Reading{}, fail(fault.reason, "quota %q: %s", mappings[i].name, fault.detail)
		}
	}
	return guard.Reading{Quotas: quotas}, nil
}

func (m *mapping) read(body values, a *answer) (guard.Quota, *failure) {
	var faults [3]*failure
	d := draft{name: slug(m.name), unit: m.unit}
	d.limit, faults[0] = m.figure(m.limit, body)
	d.remaining, faults[1] = m.figure(m.remaining, body)
	d.used, faults[2] = m.figure(m.used, body)
	if fault := cmp.Or(faults[:]...); fault != nil {
		return guard.Quota{}, fault
	}
	if m.reset.constant.ok {
		d.reset, _ = a.clock.untilNumber(m.reset.constant.value, 1)
	} else if m.reset.expression != "" {
		if d.reset = body.until(m.reset.expression, &a.clock); !d.reset.ok {
			a.notes.ignore(m.reset.expression, "missing, or not a time within ten years")
		}
	}
	// A limit of 1 is a fraction in use, such as a cache's, and not one request.
	if unit, _ := describe(d.name); d.unit == "" && m.limit.constant == known(1) && !strings.Contains(d.name, unit) {
		d.unit = guard.UnitUtilization
	}
	fault := d.settle(nil)
	d.name = m.name
	return d.quota(), fault
}

func (m *mapping) figure(s source, body values) (figure, *failure) {
	if s.expression == "" {
		return s.constant, nil
	}
	switch t := body.tally(s.expression); {
	case t.count == 0:
		return figure{}, fail(ReasonMissingFigure, "the answer has nothing at %s", s.expression)
	case t.bad:
		return figure{}, fail(ReasonBadFigures, "%s is not a number of zero or more", s.expression)
	case t.count > 1 && m.aggregate == "":
		return figure{}, fail(ReasonAmbiguousFigure, `%s matches %d values: narrow it, or set aggregate to "sum" or "max"`, s.expression, t.count)
	case m.aggregate == "max":
		return known(t.max), nil
	default:
		return known(t.sum), nil
	}
}
