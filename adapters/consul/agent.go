package consul

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
)

// serverID is the service that the leader registers for each server. The agent
// doesn't hold it, so it can have no check.
const serverID = "consul"

// agent is agent mode: it claims the selected services of one agent's node, and
// keeps their checks on that agent.
type agent struct {
	cfg    Config
	client *client
	// node is the agent's node as the catalog last showed it, nil before the first answer.
	node atomic.Pointer[localNode]
	// upkeepDue asks for a comparison of the agent's checks with its services.
	upkeepDue atomic.Bool
	// guarding is true if some service of the node is to be guarded, and claimed says that it has been set.
	guarding atomic.Bool
	claimed  pause.Signal
	// seatOn is the node whose lock the daemon holds, and seated says that there is one. refuse ends Run.
	seatOn    identity
	leaveSeat func()
	seated    pause.Signal
	refuse    context.CancelCauseFunc
}

// identity is how an agent names its node.
type identity struct{ NodeID, NodeName, Datacenter string }

type localNode struct {
	name string
	// services is by id.
	services map[string]*api.AgentService
}

func newAgent(cfg Config, c *client) *agent {
	return &agent{cfg: cfg, client: c, claimed: pause.NewSignal(), seated: pause.NewSignal(), leaveSeat: func() {}}
}

// guardable is false for the services that Consul and capsync register for themselves.
func guardable(id string) bool { return id != serverID && id != heartbeatService }

// expires is true if the checks are to turn critical when the daemon is gone.
func (a *agent) expires() bool { return a.cfg.OnDaemonLoss == guard.Withhold }

func (a *agent) loops(v *view) []loop {
	v.role = func(s sighting) role { return role{owns: s.Node == a.node.Load().name && guardable(s.ID)} }
	loops := []loop{
		v.watchFleet, v.warnOfExternal,
		func(ctx context.Context) { a.watchNode(ctx, v) },
		func(ctx context.Context) { a.claim(ctx, v) },
		func(ctx context.Context) {
			v.watchChecks(ctx, func() string { return "/v1/health/node/" + a.node.Load().name }, "")
		},
	}
	if !a.cfg.DryRun {
		loops = append(loops, func(ctx context.Context) { a.write(ctx, v) }, func(ctx context.Context) { a.keepHeartbeat(ctx, v) })
	}
	return loops
}

// watchNode blocks on the node's entry in the catalog, since the agent's own list of services doesn't block.
func (a *agent) watchNode(ctx context.Context, v *view) {
	var name string
	v.follow(ctx, "node", v.board.fail, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		if q.WaitIndex == 0 { // at the start and after a fault: the agent may be a new one
			self, err := a.identify(q.Context())
			if err == nil {
				err = a.takeSeat(q.Context(), self)
			}
			if err != nil {
				return nil, err
			}
			name = self.NodeName
		}
		// Not Catalog.Node: old agents filter that by ids, where ACL rules have names.
		entry, meta, err := a.client.Catalog().NodeServiceList(name, q)
		if err != nil {
			return nil, a.client.explain("list the node's services", mayRead("node", name), err)
		}
		node := &localNode{name: name, services: map[string]*api.AgentService{}}
		if entry != nil && entry.Node != nil {
			for _, s := range entry.Services {
				if guardable(s.ID) {
					node.services[s.ID] = s
				}
			}
		} else {
			err = fmt.Errorf("node %q is not in the catalog: its agent has not synced yet, or the token may not read it", name)
		}
		a.node.Store(node)
		v.board.fail("node entry", err)
		v.reclaim.Raise()
		return meta, nil
	})
}

func (a *agent) identify(ctx context.Context) (identity, error) {
	var self struct{ Config identity }
	err := a.client.call(ctx, func(q *api.QueryOptions) error {
		_, err := a.client.Raw().Query("/v1/agent/self", &self, q)
		return err
	})
	switch {
	case err != nil:
		return identity{}, a.client.explain("ask the agent for its node's name", mayRead("agent", ""), err)
	case self.Config.NodeName == "":
		return identity{}, errors.New(a.client.endpoint.String() + " answers, but not as a Consul agent does")
	case a.cfg.Datacenter != "" && a.cfg.Datacenter != self.Config.Datacenter:
		return identity{}, fmt.Errorf("datacenter is %q, but the agent is in %q: agent mode guards the agent's own services, so remove the setting",
			a.cfg.Datacenter, self.Config.Datacenter)
	}
	return self.Config, nil
}

// claim keeps the view on the names of the node's selected services.
func (a *agent) claim(ctx context.Context, v *view) {
	for v.reclaim.Wait(ctx) {
		if node := a.node.Load(); node != nil {
			claims := map[string]claim{}
			guarding := false
			for _, s := range node.services {
				if mode := v.selector(s.Service, s.Tags); s.Kind != api.ServiceKindConnectProxy && mode != adapters.Ignore {
					guarding = guarding || mode == adapters.Guard
					sum := digest(node.name, s.ID, fmt.Sprint(s.ModifyIndex))
					others := claims[poolKey(s.Service)]
					claims[poolKey(s.Service)] = claim{service: max(others.service, s.Service), digest: others.digest + sum, fence: unfenced}
				}
			}
			a.guarding.Store(guarding)
			a.claimed.Raise()
			v.track(slices.Collect(maps.Values(claims)), true)
		}
		a.upkeepDue.Store(true)
		v.pending.Raise()
	}
}
