package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/granting"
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
	to, outcome := d.find(r)
	if to == nil || to.instance == nil {
		return Named{}, outcome
	}
	return Named{Service: to.instance.pool.Service, Node: to.instance.Key.Node, ID: to.instance.Key.ID}, outcome
}

// Owner is the member that owns a service, empty if none does or work is not shared out.
func (d *Daemon) Owner(service string) string {
	for _, r := range d.registries {
		if s := r.status.Load(); s != nil && s.Owners[service] != "" {
			return s.Owners[service]
		}
	}
	return ""
}

func (d *Daemon) ownedByOther(service string) bool {
	return slices.ContainsFunc(d.registries, func(r *registry) bool {
		s := r.status.Load()
		return s != nil && s.Owners[service] != "" && s.Owners[service] != s.Member
	})
}

// ReportToGranter is Report for the granter, which also takes the reports of instances that it doesn't own. It may wait, to read a pool.
func (d *Daemon) ReportToGranter(ctx context.Context, r report.Report, now time.Time) report.Outcome {
	d.fetchInherited(ctx, r.Reservation)
	if r.Service != "" {
		if to, _ := d.find(r); to == nil && d.takesReports(r.Service) {
			d.fetch(ctx, r.Service)
		}
	}
	return d.report(r, func(to *addressee) bool {
		return to.outcome == report.Accepted || to.outcome == report.OtherDaemon && !to.contested
	}, now)
}

// SettleAsGranter is Settle, and fails unless the next granter would have what was reported in its counts.
func (d *Daemon) SettleAsGranter(ctx context.Context) error {
	t := d.term.Load()
	err := d.Settle(ctx)
	if err == nil && (!t.valid() || t.alone()) {
		return ErrNotGranter
	}
	return err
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

// maxFetched bounds the reads of a registry that reports can cause in lookupLasts.
const maxFetched = 1000

// fetched is the services that fetch has looked for since some time.
type fetched struct {
	since    time.Time
	services map[string]bool
}

// fetchInherited fetches the service of an earlier granter's reservation.
func (d *Daemon) fetchInherited(ctx context.Context, id string) {
	if t := d.term.Load(); t != nil {
		if ticket, ok := granting.TicketOf(id); ok && ticket.At().Before(t.began) {
			d.fetch(ctx, ticket.Service)
		}
	}
}

// fetch has a service's pool read, if a registry has one. One that is missing is looked for at most once in lookupLasts.
func (d *Daemon) fetch(ctx context.Context, service string) {
	known := true
	_ = d.call(ctx, func(now time.Time) {
		if now.Sub(d.fetched.since) > lookupLasts {
			d.fetched = fetched{since: now, services: map[string]bool{}}
		}
		known = d.knows(service, now) || d.Alone() || d.fetched.services[service] || len(d.fetched.services) >= maxFetched
		if !known {
			d.fetched.services[service] = true
		}
	})
	if !known {
		_ = d.lookUp(ctx, service) // the caller finds the instance unknown
	}
}
