package daemon

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
)

const (
	// maxKept is how many readings of one instance wait for the loop, and maxUnits how many units of what they used.
	maxKept, maxUnits = 8, guard.MaxQuotas
	// Under a flood, the loop goes on after each batch for at least readEvery, and for readShare times as long as that took.
	readEvery, readShare = time.Millisecond, 5
)

// mailbox gathers reports outside the loop, in memory that doesn't grow with their number.
type mailbox struct {
	mu sync.Mutex
	// open is what the loop has yet to take, nil if nothing. taken is the last that it took.
	open, taken *batch
	// next belongs to the loop: it is when to look again.
	next time.Time
}

type batch struct {
	mail        map[*addressee]*mail
	settlements []settlement
	// unread holds the reservations that were ended by reports which their service doesn't take.
	unread []settlement
	// stored is the save that covers it, if any. It is set when applied is closed.
	applied chan struct{}
	stored  *save
}

// mail is the sum of one instance's reports.
type mail struct {
	// readings is in the order of arrival.
	readings           []reported
	requests, refusals uint64
	// used is what the requests without a grant took, and sentAt when the last of them was sent.
	used   guard.Amounts
	sentAt time.Time
	// calls is what the latest of them said of its health.
	calls []call
}

type call struct {
	health guard.Health
	sentAt time.Time
}

// reported is a reading of an instance.
type reported struct {
	guard.Reading
	of *instance
}

// settlement is a report on a reservation. A later one only corrects its cost.
type settlement struct {
	*reservation
	report  report.Report
	reading guard.Reading
	later   bool
}

// Report takes what one response said. Any goroutine may call it, and it never waits for the loop.
func (d *Daemon) Report(r report.Report, now time.Time) report.Outcome {
	to, granted, outcome := d.addresseeOf(r)
	if outcome != report.Accepted {
		return outcome
	}
	if outcome = d.post(r, to, granted, now); outcome == report.Corrected {
		return report.Accepted
	}
	return outcome
}

// post puts a report in the mailbox.
func (d *Daemon) post(r report.Report, to *addressee, granted *reservation, now time.Time) report.Outcome {
	if granted != nil {
		r.SentAt = latest(r.SentAt, granted.grantedAt)
		if later := granted.reported.Swap(true); later || to == nil || r.Unsent && r.Inconclusive {
			d.reports.mu.Lock()
			defer d.reports.mu.Unlock()
			d.openBatch()
			r.Header = nil
			d.reports.open.settlements = append(d.reports.open.settlements, settlement{granted, r, guard.Reading{State: guard.Unknown, At: now}, later})
			return report.Corrected
		}
	}
	// A reset is counted from Date to allow for the instance's clock. Where that is right, ours is finer, and is of the request.
	if date := r.Header.Get("Date"); date != "" {
		if at, err := http.ParseTime(date); err == nil && at.After(cmp.Or(r.SentAt, now).Add(-time.Second)) && !at.After(now) {
			r.Header.Del("Date")
		}
	}
	reading := to.endpoint.Read(r.Status, r.Header, cmp.Or(r.SentAt, now))
	reading.Reported, reading.At, reading.SentAt = true, now, r.SentAt

	box := &d.reports
	box.mu.Lock()
	defer box.mu.Unlock()
	d.openBatch()
	m := box.open.mail[to]
	if m == nil {
		m = &mail{used: guard.Amounts{}}
		box.open.mail[to] = m
	}
	if !r.Repeat {
		if m.requests++; reading.State == guard.Throttled && !reading.Answered {
			m.refusals++
		}
	}
	if granted != nil {
		r.Header = nil
		box.open.settlements = append(box.open.settlements, settlement{granted, r, reading, false})
	} else {
		m.add(reported{reading, to.instance}, r.Used)
		m.calls = append(m.calls[max(0, len(m.calls)+1-maxKept):], call{r.Health(reading.State == guard.Throttled), sentAt(reading)})
	}
	return report.Accepted
}

