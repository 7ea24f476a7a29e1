package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
)

// member is this daemon among those of one catalog. Its key, its locks and its
// records are all on one lease.
type member struct {
	layout
	conn  *conn
	name  string
	lease clientv3.LeaseID

	stopRenewing context.CancelFunc
	renewing     sync.WaitGroup
}

func newMember(l layout, c *conn) *member {
	host, err := os.Hostname()
	if err != nil {
		host = "capsync"
	}
	return &member{layout: l, conn: c, name: host + "-" + strings.ToLower(rand.Text()[:8]), stopRenewing: func() {}}
}

func (m *member) key() string { return m.roster + m.name }

// holds is true of a key on this member's lease.
func (m *member) holds(s stamp) bool { return s.exists() && s.lease == m.lease }

// join writes the member's key, on a new lease if it has none, and gives the revision.
func (m *member) join(ctx context.Context) (int64, error) {
	a := ownAction("join the daemons")
	if m.lease != clientv3.NoLease {
		rev, err := m.putKey(ctx, a)
		if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return rev, err
		}
	}
	m.stopRenewing()
	lease, err := m.conn.grantLease(ctx, a, m.conn.config.leaseTTL())
	if err != nil {
		m.lease = clientv3.NoLease
		return 0, err
	}
	var life context.Context
	life, m.stopRenewing = context.WithCancel(context.WithoutCancel(ctx))
	m.lease = lease
	m.renewing.Go(func() { m.renew(life, lease) })
	return m.putKey(ctx, a)
}

func (m *member) putKey(ctx context.Context, a action) (int64, error) {
	resp, err := m.conn.op(ctx, a, clientv3.OpPut(m.key(), m.Source, clientv3.WithLease(m.lease)))
	if err != nil {
		return 0, err
	}
	return resp.Put().Header.Revision, nil
}

// renew never gives a lease up: the client does so by its own clock, yet etcd
// extends every lease after an outage. A real loss shows in the watch.
func (m *member) renew(ctx context.Context, lease clientv3.LeaseID) {
	var backoff adapters.Backoff
	for {
		if client := m.conn.client.Load(); client != nil {
			// A lessor of its own, since one that has stopped can't be started again.
			lessor := clientv3.NewLease(client)
			unhook := context.AfterFunc(client.Ctx(), func() { _ = lessor.Close() })
			if renewals, err := lessor.KeepAlive(ctx, lease); err == nil {
				for range renewals {
					backoff.Reset()
				}
			}
			unhook()
			_ = lessor.Close() // it never fails
		}
		if !adapters.Sleep(ctx, min(backoff.Next(), m.conn.config.leaseTTL()/3)) {
			return
		}
	}
}

// leave gives up the member's key and locks, and gives the revision at which it
// left. The lease is left to lapse, so that the next owner can adopt the records.
func (m *member) leave(ctx context.Context) (int64, error) {
	m.stopRenewing()
	m.renewing.Wait()
	if m.lease == clientv3.NoLease {
		return 0, nil
	}
	a := ownAction("leave the daemons")
	resp, err := m.conn.op(ctx, a, clientv3.OpTxn(nil, []clientv3.Op{
		clientv3.OpDelete(m.key()), clientv3.OpGet(m.locks, clientv3.WithPrefix()),
	}, nil))
	if err != nil {
		return 0, err
	}
	var unlocks []change
	for _, kv := range resp.Txn().Responses[1].GetResponseRange().Kvs {
		if clientv3.LeaseID(kv.Lease) == m.lease {
			unlocks = append(unlocks, deletion(nil, string(kv.Key), kv.ModRevision))
		}
	}
	_, _, err = newCommitter(m.conn, a).commit(ctx, unlocks)
	return resp.Txn().Header.Revision, err
}

// deletion removes a key unless it has changed.
func deletion(p *pool, key string, rev int64) change {
	c := change{pool: p, fences: []fence{{key: key, rev: rev}}}
	c.delete(key)
	return c
}

// planLock takes a pool's lock and claim, as far as they are free.
func (m *member) planLock(p *pool, membership stamp) change {
	c := change{pool: p}
	if !p.lock.exists() {
		c.put(m.locks+p.service, m.name, m.lease)
	}
	if p.place == placeShared && !m.holds(p.claim) {
		c.fences = append(c.fences, fence{key: claimsPrefix + p.service, rev: p.claim.rev})
		c.put(claimsPrefix+p.service, m.id, m.lease)
	}
	if len(c.writes) > 0 {
		c.fences = append(c.fences, m.lockFence(p), fence{key: m.key(), rev: membership.rev})
	}
	return c
}

// planUnlock gives up a pool's lock. The claim goes with the records: it stays
// for the next owner, unless the pool is gone.
func (m *member) planUnlock(p *pool, inUse bool) change {
	c := deletion(p, m.locks+p.service, p.lock.rev)
	if !inUse && m.holds(p.claim) {
		c.delete(claimsPrefix + p.service)
	}
	return c
}

func (m *member) lockFence(p *pool) fence { return fence{key: m.locks + p.service, rev: p.lock.rev} }
