package consul

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
)

// Agent mode looks for unguarded agentless nodes this often, and this often once a daemon is seen to guard them.
const externalRest, externalIdle = 10 * time.Second, 5 * time.Minute

// externalServices maps each name on an agentless node to the tags of all its instances.
func (c *client) externalServices(q *api.QueryOptions) (map[string][]string, *api.QueryMeta, error) {
	q.NodeMeta = map[string]string{"external-node": "true"}
	return c.Catalog().Services(q)
}

// warnOfExternal says so when the config selects services that only catalog mode can guard, and no daemon does.
func (v *view) warnOfExternal(ctx context.Context) {
	for ctx.Err() == nil {
		var warning error
		rest := externalRest
		if name, guarded := v.firstExternal(ctx); guarded {
			rest = externalIdle
		} else if name != "" {
			warning = fmt.Errorf(`service %q has instances on external nodes, which mode = "agent" does not guard: `+
				`set mode = "catalog" in the consul block, or run another daemon with it`, name)
		}
		v.board.warn("external", warning)
		v.client.pause(ctx, rest)
	}
}

// firstExternal finds a service with selected instances on agentless nodes, and
// whether one of them has a record. That shows whether a catalog-mode daemon
// runs, without every node's daemon reading every such service. Faults are left
// to the other loops to report.
func (v *view) firstExternal(ctx context.Context) (name string, guarded bool) {
	var services map[string][]string
	_ = v.client.call(ctx, func(q *api.QueryOptions) (err error) {
		services, _, err = v.client.externalServices(q)
		return err
	})
	for _, name := range slices.Sorted(maps.Keys(services)) {
		if v.selector(name, services[name]) == adapters.Ignore {
			continue
		}
		seen, _, _ := v.client.readPool(ctx, name, nil, uncached)
		seen = slices.DeleteFunc(seen, func(s sighting) bool {
			return !s.ownable || !s.agentless() || v.selector(s.Service, s.Tags) == adapters.Ignore
		})
		if len(seen) > 0 {
			return name, slices.ContainsFunc(seen, func(s sighting) bool { return s.Record != nil })
		}
	}
	return "", false
}
