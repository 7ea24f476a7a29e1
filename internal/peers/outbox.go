package peers

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/report"
)

const (
	// maxQueuedBytes bounds the reports that wait for the granter, and also all those that wait for anything else.
	maxQueuedBytes = 32 << 20
	maxBatchBytes  = 512 << 10
	// drainWithin is how long a stop waits for reports to be passed on.
	drainWithin = time.Second
)

// queue is the parcels that wait for one goroutine.
type queue struct {
	wake pause.Signal

	mu      sync.Mutex
	parcels []*parcel
	bytes   int
}

// add is false if the queue is full.
func (q *queue) add(c *parcel, most int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes+c.size > most {
		return false
	}
	q.parcels, q.bytes = append(q.parcels, c), q.bytes+c.size
	q.wake.Raise()
	return true
}

func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.parcels) == 0
}

// await is true once there is a parcel.
func (q *queue) await(ctx context.Context) bool {
	for q.empty() && ctx.Err() == nil {
		q.wake.Wait(ctx)
	}
	return ctx.Err() == nil
}

// take gives the oldest parcels, as many as one batch holds.
func (q *queue) take() []*parcel {
	q.mu.Lock()
	defer q.mu.Unlock()
	n := 0
	for full := q.bytes - maxBatchBytes; n < len(q.parcels) && q.bytes > full; n++ {
		q.bytes -= q.parcels[n].size
	}
	taken := slices.Clone(q.parcels[:n])
	clear(q.parcels[:n])
	q.parcels = q.parcels[n:]
	return taken
}

// outbox is the reports on their way. One batch at a time goes to each peer, so they gather while it is under way.
type outbox struct {
	seq atomic.Uint64
	// open counts the reports that have no outcome yet.
	open atomic.Int64
	// granter holds those for the granter, and kept those that it could not be given, for the next.
	granter, kept queue

	mu      sync.Mutex
	owners  map[string]*queue
	senders sync.WaitGroup
	// silent holds the owners whose last batch failed. No caller waits for them.
	silent map[string]bool
}

func (o *outbox) drain() {
	for until := time.Now().Add(drainWithin); o.open.Load() > 0 && time.Now().Before(until); {
		time.Sleep(retryEvery / 10)
	}
}

// Pass implements report.Relay.
func (p *Daemon) Pass(r report.Report, now time.Time, done func(report.Outcome)) {
	p.outbox.open.Add(1)
	c := newParcel(r, now, func(outcome report.Outcome) {
		p.outbox.open.Add(-1)
		done(outcome)
	})
	c.Seq, c.instance = p.outbox.seq.Add(1), c.name
	if t, ok := granting.TicketOf(c.Reservation); ok {
		c.instance = name{Service: t.Service, Node: t.Node, ID: t.ID}
	}
	if c.instance.Address == "" && c.instance.ID == "" {
		p.dispatch(c, place{})
	} else if at, known := p.place(c.instance, now); known || p.Alone() && c.Reservation != "" {
		// A grant that was made alone ends without waiting for peers, which may be out of reach too.
		p.dispatch(c, at)
	} else if !p.locator.add(c, maxQueuedBytes/4) {
		c.done(report.RateLimited)
	}
}

// Settle has nothing to wait for: a report has its outcome only once it is applied.
func (*Daemon) Settle(context.Context) error { return nil }

// dispatch sends a parcel to the granter, by a name that tells it which pool to read.
func (p *Daemon) dispatch(c *parcel, at place) {
	if (at.Outcome == report.ReportsOff || at.Outcome == report.AmbiguousInstance) && c.Reservation == "" {
		c.done(at.Outcome)
		return
	}
	if at.Instance != (daemon.Named{}) {
		c.instance = nameOf(at.Instance)
	}
	if c.owner = at.owner; c.Reservation == "" {
		c.name = c.instance
	}
	// What was spent of a budget waits for the next granter.
	if p.Alone() && !p.HasBudget(c.instance.Service) {
		p.takeAlone(c)
	} else if !p.outbox.granter.add(c, maxQueuedBytes/2) {
		c.hear(report.RateLimited)
		p.toOwner(c, "")
	}
}

