package peers

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/report"
)

// maxSeen is how many reports the granter remembers having taken.
const maxSeen = 50_000

// name is how a report names its instance.
type name struct {
	Service string `json:"service,omitempty"`
	Address string `json:"address,omitempty"`
	Node    string `json:"node,omitempty"`
	ID      string `json:"id,omitempty"`
}

func nameOf(n daemon.Named) name { return name{Service: n.Service, Node: n.Node, ID: n.ID} }

func (n name) report() report.Report {
	return report.Report{Service: n.Service, Address: n.Address, Key: guard.Key{Node: n.Node, ID: n.ID}}
}

// batch is reports for one peer, either as the granter or as their instances' owner.
type batch struct {
	// From and each line's Seq let the granter take a report once, however often it is sent.
	From      string `json:"from"`
	ToGranter bool   `json:"to_granter,omitempty"`
	Lines     []line `json:"lines"`
	// KnowsCorrected is true if the sender understands report.Corrected.
	KnowsCorrected bool `json:"knows_corrected,omitempty"`
}

// line is a report between two peers.
type line struct {
	name
	Seq          uint64        `json:"seq"`
	Reservation  string        `json:"reservation,omitempty"`
	Status       int           `json:"status"`
	Header       http.Header   `json:"headers,omitempty"`
	Used         guard.Amounts `json:"used,omitempty"`
	Unsent       bool          `json:"unsent,omitempty"`
	Inconclusive bool          `json:"inconclusive,omitempty"`
	Body         string        `json:"body,omitempty"`
	// Open wraps a report of a call that goes on, and is then the only field set. afd00d3, which would
	// take that report for the call's last, sees one that names no instance.
	Open *line `json:"open,omitempty"`
	// Age is how long ago the first daemon got it, and Sent, if it says, how long before that its request was sent.
	Age  time.Duration  `json:"age_ns"`
	Sent *time.Duration `json:"sent_ns,omitempty"`
	// Kept is true if it went on to its owner before a granter had answered for it. The two may turn out to be one.
	Kept bool `json:"kept,omitempty"`
}

// read gives the report. The daemon changes its headers, and a line may be sent again.
func (l line) read(arrival time.Time, open bool) report.Report {
	r := l.report()
	r.Open, r.Body = open, l.Body
	r.Reservation, r.Status, r.Header, r.Used = l.Reservation, l.Status, l.Header.Clone(), l.Used.Spelled()
	if r.Unsent, r.Inconclusive = l.Unsent, l.Inconclusive; l.Sent != nil {
		r.SentAt = arrival.Add(-max(0, *l.Sent))
	}
	return r
}

// parcel is a report on its way: to the granter, and then to the owner.
type parcel struct {
	line
	open    bool
	arrival time.Time
	// size is about what it takes, in memory and as JSON.
	size int
	// instance and owner are empty if they are not known.
	instance name
	owner    string
	// outcome is the best so far.
	outcome report.Outcome
	done    func(report.Outcome)
}

// newParcel copies all that it keeps, or a short report would hold on to a long body.
func newParcel(r report.Report, arrival time.Time, done func(report.Outcome)) *parcel {
	const overhead = 64
	c := &parcel{open: r.Open, arrival: arrival, done: done, size: 8 * overhead}
	keep := func(s string) string {
		c.size += len(s) + overhead/4
		return strings.Clone(s)
	}
	c.name = name{Service: keep(r.Service), Address: keep(r.Address), Node: keep(r.Node), ID: keep(r.ID)}
	c.Reservation, c.Status, c.Header, c.Used = keep(r.Reservation), r.Status, make(http.Header, len(r.Header)), make(guard.Amounts, len(r.Used))
	c.Unsent, c.Inconclusive, c.Body = r.Unsent, r.Inconclusive, keep(r.Body)
	for key, values := range r.Header {
		key, c.size = keep(key), c.size+overhead
		for _, value := range values {
			c.Header[key] = append(c.Header[key], keep(value))
		}
	}
	for unit, n := range r.Used {
		c.Used[keep(unit)] = n
	}
	if !r.SentAt.IsZero() {
		c.Sent = new(arrival.Sub(r.SentAt))
	}
	return c
}

func (c *parcel) hear(outcome report.Outcome) { c.outcome = best(c.outcome, outcome) }

// best is the outcome that says the most of a report that two daemons got.
func best(a, b report.Outcome) report.Outcome {
	order := []report.Outcome{
		"", report.UnknownInstance, report.OtherDaemon, report.AmbiguousInstance, report.ReportsOff,
		report.UnknownReservation, report.Malformed, report.RateLimited, report.Delayed, report.Accepted,
	}
	if a == "" || slices.Index(order, b) > slices.Index(order, a) {
		return b
	}
	return a
}

// receive applies a batch, and returns once it is applied and stored.
func (p *Daemon) receive(ctx context.Context, b batch, now time.Time) ([]report.Outcome, error) {
	if b.ToGranter && !p.Granting() {
		return nil, daemon.ErrNotGranter
	}
	outcomes := make([]report.Outcome, len(b.Lines))
	for i, l := range b.Lines {
		open := l.Open != nil
		if open {
			l = *l.Open
		}
		arrival, key := now.Add(-max(0, l.Age)), seenKey{b.From, l.Seq}
		r := l.read(arrival, open)
		switch {
		case !report.ValidUsed(r.Used):
			outcomes[i] = report.Malformed
		case b.ToGranter:
			r.Repeat = l.Kept && p.seenAsOwner.once(key, func() report.Outcome { return "" }) == report.Accepted
			// A sender that gives up must not cut short the one try that a report gets.
			outcomes[i] = p.seen.once(key, func() report.Outcome { return p.ReportToGranter(context.WithoutCancel(ctx), r, arrival) })
		case l.Kept && p.Granting():
			outcomes[i] = report.Delayed
		case l.Kept:
			outcomes[i] = p.seenAsOwner.once(key, func() report.Outcome { return p.Report(r, arrival) })
		default:
			outcomes[i] = p.Report(r, arrival)
		}
		if outcomes[i] == report.Corrected && !b.KnowsCorrected {
			outcomes[i] = report.Accepted
		}
	}
	if b.ToGranter {
		return outcomes, p.SettleAsGranter(ctx)
	}
	return outcomes, p.Daemon.Settle(ctx)
}

// seen is the reports that were taken lately, each as the one call that took it.
type seen struct {
	*lru.Cache[seenKey, func() report.Outcome]
}

func newSeen() seen {
	cache, _ := lru.New[seenKey, func() report.Outcome](maxSeen) // only a size of 0 is an error
	return seen{cache}
}

type seenKey struct {
	from string
	seq  uint64
}

func (s seen) once(key seenKey, take func() report.Outcome) report.Outcome {
	take = sync.OnceValue(take)
	if first, known, _ := s.PeekOrAdd(key, take); known {
		return first()
	}
	return take()
}
