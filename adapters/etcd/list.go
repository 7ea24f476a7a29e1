package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const pageSize = 2000

var errForeignKeys = errors.New("capsync didn't write")

// list makes the view equal to etcd at one revision, and gives that read's header.
func (v *view) list(ctx context.Context, c *conn) (*pb.ResponseHeader, error) {
	for {
		v.listing++
		header, err := v.listPages(ctx, c)
		if errors.Is(err, rpctypes.ErrCompacted) {
			continue
		}
		if err == nil {
			v.sweep()
		}
		return header, err
	}
}

func (v *view) listPages(ctx context.Context, c *conn) (first *pb.ResponseHeader, err error) {
	for _, prefix := range v.watched() {
		a := action{"list " + prefix, []grant{v.grant(prefix)}}
		end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(prefix))
		for from, more := prefix, true; more; {
			resp, err := c.op(ctx, a, clientv3.OpGet(from, end, clientv3.WithLimit(pageSize), clientv3.WithRev(first.GetRevision())))
			if err != nil {
				return nil, err
			}
			page := resp.Get()
			if first == nil {
				first = page.Header
			}
			for _, kv := range page.Kvs {
				from = string(kv.Key)
				v.apply(from, kv)
			}
			from, more = from+"\x00", page.More
		}
	}
	return first, nil
}

// refuseForeign is an error if the mirror's prefix holds somebody else's keys.
func (v *view) refuseForeign() error {
	var keys []string
	for _, p := range v.pools {
		for _, e := range p.entries {
			if e.foreign() {
				keys = append(keys, v.Advertise+v.path(e))
			}
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return fmt.Errorf("the advertise prefix %q holds keys that %w (%d, such as %q): choose an empty prefix, or move those keys away",
		v.Advertise, errForeignKeys, len(keys), slices.Min(keys))
}

// checkWritable names a missing permission before it is needed. etcd checks
// both branches of a transaction, so one that never writes will do.
func (l layout) checkWritable(ctx context.Context, c *conn) error {
	for _, prefix := range l.watched()[1:] {
		never := []clientv3.Cmp{clientv3.Compare(clientv3.Version(prefix), "<", 0)}
		a := action{"write under " + prefix, []grant{l.grant(prefix)}}
		_, err := c.op(ctx, a, clientv3.OpTxn(never, []clientv3.Op{clientv3.OpPut(prefix, "")}, nil))
		if err != nil && !errors.Is(err, rpctypes.ErrNoSpace) {
			return err
		}
	}
	return nil
}
