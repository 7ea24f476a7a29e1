package consul

import (
	"context"
	"maps"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/cluster"
)

// This file tells which records no daemon keeps true any more. It takes proof:
// a daemon of an earlier release, or with a narrow token, has no heartbeat and
// is alive all the same.

const (
	// heartbeatService is an agent-mode daemon's own service. A TTL check anywhere
	// else would take an instance, or its whole node, out of DNS when it expired.
	heartbeatService = "capsync-heartbeat"
	// heartbeatCheck is no instance's check id, so an earlier release removes it
	// as a stray, and a node that is rolled back is not taken for dead.
	heartbeatCheck = checkPrefix + "daemon:alive"
	// deniedRest is the time between requests that the token is known to be refused.
	deniedRest = time.Minute
)

// keepHeartbeat renews the heartbeat for as long as the daemon guards an
// instance. A renewal that changes nothing stays in the agent, so it costs no
// Raft write. With on_daemon_loss = "withhold" the records expire by themselves.
func (a *agent) keepHeartbeat(ctx context.Context, v *view) {
	graced, cancel := withGrace(ctx)
	defer cancel()
	// epoch is that in which the heartbeat was registered, and absent is true once it is known to be gone.
	var epoch context.Context
	var absent bool
	var next <-chan time.Time
	for a.claimed.WaitOr(ctx, next) {
		var err error
		if !a.guarding.Load() || a.expires() {
			if epoch = nil; !absent {
				err = a.removeHeartbeat(graced)
				absent = err == nil
			}
		} else if now := a.client.currentEpoch(); epoch != now || a.beat(graced) != nil {
			if absent, epoch, err = false, nil, a.registerHeartbeat(graced); err == nil {
				epoch, err = now, a.beat(graced)
			}
		}
		next = time.After(upkeepEvery)
		v.board.warn("heartbeat", a.client.explain("let other daemons know if this one dies", mayWrite("service", heartbeatService), err))
		if err != nil && isDenial(err.Error()) {
			a.client.pause(ctx, deniedRest)
		}
	}
}

func (a *agent) beat(ctx context.Context) error {
	return a.update(ctx, api.AgentCheck{CheckID: heartbeatCheck, Status: api.HealthPassing})
}

func (a *agent) registerHeartbeat(ctx context.Context) error {
	return a.client.call(ctx, func(q *api.QueryOptions) error {
		return a.client.Agent().ServiceRegisterOpts(&api.AgentServiceRegistration{
			Name: heartbeatService,
			Tags: []string{"traefik.enable=false"}, // by default Traefik routes to every service
			Check: &api.AgentServiceCheck{
				CheckID: heartbeatCheck, Name: "capsync heartbeat", TTL: shortTTL, Status: api.HealthPassing,
				Notes: "Critical when this node's capsync daemon is dead or hung. Start it, or run `capsync cleanup`.",
			},
		}, api.ServiceRegisterOpts{}.WithContext(q.Context()))
	})
}

// removeHeartbeat registers it first, for the reason that remove does.
func (a *agent) removeHeartbeat(ctx context.Context) error {
	_, services, err := a.list(ctx)
	if err != nil || services[heartbeatService] == nil {
		return err
	}
	if err := a.registerHeartbeat(ctx); err != nil {
		return err
	}
	return a.client.call(ctx, func(q *api.QueryOptions) error { return a.client.Agent().ServiceDeregisterOpts(heartbeatService, q) })
}

// watchHeartbeats follows the nodes whose heartbeat has expired.
func (v *view) watchHeartbeats(ctx context.Context) {
	v.follow(ctx, "heartbeats", v.board.warn, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		var checks []storedCheck
		q.Filter = `Status == "` + api.HealthCritical + `" and CheckID == "` + heartbeatCheck + `"`
		meta, err := v.client.Raw().Query("/v1/health/checks/"+heartbeatService, &checks, q)
		if err != nil {
			return nil, v.client.explain("read the other daemons' heartbeats", mayRead("service", heartbeatService), err)
		}
		dead := map[string]bool{}
		for _, c := range checks {
			dead[c.Node] = true
		}
		v.mu.Lock()
		last := v.deadNodes
		v.deadNodes = dead
		v.mu.Unlock()
		changed := maps.Clone(dead)
		maps.Copy(changed, last)
		maps.DeleteFunc(changed, func(node string, _ bool) bool { return dead[node] == last[node] })
		v.markAll(nil, changed)
		return meta, nil
	})
}

// watchFleet tells an agent-mode daemon whether any catalog-mode daemon is left,
// from the time that one of its pools has a record of theirs.
func (v *view) watchFleet(ctx context.Context) {
	const action = "find out whether a daemon still guards the agentless nodes"
	needs := mayRead("key", fleetPrefix)
	if !v.sawFleet.Wait(ctx) {
		return
	}
	v.follow(ctx, "fleet watch", v.board.warn, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		members, meta, err := v.client.KV().Keys(fleetPrefix+cluster.MemberPrefix, "", q)
		if err != nil {
			return nil, v.client.explain(action, needs, err)
		}
		if len(members) == 0 {
			err = v.client.require(q.Context(), action, needs)
		}
		gone := len(members) == 0 && err == nil
		if v.board.warn("fleet permission", err); v.fleetGone.Swap(gone) != gone {
			v.rereadAll()
		}
		return meta, nil
	})
}

// orphaned reports whether the daemon of another's instance is known to be dead. The caller holds the lock.
func (v *view) orphaned(s sighting) bool {
	switch {
	case s.Owned:
		return false
	case s.agentRun:
		return v.deadNodes[s.Node] // also once a cleanup has removed its record
	case s.Record == nil:
		return false
	}
	v.sawFleet.Raise()
	return v.fleetGone.Load()
}
