package daemon

import (
	"strings"
	"time"

	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/timetable"
	"github.com/capsync/capsync/probe"
)

// inherit ends a reservation from before a restart or a takeover, and keeps it for its report. It is early if its service has yet to be read.
func (d *Daemon) inherit(id string, now time.Time) (early, inherited bool) {
	ticket, ok := d.core.Granter.Inherits(id)
	if !ok || d.peered && !d.Granting() {
		return false, false
	}
	p := d.poolOf(ticket.Service)
	if p == nil {
		return d.takesReports(ticket.Service), false
	}
	p.Grants.Inherit(id, ticket, now)
	return false, true
}

// settle takes a report on a reservation. Whoever owns the instance, the grant is this daemon's.
func (d *Daemon) settle(r report.Report, now time.Time) report.Outcome {
	if early, _ := d.inherit(r.Reservation, now); early {
		r = report.Report{Reservation: strings.Clone(r.Reservation), Status: r.Status, Used: r.Used, Unsent: r.Unsent, Inconclusive: r.Inconclusive, Open: r.Open}
		d.early = append(d.early[max(0, len(d.early)+1-granting.MaxReservations):], r)
		return report.Corrected
	}
	service, key, grantedAt, reported, ok := d.core.Granter.Reserved(r.Reservation)
	if !ok || reported && len(r.Used) == 0 {
		return report.UnknownReservation
	}
	var in *instance
	var endpoint *probe.Endpoint
	if own := service.Successor(key); own != nil {
		in = d.pools[own.Pool].instances[own.Key]
		endpoint = in.endpoint
	}
	// What the call cost counts even where what it says of its instance does not.
	if in != nil && !in.block.Reports {
		if r.Open {
			d.core.Granter.Renew(r.Reservation, granting.Call{}, now)
			return report.ReportsOff
		}
		if !r.Unsent {
			d.core.Granter.Release(r.Reservation, now)
		}
		d.core.Granter.Settle(r.Reservation, callOf(r, nil, now), now)
		return report.ReportsOff
	}
	r.SentAt = timetable.Latest(r.SentAt, grantedAt)
	call := callOf(r, endpoint, now)
	_, calls := d.core.Settle(r.Reservation, call, now)
	if calls == nil {
		return report.Corrected
	}
	m := &mail{Calls: calls}
	m.count(r, call)
	d.heard(in, m, now)
	return report.Accepted
}

// settleEarly goes through the reports that waited for their service.
func (d *Daemon) settleEarly(now time.Time) {
	early := d.early
	d.early = nil
	for _, r := range early {
		d.settle(r, now)
	}
}