// openBatch needs the mailbox's lock.
func (d *Daemon) openBatch() {
	if d.reports.open == nil {
		d.reports.open = &batch{mail: map[*addressee]*mail{}, applied: make(chan struct{})}
		ring(d.mail)
	}
}

// postUnread ends a reservation by its cost alone. Clients report every call, and release none.
func (d *Daemon) postUnread(granted *reservation, r report.Report) {
	d.reports.mu.Lock()
	defer d.reports.mu.Unlock()
	d.openBatch()
	r.Header = nil
	d.reports.open.unread = append(d.reports.open.unread, settlement{reservation: granted, report: r})
}

// addresseeOf finds a report's instance, and the reservation that it settles, if any. That may outlive its instance.
func (d *Daemon) addresseeOf(r report.Report) (*addressee, *reservation, report.Outcome) {
	granted := d.reservations.find(r.Reservation)
	if granted == nil && r.Reservation != "" {
		granted = d.inherit(r.Reservation)
	}
	switch {
	case granted == nil || granted.ticket.Service == "" || granted.reported.Load() && len(r.Used) == 0:
	case len(granted.instances) == 0:
		to := d.shown.Load().directory().find(report.Report{Service: granted.ticket.Service, Key: granted.ticket.Key()})
		if to != nil && to.instance == nil {
			to = nil
		}
		return to, granted, report.Accepted
	case granted.instances[0].addressee.Load().outcome == report.ReportsOff:
		d.postUnread(granted, r)
		return nil, nil, report.ReportsOff
	default:
		// Whoever owns the instance, the grant is this daemon's.
		return granted.instances[0].addressee.Load(), granted, report.Accepted
	}
	if r.Reservation != "" && (r.Address == "" && r.ID == "" || r.Status == 0) {
		return nil, nil, report.UnknownReservation
	}
	s := d.shown.Load()
	if to := s.directory().find(r); to != nil {
		return to, nil, to.outcome
	}
	for _, registry := range s.registries {
		if owner := registry.Owners[r.Service]; owner != "" && owner != registry.Member {
			return nil, nil, report.OtherDaemon
		}
	}
	return nil, nil, report.UnknownInstance
}

func sentAt(r guard.Reading) time.Time { return cmp.Or(r.SentAt, r.At) }

// telling is false for an error, which says nothing of a quota.
func telling(r guard.Reading) bool { return r.State != guard.Unknown || r.Answered }

func (m *mail) add(r reported, used guard.Amounts) {
	if _, said := used[guard.UnitRequests]; !said {
		m.used[guard.UnitRequests]++
	}
	if m.spend(used, sentAt(r.Reading)); telling(r.Reading) {
		m.readings = thin(append(m.readings, r))
	}
}

func (m *mail) spend(used guard.Amounts, sentAt time.Time) {
	for unit, n := range used {
		if _, known := m.used[unit]; known || len(m.used) < maxUnits {
			m.used[unit] += n
		}
	}
	m.sentAt = latest(m.sentAt, sentAt)
}

// thin lets go of the oldest readings beyond maxKept, but keeps the lowest: a late one must not hide it.
func thin(readings []reported) []reported {
	for len(readings) > maxKept {
		lowest, least := -1, 100.0
		for i, r := range readings {
			if h := r.HeadroomPct(); h != nil && *h <= least {
				lowest, least = i, *h
			}
		}
		oldest := -1
		for i, r := range readings {
			if i != lowest && (oldest < 0 || sentAt(r.Reading).Before(sentAt(readings[oldest].Reading))) {
				oldest = i
			}
		}
		readings = slices.Delete(readings, oldest, oldest+1)
	}
	return readings
}

// Settle returns once all that has been reported is applied, and stored where a count needs that.
func (d *Daemon) Settle(ctx context.Context) error {
	d.reports.mu.Lock()
	b := cmp.Or(d.reports.open, d.reports.taken)
	d.reports.mu.Unlock()
	if b == nil {
		return nil
	}
	select {
	case <-b.applied:
		return b.stored.wait(ctx)
	case <-ctx.Done():
		return ctx.Err()
	case <-d.stopped:
		return ErrStopped
	}
}

