package etcd

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// keysPerLease bounds the cost of a put. With auth on, etcd checks the user's
	// permission on every key of the put's lease, while all other writes wait.
	keysPerLease = 32
	// maxRenewals is how many renewals await their answers at once, well within gRPC's window.
	maxRenewals = 512
	maxGrants   = 32
)

// leases is what one daemon's keys hang on. They are renewed together, so they lapse together.
type leases struct {
	conn *conn
	held map[clientv3.LeaseID]bool
	// ids is the held leases, oldest first. The renewer reads it, so it is replaced and never edited.
	ids     atomic.Pointer[[]clientv3.LeaseID]
	granted pause.Signal
}

func newLeases(c *conn) *leases {
	l := &leases{conn: c, granted: pause.NewSignal()}
	l.set(nil)
	return l
}

func (l *leases) all() []clientv3.LeaseID { return *l.ids.Load() }

func (l *leases) set(ids []clientv3.LeaseID) {
	l.held = make(map[clientv3.LeaseID]bool, len(ids))
	for _, id := range ids {
		l.held[id] = true
	}
	l.ids.Store(&ids)
}

// holds is true of a key on one of the leases.
func (l *leases) holds(s stamp) bool { return l.held[s.lease] }

// grow takes n more leases. It asks for several at once, since each is a Raft write.
func (l *leases) grow(ctx context.Context, n int) error {
	if n <= 0 {
		return nil
	}
	fresh := make([]clientv3.LeaseID, n)
	grants, ctx := errgroup.WithContext(ctx)
	grants.SetLimit(maxGrants)
	for i := range fresh {
		grants.Go(func() (err error) {
			fresh[i], err = l.conn.grantLease(ctx, ownAction("take a lease"), l.conn.config.leaseTTL())
			return err
		})
	}
	if err := grants.Wait(); err != nil {
		return err // the leases that were granted lapse unused
	}
	l.set(slices.Concat(l.all(), fresh))
	l.granted.Raise()
	return nil
}

// assign gives each leased write a lease with room, unless its key is on one of the leases already.
func (l *leases) assign(ctx context.Context, changes []change, keysOn map[clientv3.LeaseID]int) error {
	var waiting []*write
	for _, c := range changes {
		for i, w := range c.writes {
			if w.leased && !l.held[w.lease] {
				waiting = append(waiting, &c.writes[i])
			}
		}
	}
	for next := 0; len(waiting) > 0; next++ {
		if next == len(l.all()) {
			if err := l.grow(ctx, (len(waiting)+keysPerLease-1)/keysPerLease); err != nil {
				return err
			}
		}
		lease := l.all()[next]
		for room := keysPerLease - keysOn[lease]; room > 0 && len(waiting) > 0; room-- {
			waiting[0].lease, waiting = lease, waiting[1:]
		}
	}
	return nil
}

// dropLapsed forgets the leases that etcd no longer has.
func (l *leases) dropLapsed(ctx context.Context) error {
	var alive []clientv3.LeaseID
	for _, id := range l.all() {
		seconds, err := l.conn.timeToLive(ctx, ownAction("check a lease"), id)
		if err != nil {
			return err
		}
		if seconds >= 0 {
			alive = append(alive, id)
		}
	}
	l.set(alive)
	return nil
}

// keepAlive renews the leases until ctx ends, and tells of each round. It never gives one up, as the client's
// own KeepAlive does by its clock: etcd extends every lease after an outage. A real loss shows in the watch.
func (l *leases) keepAlive(ctx context.Context, renewed func(sent time.Time, err error)) {
	var backoff pause.Backoff
	for pause.Sleep(ctx, min(backoff.Next(), l.conn.config.leaseTTL()/3)) {
		if client := l.conn.client.Load(); client != nil && len(l.all()) > 0 && l.renew(ctx, client, renewed) {
			backoff.Reset()
		}
	}
}

// renew goes on until its stream fails, and reports whether a round was completed.
// It keeps to one stream, since each new one logs in again, which is a Raft write.
func (l *leases) renew(ctx context.Context, client *clientv3.Client, renewed func(time.Time, error)) (worked bool) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	stream, err := clientv3.RetryLeaseClient(client).LeaseKeepAlive(ctx)
	for err == nil && l.renewAll(stream, cancel, renewed) == nil {
		worked = true
		select {
		case <-time.After(l.conn.config.leaseTTL() / 3):
		case <-l.granted: // brings the new leases into step with the others
		case <-stream.Context().Done():
			return worked
		}
	}
	return worked
}

// renewAll calls abort, which must end the stream, if the answers take too long.
func (l *leases) renewAll(stream pb.Lease_LeaseKeepAliveClient, abort func(), renewed func(time.Time, error)) error {
	defer time.AfterFunc(callTimeout, abort).Stop()
	sent := time.Now()
	var lapsed error
	for batch := range slices.Chunk(l.all(), maxRenewals) {
		for _, id := range batch {
			if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)}); err != nil {
				return err
			}
		}
		for range batch {
			resp, err := stream.Recv()
			if err != nil {
				return err
			}
			if resp.TTL <= 0 {
				lapsed = cluster.ErrLapsed
			}
		}
	}
	renewed(sent, lapsed)
	return nil
}
