// Package etcd guards a catalog of registrations in etcd. Those keys belong to
// their owners, so it keeps a mirror of them for clients to read, less the
// withheld ones, and stores its records beside it.
package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

// overrideSlack is how long an override's key outlasts it, for clocks that differ.
const overrideSlack = time.Hour

var errDryRun = errors.New("a dry run writes nothing")

// Registry is one catalog in one etcd cluster.
type Registry struct {
	layout layout
	conn   *conn
	log    hclog.Logger
	inbox  inbox
	// members has the keys by which the catalog's daemons share it out.
	members *store
	// member is the name under which Run joins, for the peers.
	member cluster.Name
}

var (
	_ adapters.Registry = (*Registry)(nil)
	_ adapters.Elector  = (*Registry)(nil)
)

// New checks the settings. It does no network I/O.
func New(cfg Config, catalog Catalog, log hclog.Logger) (*Registry, error) {
	urls, _ := cfg.urls() // Validate gives its error
	if err := errors.Join(cfg.Validate(), catalog.Validate()); err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	if log == nil {
		log = hclog.NewNullLogger()
	}
	l, c := newLayout(catalog), &conn{config: cfg, urls: urls, building: make(chan struct{}, 1)}
	return &Registry{
		layout: l, log: log, conn: c,
		members: &store{conn: c, prefix: l.own, action: ownAction("share out the services")},
		inbox:   inbox{wake: pause.NewSignal(), selector: adapters.IgnoreAll},
	}, nil
}

// Name is "etcd:" and the source prefix, which tells a daemon's catalogs apart.
func (r *Registry) Name() string { return "etcd:" + r.layout.Source }

// FoldsCase implements adapters.Registry. CoreDNS puts each query in lower case, and reads
// keys as they are: so keys that differ in case stay separate pools, of which it serves one.
func (r *Registry) FoldsCase() bool { return r.layout.Format == SkyDNS }

// Lookup implements adapters.Registry. No instance in its answer is Owned.
func (r *Registry) Lookup(ctx context.Context, service string) (adapters.Pool, error) {
	found, err := r.lookup(ctx, service)
	if lower := strings.ToLower(service); err == nil && len(found.Instances) == 0 && r.FoldsCase() && lower != service {
		return r.lookup(ctx, lower)
	}
	return found, err
}

func (r *Registry) lookup(ctx context.Context, service string) (adapters.Pool, error) {
	if service == "" {
		return adapters.Pool{}, nil
	}
	l := r.layout
	dir := l.Format.dir(service)
	prefixes := []string{l.Source + dir, l.recordsDir(service, placeShared), l.recordsDir(service, placeAside)}
	if l.Advertise != "" {
		prefixes = append(prefixes, l.Advertise+dir, l.marks+dir)
	}
	reads := []clientv3.Op{clientv3.OpGet(claimsPrefix + service)}
	for _, prefix := range prefixes {
		reads = append(reads, clientv3.OpGet(prefix, clientv3.WithPrefix()))
	}
	v, err := r.read(ctx, l.action(fmt.Sprintf("look up %q", service)), reads...)
	return v.snapshot(v.pool(service)), err
}

// read gives a view of only some keys, at one revision. After a fault it is empty.
func (r *Registry) read(ctx context.Context, a action, reads ...clientv3.Op) (*view, error) {
	v := newView(r.layout, hclog.NewNullLogger()) // Run has warned of bad values once already
	resp, err := r.conn.op(ctx, a, clientv3.OpTxn(nil, reads, nil))
	if err != nil {
		return v, err
	}
	for _, read := range resp.Txn().Responses {
		for _, kv := range read.GetResponseRange().Kvs {
			v.apply(string(kv.Key), kv)
		}
	}
	return v, nil
}

// ListOverrides implements adapters.Registry.
func (r *Registry) ListOverrides(ctx context.Context) ([]guard.Override, error) {
	v, err := r.read(ctx, ownAction("read the overrides"), clientv3.OpGet(overridesPrefix, clientv3.WithPrefix()))
	return v.validOverrides(), err
}

// SetOverride implements adapters.Registry. The override holds for every
// catalog of the cluster, and its key lapses some time after it has expired.
func (r *Registry) SetOverride(ctx context.Context, o guard.Override) error {
	if r.conn.config.DryRun {
		return errDryRun
	}
	value, err := json.Marshal(o)
	if err := errors.Join(o.Validate(), err); err != nil {
		return err
	}
	a := ownAction("store the override")
	lease, err := r.conn.grantLease(ctx, a, max(time.Until(o.Until), 0)+overrideSlack)
	if err == nil {
		_, err = r.conn.op(ctx, a, clientv3.OpPut(overrideKey(o.Service, o.Instance), string(value), clientv3.WithLease(lease)))
	}
	return err
}

// ClearOverride implements adapters.Registry.
func (r *Registry) ClearOverride(ctx context.Context, service, instance string) error {
	if r.conn.config.DryRun {
		return errDryRun
	}
	_, err := r.conn.op(ctx, ownAction("clear the override"), clientv3.OpDelete(overrideKey(service, instance)))
	return err
}

// Close implements adapters.Registry.
func (r *Registry) Close() error {
	r.conn.close()
	return nil
}
