package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// errListAgain ends a session that is in no trouble, but whose watches may have missed something.
var errListAgain = errors.New("the watches can no longer be trusted")

// watches follows the catalog's prefixes from one listing on.
type watches struct {
	// all has a nil channel where there is no mirror.
	all    [3]watch
	listed *pb.ResponseHeader
	// drops is the connection's count when the watches started.
	drops int64
}

type watch struct {
	prefix string
	events clientv3.WatchChan
	// seen is the revision that the view has reached, and due one that it is known to lack.
	seen, due int64
}

// start opens the watches, which last as long as ctx. It calls abort, which
// must end ctx, if that takes too long.
func (w *watches) start(ctx context.Context, abort func(), c *conn, l layout) error {
	client, err := c.get(ctx)
	if err != nil {
		return c.explain(l.action("watch"), err)
	}
	w.drops = c.drops.Load()
	defer time.AfterFunc(callTimeout, abort).Stop()
	ctx = clientv3.WithRequireLeader(ctx)
	for i, prefix := range l.watched() {
		events := client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(w.listed.Revision+1))
		w.all[i] = watch{prefix: prefix, events: events, seen: w.listed.Revision}
	}
	return nil
}

// expect notes that a key has changed at rev, or if that is 0, at some revision not yet seen.
func (w *watches) expect(key string, rev int64) {
	for i := range w.all {
		if one := &w.all[i]; one.events != nil && strings.HasPrefix(key, one.prefix) {
			one.due = max(one.due, rev, one.seen+1)
		}
	}
}

// behind is true while a plan would be made from keys known to be out of date.
func (w *watches) behind() bool {
	for _, one := range w.all {
		if one.seen < one.due {
			return true
		}
	}
	return false
}

// receive applies one response of a watch to the view.
func (w *watch) receive(v *view, resp clientv3.WatchResponse, open bool) error {
	switch err := resp.Err(); {
	case errors.Is(err, rpctypes.ErrCompacted):
		return fmt.Errorf("%w: %w", errListAgain, err)
	case err != nil:
		return err
	case !open:
		return errors.New("the watch has ended")
	}
	for _, event := range resp.Events {
		kv := event.Kv
		if event.Type == mvccpb.DELETE {
			kv = nil
		}
		v.apply(string(event.Kv.Key), kv)
		w.seen = event.Kv.ModRevision
	}
	return nil
}

// check reads a key of each prefix, to find out what a watch keeps quiet
// about: an outage, a lost permission, a restart or a restored snapshot.
func (w *watches) check(ctx context.Context, c *conn, l layout) error {
	var reads []clientv3.Op
	var seen int64
	for i, prefix := range l.watched() {
		reads, seen = append(reads, clientv3.OpGet(prefix, clientv3.WithCountOnly())), max(seen, w.all[i].seen)
	}
	resp, err := c.op(ctx, l.action("read"), clientv3.OpTxn(nil, reads, nil))
	if errors.Is(err, rpctypes.ErrNoSpace) {
		return nil // etcd 3.4 refuses even this, and a write that fails will say so
	}
	if err != nil {
		return err
	}
	if now := resp.Txn().Header; now.Revision < seen || now.RaftTerm != w.listed.RaftTerm || now.ClusterId != w.listed.ClusterId {
		return fmt.Errorf("%w: the cluster has restarted, gone back or changed its leader", errListAgain)
	}
	if c.drops.Load() != w.drops {
		return fmt.Errorf("%w: a connection was lost", errListAgain)
	}
	return nil
}
