package consul

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// readCost paces the reads: after a burst, each pool is read at most once in
	// this much time for each instance in view. However much changes, capsync
	// then reads no more than 5,000 instances a second.
	readCost, readBurst = 200 * time.Microsecond, 4
	// requestCost is what one more pool costs, in instances.
	requestCost = 4
)

// view keeps the pools that a mode claims read and reported, and works out what
// has to be written to them. Watches only mark a pool as stale: the readers
// alone read and report it, one at a time, which keeps its reports in order.
type view struct {
	client   *client
	observer adapters.Observer
	board    *board
	// selector follows a reload at once. Every pool is then read again.
	selector adapters.Selector
	// role is set by the mode before anything is claimed.
	role   func(sighting) role
	dryRun bool
	// reclaim asks the mode to work out its claims again.
	reclaim                      pause.Signal
	readable, watchable, pending pause.Signal
	// sawFleet says that a pool has a record of another daemon in catalog mode, and fleetGone that no such daemon is left.
	sawFleet  pause.Signal
	fleetGone atomic.Bool

	mu sync.Mutex
	// deadNodes are those whose daemon's heartbeat has expired.
	deadNodes map[string]bool
	// pools is by poolKey.
	pools map[string]*pool
	stale queue[pool]
	// size counts instances, unread the pools that await their first read, and unwatched the active ones without a watch.
	size, unread, unwatched int
	// complete is true once the mode has claimed all that it should.
	complete bool
	due      writeQueue
	// clock counts finished writes, to tell which of them a read can have seen.
	clock uint64
	// writing counts those under way.
	writing int
}

// role is what a mode may do about an instance.
type role struct {
	// owns allows probing it and publishing for it, and tidies removing checks that it should not have.
	owns, tidies bool
}

// claim is a mode's interest in a pool, under one spelling of its name.
type claim struct {
	service string
	// digest changes when the mode knows that the registrations have.
	digest uint64
	// fence names the right to own its instances: the index of its lock, or unfenced.
	// With none, the pool is read only to find out whether it is active.
	fence uint64
}

// unfenced is the fence of a claim that needs no lock.
const unfenced = 1

func poolKey(service string) string { return strings.ToLower(service) }

type pool struct {
	// name is the spelling that it is reported under, for as long as it is in view.
	name     string
	claim    claim
	members  map[guard.Key]*member
	reported []adapters.Instance
	index    uint64
	// active is true if it has an instance to own or a check to remove.
	active bool
	// urgent is true if a change elsewhere in it may have to bring an instance back.
	urgent bool
	// nearlyEmpty is true if few instances serve as well. Its watch then never
	// pauses, or DNS would be empty for that long when they go.
	nearlyEmpty atomic.Bool
	watched     bool
	// tenure counts changes of its lock. A read or a write of an earlier tenure is void.
	tenure                   uint64
	unread, retract, dropped bool
	// isStale asks for a read, and scheduled says that one is queued or under way.
	isStale, scheduled bool
	wasRead            pause.Signal
	pace               *rate.Limiter
	backoff            pause.Backoff
	failingSince       time.Time
}

func newView(c *client, o adapters.Observer, selector adapters.Selector, dryRun bool) *view {
	return &view{
		client: c, observer: o, board: newBoard(), selector: selector, dryRun: dryRun, pools: map[string]*pool{},
		reclaim: pause.NewSignal(), readable: pause.NewSignal(), watchable: pause.NewSignal(), pending: pause.NewSignal(), sawFleet: pause.NewSignal(),
	}
}

// follow repeats a blocking query until ctx ends, and posts how each went as the source's problem.
func (v *view) follow(ctx context.Context, source string, post func(string, error), ask query) {
	v.client.watch(ctx, ask, func(err error) bool {
		post(source, err)
		return false
	})
}

// track makes these the pools in view.
func (v *view) track(claims []claim, complete bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	claimed := make(map[string]bool, len(claims))
	for _, c := range claims {
		key := poolKey(c.service)
		claimed[key] = true
		p, known := v.pools[key]
		if !known {
			p = &pool{name: c.service, wasRead: pause.NewSignal(), pace: rate.NewLimiter(rate.Every(readCost), readBurst)}
			v.pools[key] = p
		}
		switch {
		case p.claim == c:
		case !known || p.dropped || p.claim.fence != c.fence:
			v.newTenure(p)
		default:
			v.markStale(p)
		}
		p.claim, p.dropped = c, false
	}
	for key, p := range v.pools {
		if !claimed[key] && !p.dropped {
			v.newTenure(p)
			v.setActive(p, false)
			p.claim, p.dropped = claim{}, true
		}
	}
	v.complete = complete
	v.checkReady()
}

// newTenure forgets every record that was wanted: another daemon may have decided since.
func (v *view) newTenure(p *pool) {
	v.size -= len(p.members)
	p.members, p.retract = nil, true
	p.tenure++
	v.board.fail(sourceWrite+p.name, nil)
	v.setUnread(p, true)
	v.markStale(p)
}

func (v *view) setUnread(p *pool, unread bool) {
	v.unread += count(unread) - count(p.unread)
	p.unread = unread
}

func (v *view) setActive(p *pool, active bool) {
	if !p.watched {
		v.unwatched += count(active) - count(p.active)
	}
	p.active = active
	if v.unwatched > 0 {
		v.watchable.Raise()
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func (v *view) checkReady() {
	if v.complete && v.unread == 0 {
		v.board.fail(sourcePools, nil)
	}
}

// poolsWhere lists the pools in view that match.
func (v *view) poolsWhere(match func(*pool) bool) []*pool {
	v.mu.Lock()
	defer v.mu.Unlock()
	var matches []*pool
	for _, p := range v.pools {
		if !p.dropped && match(p) {
			matches = append(matches, p)
		}
	}
	return matches
}

// activeClaims lists the claims on the pools that are active.
func (v *view) activeClaims() (claims []claim) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, p := range v.pools {
		if p.active {
			claims = append(claims, p.claim)
		}
	}
	return claims
}

// rereadAll follows a change of selector or token, which can also cure a failing write.
func (v *view) rereadAll() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, p := range v.pools {
		for _, m := range p.members {
			m.notBefore = time.Time{}
		}
		v.markStale(p)
	}
}

func (v *view) markStale(p *pool) {
	if p.isStale = true; !p.scheduled && v.pools[poolKey(p.name)] == p {
		period := time.Duration(max(v.size+requestCost*len(v.pools), 10)) * readCost
		p.pace.SetLimit(rate.Every(period))
		delay := p.pace.Reserve().Delay()
		// Reading a pool costs Consul more than writing it, so a backlog of writes goes first.
		if !p.unread && v.writing+v.due.others.size > maxTxnOps {
			delay = max(delay, period)
		}
		v.schedule(p, delay)
	}
}

func (v *view) schedule(p *pool, delay time.Duration) {
	p.scheduled = true
	v.after(delay, func() {
		v.stale.push(p)
		v.readable.Raise()
	})
}

// after runs f under the lock, which the caller holds: at once, or after a delay.
func (v *view) after(delay time.Duration, f func()) {
	if delay <= 0 {
		f()
		return
	}
	time.AfterFunc(delay, func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		f()
	})
}
