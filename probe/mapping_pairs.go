package probe

import (
	"cmp"
	"maps"
	"math"
	"slices"
)

// figurePair is a value of a mapping's level, and the one of its other figure that has the same labels.
type figurePair struct{ level, other series }

func (m *mapping) draft(p figurePair) draft {
	var figures [roleCount]figure
	figures[m.level.role], figures[m.other.role] = p.level.figure, p.other.figure
	return draft{unit: m.unit, mayOverdraw: true, limit: figures[roleLimit], remaining: figures[roleRemaining], used: figures[roleUsed]}
}

// pairs joins the series of the two figures by the labels that they share. Series that share
// all of those, such as several workers under one limit, are merged by the aggregate.
func (m *mapping) pairs(body values) ([]figurePair, *failure) {
	level, other := m.level, m.other
	levels, fault := m.series(level, body)
	if fault != nil {
		return nil, fault
	}
	others, fault := m.series(other, body)
	if fault != nil {
		return nil, fault
	}
	mergeLevels, mergeOthers := m.aggregate, m.aggregate
	if m.aggregate == aggregateWorst {
		if mergeLevels, mergeOthers = aggregateMin, aggregateMax; level.role == roleUsed {
			mergeLevels, mergeOthers = aggregateMax, aggregateMin
		}
	}
	names := sharedLabels(level.selector, other.selector, levels, others)
	levelsOf, othersOf := groupBy(names, levels), groupBy(names, others)
	var pairs []figurePair
	for _, key := range slices.Sorted(maps.Keys(levelsOf)) {
		if othersOf[key] == nil {
			return nil, fail(reasonMissingFigure, "a value of %s has none of %s with the same labels or index", level.expression, other.expression)
		}
		p := figurePair{other: merge(othersOf[key], mergeOthers)}
		usable := slices.DeleteFunc(levelsOf[key], func(s series) bool {
			d := m.draft(figurePair{s, p.other})
			return isPlaceholder(d.remaining.value, d.limit)
		})
		if len(usable) > 0 {
			p.level = merge(usable, mergeLevels)
			pairs = append(pairs, p)
		}
	}
	if len(pairs) == 0 {
		return nil, placeholderFailure()
	}
	return pairs, nil
}

func (m *mapping) series(s source, body values) ([]series, *failure) {
	if s.expression == "" {
		return []series{{figure: s.constant}}, nil
	}
	switch all, fault := body.numbers(s.expression); {
	case fault != nil:
		return nil, fault
	case len(all) == 0:
		return nil, fail(reasonMissingFigure, "the answer has nothing at %s", s.expression)
	case slices.ContainsFunc(all, func(one series) bool { return !one.ok }):
		return nil, fail(reasonBadFigures, "%s is not a number", s.expression)
	case s.role != roleRemaining && slices.ContainsFunc(all, func(one series) bool { return one.value < 0 }):
		return nil, fail(reasonBadFigures, "%s is below zero", s.expression)
	case len(all) > 1 && m.aggregate == "":
		return nil, fail(reasonAmbiguousFigure, `%s matches %d values: narrow it, or set aggregate, such as to "worst"`, s.expression, len(all))
	default:
		return all, nil
	}
}

// choose makes one pair of several. Among equal levels, the one with less headroom binds.
func (m *mapping) choose(pairs []figurePair) figurePair {
	if m.aggregate == aggregateSum && len(pairs) > 1 {
		var level, other float64
		for _, p := range pairs {
			level, other = level+p.level.value, other+p.other.value
		}
		return figurePair{series{figure: known(level)}, series{figure: known(other)}}
	}
	direction := map[string]float64{aggregateMin: 1, aggregateMax: -1}[m.aggregate]
	return slices.MinFunc(pairs, func(a, b figurePair) int {
		return cmp.Or(cmp.Compare(direction*a.level.value, direction*b.level.value), cmp.Compare(m.share(a), m.share(b)))
	})
}

// share is the part of a pair's limit that remains. With a limit of zero it is no quota, and never binds.
func (m *mapping) share(p figurePair) float64 {
	d := m.draft(p)
	limit := d.limit.or(known(d.remaining.value + d.used.value)).value
	if limit <= 0 {
		return math.Inf(1)
	}
	return d.remaining.or(known(limit-d.used.value)).value / limit
}
