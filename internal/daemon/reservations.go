package daemon

import (
	"cmp"
	"crypto/rand"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/counts"
)

// reservation is the grants of one answer, kept for their caller.
type reservation struct {
	id        string
	grantedAt time.Time
	// ticket is zero unless it has one grant.
	ticket Ticket
	// holds and instances have an entry for each grant, but none if it was made before a restart or a takeover.
	holds     []guard.Hold
	instances []*instance
	// reported is set by its first report, in any goroutine.
	reported atomic.Bool

	// The rest belongs to the loop. Once it has ended, charged is what the counts hold for it.
	slot    slot[*reservation]
	charged guard.Amounts
	endedAt time.Time
}

func (r *reservation) open() bool { return len(r.holds) > 0 && r.endedAt.IsZero() }

// reservations holds those that are open, and the latest that have ended.
type reservations struct {
	// known maps ids to them. Any goroutine may use it.
	known    sync.Map
	expiries timetable[*reservation]
	// settled is stored with the counts.
	settled counts.Settled
	// early holds the reports that came before their service was read.
	early []settlement
}

// booking is one pool's part of the reservations.
type booking struct {
	open int
	// ended holds the ids of those that are kept for a late report, oldest first, by whether they have had one.
	ended map[bool][]string
}

func (all *reservations) add(p *pool, grants []guard.Grant, now, until time.Time) string {
	r := &reservation{id: "r-" + strings.ToLower(rand.Text()[:16]), grantedAt: now}
	if len(grants) == 1 {
		r.ticket = Ticket{
			Service: p.service, Node: grants[0].Node, ID: grants[0].ResourceID, Amount: grants[0].Amount,
			AtMS: now.UnixMilli(), ForMS: max(1, until.Sub(now).Milliseconds()),
		}
		r.id += r.ticket.suffix()
	}
	for _, g := range grants {
		r.holds, r.instances = append(r.holds, p.Reserve(g, now, until)), append(r.instances, p.instances[guard.Key{Node: g.Node, ID: g.ResourceID}])
	}
	r.slot.value = r
	p.open++
	all.expiries.set(&r.slot, until)
	all.known.Store(r.id, r)
	return r.id
}

func (all *reservations) find(id string) *reservation {
	found, _ := all.known.Load(id)
	r, _ := found.(*reservation)
	return r
}

// findOpen is find, on the loop, for one that has not ended.
func (all *reservations) findOpen(id string) *reservation {
	if r := all.find(id); r != nil && r.open() {
		return r
	}
	return nil
}

// restore carries on from what was stored with the counts.
func (all *reservations) restore(settled counts.Settled, now time.Time) {
	all.settled = counts.Settled{Costs: settled.Costs, Since: cmp.Or(settled.Since, now.UTC())}
}

func (all *reservations) toStore(final bool) counts.Settled {
	if final {
		return all.settled
	}
	return counts.Settled{Costs: all.settled.Costs}
}

// keep lets a late report settle a reservation that has ended.
func (all *reservations) keep(p *pool, r *reservation) {
	reported := r.reported.Load()
	ids := p.ended[reported]
	if ids = append(ids, r.id); len(ids) > client.MaxReservations {
		all.known.Delete(ids[0])
		ids = ids[1:]
	}
	p.ended[reported] = ids
}

// inherit gives the reservation of a ticket from before this daemon began to grant, else nil.
func (d *Daemon) inherit(id string) *reservation {
	began := d.began
	if t := d.term.Load(); t != nil {
		began = t.began
	}
	t, ok := TicketOf(id)
	if !ok || !t.At().Before(began) || !d.takesReports(t.Service) || d.peered && d.term.Load() == nil {
		return nil
	}
	id = strings.Clone(id)
	d.reservations.known.LoadOrStore(id, &reservation{id: id, grantedAt: t.At(), ticket: t})
	return d.reservations.find(id)
}

// settle charges a reservation of one grant what its report says.
func (d *Daemon) settle(s settlement, now time.Time) {
	r, all, p := s.reservation, &d.reservations, d.poolOf(s.ticket.Service)
	if p == nil && !r.open() {
		if len(all.early) < client.MaxReservations {
			all.early = append(all.early, s)
		} else {
			all.known.Delete(r.id)
		}
		return
	}
	inherited := len(r.holds) == 0
	if inherited && r.endedAt.IsZero() {
		charged, settled := all.settled.Find(shortID(r.id))
		if r.charged, r.endedAt = r.ticket.Amount, r.grantedAt; settled {
			r.charged, s.later = charged, true
		}
		all.keep(p, r)
	}
	cost := s.report.Cost(r.ticket.Amount)
	if s.later && r.charged != nil {
		cost = guard.Amounts{}
		maps.Copy(cost, r.charged)
		maps.Copy(cost, s.report.Used)
	}
	if inherited && !r.grantedAt.After(all.settled.Since) {
		for unit, n := range r.charged {
			cost[unit] = max(cost[unit], n) // it may have been given back before
		}
	}
	was := r.charged
	if r.open() {
		was = r.ticket.Amount
		d.close(r, now, now, func(h guard.Hold) { h.Settle(cost, s.reading) })
	} else {
		p.Correct(r.ticket.Key(), r.charged, cost, r.endedAt, s.reading)
		if d.plan(p, now); p.instances[r.ticket.Key()] != nil {
			d.follow(p.instances[r.ticket.Key()], now)
		}
	}
	if r.charged = cost; p != nil && p.hasBudget() && !maps.Equal(was, cost) {
		all.settled.Add(counts.Cost{Reservation: shortID(r.id), GrantedAt: r.ticket.At().UTC(), Amount: cost})
	}
}

// settleEarly goes through the reports that waited for their service.
func (d *Daemon) settleEarly(now time.Time) {
	early := d.reservations.early
	d.reservations.early = nil
	for _, s := range early {
		d.settle(s, now)
	}
}

// close ends each grant of an open reservation in some way, at some time.
func (d *Daemon) close(r *reservation, at, now time.Time, end func(guard.Hold)) {
	first := r.instances[0]
	r.slot.leave()
	r.endedAt = at
	first.pool.open--
	for i, h := range r.holds {
		end(h)
		d.follow(r.instances[i], now)
	}
	if len(r.instances) == 1 && first.block.Reports {
		d.reservations.keep(first.pool, r)
	} else {
		d.reservations.known.Delete(r.id)
	}
}

// end counts an open reservation as spent at some time.
func (d *Daemon) end(r *reservation, at, now time.Time) {
	r.charged = r.ticket.Amount
	d.close(r, at, now, func(h guard.Hold) { h.End(at) })
}

// withdraw ends a reservation that its caller never learned of.
func (d *Daemon) withdraw(id string, now time.Time) {
	if r := d.reservations.findOpen(id); r != nil {
		d.close(r, now, now, func(h guard.Hold) { h.Cancel(now) })
		d.reservations.known.Delete(id)
	}
}

// expire ends the reservations whose time is up.
func (d *Daemon) expire(now time.Time) {
	expiries := &d.reservations.expiries
	for r, ok := expiries.take(now); ok; r, ok = expiries.take(now) {
		d.end(r, r.slot.due, now)
	}
}
