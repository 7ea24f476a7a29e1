package granting

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

// reservation is the grants of one answer, kept for their caller.
type reservation struct {
	id      string
	service *Service
	// ticket is zero unless it has one grant. Only then can a report settle it.
	ticket           Ticket
	grants           []held
	grantedAt, until time.Time
	slot             timetable.Slot[*reservation]
	// inherited is true for one that an earlier daemon made.
	open, reported, inherited bool
	// answered is true once an open report has told of its answer.
	answered bool
	session  string
}

// held is one grant. Its candidate is nil if it is inherited, and has not been renewed.
type held struct {
	*quota.Hold
	candidate *candidate
	// retrial is true for the trial of an instance that is failing.
	retrial bool
}

func (s *Service) reserve(request *Request, grants []guard.Grant, now, until time.Time) string {
	g := s.granter
	r := &reservation{id: request.ID, service: s, grantedAt: now, session: request.Session}
	if len(grants) == 1 {
		r.ticket = Ticket{
			Service: s.Service, Node: grants[0].Node, ID: grants[0].ResourceID, Amount: grants[0].Amount,
			AtMS: now.UnixMilli(), ForMS: max(1, until.Sub(now).Milliseconds()),
		}
		if prices := s.Instance(r.ticket.Key()).Policy.PricePerMillion; len(prices) > 0 {
			r.ticket.USD = min(r.ticket.Amount.Spends(prices)[guard.UnitUSD], guard.MaxNeed)
		}
		r.id += r.ticket.suffix()
		s.tie(r.session, r.ticket.Key(), now)
	}
	for _, grant := range grants {
		c := s.byKey[guard.Key{Node: grant.Node, ID: grant.ResourceID}]
		if grant.Unverified {
			if perS := c.offer(guard.Task{Need: grant.Amount, UseReserve: request.UseReserve}, nil, nil, now).venture; perS > 0 {
				c.ventures = ventures{now, perS}
			}
		}
		h := held{c.Take(grant.Amount, s.waitedSince, now), c, c.suspect()}
		if h.retrial {
			c.retrials++
		}
		c.open++
		c.grantedAt = now
		c.admit(now)
		r.grants, g.work.Spent = append(r.grants, h), append(g.work.Spent, c.Instance)
	}
	s.reserved++
	g.keepOpen(r, until)
	g.remember(r)
	return r.id
}

func (g *Granter) keepOpen(r *reservation, until time.Time) {
	if !r.open {
		r.service.open++
	}
	r.slot.Value, r.open, r.until = r, true, until
	g.expiries.Set(&r.slot, until)
}

// Renew keeps a reservation that is Reserved for its time again, even if it had lapsed, unless its last report has come.
// It reports whether the call's answer is news.
func (g *Granter) Renew(id string, call Call, now time.Time) (news bool) {
	r := g.reservations[id]
	in := r.service.Successor(r.ticket.Key())
	if r.reported || in == nil {
		return false
	}
	h := &r.grants[0]
	if !r.open {
		h.candidate, h.retrial = r.service.candidate(in.Key), false
		if h.candidate.open++; r.grantedAt.After(h.candidate.refusedAt) {
			h.candidate.pending++
		}
	}
	// A trial that goes on and on must not keep its instance from the next.
	if h.retrial && now.After(r.ticket.until()) {
		h.retrial = false
		h.candidate.retrials--
	}
	h.Renew(in, now)
	g.keepOpen(r, now.Add(time.Duration(r.ticket.ForMS)*time.Millisecond))
	g.work.Spent = append(g.work.Spent, in)
	if news = !r.answered && call.Health() == Served; news {
		r.answered = true
		h.candidate.passed(r.grantedAt)
	}
	return news || len(call.Reading.Quotas) > 0
}

func (g *Granter) remember(r *reservation) {
	if g.reservations == nil {
		g.reservations = map[string]*reservation{}
	}
	g.reservations[r.id] = r
}

// end closes an open reservation, with the times of quota.Hold.End. It stays charged as it is.
func (g *Granter) end(r *reservation, sentBy, chargedBy, now time.Time) {
	r.open = false
	r.slot.Leave()
	r.service.open--
	for _, h := range r.grants {
		h.End(sentBy, chargedBy, now)
		c := h.candidate
		c.open--
		if h.retrial {
			c.retrials--
		}
		if r.grantedAt.After(c.refusedAt) {
			c.pending--
		}
		g.work.Spent = append(g.work.Spent, c.Instance)
	}
	r.service.Wake(now)
	if len(r.grants) == 1 {
		g.keep(r)
	} else {
		delete(g.reservations, r.id)
	}
}

// keep lets a late report settle a reservation that has ended. A flood of reported ones pushes out none that await their report.
func (g *Granter) keep(r *reservation) {
	ids := &r.service.ended.unreported
	if r.reported {
		ids = &r.service.ended.reported
	}
	if *ids = append(*ids, r.id); len(*ids) > MaxReservations {
		if oldest := g.reservations[(*ids)[0]]; oldest != nil && !oldest.open {
			delete(g.reservations, oldest.id)
		}
		*ids = (*ids)[1:]
	}
}

// release ends a reservation with no report. Its grants may well have been spent, so they count until a later figure.
func (g *Granter) release(r *reservation, at, now time.Time) {
	g.end(r, at, at, now)
	for _, h := range r.grants {
		g.work.Unseen = append(g.work.Unseen, h.candidate.Instance)
	}
}

// cancel ends a reservation that its caller never learned of.
func (g *Granter) cancel(id string, now time.Time) {
	if r := g.reservations[id]; r != nil && r.open {
		for _, h := range r.grants {
			h.Charge(nil, now)
		}
		g.end(r, now, now, now)
		delete(g.reservations, id)
	}
}

