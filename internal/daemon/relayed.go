package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/report"
)

// Named is an instance by the name that every daemon knows it by.
type Named struct {
	Service string `json:"service"`
	Node    string `json:"node,omitempty"`
	ID      string `json:"id"`
}

// Resolve finds the instance that a report names, and says what Report would make of it. The name is zero if no one instance fits.
func (d *Daemon) Resolve(r report.Report) (Named, report.Outcome) {
	switch to := d.shown.Load().directory().find(r); {
	case to == nil:
		return Named{}, report.UnknownInstance
	case to.instance == nil:
		return Named{}, to.outcome
	default:
		return Named{Service: to.instance.pool.service, Node: to.key.Node, ID: to.key.ID}, to.outcome
	}
}

// Owner is the member that owns a service, empty if none does or work is not shared out.
func (d *Daemon) Owner(service string) string {
	for _, r := range d.shown.Load().registries {
		if owner := r.Owners[service]; owner != "" {
			return owner
		}
	}
	return ""
}

// Granting reports whether the daemon is its peers' granter.
func (d *Daemon) Granting() bool { return d.term.Load().valid() }

// ReportToGranter is Report for the granter, which also takes the reports of instances that it doesn't own.
// It may wait, to read a pool or to end an earlier granter's reservation.
func (d *Daemon) ReportToGranter(ctx context.Context, r report.Report, now time.Time) report.Outcome {
	if r.Reservation != "" && d.reservations.find(r.Reservation) == nil {
		d.endInherited(ctx, r.Reservation)
	}
	to, granted, outcome := d.addresseeOf(r)
	if to == nil && granted == nil && outcome != report.UnknownReservation && outcome != report.ReportsOff && d.takesReports(r.Service) {
		d.fetch(ctx, r.Service)
		to, granted, outcome = d.addresseeOf(r)
	}
	if outcome == report.Accepted || outcome == report.OtherDaemon && to != nil && !to.contested {
		return d.post(r, to, granted, now)
	}
	return outcome
}

// CountsQuotas reports whether the config has a quota to count.
func (d *Daemon) CountsQuotas() bool { return d.config.Load().CountsQuotas() }

// HasBudget reports whether a block that may match a service has one.
func (d *Daemon) HasBudget(service string) bool {
	return d.mayMatch(service, (*config.Service).HasBudget)
}

func (d *Daemon) takesReports(service string) bool {
	return d.mayMatch(service, func(s *config.Service) bool { return s.Reports })
}

func (d *Daemon) mayMatch(service string, such func(*config.Service) bool) bool {
	cfg := *d.config.Load()
	if block := cfg.WithEndpoints(service); block != nil {
		return such(block)
	}
	cfg.Services = slices.DeleteFunc(slices.Clone(cfg.Services), func(s *config.Service) bool { return !such(s) })
	return service != "" && cfg.Covers(service, true)
}

func (p *pool) hasBudget() bool { return slices.ContainsFunc(p.blocks, (*config.Service).HasBudget) }

// SettleAsGranter is Settle, and fails unless the next granter would have what was reported in its counts.
func (d *Daemon) SettleAsGranter(ctx context.Context) error {
	t := d.term.Load()
	err := d.Settle(ctx)
	if errors.Is(err, ErrNotGranter) {
		// The save that failed is the last batch's for good, but a later one will do.
		var stored *save
		if err = d.call(ctx, func(time.Time) { stored = d.keeper.covering(&d.accounts) }); err == nil {
			err = stored.wait(ctx)
		}
	}
	if err == nil && !t.valid() {
		return ErrNotGranter
	}
	return err
}

func (p *pool) countsQuotas() bool {
	return slices.ContainsFunc(p.blocks, (*config.Service).CountsQuotas)
}

// fetch has a service's pool in the snapshot, if a registry has one. One that is missing is looked for at most once in lookupLasts.
func (d *Daemon) fetch(ctx context.Context, service string) {
	known := true
	_ = d.call(ctx, func(now time.Time) {
		if now.Sub(d.fetched.since) > lookupLasts {
			d.fetched = fetched{since: now, services: map[string]bool{}}
		}
		known = d.knows(service, now) || d.fetched.services[service] || len(d.fetched.services) >= maxFetched
		if !known {
			d.fetched.services[service] = true
		}
	})
	if !known {
		_ = d.lookUp(ctx, service) // the caller finds the instance unknown
	}
	_ = d.call(ctx, d.showNow)
}

// maxFetched bounds the reads of a registry that reports can cause in lookupLasts.
const maxFetched = 1000

// fetched is the services that fetch has looked for since some time.
type fetched struct {
	since    time.Time
	services map[string]bool
}
