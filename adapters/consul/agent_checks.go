package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// longTTL never expires, so a dead daemon causes no outage. shortTTL is for the heartbeat, and for on_daemon_loss = "withhold".
	longTTL, shortTTL = "87600h", "15s"
	// upkeepEvery is also how often a short TTL is renewed.
	upkeepEvery = 4 * time.Second
	// upkeepDelay follows a change of the node's services, so that the writes which that calls for go first.
	upkeepDelay = 100 * time.Millisecond
	// strandedAfter is how long a service may be missing from the catalog, as the token sees it, and keep its check.
	strandedAfter = 2 * lostAfter
	// updatingName is a check's name in the middle of a write.
	updatingName = checkName + " (updating)"
)

// upkeep is what one comparison of the agent's checks with its services leaves for the next.
type upkeep struct {
	due time.Time
	// renewed holds the checks registered again in this epoch, so that one that
	// keeps failing costs no writes to the others. It is nil once all have been.
	epoch   context.Context
	renewed map[string]bool
	// stranded is since when each service has been missing from the catalog.
	stranded map[string]time.Time
}

// write makes all writes to the agent, one after the other: a renewal must not undo a newer record.
func (a *agent) write(ctx context.Context, v *view) {
	graced, cancel := withGrace(ctx)
	defer cancel()
	a.seated.Wait(ctx)
	var u upkeep
	var backoff pause.Backoff
	for ctx.Err() == nil {
		if a.upkeepDue.Swap(false) && time.Until(u.due) > upkeepDelay {
			u.due = time.Now().Add(upkeepDelay)
		}
		if !time.Now().Before(u.due) {
			v.board.fail("upkeep", a.keepUp(ctx, graced, v, &u))
			u.due = time.Now().Add(upkeepEvery)
		}
		c, ok := v.take()
		if !ok {
			v.pending.WaitOr(ctx, time.After(time.Until(u.due)))
			continue
		}
		err := a.put(graced, c)
		v.observer.Wrote(1, err)
		if v.finish(c, err); isOutage(err) {
			a.client.pause(ctx, min(backoff.Next(), upkeepEvery))
		} else {
			backoff.Reset()
		}
	}
}

// put stores a record. An update reaches the catalog at once only if it changes
// the status, and registering can't set the output. But registering sends the
// latest output along, provided that something in the definition differs. So a change takes two Raft writes.
func (a *agent) put(ctx context.Context, c change) error {
	check := api.AgentCheck{CheckID: checkID(c.key.ID), ServiceID: c.key.ID, Status: c.put.Status, Notes: c.put.Notes, Output: c.put.Output}
	var err error
	updates := c.before != "" && c.before != c.routing
	if updates {
		err = a.update(ctx, check)
	}
	// An update that the agent refuses has found the check erased.
	if !updates || errors.As(err, new(api.StatusError)) {
		if err = a.register(ctx, check, updatingName); err == nil {
			err = a.update(ctx, check)
		}
	}
	if err == nil {
		err = a.register(ctx, check, checkName)
	}
	return a.client.explain(fmt.Sprintf("register check for %q", c.key.ID), mayWrite("service", c.service), err)
}

// register makes a check with its status, which is otherwise critical. One that exists keeps its status and output.
func (a *agent) register(ctx context.Context, c api.AgentCheck, name string) error {
	ttl := longTTL
	if a.expires() {
		ttl = shortTTL
	}
	return a.client.call(ctx, func(q *api.QueryOptions) error {
		return a.client.Agent().CheckRegisterOpts(&api.AgentCheckRegistration{
			ID: c.CheckID, Name: name, ServiceID: c.ServiceID, Notes: c.Notes,
			AgentServiceCheck: api.AgentServiceCheck{TTL: ttl, Status: c.Status},
		}, q)
	})
}

func (a *agent) update(ctx context.Context, c api.AgentCheck) error {
	return a.client.call(ctx, func(q *api.QueryOptions) error {
		return a.client.Agent().UpdateTTLOpts(c.CheckID, c.Output, c.Status, q)
	})
}

