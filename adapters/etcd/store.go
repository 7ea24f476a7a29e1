package etcd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

// maxState is well within the 1.5 MiB that etcd takes in a request by default.
const maxState = 1 << 20

// Campaign implements adapters.Elector. All catalogs of a cluster share one election.
func (r *Registry) Campaign(ctx context.Context, address string, changed func(adapters.Roster)) {
	s := &store{conn: r.conn, prefix: fleetPrefix, action: ownAction("elect the daemon that grants")}
	e := cluster.Election{Store: s, MaxState: maxState, DryRun: r.conn.config.DryRun, Member: &r.member}
	e.Campaign(ctx, address, changed)
}

// store is the cluster.Store below a prefix.
type store struct {
	conn   *conn
	prefix string
	action action
	// leftAt is the revision at which its last session was closed, 0 if none has been.
	leftAt atomic.Int64
}

func (s *store) List(ctx context.Context, prefix string) (entries []cluster.Entry, err error) {
	resp, err := s.conn.op(ctx, s.action, clientv3.OpGet(s.prefix+prefix, clientv3.WithPrefix()))
	if err != nil {
		return nil, err
	}
	for _, kv := range resp.Get().Kvs {
		entries = append(entries, cluster.Entry{
			Key: strings.TrimPrefix(string(kv.Key), s.prefix), Value: kv.Value,
			Created: uint64(kv.CreateRevision), Modified: uint64(kv.ModRevision), Held: kv.Lease != 0,
		})
	}
	return entries, nil
}

// Watch leaves its faults to List, which meets them too.
func (s *store) Watch(ctx context.Context, prefix string, changed func()) {
	var backoff pause.Backoff
	for wait := time.Duration(0); pause.Sleep(ctx, wait); wait = backoff.Next() {
		client, err := s.conn.get(ctx)
		if err != nil {
			continue
		}
		for resp := range client.Watch(clientv3.WithRequireLeader(ctx), s.prefix+prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
			if resp.Err() == nil {
				backoff.Reset()
				changed()
			}
		}
	}
}

func (s *store) TTL() time.Duration { return s.conn.config.leaseTTL() }

func (s *store) Open(ctx context.Context) (cluster.Session, error) {
	l := newLeases(s.conn)
	return &session{store: s, leases: l, leaseOf: map[string]clientv3.LeaseID{}}, l.grow(ctx, 1)
}

// EndedEarly is false: only its TTL, or an administrator, ends a lease.
func (*store) EndedEarly(context.Context, string, uint64) (bool, error) { return false, nil }

// session implements cluster.Session with as many leases as its keys need. The first has the daemon's own key.
type session struct {
	*store
	leases  *leases
	leaseOf map[string]clientv3.LeaseID
}

func (s *session) first() clientv3.LeaseID { return s.leases.all()[0] }

func (s *session) ID() string   { return strconv.FormatInt(int64(s.first()), 16) }
func (s *session) Host() string { return "" }

func (s *session) Keep(ctx context.Context, renewed func(time.Time, error)) {
	s.leases.keepAlive(ctx, renewed)
}

func (s *session) Lock(ctx context.Context, keys ...cluster.Entry) error {
	keysOn := map[clientv3.LeaseID]int{}
	for _, lease := range s.leaseOf {
		keysOn[lease]++
	}
	changes := make([]change, len(keys))
	for i, e := range keys {
		changes[i].fences = []fence{{key: s.prefix + e.Key, rev: int64(e.Modified)}}
		changes[i].putLeased(s.prefix+e.Key, string(e.Value), stamp{lease: s.leaseOf[e.Key]})
	}
	if err := s.leases.assign(ctx, changes, keysOn); err != nil {
		return err
	}
	for i, e := range keys {
		s.leaseOf[e.Key] = changes[i].writes[0].lease
	}
	_, _, err := newCommitter(s.conn, s.action).commit(ctx, changes)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return cluster.ErrLapsed
	}
	return err
}

func (s *session) Unlock(ctx context.Context, keys ...cluster.Entry) error {
	changes := make([]change, len(keys))
	for i, e := range keys {
		changes[i] = deletion(nil, s.prefix+e.Key, int64(e.Modified))
		delete(s.leaseOf, e.Key)
	}
	_, _, err := newCommitter(s.conn, s.action).commit(ctx, changes)
	return err
}

func (s *session) Put(ctx context.Context, key string, value []byte, held string, unchanged ...cluster.Entry) error {
	checks := []clientv3.Cmp{clientv3.Compare(clientv3.LeaseValue(s.prefix+held), "=", s.first())}
	for _, e := range unchanged {
		checks = append(checks, clientv3.Compare(clientv3.ModRevision(s.prefix+e.Key), "=", int64(e.Modified)))
	}
	put := clientv3.OpPut(s.prefix+key, string(value))
	resp, err := s.conn.op(ctx, ownAction("write "+s.prefix+key), clientv3.OpTxn(checks, []clientv3.Op{put}, nil))
	if err == nil && !resp.Txn().Succeeded {
		return cluster.ErrChanged
	}
	return err
}

func (s *session) Close(ctx context.Context) error {
	var revokes errgroup.Group
	revokes.SetLimit(maxGrants)
	for i, lease := range s.leases.all() {
		revokes.Go(func() error {
			return s.conn.do(ctx, s.action, func(ctx context.Context, client *clientv3.Client) error {
				resp, err := client.Revoke(ctx, lease)
				if err == nil && i == 0 {
					s.leftAt.Store(resp.Header.Revision)
				}
				if errors.Is(err, rpctypes.ErrLeaseNotFound) {
					return nil
				}
				return err
			})
		})
	}
	return revokes.Wait()
}
