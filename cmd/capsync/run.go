package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/dnsfront"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/peers"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/supervise"
)

type runOptions struct {
	path, listen string
	dryRun       bool
}

func newRunCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long: `Run watches the registry, probes the instances and publishes its verdicts. With no config
file it guards the services tagged "capsync" on the local Consul agent.

SIGTERM or SIGINT stops it and hands routing back to plain liveness. SIGUSR2 stops it and keeps
the verdicts, for a restart. SIGHUP reloads the config.

On Consul, outside systemd, a second process waits beside it, to clean up 15 s after a crash.`,
		Example: `  capsync run
  capsync run --config /etc/capsync/capsync.hcl
  capsync run --config next.hcl --dry-run --listen 127.0.0.1:9595`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	addConfigFlag(cmd, &o.path)
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "decide and report, but write nothing; print the summary at the end")
	cmd.Flags().StringVar(&o.listen, "listen", "", "the API's address, instead of the config file's")
	return cmd
}

func (o runOptions) load() (*config.Config, error) {
	cfg, err := loadConfig(o.path)
	if err != nil || o.listen == "" {
		return cfg, err
	}
	err = cfg.API.ListenOn(o.listen)
	if err == nil && cfg.Peers != nil && !o.dryRun {
		err = cfg.Peers.CheckListen(cfg.API.Listen)
	}
	if err != nil {
		return nil, usageError(fmt.Errorf("--listen: %w", err))
	}
	return cfg, nil
}

func (o runOptions) run(cmd *cobra.Command) error {
	signals := supervise.CatchSignals()
	if os.Getenv("GOGC") == "" {
		supervise.PaceCollector()
	}
	cfg, err := o.load()
	if err != nil {
		return err
	}
	log := daemonLog(cfg, cmd.ErrOrStderr())
	for _, warning := range cfg.Warnings {
		log.Warn(warning)
	}
	err = o.serve(cmd, cfg, signals, log)
	if errors.Is(err, supervise.ErrRefused) {
		err = usageError(err)
	}
	if err != nil && cfg.LogJSON {
		// A log reader expects JSON to the last line.
		log.Error("exiting", "error", err)
		return exitError{code: asExit(err).code}
	}
	return err
}

// serve binds the API before anything reaches a registry, so that a second daemon changes nothing.
func (o runOptions) serve(cmd *cobra.Command, cfg *config.Config, signals supervise.Signals, log hclog.Logger) error {
	servers, err := openServers(cfg, o.dryRun, log)
	if err != nil {
		return err
	}
	defer servers.close()
	// Opened with no endpoint too, since a reload may bring the first.
	listed := endpoints.New(cfg, o.dryRun)
	metrics := api.NewMetrics(cfg.PerInstanceMetrics)
	// A dry run stands apart: its peers must not come to depend on it.
	peered := cfg.Peers != nil && !o.dryRun
	d, err := daemon.New(daemon.Options{Config: cfg, Registries: append(servers, listed), Logger: log, Meter: metrics, DryRun: o.dryRun, Peered: peered})
	var front frontDaemon = d
	if err == nil && peered {
		front, err = peers.New(peers.Options{Config: cfg, Daemon: d, Registries: servers, Endpoints: listed, Logger: log.Named("peers")})
	}
	if err != nil {
		return usageError(err)
	}
	tlsConfig, err := cfg.API.TLSConfig()
	if err != nil {
		return usageError(err)
	}
	reports := report.NewIntake(front, log.Named("reports"))
	server, err := api.Listen(api.Config{
		Listen:  cfg.API.Listen,
		Token:   cfg.API.TokenSource(),
		TLS:     tlsConfig,
		Version: buildVersion(),
		Reports: reports,
	}, front, metrics, log.Named("api"))
	if err != nil {
		return err
	}
	listeners := []func(context.Context) error{server.Serve}
	// A dry run does without a listener that it can't bind: it may be running beside the daemon that has the address.
	if cfg.Syslog != "" {
		switch syslog, err := reports.ListenSyslog(cfg.Syslog); {
		case err == nil:
			log.Info("taking reports over syslog", "listen", syslog.Addr().String())
			listeners = append(listeners, syslog.Serve)
		case o.dryRun:
			log.Warn("this dry run takes no reports over syslog", "error", err)
		default:
			return err
		}
	}
	if cfg.DNS != nil {
		switch dns, err := dnsfront.Listen(dnsfront.Options{DNS: *cfg.DNS, Registries: servers, Live: d.LiveRecords, Logger: log.Named("dns"), Metrics: metrics.Registerer()}); {
		case err == nil:
			log.Info("answering DNS queries", "listen", dns.Addr(), "upstream", cfg.DNS.Upstream)
			listeners = append(listeners, dns.Serve)
		case o.dryRun:
			log.Warn("this dry run answers no DNS queries", "error", err)
		default:
			return err
		}
	}
	log.Info("starting", "version", buildVersion(), "listen", server.Addr(), "dry_run", o.dryRun)
	supervisor := supervise.Supervisor{
		Daemon:     supervised{Daemon: d, run: front.Run, endpoints: listed},
		Registries: servers,
		Servers:    listeners,
		Config:     cfg,
		Load:       o.load,
		Reloaded:   metrics.Reloaded,
		Signals:    signals,
		Log:        log,
	}
	dismiss := o.leaveCleanupBehind(cfg, log)
	err = supervisor.Run(cmd.Context())
	dismiss()
	if o.dryRun && !errors.Is(err, supervise.ErrRefused) {
		// Not on the log's stream, which may be JSON. A reader that Ctrl-C ended first is no failure.
		_ = printSummary(cmd.OutOrStdout(), d.Summary())
	}
	return err
}

// frontDaemon is the daemon, or with peers what stands in for it.
type frontDaemon interface {
	api.Daemon
	report.Sink
	Run(ctx context.Context) error
}

// supervised is a daemon that runs with its peers, and whose reloads reach the endpoints too.
type supervised struct {
	*daemon.Daemon
	run       func(context.Context) error
	endpoints *endpoints.Registry
}

func (d supervised) Run(ctx context.Context) error { return d.run(ctx) }

func (d supervised) Reload(ctx context.Context, cfg *config.Config) error {
	err := d.Daemon.Reload(ctx, cfg)
	if err == nil {
		d.endpoints.Reload(cfg)
	}
	return err
}
