package etcd

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// maxTxnOps is etcd's default for --max-txn-ops, and minTxnOps fits the largest change.
	maxTxnOps = 128
	minTxnOps = 5
	// maxTxnBytes is well under etcd's default for --max-request-bytes.
	maxTxnBytes = 512 << 10
)

// change is writes that happen together, and only if every fence holds.
type change struct {
	pool   *pool
	fences []fence
	writes []write
	// adds and removes say that it puts a key into the mirror, or takes one out.
	adds, removes bool
}

// fence holds while a key's ModRevision is rev, which is 0 if it doesn't exist.
type fence struct {
	key string
	rev int64
	// prefix makes it hold for every key under key.
	prefix bool
}

type write struct {
	kind       writeKind
	key, value string
	// leased puts the key on one of the daemon's leases. Until one is assigned, lease is the key's present one.
	leased bool
	lease  clientv3.LeaseID
}

type writeKind int

const (
	writePut writeKind = iota
	writeDelete
	// writeLease moves a key to another lease, and keeps its value.
	writeLease
)

func (c *change) put(key, value string) {
	c.writes = append(c.writes, write{kind: writePut, key: key, value: value})
}

func (c *change) putLeased(key, value string, present stamp) {
	c.writes = append(c.writes, write{kind: writePut, key: key, value: value, leased: true, lease: present.lease})
}

func (c *change) delete(key string) { c.writes = append(c.writes, write{kind: writeDelete, key: key}) }

// deletion removes a key unless it has changed.
func deletion(p *pool, key string, rev int64) change {
	c := change{pool: p, fences: []fence{{key: key, rev: rev}}}
	c.delete(key)
	return c
}

func (c change) needsSpace() bool {
	return slices.ContainsFunc(c.writes, func(w write) bool { return w.kind != writeDelete })
}

func (w write) op() clientv3.Op {
	switch w.kind {
	case writeDelete:
		return clientv3.OpDelete(w.key)
	case writeLease:
		return clientv3.OpPut(w.key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(w.lease))
	}
	return clientv3.OpPut(w.key, w.value, clientv3.WithLease(w.lease))
}

// committer writes changes in as few transactions as etcd allows. They are
// flat, because etcd 3.4 applies neither permissions nor its quota to nested ones.
type committer struct {
	conn   *conn
	action action
	maxOps int
	// changed is told of each key known to have changed at a revision, by this
	// commit or under one of its fences. The revision is 0 if it isn't known.
	changed func(key string, rev int64)
}

func newCommitter(c *conn, a action) *committer {
	return &committer{conn: c, action: a, maxOps: maxTxnOps, changed: func(string, int64) {}}
}

// commit leaves out each change whose fence no longer holds. It gives the
// number of keys written, and whether nothing was left out.
func (w *committer) commit(ctx context.Context, changes []change) (written int, complete bool, err error) {
	// Adds go first, so that a pool is never empty between two transactions.
	var adds, rest []change
	for _, c := range changes {
		if c.adds {
			adds = append(adds, c)
		} else {
			rest = append(rest, c)
		}
	}
	changes, complete = slices.Concat(adds, rest), true
	for len(changes) > 0 {
		n, fences, writes := w.batch(changes)
		resp, err := w.conn.op(ctx, w.action, transaction(fences, writes))
		switch {
		case errors.Is(err, rpctypes.ErrTooManyOps) && w.maxOps > minTxnOps:
			w.maxOps /= 2
		case err != nil:
			return written, false, err
		case resp.Txn().Succeeded:
			for i, r := range resp.Txn().Responses {
				if writes[i].kind != writeDelete || r.GetResponseDeleteRange().Deleted > 0 {
					w.changed(writes[i].key, resp.Txn().Header.Revision)
				}
			}
			written, changes = written+len(writes), changes[n:]
		default:
			changes, complete = w.withoutBroken(changes, fences, resp.Txn()), false
		}
	}
	return written, complete, nil
}

// batch takes the first n changes that fit one transaction.
func (w *committer) batch(changes []change) (n int, fences []fence, writes []write) {
	size := 0
	for _, c := range changes {
		more := slices.DeleteFunc(slices.Clone(c.fences), func(f fence) bool { return slices.Contains(fences, f) })
		for _, write := range c.writes {
			size += len(write.key) + len(write.value)
		}
		if n > 0 && (len(fences)+len(more) > w.maxOps || len(writes)+len(c.writes) > w.maxOps || size > maxTxnBytes) {
			break
		}
		n, fences, writes = n+1, append(fences, more...), append(writes, c.writes...)
	}
	return n, fences, writes
}

// transaction writes if the fences hold, and else reads them, to show which don't.
func transaction(fences []fence, writes []write) clientv3.Op {
	compares, reads, ops := make([]clientv3.Cmp, len(fences)), make([]clientv3.Op, len(fences)), make([]clientv3.Op, len(writes))
	for i, f := range fences {
		compares[i], reads[i] = clientv3.Compare(clientv3.ModRevision(f.key), "=", f.rev), clientv3.OpGet(f.key)
		if f.prefix {
			compares[i], reads[i] = compares[i].WithPrefix(), clientv3.OpGet(f.key, clientv3.WithPrefix())
		}
	}
	for i, w := range writes {
		ops[i] = w.op()
	}
	return clientv3.OpTxn(compares, ops, reads)
}

// withoutBroken drops the changes behind a fence that failed. A pool that loses
// an add that way loses its removals too, since they may have counted on it.
func (w *committer) withoutBroken(changes []change, fences []fence, failed *clientv3.TxnResponse) []change {
	broken := map[fence]bool{}
	for i, r := range failed.Responses {
		var rev int64
		if kvs := r.GetResponseRange().Kvs; len(kvs) > 0 {
			rev = kvs[0].ModRevision
		}
		if rev != fences[i].rev {
			broken[fences[i]] = true
			w.changed(fences[i].key, rev)
		}
	}
	lostAdd := map[*pool]bool{}
	return slices.DeleteFunc(changes, func(c change) bool {
		drop := c.removes && lostAdd[c.pool] || slices.ContainsFunc(c.fences, func(f fence) bool { return broken[f] })
		if drop && c.adds {
			lostAdd[c.pool] = true
		}
		return drop
	})
}
