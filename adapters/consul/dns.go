package consul

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

// maxLag is how long a server may have been out of touch with the leader, and still be read for DNS.
const maxLag = 5 * time.Second

// LookupDNS reads the pool behind a name in Consul's DNS: that of a service, or if
// prepared is set that of a prepared query, with the instances that the query leaves out as not live.
// The pool is empty if the name leads to another datacenter than the registry's.
// Any server may answer, as for DNS itself. While Run runs, it marks the records of dead daemons.
func (r *Registry) LookupDNS(ctx context.Context, name, datacenter string, prepared bool) (adapters.Pool, error) {
	var chosen map[guard.Key]bool
	if prepared {
		var result struct {
			Service, Datacenter string
			Nodes               []healthEntry
		}
		if err := r.client.readAny(ctx, "/v1/query/"+name+"/execute", datacenter, &result); err != nil {
			return adapters.Pool{}, fmt.Errorf("execute prepared query %q: %w", name, err)
		}
		name, datacenter, chosen = result.Service, result.Datacenter, map[guard.Key]bool{}
		for _, e := range result.Nodes {
			chosen[guard.Key{Node: e.Node.Node, ID: e.Service.ID}] = true
		}
	}
	var entries []healthEntry
	if err := r.client.readAny(ctx, healthPath+name, "", &entries); err != nil {
		return adapters.Pool{}, r.client.explain(fmt.Sprintf("read service %q", name), mayRead("service", name), err)
	}
	if len(entries) == 0 || datacenter != "" && !strings.EqualFold(datacenter, entries[0].Node.Datacenter) {
		return adapters.Pool{}, nil
	}
	v := r.view.Load()
	pool := adapters.Pool{Service: name}
	for _, e := range entries {
		s := e.sighting(name, uncached)
		s.Live = s.Live && (!prepared || chosen[s.Key])
		if v != nil {
			v.mu.Lock()
			s.Orphaned = v.orphaned(s)
			v.mu.Unlock()
		}
		pool.Instances = append(pool.Instances, s.Instance)
	}
	return pool, nil
}

// readAny reads from any server that is in touch with the leader.
func (c *client) readAny(ctx context.Context, path, datacenter string, into any) error {
	return c.call(ctx, func(q *api.QueryOptions) error {
		q.AllowStale, q.Datacenter = true, datacenter
		meta, err := c.Raw().Query(path, into, q)
		if err == nil && meta.LastContact > maxLag {
			return fmt.Errorf("the server has not heard from a leader for %v", meta.LastContact.Round(time.Second))
		}
		return err
	})
}
