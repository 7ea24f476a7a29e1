package main

import (
	"context"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/dnsfront"
	"github.com/capsync/capsync/internal/report"
)

// serveFunc serves a bound address until its context ends.
type serveFunc = func(context.Context) error

// listeners is what the optional listeners are made of.
type listeners struct {
	cfg    *config.Config
	daemon *daemon.Daemon
	// registries is Consul and etcd, without the endpoints.
	registries registries
	metrics    *api.Metrics
	reports    *report.Intake
	log        hclog.Logger
	dryRun     bool
}

// open binds those that the config asks for. A dry run does without one that it can't bind:
// it may be running beside the daemon that has the address.
func (l listeners) open() (all []serveFunc, err error) {
	if l.cfg.Syslog != "" {
		switch syslog, err := l.reports.ListenSyslog(l.cfg.Syslog); {
		case err == nil:
			l.log.Info("taking reports over syslog", "listen", syslog.Addr().String())
			all = append(all, syslog.Serve)
		case l.dryRun:
			l.log.Warn("this dry run takes no reports over syslog", "error", err)
		default:
			return nil, err
		}
	}
	if l.cfg.DNS != nil {
		options := dnsfront.Options{DNS: *l.cfg.DNS, Registries: l.registries, Live: l.daemon.LiveRecords, Logger: l.log.Named("dns"), Metrics: l.metrics.Registerer()}
		switch front, err := dnsfront.Listen(options); {
		case err == nil:
			l.log.Info("answering DNS queries", "listen", front.Addr(), "upstream", l.cfg.DNS.Upstream)
			all = append(all, front.Serve)
		case l.dryRun:
			l.log.Warn("this dry run answers no DNS queries", "error", err)
		default:
			return nil, err
		}
	}
	return all, nil
}
