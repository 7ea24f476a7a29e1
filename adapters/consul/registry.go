// Package consul guards the services of a Consul cluster. It publishes each
// record as a health check of capsync's own, and never edits a registration.
package consul

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/cluster"
)

// Registry is Consul as an adapters.Registry, which describes its methods in full.
type Registry struct {
	cfg    Config
	client *client
	log    hclog.Logger
	// member is the name under which Run shares out the services, for the peers.
	member cluster.Name

	// view is nil unless Run is running.
	view atomic.Pointer[view]
	// left is the membership of a Run that has returned.
	left     atomic.Pointer[cluster.Share]
	selector atomic.Pointer[adapters.Selector]
}

var (
	_ adapters.Registry = (*Registry)(nil)
	_ adapters.Elector  = (*Registry)(nil)
)

// loop is one of Run's goroutines. It returns when its context ends.
type loop func(context.Context)

// New checks the settings and reads the files that they name. It does no network I/O.
func New(cfg Config, log hclog.Logger) (*Registry, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	c, err := newClient(cfg)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = hclog.NewNullLogger()
	}
	r := &Registry{cfg: cfg, client: c, log: log}
	r.Select(adapters.IgnoreAll)
	return r, nil
}

// Name is "consul".
func (r *Registry) Name() string { return "consul" }

// FoldsCase is true: Consul's DNS matches names and tags in any letter case.
func (r *Registry) FoldsCase() bool { return true }

// Select says which instances concern capsync.
func (r *Registry) Select(selector adapters.Selector) {
	r.selector.Store(&selector)
	if v := r.view.Load(); v != nil {
		v.rereadAll()
		v.reclaim.Raise()
	}
}

// modeOf asks the latest selector.
func (r *Registry) modeOf(service string, tags []string) adapters.Mode {
	return (*r.selector.Load())(service, tags)
}

// Run watches and writes until ctx ends. It returns an error if another daemon of this machine guards the same agent.
func (r *Registry) Run(ctx context.Context, o adapters.Observer) error {
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	v := newView(r.client, o, r.modeOf, r.cfg.DryRun)
	r.view.Store(v)
	defer r.view.Store(nil)

	loops := []loop{
		v.sweepSlowly, v.sweepUrgent, v.audit, v.watchHeartbeats, v.watchForHang,
		func(ctx context.Context) { v.board.report(ctx, o) },
		func(ctx context.Context) { r.followToken(ctx, v) },
		func(ctx context.Context) { r.watchOverrides(ctx, v) },
	}
	for range readers {
		loops = append(loops, v.read)
	}
	for range maxWatches {
		loops = append(loops, v.watchPools)
	}
	if r.cfg.Mode == ModeCatalog {
		c := r.newCatalog(v)
		defer r.left.Store(c.share)
		loops = append(loops, c.loops()...)
	} else {
		a := newAgent(r.cfg, r.client)
		a.refuse = refuse
		defer func() { a.leaveSeat() }()
		loops = append(loops, a.loops(v)...)
	}
	var running sync.WaitGroup
	for _, run := range loops {
		running.Go(func() { run(ctx) })
	}
	running.Wait()
	if err := context.Cause(ctx); errors.Is(err, ErrNodeTaken) {
		return err
	}
	return nil
}

// Publish sets the record of an owned instance.
func (r *Registry) Publish(record guard.Record) {
	v := r.view.Load()
	if v == nil || r.cfg.DryRun {
		return
	}
	if err := v.publish(record); err != nil {
		r.log.Error("a record can't be published", "service", record.Service, "instance", record.Key().String(), "error", err)
	}
}

// Lookup reads one pool once, and names it by a spelling that is registered: the
// given one, if it is. It marks no instance as owned. Without a leader it takes
// any server's answer, as Consul's DNS does.
func (r *Registry) Lookup(ctx context.Context, service string) (adapters.Pool, error) {
	pool := adapters.Pool{Service: service}
	if service == "" {
		return pool, errors.New("look up a service: the name is empty")
	}
	seen, _, err := r.client.readPool(ctx, service, nil, uncached)
	if errors.Is(err, errNoLeader) {
		seen, _, err = r.client.readPool(ctx, service, url.Values{"stale": {""}}, uncached)
	}
	if err != nil {
		return pool, err
	}
	if len(seen) == 0 {
		return pool, r.client.require(ctx, fmt.Sprintf("read service %q", service), mayRead("service", service), mayRead("node", ""))
	}
	if !slices.ContainsFunc(seen, func(s sighting) bool { return s.Service == service }) {
		pool.Service = slices.MaxFunc(seen, func(a, b sighting) int { return strings.Compare(a.Service, b.Service) }).Service
	}
	for _, s := range seen {
		if s.Record != nil {
			s.Record.Service = pool.Service
		}
		pool.Instances = append(pool.Instances, s.Instance)
	}
	return pool, nil
}

// Release removes capsync's checks, unless OnDaemonLoss is guard.Withhold or another daemon remains.
func (r *Registry) Release(ctx context.Context) error {
	if r.cfg.OnDaemonLoss == guard.Withhold {
		return nil
	}
	if err := r.Cleanup(ctx, false); !errors.Is(err, adapters.ErrMembersRemain) {
		return err
	}
	return nil
}

// Cleanup removes capsync's checks: the agent's in agent mode, and those on
// agentless nodes in catalog mode.
func (r *Registry) Cleanup(ctx context.Context, force bool) error {
	switch {
	case r.cfg.DryRun:
		return nil
	case r.cfg.Mode == ModeCatalog:
		return r.cleanCatalog(ctx, force)
	}
	a := newAgent(r.cfg, r.client)
	if force {
		return a.cleanup(ctx)
	}
	return a.locked(ctx, func() error { return a.cleanup(ctx) })
}

// Close frees the connections.
func (r *Registry) Close() error {
	r.client.transport.CloseIdleConnections()
	return nil
}
