package consul

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// maxBatch is how many changes are taken at once. Another service waits behind no more than that.
	maxBatch = 248
	// linger follows a batch that was not full, so that a stream of changes shares transactions.
	linger = 10 * time.Millisecond
)

// catalog is catalog mode: it claims this daemon's share of the services on
// agentless nodes, and writes their checks in transactions.
type catalog struct {
	*view
	// services maps each name on an agentless node to the tags of all its instances. It is nil before the first answer.
	services atomic.Pointer[map[string][]string]
	// registered says that some registration has changed, but not in which service.
	registered pause.Signal
	// share keeps the locks, and shares is what it last said.
	share  *cluster.Share
	shares atomic.Pointer[cluster.Shares]
}

func (r *Registry) newCatalog(v *view) *catalog {
	v.role = func(s sighting) role { return role{owns: s.agentless(), tidies: !s.agentRun} }
	c := &catalog{view: v, registered: pause.NewSignal()}
	c.shares.Store(&cluster.Shares{})
	c.share = cluster.NewShare(cluster.Sharing{Store: r.memberStore(), Escape: safeName, FoldsCase: true, Member: &r.member, Changed: func(s cluster.Shares) {
		c.shares.Store(&s)
		c.board.fail("fleet", s.Problem)
		c.reclaim.Raise()
	}})
	return c
}

func (c *catalog) loops() []loop {
	loops := []loop{c.watchServices, c.claim, c.sweepRegistered, func(ctx context.Context) {
		c.watchChecks(ctx, func() string { return "/v1/health/state/" + api.HealthCritical }, `CheckID not matches "^`+checkPrefix+`"`)
	}}
	if c.dryRun {
		return loops
	}
	return append(loops, c.write, c.share.Run)
}

func (c *catalog) watchServices(ctx context.Context) {
	var index uint64
	c.follow(ctx, "services", c.board.fail, func(q *api.QueryOptions) (*api.QueryMeta, error) {
		services, meta, err := c.client.externalServices(q)
		if err != nil {
			return nil, c.client.explain("list the services", mayRead("service", ""), err)
		}
		for _, tags := range services {
			slices.Sort(tags)
		}
		moved := meta.LastIndex != index
		index = meta.LastIndex
		// A change that the list shows costs only the reads of the services that it names.
		if last := c.services.Swap(&services); last == nil || !maps.EqualFunc(*last, services, slices.Equal) {
			c.reclaim.Raise()
		} else if moved {
			c.registered.Raise()
		}
		return meta, nil
	})
}

func (c *catalog) sweepRegistered(ctx context.Context) {
	for c.registered.Wait(ctx) {
		c.sweep(ctx, quickStep, func(p *pool) bool { return p.active && !p.watched })
		pause.Sleep(ctx, urgentRest)
	}
}

// candidate is a pool that some daemon should look at.
type candidate struct {
	// name is that of its lock: the spelling that is claimed already, or else the one nearest to lower case.
	name     string
	digest   uint64
	interest cluster.Interest
}

// candidates is by poolKey. A pool that has left the list stays while it is active: its node may have lost its mark, and kept a check.
func (c *catalog) candidates(services map[string][]string) map[string]candidate {
	all := make(map[string]candidate, len(services))
	for name, tags := range services {
		interest := cluster.Look
		if c.selector(name, tags) != adapters.Ignore {
			interest = cluster.Guard
		}
		one := all[poolKey(name)]
		all[poolKey(name)] = candidate{max(one.name, name), one.digest + digest(name) + digest(tags...), max(one.interest, interest)}
	}
	for _, p := range c.activeClaims() {
		one := all[poolKey(p.service)]
		all[poolKey(p.service)] = candidate{p.service, one.digest, max(one.interest, cluster.Keep)}
	}
	return all
}

// claim keeps the view on the pools that fall to this daemon, or in a dry run on all.
func (c *catalog) claim(ctx context.Context) {
	for c.reclaim.Wait(ctx) {
		services, shares := c.services.Load(), c.shares.Load()
		if services == nil {
			continue
		}
		all := c.candidates(*services)
		interests := make(map[string]cluster.Interest, len(all))
		var claims []claim
		for _, one := range all {
			interests[one.name] = one.interest
			fence, mine := shares.Mine[one.name]
			if c.dryRun {
				fence, mine = unfenced, true
			}
			if mine && (fence != 0 || one.interest != cluster.Guard) {
				claims = append(claims, claim{service: one.name, digest: one.digest, fence: fence})
			}
		}
		c.share.Want(interests)
		c.track(claims, shares.Settled || c.dryRun)
		c.board.share(shares.Member, shares.Members, shares.Owners)
	}
}

