package api

import (
	"cmp"
	"slices"

	"github.com/fvbommel/sortorder"

	"github.com/capsync/capsync/client"
)

// pools cuts instances, which come sorted by service, into one slice per service.
func pools(instances []client.Instance) [][]client.Instance {
	var out [][]client.Instance
	start := 0
	for i := range instances {
		if i+1 == len(instances) || instances[i+1].Service != instances[start].Service {
			out = append(out, instances[start:i+1])
			start = i + 1
		}
	}
	return out
}

// servicesByOwner gives the sorted services of each of a registry's members.
func servicesByOwner(r client.Registry) map[string][]string {
	owned := map[string][]string{}
	for service, member := range r.Owners {
		owned[member] = append(owned[member], service)
	}
	for _, services := range owned {
		slices.Sort(services)
	}
	return owned
}

// byName orders instances as a person would: api-2 comes before api-10.
func byName(a, b *client.Instance) int {
	return cmp.Or(sortorder.NaturalCompare(a.Service, b.Service), sortorder.NaturalCompare(a.Node, b.Node), sortorder.NaturalCompare(a.ResourceID, b.ResourceID))
}

// Worst picks the n instances that most need a look, and orders them by service and name.
func Worst(instances []client.Instance, n int) []*client.Instance {
	all := make([]*client.Instance, len(instances))
	for i := range instances {
		all[i] = &instances[i]
	}
	all = gravest(all, n, concern)
	slices.SortStableFunc(all, byName)
	return all
}

// gravest keeps the n items of the highest score in the order they came, so
// that rows don't jump about as scores change.
func gravest[T any](items []T, n int, score func(T) int) []T {
	if len(items) <= n {
		return items
	}
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return score(items[b]) - score(items[a]) })
	slices.Sort(order[:n])
	kept := make([]T, n)
	for i := range kept {
		kept[i] = items[order[i]]
	}
	return kept
}
