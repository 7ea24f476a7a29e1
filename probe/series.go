package probe

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// The ways to make one quota of several series.
const (
	aggregateSum   = "sum"
	aggregateMin   = "min"
	aggregateMax   = "max"
	aggregateWorst = "worst"
)

// maxSeries bounds the values that are kept of one answer.
const maxSeries = 20_000

// maxLabels is more than any real series has. It bounds the work of pairing.
const maxLabels = 64

func tooManySeries() *failure {
	return fail(reasonBodyTooLarge, "the quota blocks match more than the limit of %d values: narrow them", maxSeries)
}

// series is one value that a path or a selector matched. A JSON value's label is its place in its array.
type series struct {
	labels []label
	figure
}

type label struct{ name, value string }

// label takes a missing label as an empty one.
func (s series) label(name string) string {
	if i := slices.IndexFunc(s.labels, func(l label) bool { return l.name == name }); i >= 0 {
		return s.labels[i].value
	}
	return ""
}

// key joins the values of some labels.
func (s series) key(names []string) string {
	var key strings.Builder
	for _, name := range names {
		key.WriteString(s.label(name) + "\x00")
	}
	return key.String()
}

// sharedLabels gives the names of the labels that both figures have, and that can be equal.
func sharedLabels(a, b selector, ofA, ofB []series) []string {
	namesOf := func(all []series) map[string]bool {
		names := map[string]bool{}
		for _, s := range all {
			for _, l := range s.labels {
				names[l.name] = true
			}
		}
		return names
	}
	names, others := namesOf(ofA), namesOf(ofB)
	maps.DeleteFunc(names, func(name string, _ bool) bool {
		return !others[name] || a.excludes(b, name) || b.excludes(a, name)
	})
	sorted := slices.Sorted(maps.Keys(names))
	return sorted[:min(len(sorted), maxLabels)]
}

func groupBy(names []string, all []series) map[string][]series {
	groups := map[string][]series{}
	for _, s := range all {
		key := s.key(names)
		groups[key] = append(groups[key], s)
	}
	return groups
}

// merge makes one series of several: their sum, or the one with the least or the most.
func merge(all []series, how string) series {
	byValue := func(a, b series) int { return cmp.Compare(a.value, b.value) }
	switch how {
	case aggregateMin:
		return slices.MinFunc(all, byValue)
	case aggregateMax:
		return slices.MaxFunc(all, byValue)
	}
	if len(all) == 1 {
		return all[0]
	}
	sum := 0.0
	for _, s := range all {
		sum += s.value
	}
	return series{figure: known(sum)}
}