// remove registers the check first: the agent takes it out of the catalog with
// the token that registered it, which may have been revoked since.
func (a *agent) remove(ctx context.Context, c api.AgentCheck) error {
	if err := a.register(ctx, c, updatingName); err != nil {
		return err
	}
	return a.client.call(ctx, func(q *api.QueryOptions) error { return a.client.Agent().CheckDeregisterOpts(c.CheckID, q) })
}

// eachCheck visits the checks of the agent's instances, each with its service, and
// gives the first fault. It goes on after one that concerns a single check.
func (a *agent) eachCheck(ctx context.Context, visit func(api.AgentCheck, *api.AgentService) error) (services int, err error) {
	checks, all, err := a.list(ctx)
	if err != nil {
		return 0, err
	}
	faults := map[string]error{}
	for _, c := range checks {
		// Whatever has no service is not capsync's, or has just gone with it.
		if s := all[c.ServiceID]; s != nil && strings.HasPrefix(c.CheckID, checkPrefix) && c.CheckID != heartbeatCheck && ctx.Err() == nil {
			err := a.client.explain(fmt.Sprintf("change the check of %q", s.ID), mayWrite("service", s.Service), visit(*c, s))
			if errors.Is(err, errUnreachable) {
				return 0, err
			} else if err != nil {
				faults[c.CheckID] = err
			}
		}
	}
	if len(faults) == 0 {
		return len(all), ctx.Err()
	}
	// It is no fault if the check went away meanwhile.
	checks, _, err = a.list(ctx)
	first := ""
	for id := range faults {
		if checks[id] != nil && (first == "" || id < first) {
			first = id
		}
	}
	return len(all), cmp.Or(err, faults[first])
}

func (a *agent) list(ctx context.Context) (checks map[string]*api.AgentCheck, services map[string]*api.AgentService, err error) {
	err = a.client.call(ctx, func(q *api.QueryOptions) error {
		if checks, err = a.client.Agent().ChecksWithFilterOpts("", q); err == nil {
			services, err = a.client.Agent().ServicesWithFilterOpts("", q)
		}
		return err
	})
	return checks, services, a.client.explain("list the agent's checks", mayRead("service", ""), err)
}

// keepUp removes orphans, renews short TTLs, and registers the checks again at
// the start and after a change of token. It needs no leader.
func (a *agent) keepUp(ctx, graced context.Context, v *view, u *upkeep) error {
	if epoch := a.client.currentEpoch(); epoch != u.epoch {
		u.epoch, u.renewed = epoch, map[string]bool{}
	}
	node := a.node.Load()
	stranded := map[string]time.Time{}
	_, err := a.eachCheck(ctx, func(c api.AgentCheck, s *api.AgentService) error {
		orphan := c.CheckID != checkID(s.ID) || !guardable(s.ID) || v.selector(s.Service, s.Tags) != adapters.Guard
		// Nobody decides for a service that is out of view, so its verdict must not stand for ever.
		if node != nil && node.services[s.ID] == nil {
			stranded[s.ID] = cmp.Or(u.stranded[s.ID], time.Now())
			if time.Since(stranded[s.ID]) > strandedAfter {
				if a.expires() && !orphan {
					return nil
				}
				orphan = true
			}
		}
		if orphan {
			err := a.remove(graced, c)
			v.observer.Wrote(1, err)
			return err
		}
		if u.renewed != nil && !u.renewed[c.CheckID] {
			if err := a.register(graced, c, checkName); err != nil {
				return err
			}
			u.renewed[c.CheckID] = true
		}
		if a.expires() {
			return a.update(graced, c)
		}
		return nil
	})
	if u.stranded = stranded; err == nil {
		u.renewed = nil
	}
	return err
}

func (a *agent) cleanup(ctx context.Context) error {
	services, err := a.eachCheck(ctx, func(c api.AgentCheck, _ *api.AgentService) error { return a.remove(ctx, c) })
	switch {
	case err != nil:
		return err // the heartbeat stays, to say that nothing keeps the remaining checks true
	case services == 0:
		return a.client.require(ctx, "list the agent's checks", mayRead("service", ""))
	case a.cfg.KeepHeartbeat:
		return nil
	}
	return a.client.explain("remove the heartbeat", mayWrite("service", heartbeatService), a.removeHeartbeat(ctx))
}
