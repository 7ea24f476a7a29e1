// Package granting decides who gets room next, and where. It has no I/O or
// clock: requests and reports go in, and answers come out of Tick.
package granting

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/queue"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// retryWithin is how soon waiting callers try again, where the limiters can't say when their need fits.
const retryWithin = 250 * time.Millisecond

// MaxReservations may be open for one service, and MaxWaiters requests may wait for all together.
const (
	MaxReservations = 10_000
	MaxWaiters      = 15_000
)

// Causes for which a request is refused. Each is wrapped with the details.
var (
	ErrTooManyReservations = errors.New("too many reservations")
	ErrTooManyWaiters      = errors.New("too many waiters")
)

// Granter answers the requests of all services. It is not safe for concurrent use, and Begin must come first.
type Granter struct {
	// turns holds the services whose callers are to try again, and deadlines the callers.
	turns     timetable.Table[*Service]
	deadlines timetable.Table[*Request]
	expiries  timetable.Table[*reservation]
	// reservations holds those that are open, and the latest that have ended.
	reservations map[string]*reservation
	// began is when it began to grant. Earlier tickets are another daemon's.
	began    time.Time
	settled  Settled
	work     Work
	sessions *simplelru.LRU[session, tie]
	// offers is used again for each request.
	offers []offer
}

// Work is what has come of the events since the last Tick.
type Work struct {
	Answered []*Request
	// Blocked holds the requests at the head of their queues that lack room, which a new reading might give.
	Blocked []*Request
	// Spent holds the instances whose quotas have changed, and Unseen those of them for which no figure will show by how much.
	Spent, Unseen []*quota.Instance
}

// Service is the instances of one pool, and the callers that wait for them.
type Service struct {
	*quota.Pool
	granter    *Granter
	candidates []*candidate
	byKey      map[guard.Key]*candidate

	waiters queue.Queue[*Request]
	turn    timetable.Slot[*Service]
	// Some have been waiting since waitedSince, and the first expects to fit at roomAt.
	waitedSince, roomAt time.Time
	// reserved counts its reservations.
	reserved int
	// keptFor holds the instances that a waiting request keeps from those behind it.
	keptFor map[*candidate]*Request
	// A request of priority fullFor last found no room on any instance at fullAt.
	fullAt  time.Time
	fullFor int

	// open counts its open reservations. ended holds the ids of those that are kept for a late report, oldest first.
	open  int
	ended struct{ unreported, reported []string }
}

// Request asks for room. One that doesn't wait has a Deadline that has come.
type Request struct {
	guard.Task
	Caller   string
	Priority int
	Deadline time.Time
	// Reserve is how long its grants are kept, and 0 for a question. ID names their reservation.
	Reserve time.Duration
	ID      string

	// These are set when it is answered.
	Answer client.RouteAnswer
	Err    error

	askedAt  time.Time
	service  *Service
	entry    *queue.Entry[*Request]
	deadline timetable.Slot[*Request]
}

// Service is the one that was asked.
func (r *Request) Service() *Service { return r.service }

// NewService grants from a pool of quotas.
func (g *Granter) NewService(pool *quota.Pool) *Service {
	s := &Service{Pool: pool, granter: g}
	s.turn.Value = s
	return s
}

// Sync follows a new view, once the quotas have taken it.
func (s *Service) Sync(now time.Time) {
	if s.byKey != nil {
		s.list()
		s.Wake(now)
	}
}

// list makes the candidates. A service that nobody asks or reports for has none, and costs no memory.
func (s *Service) list() {
	before := s.byKey
	s.byKey, s.candidates, s.keptFor = map[guard.Key]*candidate{}, nil, map[*candidate]*Request{}
	for _, in := range s.Instances {
		if in.Account == nil {
			continue
		}
		c := before[in.Key]
		if c == nil {
			c = &candidate{Instance: in}
		}
		s.byKey[in.Key], s.candidates = c, append(s.candidates, c)
	}
}

func (s *Service) candidate(k guard.Key) *candidate {
	if s.byKey == nil {
		s.list()
	}
	return s.byKey[k]
}

// Close forgets a service that is gone. Its callers must have been answered.
func (s *Service) Close() {
	s.turn.Leave()
	for _, id := range append(s.ended.unreported, s.ended.reported...) {
		delete(s.granter.reservations, id)
	}
}