// sendToGranter keeps what it can't deliver, and goes on without the granter until there is one again.
func (p *Daemon) sendToGranter(ctx context.Context) {
	o := &p.outbox
	var unsent []*parcel
	for len(unsent) > 0 || !o.kept.empty() || o.granter.await(ctx) {
		patience := time.Now().Add(retryEvery / 4)
		if len(unsent) == 0 {
			if unsent = o.kept.take(); len(unsent) == 0 {
				unsent, patience = o.granter.take(), time.Now().Add(handoverWait)
			}
		}
		g, fault := p.await(ctx, patience, false)
		if g != nil && p.deliver(ctx, g, unsent) {
			unsent = nil
			continue
		}
		for _, c := range unsent {
			p.putOff(c, report.Delayed)
		}
		for !o.granter.empty() {
			for _, c := range o.granter.take() {
				if o.kept.add(c, maxQueuedBytes/2) {
					p.putOff(c, report.Delayed)
				} else {
					p.putOff(c, report.RateLimited)
				}
			}
		}
		if ctx.Err() != nil || fault != nil && !pause.Sleep(ctx, retryEvery) {
			return
		}
	}
}

// putOff lets a parcel that the granter has yet to get go on to its owner, once.
func (p *Daemon) putOff(c *parcel, why report.Outcome) {
	if c.done != nil {
		c.Kept = why == report.Delayed
		onward := *c
		onward.hear(why)
		c.done = nil
		p.toOwner(&onward, "")
	}
}

// send gives the outcome of each parcel, or nil if the peer did not take them.
func (p *Daemon) send(ctx context.Context, address string, parcels []*parcel, toGranter bool) []report.Outcome {
	b := batch{From: p.boot, ToGranter: toGranter, KnowsCorrected: true}
	for _, c := range parcels {
		c.Age = time.Since(c.arrival)
		l := c.line
		if c.open {
			l = line{Open: &c.line}
		}
		b.Lines = append(b.Lines, l)
	}
	if answer, err := p.ask(ctx, address, message{Reports: &b}); err == nil && len(answer.Outcomes) == len(parcels) {
		return answer.Outcomes
	}
	return nil
}

// deliver reports whether the granter has taken the parcels, which then go on to their owners.
func (p *Daemon) deliver(ctx context.Context, g *granter, parcels []*parcel) bool {
	ctx, cancel := both(ctx, g.ctx, callTimeout)
	defer cancel()
	outcomes := p.send(ctx, g.address, parcels, true)
	if outcomes == nil {
		p.granter.lose(g)
		return false
	}
	for i, c := range parcels {
		switch {
		case c.done == nil:
		case outcomes[i] == report.Corrected:
			c.done(report.Accepted) // the owner would take it for another request
		default:
			c.hear(outcomes[i])
			p.toOwner(c, g.address)
		}
	}
	return true
}

// toOwner sends a parcel to its instance's owner, unless that is the granter that has had it.
func (p *Daemon) toOwner(c *parcel, granter string) {
	if c.owner == "" || c.owner == granter || c.Status == 0 || c.outcome == report.UnknownReservation {
		c.done(c.outcome)
		return
	}
	if t, ok := granting.TicketOf(c.Reservation); ok {
		// Only the granter has the reservation, so the owner is told when it was granted.
		if since := c.arrival.Sub(t.At()); c.Sent == nil || *c.Sent > since {
			c.Sent = &since
		}
	}
	c.name, c.Reservation = c.instance, ""
	o := &p.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.owners[c.owner]
	if q == nil {
		if q = new(queue); o.owners == nil {
			o.owners, o.silent = map[string]*queue{}, map[string]bool{}
		}
		o.owners[c.owner] = q
		o.senders.Go(func() { p.sendToOwner(c.owner, q) })
	}
	done, outcome := c.done, c.outcome
	if o.silent[c.owner] {
		c.done = func(report.Outcome) {}
	}
	if !q.add(c, maxQueuedBytes/(1+len(o.owners))) {
		done(best(outcome, report.RateLimited))
	} else if o.silent[c.owner] {
		done(best(outcome, report.OtherDaemon))
	}
}

// sendToOwner ends when its queue is empty. It tries once: a figure soon loses its worth, and an owner takes its counts from the granter.
func (p *Daemon) sendToOwner(address string, q *queue) {
	for o := &p.outbox; ; {
		o.mu.Lock()
		parcels := q.take()
		if len(parcels) == 0 {
			delete(o.owners, address)
			o.mu.Unlock()
			return
		}
		o.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		outcomes := p.send(ctx, address, parcels, false)
		cancel()
		o.mu.Lock()
		if delete(o.silent, address); outcomes == nil {
			for o.silent[address] = true; !q.empty(); {
				parcels = append(parcels, q.take()...)
			}
			outcomes = slices.Repeat([]report.Outcome{report.OtherDaemon}, len(parcels))
		}
		o.mu.Unlock()
		for i, c := range parcels {
			c.done(best(c.outcome, outcomes[i]))
		}
	}
}
