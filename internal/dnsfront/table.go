package dnsfront

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

// A record's weight is kept within these, so that no sum overflows and no ratio is 0.
const minWeight, maxWeight = 1e-9, 1e12

// host is where an instance is: at an IP address, or else at a name in lower case.
type host struct {
	ip   netip.Addr
	name string
}

func hostOf(text string) host {
	if ip, err := netip.ParseAddr(text); err == nil {
		return host{ip: ip.Unmap()}
	}
	return host{name: strings.ToLower(strings.TrimSuffix(text, "."))}
}

type member struct {
	port   int
	tags   []string
	weight float64
	// known is false if it has no weight of its own.
	known, serving bool
}

// table is a pool's weights, by what a DNS record tells of an instance. It never changes.
type table struct {
	members map[host][]member
	median  float64
}

// newTable takes each weight from the live record, or else from the registry's if that is fresh. It is nil if there is none.
// Where the registered weights differ, those count, and a record only lowers its instance's by as much as it is ahead of pace.
func newTable(instances []adapters.Instance, fresh bool, live map[guard.Key]*guard.Record) *table {
	t := &table{members: make(map[host][]member, len(instances))}
	var serving, all []float64
	registered := slices.ContainsFunc(instances, func(in adapters.Instance) bool { return in.Weight != instances[0].Weight })
	for _, in := range instances {
		record := live[in.Key]
		if record == nil && fresh && !in.Orphaned {
			record = in.Record
		}
		inForce := cmp.Or(live[in.Key], in.Record)
		m := member{port: in.Port, tags: in.Tags, serving: in.Live && (inForce == nil || inForce.Routing != guard.Withhold)}
		if registered {
			m.weight, m.known = in.Weight, true
		}
		if record != nil && record.Weight > 0 {
			m.weight, m.known = min(max(record.Weight, minWeight), maxWeight), true
			if registered {
				m.weight = in.Weight * m.weight / max(min(record.FullWeight, maxWeight), m.weight)
			}
			if all = append(all, m.weight); m.serving {
				serving = append(serving, m.weight)
			}
		}
		h := hostOf(in.Host)
		t.members[h] = append(t.members[h], m)
	}
	if len(all) == 0 {
		return nil
	}
	if len(serving) == 0 {
		serving = all
	}
	slices.Sort(serving)
	t.median = (serving[(len(serving)-1)/2] + serving[len(serving)/2]) / 2
	return t
}

// ofAddress is the sum over the instances that an A or AAAA record stands for.
// It is not known if none of them has a weight of its own.
func (t *table) ofAddress(h host, tag string) (weight float64, known bool) {
	// The upstream is the authority: if it gives an address where none seems to serve, one has just come back.
	for _, serving := range []bool{true, false} {
		found := false
		for _, m := range t.members[h] {
			if m.serving == serving && (tag == "" || slices.ContainsFunc(m.tags, func(has string) bool { return strings.EqualFold(has, tag) })) {
				weight, known, found = weight+t.weightOf(m), known || m.known, true
			}
		}
		if found {
			return weight, known
		}
	}
	return t.median, false
}

// ofInstance is the weight of the instance at a host and a port.
func (t *table) ofInstance(h host, port int) (weight float64, known bool) {
	for _, m := range t.members[h] {
		if m.port == port && m.known {
			return m.weight, true
		}
	}
	return t.median, false
}

func (t *table) weightOf(m member) float64 {
	if m.known {
		return m.weight
	}
	return t.median
}
