package etcd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/text"
)

const (
	// maxStep is the number of changes after which a step plans no further pool.
	maxStep = 1000
	// maxTurn is the most changes that one pool makes in a step, so that a large one holds up no other.
	maxTurn = 250
	// emptyGrace is how long the last key of a pool stays in the mirror, for the
	// daemon to bring a withheld instance back. Resolvers cache an empty answer.
	emptyGrace = 500 * time.Millisecond
	// fullPause is the time between attempts to put a key into an etcd that is
	// out of space. It is longer than a pool is postponed, so that deletes get a turn.
	fullPause = 4 * emptyGrace
)

// engine is the state of one Run. It lives on Run's goroutine, and outlasts sessions.
type engine struct {
	conn     *conn
	inbox    *inbox
	observer adapters.Observer
	dryRun   bool
	view     *view
	watches  watches
	// leases has the records, the claims and a leased mirror.
	leases    *leases
	committer *committer
	// share keeps the locks by the interests, and shares is what it last said.
	share     *cluster.Share
	shares    cluster.Shares
	interests map[string]cluster.Interest
	// interestsTold is false while share has not heard the latest.
	interestsTold bool
	// status is what the observer has heard.
	status adapters.Status

	// accepted: the mirror held no foreign key. writable: the permissions were
	// checked. steady: this session was ready at its last check.
	accepted, writable, steady bool
	// awaited is the services whose lock the daemon holds, but the watch has not shown yet.
	awaited map[string]struct{}
	// deferred is the services to plan again when retry fires.
	deferred map[string]struct{}
	retry    <-chan time.Time
	// fullUntil is when to try again a write that needs space.
	fullUntil time.Time
	steps     uint64
}

func newEngine(r *Registry, o adapters.Observer) *engine {
	e := &engine{
		conn: r.conn, inbox: &r.inbox, observer: o, dryRun: r.conn.config.DryRun,
		view: newView(r.layout, r.log), leases: newLeases(r.conn),
		committer: newCommitter(r.conn, r.layout.action("write the mirror and the records")),
		interests: map[string]cluster.Interest{}, awaited: map[string]struct{}{}, deferred: map[string]struct{}{},
	}
	e.committer.changed = e.watches.expect
	r.inbox.update(func(in *inbox) { in.reselected = true }) // an earlier Run may have taken the selector
	e.share = cluster.NewShare(cluster.Sharing{Store: r.members, Label: r.layout.Source, Member: &r.member, Changed: func(s cluster.Shares) {
		r.inbox.update(func(in *inbox) { in.shares = &s })
	}})
	return e
}

// step reports and writes what has changed since the last one.
func (e *engine) step(ctx context.Context) error {
	e.takeInbox()
	if e.view.overridesChanged {
		e.view.overridesChanged = false
		e.observer.Overrides(e.view.validOverrides())
	}
	var changes []change
	e.steps++
	for _, p := range slices.SortedFunc(maps.Keys(e.view.dirty), func(a, b *pool) int { return cmp.Compare(a.lastStep, b.lastStep) }) {
		delete(e.view.dirty, p)
		p.lastStep = e.steps
		if changes = append(changes, e.visit(p)...); len(changes) >= maxStep {
			break
		}
	}
	if !e.interestsTold {
		e.share.Want(maps.Clone(e.interests))
		e.interestsTold = true
	}
	if err := e.write(ctx, changes); err != nil {
		return err
	}
	switch {
	case e.shares.Problem != nil:
		e.fail(e.shares.Problem)
	case (e.shares.Settled || e.dryRun) && len(e.awaited)+len(e.view.dirty)+len(e.deferred) == 0:
		e.setReady(true, e.caution())
	}
	return nil
}

func (e *engine) takeInbox() {
	selector, records, shares := e.inbox.take()
	if shares != nil {
		e.takeShares(*shares)
	}
	if selector != nil {
		e.view.reselect(selector)
	}
	for _, record := range records {
		p := e.view.pools[record.Service]
		if p == nil || !p.reported || p.entries[record.ResourceID] == nil {
			continue
		}
		value, err := json.Marshal(record)
		if err != nil {
			e.view.log.Error("dropping a record that can't be encoded", "service", text.Clean(record.Service), "error", err)
			continue
		}
		entry := p.entries[record.ResourceID]
		entry.want, entry.wantSum = record, e.view.sum(value)
		e.view.dirty[p] = struct{}{}
	}
}

