package probe

import (
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// source is where a json or prometheus probe finds one figure.
type source struct {
	// role is roleNone for a figure that is not set.
	role role
	// expression is a path or a selector. It is empty for a constant, and for a figure that is not set.
	expression string
	constant   figure
	// selector is the first of a prometheus probe's expression.
	selector selector
}

// mapping is a compiled QuotaSpec.
type mapping struct {
	name, unit, aggregate string
	// level is the remainder or the use, by which one of several series is chosen. other is the limit, or else the other one of those two.
	level, other, reset source
}

// mappings compiles the quota blocks. compile checks, and may keep, each expression.
func (v *validation) mappings(c Config, compile func(expression string) (selector, error)) []mapping {
	v.check(len(c.Quotas) > 0, top, "", "a %s probe needs at least one quota block", c.kind())
	v.check(len(c.Quotas) <= guard.MaxQuotas, top, "", "%d quota blocks are more than the limit of %d", len(c.Quotas), guard.MaxQuotas)
	var all []mapping
	for _, q := range c.Quotas {
		at := setting.BlockName("quota", q.Name)
		sourceOf := func(r role, key, expression string) source {
			if expression = strings.TrimSpace(expression); expression == "" {
				return source{}
			}
			if n := scientific(expression); n.ok {
				v.check(n.value > 0 || n.value == 0 && key != "limit", at, key, "must be a number above zero")
				return source{role: r, constant: n}
			}
			sel, err := compile(expression)
			v.check(err == nil, at, key, "%v", err)
			return source{role: r, expression: expression, selector: sel}
		}
		limit, remaining, used := sourceOf(roleLimit, "limit", q.Limit), sourceOf(roleRemaining, "remaining", q.Remaining), sourceOf(roleUsed, "used", q.Used)
		m := mapping{name: q.Name, unit: q.Unit, aggregate: q.Aggregate, reset: sourceOf(roleReset, "reset", q.Reset)}
		switch {
		case used.role == roleNone:
			m.level, m.other = remaining, limit
		case remaining.role == roleNone:
			m.level, m.other = used, limit
		case q.Aggregate == aggregateMax:
			m.level, m.other = used, remaining
		default:
			m.level, m.other = remaining, used
		}
		v.check(q.Name != "", at, "", "needs a name")
		v.check(!slices.ContainsFunc(all, func(m mapping) bool { return m.name == q.Name }), at, "", "is defined twice")
		v.check(q.Unit == slug(q.Unit), at, "unit", "must be a lower-case word such as requests or input_tokens")
		v.check(slices.Contains([]string{"", aggregateSum, aggregateMin, aggregateMax, aggregateWorst}, q.Aggregate), at, "aggregate", "must be sum, min, max or worst")
		v.check(q.Limit != "" && (q.Remaining != "") != (q.Used != "") || q.Limit == "" && q.Remaining != "" && q.Used != "",
			at, "", "needs exactly two of limit, remaining and used")
		all = append(all, m)
	}
	return all
}

// values is what a body holds.
type values interface {
	numbers(expression string) ([]series, *failure)
	// times gives each as seconds from now.
	times(expression string, c *clock) ([]series, *failure)
}

// readMappings gives every quota or none: the one that is missing may be the one that binds.
func readMappings(mappings []mapping, body values, a *answer) (guard.Reading, *failure) {
	quotas := make([]guard.Quota, len(mappings))
	for i := range mappings {
		fault := bodyFailure(a.parsing.proceed(stepBytes), 0)
		if fault != nil {
			return guard.Reading{}, fault
		}
		if quotas[i], fault = mappings[i].read(body, a); fault != nil {
			return guard.Reading{}, fail(fault.reason, "quota %q: %s", mappings[i].name, fault.detail)
		}
	}
	return guard.Reading{Quotas: quotas}, nil
}

func (m *mapping) read(body values, a *answer) (guard.Quota, *failure) {
	// A limit of 1 is a fraction in use, such as a cache's, and not one request.
	isFraction := m.other.role == roleLimit && m.other.constant == known(1)
	if own := a.limits.of(slug(m.name), ""); own.ok {
		m = new(*m)
		m.other.constant = own
	}
	pairs, fault := m.pairs(body)
	if fault != nil {
		return guard.Quota{}, fault
	}
	chosen := m.choose(pairs)
	d := m.draft(chosen)
	d.name = slug(m.name)
	if d.reset, fault = m.readReset(body, a, chosen.level); fault != nil {
		return guard.Quota{}, fault
	}
	if unit, _ := describe(d.name); d.unit == "" && isFraction && !strings.Contains(d.name, unit) {
		d.unit = guard.UnitUtilization
	}
	fault = d.settle(nil)
	d.name = m.name
	return d.quota(), fault
}

// readReset gives the latest of the resets that have the chosen series' labels.
func (m *mapping) readReset(body values, a *answer, chosen series) (latest figure, fault *failure) {
	if m.reset.constant.ok {
		latest, _ = a.clock.untilNumber(m.reset.constant.value, 1)
	}
	if m.reset.expression == "" {
		return latest, nil
	}
	resets, fault := body.times(m.reset.expression, &a.clock)
	names := sharedLabels(m.level.selector, m.reset.selector, []series{chosen}, resets)
	for _, reset := range groupBy(names, resets)[chosen.key(names)] {
		latest = later(latest, reset.figure)
	}
	if !latest.ok {
		a.notes.ignore(m.reset.expression, "missing, or not a time within ten years")
	}
	return latest, fault
}
