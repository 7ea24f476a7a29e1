package worlds

import (
	"net/http"
	"strconv"
	"time"

	"github.com/capsync/capsync/guard"
)

// answerGrace is how long past its wait a caller still listens. A daemon may hold a request that long for a probe.
const answerGrace = 2500 * time.Millisecond

// asker is a call that has asked for room.
type asker struct {
	call
	waiting bool
}

func (r *run) arrive(c call) {
	r.tally.Calls++
	r.pending++
	switch {
	case c.batch:
		r.send(c, 0, 0)
	case r.w.clients == askFirst && r.subject != nil:
		r.ask(c)
	default:
		r.send(c, r.choose(c), 0)
	}
}

// need is in the unit that the figures are in, since a unit with no figure is granted nothing where there is a probe.
func (w *World) need() guard.Amounts {
	need := guard.Amounts{w.unit(): w.cost}
	if w.hasSlots() && w.showsLimit() {
		need = guard.Amounts{guard.UnitConcurrency: 1}
	}
	if w.budgetUSD > 0 {
		need[unitUSD] = priceUSD
	}
	return need
}

func (r *run) ask(c call) {
	r.asked = append(r.asked, asker{c, true})
	ticket, wait := Ticket(len(r.asked)), max(0, c.at+r.w.wait-r.now)
	r.hear(r.subject.Ask(Ask{
		Ticket: ticket, Task: guard.Task{Need: r.w.need(), Waits: wait > 0}, Caller: strconv.Itoa(c.client), Wait: wait, Reserve: r.w.reserve,
	}, r.clock()))
	if r.asked[ticket-1].waiting {
		r.after(wait+answerGrace, func() { r.hear([]Answer{{Ticket: ticket}}) })
	}
	r.replan()
}

// question looks, in each way that reserves nothing.
func (r *run) question() {
	r.asked = append(r.asked, asker{})
	r.hear(r.subject.Ask(Ask{Ticket: Ticket(len(r.asked)), Task: guard.Task{Need: r.w.need()}, Caller: "onlooker"}, r.clock()))
	for _, in := range r.view {
		r.subject.Record(in.Key, r.clock())
	}
	r.replan()
}

func (r *run) hear(answers []Answer) {
	for _, answer := range answers {
		a := &r.asked[answer.Ticket-1]
		if !a.waiting {
			continue
		}
		a.waiting = false
		switch p := answer.Placement; {
		case len(p.Grants) > 0:
			i := r.indexOf[guard.Key{Node: p.Grants[0].Node, ID: p.Grants[0].ResourceID}]
			r.sawGrant(i)
			r.send(a.call, i, answer.Ticket)
		case p.Directive.Action == guard.ActionProceed:
			r.send(a.call, r.choose(a.call), 0)
		default:
			r.send(a.call, -1, 0)
		}
		if r.onAnswer != nil {
			r.onAnswer(len(answer.Placement.Grants) > 0)
		}
	}
}

// send has instance i take a call. With -1 the call has nowhere to go.
func (r *run) send(c call, i int, ticket Ticket) {
	if i < 0 {
		r.tally.Failed++
		r.tally.TurnedAway++
		r.pending--
		return
	}
	sentAt, answer := r.clock(), r.servers[i].serve(r.w.cost, r.now, c.lasts, max(time.Second, 2*r.w.call))
	served := answer.status == http.StatusOK
	r.seen[i].sent++
	if !served {
		r.seen[i].failed++
		r.tally.Failed++
	}
	if !served && c.batch {
		r.tally.BatchFailed++
	}
	// The batch job goes round the proxy too, so nothing reports its calls.
	if r.subject == nil || !r.w.reports || c.batch {
		r.pending--
		return
	}
	r.after(answer.takes, func() {
		report := Outcome{Key: r.view[i].Key, Ticket: ticket, Status: answer.status, Reading: answer.reading}
		report.Reading.SentAt = sentAt
		if served && (r.w.cost > 1 || r.w.budgetUSD > 0) {
			report.Used = r.w.need()
		}
		if served && r.w.budgetUSD > 0 {
			report.Used[unitUSD] = c.usd
		}
		r.pending--
		r.report(report)
		if r.onEnd != nil {
			r.onEnd(sentAt.Sub(clockAt(0)), answer.status)
		}
	})
}

func (r *run) report(report Outcome) {
	report.Reading.Reported, report.Reading.At = true, r.clock()
	r.sawReport(report)
	r.subject.Report(report, r.clock())
	r.replan()
}
