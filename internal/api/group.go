package api

import (
	"slices"

	"github.com/capsync/capsync/internal/daemon"
)

// pools cuts instances, which come sorted by service, into one slice per service.
func pools(instances []daemon.Instance) [][]daemon.Instance {
	var out [][]daemon.Instance
	start := 0
	for i := range instances {
		if i+1 == len(instances) || instances[i+1].Service != instances[start].Service {
			out = append(out, instances[start:i+1])
			start = i + 1
		}
	}
	return out
}

// ServicesByOwner gives the sorted services of each of a registry's members.
func ServicesByOwner(r daemon.Registry) map[string][]string {
	owned := map[string][]string{}
	for service, member := range r.Owners {
		owned[member] = append(owned[member], service)
	}
	for _, services := range owned {
		slices.Sort(services)
	}
	return owned
}