// visit says what interest the daemon has in a pool, tells the observer, and gives the changes to make.
func (e *engine) visit(p *pool) []change {
	inUse, selected := p.prune(), p.selected()
	if len(p.entries) == 0 && !p.lock.exists() && !p.claim.exists() {
		delete(e.view.pools, p.service)
	}
	if e.dryRun {
		e.report(p, selected)
		return nil
	}
	e.noteInterest(p.service, inUse, selected)
	// A view that shows the lock also shows all that the last owner wrote beside it.
	held := int64(e.shares.Mine[p.service])
	locked := held != 0 && held == p.lock.rev
	e.report(p, locked && selected)
	delete(e.awaited, p.service)
	if inUse && held != 0 && !locked {
		e.awaited[p.service] = struct{}{}
	}

	switch {
	case !inUse && e.leases.holds(p.claim):
		// The claim goes with the records: it stays for the next owner, unless the pool is gone.
		return []change{deletion(p, claimsPrefix+p.service, p.claim.rev)}
	case !inUse || !locked:
		return nil
	}
	changes := e.plan(p)
	if p.place == placeShared && !e.leases.holds(p.claim) {
		c := change{pool: p, fences: []fence{{key: claimsPrefix + p.service, rev: p.claim.rev}, e.view.lockFence(p)}}
		c.putLeased(claimsPrefix+p.service, e.view.id, p.claim)
		changes = append(changes, c)
	}
	return changes
}

// noteInterest wants a lock for every pool in use: one that no daemon guards must be mirrored too.
func (e *engine) noteInterest(service string, inUse, selected bool) {
	before := e.interests[service]
	switch {
	case selected:
		e.interests[service] = cluster.Guard
	case inUse:
		e.interests[service] = cluster.Keep
	default:
		delete(e.interests, service)
	}
	e.interestsTold = e.interestsTold && e.interests[service] == before
}

// lockFence holds while the pool's lock is as last seen.
func (v *view) lockFence(p *pool) fence { return fence{key: v.locks + p.service, rev: p.lock.rev} }

// report also forgets the records of instances that the daemon is told it no longer decides for.
func (e *engine) report(p *pool, owned bool) {
	for _, entry := range p.entries {
		if !owned || entry.mode != adapters.Guard {
			entry.want = nil
		}
	}
	switch {
	case owned && (p.changed || !p.reported):
		e.observer.Pool(e.view.snapshot(p))
	case !owned && p.reported:
		e.observer.Pool(adapters.Pool{Service: p.service})
	}
	p.changed, p.reported = false, owned
}

func (e *engine) plan(p *pool) []change {
	most := maxTurn
	if time.Now().Before(e.fullUntil) {
		most = len(p.entries) // only deletes will be made, and the others must not crowd them out
	}
	changes, emptying := e.view.planPool(p, e.leases, most, e.view.lockFence(p))
	// The pool gets its next turn once the watch shows these changes. The daemon isn't ready while some wait to be mirrored.
	if len(changes) == maxTurn && changes[maxTurn-1].adds {
		e.postpone(p)
	}
	switch {
	case !emptying:
		p.emptyingSince = time.Time{}
		return changes
	case p.emptyingSince.IsZero():
		p.emptyingSince = time.Now()
	case time.Since(p.emptyingSince) >= emptyGrace:
		return changes
	}
	e.postpone(p)
	return slices.DeleteFunc(changes, func(c change) bool { return c.removes })
}

// write commits the changes. Out of space, it goes on with those that only
// delete. Withholding is not one of them, as it could not be undone.
func (e *engine) write(ctx context.Context, changes []change) error {
	if time.Now().Before(e.fullUntil) {
		changes = slices.DeleteFunc(changes, func(c change) bool {
			if c.needsSpace() {
				e.postpone(c.pool)
			}
			return c.needsSpace()
		})
	}
	if len(changes) == 0 {
		return nil
	}
	err := e.commit(ctx, changes)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		e.view.dirtyAll()
		return e.leases.dropLapsed(ctx)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	e.observer.Wrote(len(changes), err)
	if !errors.Is(err, rpctypes.ErrNoSpace) {
		return err
	}
	e.fullUntil = time.Now().Add(fullPause)
	e.fail(err)
	for _, c := range changes {
		e.postpone(c.pool) // not at once: past its quota, etcd 3.4 refuses deletes in a transaction too
	}
	return nil
}

func (e *engine) commit(ctx context.Context, changes []change) error {
	if err := e.leases.assign(ctx, changes, e.view.keysOn); err != nil {
		return err
	}
	written, _, err := e.committer.commit(ctx, changes)
	if written > 0 {
		e.observer.Wrote(written, nil)
	}
	return err
}

func (e *engine) postpone(p *pool) {
	e.deferred[p.service] = struct{}{}
	if e.retry == nil {
		e.retry = time.After(emptyGrace)
	}
}

func (e *engine) resume() {
	for service := range e.deferred {
		if p := e.view.pools[service]; p != nil {
			e.view.dirty[p] = struct{}{}
		}
	}
	clear(e.deferred)
	e.retry = nil
}