// Release gives a reservation back. It reports whether that was open.
func (g *Granter) Release(id string, now time.Time) bool {
	r := g.reservations[id]
	if r == nil || !r.open {
		return false
	}
	g.release(r, now, now)
	return true
}

// Inherits reports whether a reservation is one of an earlier daemon that Inherit has yet to be given.
func (g *Granter) Inherits(id string) (Ticket, bool) {
	if g.reservations[id] != nil {
		return Ticket{}, false
	}
	t, ok := TicketOf(id)
	return t, ok && t.At().Before(g.began)
}

// Inherit ends a reservation that an earlier daemon made in this service, and keeps it for its report.
func (s *Service) Inherit(id string, t Ticket, now time.Time) {
	g := s.granter
	r := &reservation{id: strings.Clone(id), service: s, ticket: t, grantedAt: t.At(), inherited: true}
	charged := t.Amount
	if cost, settled := g.settled.find(shortID(id)); settled {
		charged, r.reported = cost, true
	} else if in := s.Successor(t.Key()); in != nil {
		in.EndPromise(t.Amount, t.until(), now)
	}
	r.grants = []held{{Hold: s.Resume(t.Key(), charged, t.At())}}
	g.remember(r)
	g.keep(r)
	s.Wake(now)
}

// Reserved says what a report on a reservation is about. ok is false unless it has one grant, and is open or lately ended.
func (g *Granter) Reserved(id string) (s *Service, k guard.Key, grantedAt time.Time, reported, ok bool) {
	r := g.reservations[id]
	if r == nil || len(r.grants) != 1 {
		return nil, k, grantedAt, false, false
	}
	return r.service, r.ticket.Key(), r.grantedAt, r.reported, true
}

// Granted is the call of a reservation that is Reserved. It is zero if an earlier daemon granted it.
func (g *Granter) Granted(id string) quota.Call { return g.reservations[id].grants[0].Call }

// Settle charges a reservation that is Reserved what its report says, and ends it. A later report only corrects what it used.
func (g *Granter) Settle(id string, call Call, now time.Time) {
	r := g.reservations[id]
	h, cost := r.grants[0], call.Cost(r.ticket.Amount, r.answered)
	if r.reported {
		cost = call.corrects(guard.Amounts{}.Plus(h.Charged, 1))
	}
	if _, named := call.Used[guard.UnitUSD]; !named && h.Priced(call.Used) {
		delete(cost, guard.UnitUSD)
	}
	if call.Health() == Failed {
		r.service.untie(r.session)
	}
	if r.inherited && !r.grantedAt.After(g.settled.Since) {
		for unit, n := range h.Charged {
			cost[unit] = max(cost[unit], n) // it may have been given back before
		}
	}
	if r.service.HasBudget() && h.Changes(cost) {
		g.settled.add(Cost{Reservation: shortID(id), GrantedAt: r.ticket.At().UTC(), Amount: cost})
	}
	h.Charge(cost, now)
	r.reported = true
	if r.open {
		sentBy, chargedBy := now, now
		if r.ticket.Amount[guard.UnitRequests] <= 1 && len(call.Reading.Quotas) > 0 {
			sentBy = call.Reading.Sent()
		}
		// A report of nothing but the headers may be that of a stream that goes on.
		if len(call.Used) == 0 && call.Health() == Served && !r.answered {
			chargedBy = r.until
		}
		g.end(r, sentBy, chargedBy, now)
	} else if in := r.service.Successor(r.ticket.Key()); in != nil {
		g.work.Spent = append(g.work.Spent, in)
	}
	r.service.Wake(now)
}

// Begin starts afresh. The reservations in hand are void.
func (g *Granter) Begin(now time.Time) {
	for _, id := range slices.Collect(maps.Keys(g.reservations)) {
		g.cancel(id, now)
	}
	clear(g.reservations)
	g.sessions, _ = simplelru.NewLRU[session, tie](maxSessions, nil) // only a size of 0 is an error
	g.began = now.Truncate(time.Millisecond)
	g.Restore(Settled{})
}

// Restore carries on from what the last daemon had settled.
func (g *Granter) Restore(settled Settled) {
	g.settled = Settled{Costs: settled.Costs, Since: cmp.Or(settled.Since, g.began.UTC())}
}

// Settled is what to store with the counts. final is true for an orderly stop.
func (g *Granter) Settled(final bool) Settled {
	if final {
		return g.settled
	}
	return Settled{Costs: g.settled.Costs}
}

// AddPromises adds the open grants, by their quotas, for the next granter to hold back.
// A daemon that has no peers stores only their slots: its first reading shows the rest.
func (g *Granter) AddPromises(promises map[string][]quota.Promise, onlySlots bool) {
	sums := map[*candidate]quota.Promise{}
	for _, r := range g.reservations {
		for i := 0; r.open && i < len(r.grants); i++ {
			sum := sums[r.grants[i].candidate]
			amount := r.grants[i].Spends
			if onlySlots {
				amount = guard.Amounts{guard.UnitConcurrency: amount[guard.UnitConcurrency]}
			}
			sums[r.grants[i].candidate] = quota.Promise{Amount: sum.Amount.Plus(amount, 1), Until: timetable.Latest(sum.Until, r.until.UTC())}
		}
	}
	for c, sum := range sums {
		for _, name := range c.StoredNames() {
			promises[name] = append(promises[name], quota.Promise{Amount: maps.Clone(sum.Amount), Until: sum.Until})
		}
	}
}