// Ask puts a valid request in the queue.
func (s *Service) Ask(r *Request, now time.Time) error {
	g := s.granter
	if s.byKey == nil {
		s.list()
	}
	r.Need, r.service, r.askedAt = r.Need.Positive(), s, now
	if r.Reserve == 0 && !r.Waits {
		// A question takes no turn, so it moves nobody else's.
		r.Answer.Placement, _ = s.placeAsLiked(r, s.keptFor, now)
		s.explain(r, now)
		g.work.Answered = append(g.work.Answered, r)
		return nil
	}
	if r.Waits && g.deadlines.Len() >= MaxWaiters {
		return fmt.Errorf("%w: %d requests are waiting", ErrTooManyWaiters, MaxWaiters)
	}
	entry, err := s.waiters.Add(queue.Ticket{Caller: r.Caller, Lane: s.lane(r, now), Priority: r.Priority}, r, now)
	if err != nil {
		return fmt.Errorf("%w: %d callers are waiting for this service", ErrTooManyWaiters, queue.MaxCallers)
	}
	r.entry, r.deadline.Value = entry, r
	g.deadlines.Set(&r.deadline, r.Deadline)
	s.Wake(now)
	if s.waiters.Len() > 1 {
		r.HaltIfHopeless(now)
	} else {
		s.waitedSince = now
	}
	return nil
}

// HaltIfHopeless answers a waiting request that no turn would help.
func (r *Request) HaltIfHopeless(now time.Time) {
	if r.entry == nil {
		return
	}
	s := r.service
	// Most needs would fit the very first instance, which spares a look at the rest.
	if first := s.offers(s.candidates[:min(1, len(s.candidates))], r.Task, nil, now); len(first) > 0 && first[0].holds >= 1 {
		return
	}
	if largest, never := neverFits(r.Task, s.offers(s.candidates, r.Task, nil, now)); never {
		s.answer(r, halt(r.Task, largest), now)
	}
}

// Wake has the callers that wait try again at some time, or sooner if they already would.
func (s *Service) Wake(at time.Time) {
	if s.waiters.Len() > 0 {
		s.granter.turns.Hasten(&s.turn, at)
	}
}

// Busy reports whether a caller waits, or holds a reservation.
func (s *Service) Busy() bool { return s.waiters.Len()+s.open > 0 }

// Waiting gives the requests that wait, in no order.
func (s *Service) Waiting() (all []*Request) {
	for _, e := range s.waiters.Entries() {
		all = append(all, e.Value)
	}
	return all
}

// Queue is who has asked lately. It has no callers if nobody has.
func (s *Service) Queue(now time.Time) client.Queue {
	return client.Queue{Service: s.Service, Waiting: s.waiters.Len(), Callers: s.waiters.Callers(now)}
}

// Dismiss ends a wait with an error, or else by telling the caller to ask again.
func (r *Request) Dismiss(err error, now time.Time) {
	if r.entry == nil {
		return
	}
	r.Err = err
	r.service.answer(r, guard.Placement{Grants: []guard.Grant{}, Unplaced: r.Need, Directive: guard.Defer(now)}, now)
	r.service.Wake(now)
}

// Withdraw forgets a caller that has hung up, and whatever it was granted.
func (r *Request) Withdraw(now time.Time) {
	if r.entry != nil {
		r.Dismiss(nil, now)
	} else if r.Answer.Reservation != "" {
		r.service.granter.cancel(r.Answer.Reservation, now)
	}
}

// Due is when Tick must next be called, and the zero time if nothing is pending.
func (g *Granter) Due(now time.Time) time.Time {
	if len(g.work.Answered)+len(g.work.Spent) > 0 {
		return now
	}
	return timetable.Earliest(g.expiries.Next(), timetable.Earliest(g.turns.Next(), g.deadlines.Next()))
}

// Tick ends the reservations whose time is up, grants what fits, and then ends the waits whose time is up.
func (g *Granter) Tick(now time.Time) Work {
	for r, ok := g.expiries.Take(now); ok; r, ok = g.expiries.Take(now) {
		g.release(r, r.until, now)
	}
	for s, ok := g.turns.Take(now); ok; s, ok = g.turns.Take(now) {
		s.serve(now)
	}
	for r, ok := g.deadlines.Take(now); ok; r, ok = g.deadlines.Take(now) {
		r.service.putOff(r, now)
	}
	work := g.work
	g.work = Work{}
	return work
}

