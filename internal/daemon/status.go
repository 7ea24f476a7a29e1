package daemon

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

// Status is the daemon's live view, as GET /v1/status gives it.
type Status struct {
	// Instances is sorted by service, node and id.
	Instances  []Instance `json:"instances"`
	Registries []Registry `json:"registries"`
	// Overrides holds those in force.
	Overrides []guard.Override `json:"overrides,omitempty"`
	// Changes holds the latest changes of routing, newest first.
	Changes []Change `json:"changes,omitempty"`
}

// Instance is the live record of an instance that this daemon owns, with what
// only a running daemon knows.
type Instance struct {
	guard.Record
	Registry string `json:"registry"`
	// Observe is true when the routing is only reported: a dry run, or observe = true.
	Observe        bool    `json:"observe,omitempty"`
	ProbeIntervalS float64 `json:"probe_interval_s"`
	// IntervalStretched is true when max_quota_pct made the interval longer than configured.
	IntervalStretched bool `json:"interval_stretched,omitempty"`
	// ThresholdCapped is true when probes are too slow for how fast a quota burns.
	ThresholdCapped bool `json:"threshold_capped,omitempty"`
	// History is the headroom, in whole percent, of up to 30 recent readings,
	// oldest first, with -1 for unknown. It is filled only on request.
	History []int8 `json:"history,omitempty"`
}

// Registry is the state of one adapter.
type Registry struct {
	Name    string   `json:"name"`
	Ready   bool     `json:"ready"`
	Problem string   `json:"problem,omitempty"`
	Member  string   `json:"member,omitempty"`
	Members []string `json:"members,omitempty"`
	// Owners maps each service to the member that guards it.
	Owners map[string]string `json:"owners,omitempty"`
}

// Change is one change of routing.
type Change struct {
	At         time.Time     `json:"at"`
	Service    string        `json:"service"`
	Node       string        `json:"node,omitempty"`
	ResourceID string        `json:"resource_id"`
	From       guard.Routing `json:"from,omitempty"`
	To         guard.Routing `json:"to"`
	Reason     guard.Reason  `json:"reason"`
	Directive  string        `json:"directive"`
}

// Query narrows a Status. The zero value asks for every instance, without history.
type Query struct {
	Service string
	History bool
}

// Status gives the live view.
func (d *Daemon) Status(ctx context.Context, q Query) (Status, error) {
	status := Status{Registries: []Registry{}}
	var pools []*pool
	count := 0
	err := d.call(ctx, func(now time.Time) {
		for _, r := range d.registries {
			s := r.inbox.currentStatus()
			status.Registries = append(status.Registries, Registry{
				Name: r.Name(), Ready: s.Ready, Problem: s.Problem, Member: s.Member, Members: s.Members, Owners: s.Owners,
			})
			for service, p := range r.pools {
				if p.watched && q.covers(service) {
					pools, count = append(pools, p), count+len(p.instances)
				}
			}
			for _, service := range slices.Sorted(maps.Keys(r.overrides)) {
				for _, o := range r.overrides[service] {
					if q.covers(service) && now.Before(o.Until) && !slices.Contains(status.Overrides, o) {
						status.Overrides = append(status.Overrides, o)
					}
				}
			}
		}
		for _, c := range slices.Backward(d.changes) {
			if q.covers(c.Service) {
				status.Changes = append(status.Changes, c)
			}
		}
	})
	if err != nil {
		return Status{}, err
	}
	// A pool at a time, so that a large fleet's status doesn't hold up its probes.
	status.Instances = make([]Instance, 0, count)
	for _, p := range pools {
		if err := d.call(ctx, func(now time.Time) { status.Instances = p.appendStatus(status.Instances, q, now) }); err != nil {
			return Status{}, err
		}
	}
	slices.SortFunc(status.Instances, func(a, b Instance) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Node, b.Node),
			cmp.Compare(a.ResourceID, b.ResourceID), cmp.Compare(a.Registry, b.Registry))
	})
	return status, nil
}

func (q Query) covers(service string) bool { return q.Service == "" || q.Service == service }

func (p *pool) appendStatus(all []Instance, q Query, now time.Time) []Instance {
	for key, in := range p.instances {
		record, owned := p.Record(key, now)
		if !owned {
			continue
		}
		s := in.schedule()
		status := Instance{
			Record: record, Registry: p.registry.Name(), Observe: in.observe,
			ProbeIntervalS: s.Interval.Seconds(), IntervalStretched: s.Stretched, ThresholdCapped: p.ThresholdCapped(key),
		}
		if q.History {
			status.History = slices.Clone(in.history)
		}
		all = append(all, status)
	}
	return all
}
