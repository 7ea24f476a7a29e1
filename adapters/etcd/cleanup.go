package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// cleanupRounds bounds how often Cleanup starts again because keys changed under it.
	cleanupRounds = 10
	// pollEvery paces the wait for a sign of life: no watch shows a renewal.
	pollEvery = 200 * time.Millisecond
)

// Release implements adapters.Registry.
func (r *Registry) Release(ctx context.Context) error {
	err := r.Cleanup(ctx, false)
	if errors.Is(err, adapters.ErrMembersRemain) {
		return nil
	}
	if err == nil && r.layout.freezes() && !r.conn.config.DryRun {
		r.log.Warn("this was the last daemon: " + r.AfterCleanup())
	}
	return err
}

// AfterCleanup says what Cleanup leaves for the catalog's clients.
func (r *Registry) AfterCleanup() string {
	switch l := r.layout; {
	case l.freezes():
		return fmt.Sprintf("the mirror %s now equals its source, but stays frozen until a daemon runs: start one, or point clients at %s", l.Advertise, l.Source)
	case l.Advertise != "":
		return fmt.Sprintf("the leased mirror %s is removed, so its clients must fall back to %s", l.Advertise, l.Source)
	}
	return "the records are removed"
}

// Cleanup implements adapters.Registry: it removes the records, and makes the
// mirror equal to the source, or removes it if it is leased. A member that was
// killed doesn't count: Cleanup waits for its lease to lapse.
func (r *Registry) Cleanup(ctx context.Context, force bool) error {
	if r.conn.config.DryRun {
		return nil
	}
	if err := r.layout.checkWritable(ctx, r.conn); err != nil {
		return err
	}
	var fences []fence
	if !force {
		fences = []fence{{key: r.layout.roster, prefix: true}}
	}
	v := newView(r.layout, hclog.NewNullLogger())
	w := newCommitter(r.conn, r.layout.action("clean up"))
	for range cleanupRounds {
		if !force {
			if err := r.awaitNoMembers(ctx); err != nil {
				return err
			}
		}
		if _, err := v.list(ctx, r.conn); err != nil {
			return err
		}
		// Among foreign keys it only mends a mirror that is already there.
		if err := v.refuseForeign(); err != nil && !v.hasMarks() {
			return err
		}
		if _, complete, err := w.commit(ctx, v.planCleanup(fences)); complete || err != nil {
			return err
		}
	}
	return fmt.Errorf("clean up %s: its keys changed meanwhile, %d times over: try again", r.layout.Source, cleanupRounds)
}

func (v *view) hasMarks() bool {
	for _, p := range v.pools {
		for _, e := range p.entries {
			if e.mark.exists() {
				return true
			}
		}
	}
	return false
}

// planCleanup is the plan of a view that guards nothing.
func (v *view) planCleanup(fences []fence) (all []change) {
	for _, p := range v.pools {
		changes, _ := v.planPool(p, nil, len(p.entries), fences...)
		all = append(all, changes...)
		if p.claim.exists() && p.place == placeShared {
			c := deletion(p, claimsPrefix+p.service, p.claim.rev)
			c.fences = append(c.fences, fences...)
			all = append(all, c)
		}
	}
	return all
}

// awaitNoMembers returns when every member has lapsed, or one has shown a sign
// of life: it has renewed its lease, or taken a lock since this daemon left.
func (r *Registry) awaitNoMembers(ctx context.Context) error {
	a := ownAction("look for other daemons")
	reads := []clientv3.Op{clientv3.OpGet(r.layout.roster, clientv3.WithPrefix())}
	if left := r.members.leftAt.Load(); left != 0 {
		reads = append(reads, clientv3.OpGet(r.layout.locks, clientv3.WithPrefix(), clientv3.WithMinCreateRev(left+1)))
	}
	remaining := map[int64]int64{}
	for {
		resp, err := r.conn.op(ctx, a, clientv3.OpTxn(nil, reads, nil))
		if err != nil {
			return err
		}
		answers := resp.Txn().Responses
		members := answers[0].GetResponseRange().Kvs
		if len(members) == 0 {
			return nil
		}
		active := map[string]bool{}
		for _, answer := range answers[1:] {
			for _, lock := range answer.GetResponseRange().Kvs {
				active[string(lock.Value)] = true
			}
		}
		for _, m := range members {
			ttl, err := r.conn.timeToLive(ctx, a, clientv3.LeaseID(m.Lease))
			if err != nil {
				return err
			}
			name := strings.TrimPrefix(string(m.Key), r.layout.roster)
			if before, asked := remaining[m.Lease]; active[name] || asked && ttl > before || m.Lease == 0 {
				return fmt.Errorf("%w: %q", adapters.ErrMembersRemain, name)
			}
			remaining[m.Lease] = ttl
		}
		if !pause.Sleep(ctx, pollEvery) {
			return fmt.Errorf("%w: its lease has not lapsed yet", adapters.ErrMembersRemain)
		}
	}
}