// readReports applies the reports that have come in, or says when it will.
func (d *Daemon) readReports(now time.Time) (again time.Time) {
	box := &d.reports
	box.mu.Lock()
	b := box.open
	if b != nil && !now.Before(box.next) {
		box.open, box.taken = nil, b
	}
	box.mu.Unlock()
	if b == nil {
		return time.Time{}
	} else if now.Before(box.next) {
		return box.next
	}
	for _, s := range b.settlements {
		d.settle(s, now)
		if p := d.poolOf(s.ticket.Service); p != nil && p.instances[s.ticket.Key()] != nil && !s.later {
			in := p.instances[s.ticket.Key()]
			if d.hear(in, call{s.report.Health(s.reading.State == guard.Throttled), s.report.SentAt}, now); telling(s.reading) {
				d.observe(in, s.reading, now)
			}
		}
	}
	for _, s := range b.unread {
		if s.open() && s.report.Unsent {
			d.withdraw(s.id, now)
		} else if s.open() {
			d.end(s.reservation, now, now)
		}
	}
	d.deliver(b.mail, now)
	b.mail, b.settlements, b.unread, b.stored = nil, nil, nil, d.keeper.covering(&d.accounts)
	d.unshown.reports = append(d.unshown.reports, b)
	box.next = now.Add(max(readEvery, readShare*time.Since(now)))
	return time.Time{}
}

// hear takes what a call says of an instance's health, and logs a change.
func (d *Daemon) hear(in *instance, c call, now time.Time) {
	p, key := in.pool, in.target.Key
	was := p.Failing(key)
	p.Heard(key, c.health, c.sentAt, now)
	switch is := p.Failing(key); {
	case is && !was:
		in.logger(d.log).Warn("an instance's calls are failing: grants go to the others, but for a trial now and then", "reason", guard.ReasonFailing)
	case was && !is:
		in.logger(d.log).Info("an instance that was failing serves again")
	}
}

// deliver sums the mail of those that share an account, since each reading costs a pass over them all.
func (d *Daemon) deliver(all map[*addressee]*mail, now time.Time) {
	// Instances that differ in none of these spend from the same counts.
	type spender struct {
		job      *job
		pool     *pool
		budgeted bool
	}
	spent, readings := map[spender]*addressee{}, map[*job][]reported{}
	for to, m := range all {
		in := to.instance
		if in.job == nil || in.address != to.address {
			continue // it has left or moved since
		}
		for _, c := range m.calls {
			d.hear(in, c, now)
		}
		if in.owned || !d.peered { // or it would be in two peers' summaries
			d.countTraffic(in, m, now)
		}
		readings[in.job] = thin(append(readings[in.job], m.readings...))
		budgeted := slices.ContainsFunc(in.policy.Quotas, func(q guard.DeclaredQuota) bool { return q.Budget })
		if s := (spender{in.job, in.pool, budgeted}); spent[s] == nil {
			spent[s] = to
		} else {
			all[spent[s]].spend(m.used, m.sentAt)
		}
	}
	for _, to := range spent {
		if m := all[to]; len(m.used) > 0 {
			to.instance.pool.Spend(to.key, m.used, m.sentAt, now)
		}
	}
	for j, kept := range readings {
		slices.SortStableFunc(kept, func(a, b reported) int { return a.At.Compare(b.At) })
		for _, r := range kept {
			r.of.pool.Observe(r.of.target.Key, r.Reading)
			j.remember(r.Reading)
		}
		d.followJob(j, now)
		// A report may have made the next probe needless.
		if in := d.asked(j); in != nil && j.ended == nil && j.slot.due.Before(in.schedule().Next) {
			j.slot.leave()
		}
		d.planProbe(j, now)
	}
}
