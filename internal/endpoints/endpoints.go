// Package endpoints is the registry of the instances that the config lists.
// Their records live in memory, and their overrides in data_dir.
package endpoints

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
)

// Name is the registry's name.
const Name = "endpoints"

// Registry implements adapters.Registry.
type Registry struct {
	dir    string
	dryRun bool
	// reading is held from a read of the overrides to its report, to keep reports in order.
	reading sync.Mutex
	// wake has Run report what was published, so that a burst of records costs one pass over their pool.
	wake chan struct{}

	mu       sync.Mutex
	selector adapters.Selector
	// pools is by service. published names those with a record that is not reported yet.
	pools     map[string][]adapters.Instance
	published map[string]bool
	// With peers, only the granter owns them, and elsewhere is set in all the others.
	granter   string
	elsewhere bool
	// observer is nil outside Run. The rest is what it was last told.
	observer  adapters.Observer
	reported  map[string][]adapters.Instance
	overrides []guard.Override
	status    adapters.Status
}

// New gives the registry of a config's endpoints, which may be none. It touches no file.
func New(cfg *config.Config, dryRun bool) *Registry {
	r := &Registry{
		dir: cfg.DataDir, dryRun: dryRun, wake: make(chan struct{}, 1), published: map[string]bool{},
		selector: adapters.IgnoreAll,
	}
	r.replace(poolsOf(cfg))
	return r
}

func poolsOf(cfg *config.Config) map[string][]adapters.Instance {
	pools := map[string][]adapters.Instance{}
	for _, s := range cfg.Services {
		for _, e := range s.Endpoints {
			meta := map[string]string{"capsync-tier": e.Tier, "capsync-quota": e.SharedQuota}
			if e.Priority != 0 {
				meta["capsync-priority"] = strconv.Itoa(e.Priority)
			}
			maps.DeleteFunc(meta, func(_, value string) bool { return value == "" })
			pools[s.Name] = append(pools[s.Name], adapters.Instance{
				Key: guard.Key{ID: e.ID}, URL: e.URL, Host: e.Host, Port: e.Port, TLS: e.TLS, Meta: meta, Live: true,
			})
		}
	}
	return pools
}

// Name implements adapters.Registry.
func (*Registry) Name() string { return Name }

// FoldsCase implements adapters.Registry: a service is spelled as its block is.
func (r *Registry) FoldsCase() bool { return false }

// Dir is the folder of the overrides.
func (r *Registry) Dir() string { return r.dir }

// Reload takes the endpoints of cfg. Those that stay keep their records.
func (r *Registry) Reload(cfg *config.Config) {
	if cfg.HasEndpoints() {
		r.readOverrides() // first, so that a new endpoint is never seen without its override
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(poolsOf(cfg))
}

// Select implements adapters.Registry.
func (r *Registry) Select(selector adapters.Selector) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.selector = selector
	r.replace(r.pools)
}

// Share gives all the endpoints to the granter of some peers, which may be none. own is true if that is this daemon.
func (r *Registry) Share(self, granter string, peers []string, own bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.granter, r.elsewhere, r.status.Member, r.status.Members = granter, !own, self, peers
	r.replace(r.pools)
}

// replace makes these the pools, with the records that still apply, and reports what has changed.
func (r *Registry) replace(pools map[string][]adapters.Instance) {
	next := make(map[string][]adapters.Instance, len(pools))
	for service, pool := range pools {
		mode, records := r.selector(service, nil), map[guard.Key]*guard.Record{}
		if r.elsewhere {
			mode = adapters.Ignore
		}
		if mode == adapters.Guard {
			for _, in := range r.pools[service] {
				records[in.Key] = in.Record
			}
		}
		for _, in := range pool {
			in.Owned, in.Record = mode != adapters.Ignore, records[in.Key]
			next[service] = append(next[service], in)
		}
	}
	r.pools = next
	for service := range r.reported {
		r.report(service)
	}
	for service := range r.pools {
		r.report(service)
	}
	if r.status.Member == "" {
		return
	}
	r.status.Owners = map[string]string{}
	for service := range r.pools {
		if r.granter != "" {
			r.status.Owners[service] = r.granter
		}
	}
	if r.observer != nil {
		r.observer.Status(r.status)
	}
}

// report tells the observer of a pool, unless it knows.
func (r *Registry) report(service string) {
	pool := r.pools[service]
	if len(pool) > 0 && !pool[0].Owned {
		pool = nil
	}
	if r.observer == nil || reflect.DeepEqual(pool, r.reported[service]) {
		return
	}
	pool = slices.Clone(pool) // the observer may hold it
	if r.reported[service] = pool; pool == nil {
		delete(r.reported, service)
	}
	r.observer.Pool(adapters.Pool{Service: service, Instances: pool})
}

// Run implements adapters.Registry.
func (r *Registry) Run(ctx context.Context, o adapters.Observer) error {
	r.start(o)
	poll := time.NewTicker(overridePoll)
	defer poll.Stop()
	for {
		select {
		case <-r.wake:
			r.reportPublished()
		case <-poll.C:
			if r.hasEndpoints() {
				r.readOverrides()
			}
		case <-ctx.Done():
			r.mu.Lock()
			defer r.mu.Unlock()
			r.observer = nil
			return nil
		}
	}
}

func (r *Registry) reportPublished() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for service := range r.published {
		r.report(service)
	}
	clear(r.published)
}

func (r *Registry) start(o adapters.Observer) {
	if r.hasEndpoints() {
		r.readOverrides()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observer, r.reported, r.status.Ready = o, map[string][]adapters.Instance{}, true
	o.Overrides(r.overrides)
	r.replace(r.pools)
	o.Status(r.status)
}

func (r *Registry) hasEndpoints() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.pools) > 0
}

// Publish implements adapters.Registry.
func (r *Registry) Publish(record guard.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pool := r.pools[record.Service]
	i := slices.IndexFunc(pool, func(in adapters.Instance) bool { return in.Key == record.Key() })
	if i < 0 || r.dryRun || r.elsewhere || r.observer == nil || r.selector(record.Service, nil) != adapters.Guard || reflect.DeepEqual(pool[i].Record, &record) {
		return
	}
	pool[i].Record, r.published[record.Service] = &record, true
	r.observer.Wrote(1, nil)
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Lookup implements adapters.Registry. It shows no record of another process.
func (r *Registry) Lookup(_ context.Context, service string) (adapters.Pool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return adapters.Pool{Service: service, Instances: slices.Clone(r.pools[service])}, nil
}

// Release implements adapters.Registry.
func (r *Registry) Release(ctx context.Context) error { return r.Cleanup(ctx, true) }

// Cleanup implements adapters.Registry. Another process's records end with it.
func (r *Registry) Cleanup(context.Context, bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	pools := r.pools
	r.pools = nil // and with them the records
	r.replace(pools)
	return nil
}

// Close implements adapters.Registry.
func (*Registry) Close() error { return nil }
