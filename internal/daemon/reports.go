package daemon

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/probe"
)

// Under a flood, the loop goes on after each batch for at least readEvery, and for readShare times as long as that took.
const readEvery, readShare = time.Millisecond, 5

// mailbox gathers the reports without a grant outside the loop, in memory that doesn't grow with their number.
type mailbox struct {
	mu   sync.Mutex
	open map[*addressee]*mail
	// next belongs to the loop: it is when to look again.
	next time.Time
}

// mail is the sum of one instance's reports. requests and refusals leave out those that this daemon has counted before.
type mail struct {
	*core.Calls
	requests, refusals, bare503s uint64
}

func (m *mail) count(r report.Report, call granting.Call) {
	if !r.Repeat && !r.Open {
		if m.requests++; call.Reading.State == guard.Throttled && !call.Reading.Answered {
			m.refusals++
		} else if call.Status == http.StatusServiceUnavailable {
			m.bare503s++
		}
	}
}

// Report takes what one response said. Any goroutine may call it. One on a reservation waits for the loop.
func (d *Daemon) Report(r report.Report, now time.Time) report.Outcome {
	outcome := d.report(r, func(to *addressee) bool { return to.outcome == report.Accepted }, now)
	if outcome == report.Corrected {
		return report.Accepted
	}
	return outcome
}

func (d *Daemon) report(r report.Report, takes func(*addressee) bool, now time.Time) report.Outcome {
	if r.Reservation != "" {
		outcome := report.UnknownReservation
		_ = d.call(context.Background(), func(now time.Time) { outcome = d.settle(r, now) }) // a daemon that has stopped knows no reservation
		if outcome != report.UnknownReservation || r.Address == "" && r.ID == "" || r.Status == 0 {
			return outcome
		}
	}
	to, outcome := d.find(r)
	if to == nil && d.ownedByOther(r.Service) {
		return report.OtherDaemon
	} else if to == nil || !takes(to) {
		return outcome
	}
	call, box := callOf(r, to.endpoint, now), &d.reports
	box.mu.Lock()
	defer box.mu.Unlock()
	if box.open == nil {
		box.open = map[*addressee]*mail{}
		d.mail.Raise()
	}
	if box.open[to] == nil {
		box.open[to] = &mail{Calls: &core.Calls{}}
	}
	box.open[to].Add(call, to.prices)
	box.open[to].count(r, call)
	return report.Accepted
}

// callOf reads a report as a probe of its instance would be read. endpoint is nil for an instance that is gone.
func callOf(r report.Report, endpoint *probe.Endpoint, now time.Time) granting.Call {
	reading, sentAt := guard.Reading{State: guard.Unknown, Status: r.Status}, cmp.Or(r.SentAt, now)
	if endpoint != nil {
		// A reset is counted from Date to allow for the instance's clock. Where that is right, ours is finer, and is of the request.
		if date := r.Header.Get("Date"); date != "" {
			if at, err := http.ParseTime(date); err == nil && at.After(sentAt.Add(-time.Second)) && !at.After(now) {
				r.Header.Del("Date")
			}
		}
		reading = endpoint.Read(r.Status, r.Header, r.Body, sentAt)
	}
	reading.Reported, reading.At, reading.SentAt = true, now, r.SentAt
	// Only the refusal of another resource has figures and no success. The rest of the instance may be well.
	r.Inconclusive = r.Inconclusive || reading.State == guard.Measured && !reading.Answered
	return granting.Call{Status: r.Status, Reading: reading, Used: r.Used, Unsent: r.Unsent, Inconclusive: r.Inconclusive, Open: r.Open}
}

// Settle returns once all that has been reported is applied, and stored where a count needs that.
func (d *Daemon) Settle(ctx context.Context) error {
	var stored *counts.Save
	if err := d.call(ctx, func(now time.Time) {
		d.readReports(now)
		stored = d.covering()
	}); err != nil {
		return err
	}
	return stored.Wait(ctx)
}

// paceReports applies the reports that have come in, or says when it will.
func (d *Daemon) paceReports(now time.Time) (again time.Time) {
	if now.Before(d.reports.next) {
		return d.reports.next
	}
	if d.readReports(now) {
		d.tick(now)
		d.reports.next = now.Add(max(readEvery, readShare*time.Since(now)))
	}
	return time.Time{}
}

func (d *Daemon) readReports(now time.Time) (some bool) {
	d.reports.mu.Lock()
	all := d.reports.open
	d.reports.open = nil
	d.reports.mu.Unlock()
	for to, m := range all {
		// An instance may have left or moved since.
		if in := to.instance; in.job != nil && in.address == to.address {
			in.pool.Reported(in.Key, m.Calls, now)
			d.heard(in, m, now)
		}
	}
	return len(all) > 0
}

// heard puts in the journal what the core has just been told.
func (d *Daemon) heard(in *instance, m *mail, now time.Time) {
	in.SetFailing(in.pool.Grants.Failing(in.Key))
	var obeyedBy time.Time
	if !in.observe && !m.SentAt.IsZero() {
		obeyedBy = m.SentAt.Add(-in.policy.ClientLag)
	}
	if in.owned || !d.peered { // or it would be in two peers' summaries
		in.Reported(m.requests, m.refusals, obeyedBy, now)
		in.Service.Unexplained(m.bare503s, now)
	}
}