func (c *catalog) write(ctx context.Context) {
	var backoff pause.Backoff
	for c.pending.Wait(ctx) {
		var batch []change
		for len(batch) < maxBatch {
			next, ok := c.take()
			if !ok {
				break
			}
			batch = append(batch, next)
		}
		if len(batch) == 0 {
			continue
		}
		c.pending.Raise()
		if err := c.writeBatch(ctx, batch); isOutage(err) {
			c.client.pause(ctx, backoff.Next())
		} else if backoff.Reset(); len(batch) < maxBatch {
			pause.Sleep(ctx, linger)
		}
	}
}

// writeBatch sets checks, each fenced by its service's lock. Consul refuses a
// check whose node or service is gone, so no write can revive one.
func (c *catalog) writeBatch(ctx context.Context, batch []change) (lastFault error) {
	var steps []step
	ends := make([]int, len(batch))
	for i, ch := range batch {
		fence := &api.KVTxnOp{Verb: api.KVCheckIndex, Key: lockKey(ch.claim.service), Index: ch.claim.fence}
		check := checkFields{Node: ch.key.Node, Name: checkName, ServiceID: ch.key.ID, ServiceName: ch.service}
		for _, check.CheckID = range ch.remove {
			steps = append(steps, step{fence, txnOp{Check: &checkOp{api.CheckDelete, check}}})
		}
		if ch.put != nil {
			check.CheckID, check.content = checkID(ch.key.ID), *ch.put
			steps = append(steps, step{fence, txnOp{Check: &checkOp{api.CheckSet, check}}})
		}
		ends[i] = len(steps)
	}
	faults := c.client.transact(ctx, steps)
	failed, start := 0, 0
	for i, ch := range batch {
		err := errors.Join(faults[start:ends[i]]...)
		if start = ends[i]; err != nil && !errors.Is(err, errDeposed) {
			err = c.client.explain(fmt.Sprintf("write the checks of %q", ch.service), mayWrite("service", ch.service), err)
		}
		if c.finish(ch, err); err != nil {
			failed, lastFault = failed+1, err
		}
	}
	if failed < len(batch) {
		c.observer.Wrote(len(batch)-failed, nil)
	}
	if failed > 0 && ctx.Err() == nil {
		c.observer.Wrote(failed, lastFault)
	}
	return lastFault
}

func (r *Registry) requireNoMembers(ctx context.Context) error {
	if left := r.left.Load(); left != nil {
		if err := left.Leave(ctx); err != nil {
			return err
		}
	}
	members, err := cluster.Members(ctx, r.memberStore())
	if err != nil {
		return err
	}
	if len(members) > 0 {
		return fmt.Errorf("%w: %s (one that was killed stays a member for up to %v)", adapters.ErrMembersRemain, strings.Join(members, ", "), 2*sessionTTL)
	}
	return r.client.require(ctx, "list the daemons", mayRead("key", fleetPrefix))
}

// cleanCatalog removes the checks that catalog mode has written. Unless forced,
// it leaves those of a service that a daemon locks in the meantime.
func (r *Registry) cleanCatalog(ctx context.Context, force bool) error {
	if !force {
		if err := r.requireNoMembers(ctx); err != nil {
			return err
		}
	}
	c := r.client
	var steps []step
	params := url.Values{"filter": {`CheckID matches "^` + checkPrefix + `"`}}
	_, err := c.do(ctx, request{method: http.MethodGet, path: "/v1/health/state/" + api.HealthAny, params: params, read: eachOf(func(found *storedCheck) {
		if !found.isCapsyncs() || found.Type == ttlType || found.ServiceID == "" {
			return
		}
		check := checkFields{Node: found.Node, CheckID: found.CheckID, ServiceID: found.ServiceID, ServiceName: found.ServiceName}
		s := step{op: txnOp{Check: &checkOp{api.CheckDelete, check}}}
		if !force {
			s.fence = &api.KVTxnOp{Verb: api.KVCheckNotExists, Key: lockKey(found.ServiceName)}
		}
		steps = append(steps, s)
	})})
	if err != nil {
		return c.explain("list the checks", mayRead("service", ""), err)
	}
	if len(steps) == 0 {
		return c.require(ctx, "list the checks", mayRead("node", ""), mayRead("service", ""))
	}
	service := func(s step) string { return s.op.Check.Check.ServiceName }
	slices.SortFunc(steps, func(a, b step) int { return strings.Compare(service(a), service(b)) })
	for i, err := range c.transact(ctx, steps) {
		if errors.Is(err, errDeposed) {
			return fmt.Errorf("%w: it has locked %q", adapters.ErrMembersRemain, service(steps[i]))
		} else if err != nil {
			return c.explain("remove the checks", mayWrite("service", service(steps[i])), err)
		}
	}
	return nil
}