// serve goes through the callers in their turn. The first whose need doesn't fit keeps
// the instances that it may go to from all behind it, so that small needs can't starve it.
func (s *Service) serve(now time.Time) {
	var closed map[string]bool
	s.roomAt = time.Time{}
	clear(s.keptFor)
	for e := s.waiters.First(closed); e != nil; e = s.waiters.First(closed) {
		r := e.Value
		placement, among := s.placeAsLiked(r, s.keptFor, now)
		if !r.Waits || !s.worthWaiting(placement) {
			s.answer(r, placement, now)
			continue
		}
		s.roomAt = timetable.Earliest(s.roomAt, placement.Directive.Until)
		s.granter.work.Blocked = append(s.granter.work.Blocked, r)
		for _, c := range among {
			if s.keptFor[c] == nil && mayTake(c.Instance, r.MaxTier, now) {
				s.keptFor[c] = r
			}
		}
		if len(among) == len(s.candidates) && r.MaxTier == "" || len(s.keptFor) == len(s.candidates) {
			s.fullAt, s.fullFor = now, r.Priority
			break
		}
		if closed == nil {
			closed = map[string]bool{}
		}
		closed[e.Lane] = true
	}
	s.Wake(timetable.Latest(timetable.Earliest(s.roomAt, now.Add(retryWithin)), now.Add(time.Millisecond)))
}

// worthWaiting reports whether room, or the first reading of an instance, is still to come.
func (s *Service) worthWaiting(p guard.Placement) bool {
	if p.Directive.Action == guard.ActionVerify {
		for _, u := range p.Unreported {
			if s.byKey[guard.Key{Node: u.Node, ID: u.ResourceID}].Account.Last.At.IsZero() {
				return true
			}
		}
	}
	return p.Directive.Action == guard.ActionDefer || p.Directive.Action == guard.ActionThrottle
}

// putOff tells a caller that did not get its turn when to ask again, unless there is room that nobody else waits for,
// if only on an instance that it would rather not have, or only the pace of a learned limit is in its way.
func (s *Service) putOff(r *Request, now time.Time) {
	r.Overdue = true
	need, kept := r.Need.Spends(nil), maps.Clone(s.keptFor)
	maps.DeleteFunc(kept, func(c *candidate, first *Request) bool {
		return first == r || !c.LearnedFitsAt(need, false, now).Equal(now)
	})
	if len(kept) < len(s.candidates) {
		if placement, _ := s.placeAsLiked(r, kept, now); placement.Unplaced == nil {
			s.answer(r, placement, now)
			return
		}
	}
	placement := s.place(s.candidates, r.Task, nil, now)
	placement.Grants, placement.Unplaced = []guard.Grant{}, r.Need
	if placement.Largest == nil && placement.Directive.Action != guard.ActionVerify {
		until := timetable.Latest(placement.Directive.Until, s.roomAt)
		placement.Directive = guard.Defer(timetable.Latest(until, now.Add(retryWithin)))
	}
	s.answer(r, placement, now)
	s.Wake(now) // it may have held up the others
}

// answer ends a wait, and reserves what is granted.
func (s *Service) answer(r *Request, placement guard.Placement, now time.Time) {
	r.Answer.Placement = placement
	s.explain(r, now)
	share := 0.0
	switch {
	case r.Reserve == 0 || len(placement.Grants) == 0:
	case s.open >= MaxReservations:
		r.Answer = client.RouteAnswer{}
		r.Err = fmt.Errorf("%w: %d are open for this service; give some back, or reserve for less time", ErrTooManyReservations, MaxReservations)
	default:
		until := now.Add(r.Reserve)
		r.Answer.Reservation, r.Answer.ExpiresAt = s.reserve(r, placement.Grants, now, until), guard.Stamp(until)
		for _, grant := range placement.Grants {
			share += s.share(grant.Amount, now)
		}
	}
	if s.waiters.Remove(r.entry, share, now); s.waiters.Len() == 0 {
		clear(s.keptFor)
	}
	r.entry = nil
	r.deadline.Leave()
	s.granter.work.Answered = append(s.granter.work.Answered, r)
}

// share is an amount as a part of a quota, in the unit where that part is greatest. One instance's quotas set the scale for all.
func (s *Service) share(amount guard.Amounts, now time.Time) float64 {
	for _, c := range s.candidates {
		part := 0.0
		var buffer [4]*quota.Quota
		quotas := c.Quotas(buffer[:0], now)
		if len(quotas) == 0 {
			continue
		}
		spends := amount.Spends(c.Policy.PricePerMillion)
		for _, q := range quotas {
			part = max(part, q.Of(spends)/q.Limit)
		}
		if part > 0 {
			return part
		}
	}
	return 1 / guard.MaxNeed // so that grants count even where no limit is known
}
