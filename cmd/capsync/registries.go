package main

import (
	"io"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/endpoints"
)

// registries is an adapter for each registry of a config.
type registries []adapters.Registry

// openRegistries opens all that a command may act on: the servers, and the endpoints if there are any.
func openRegistries(cfg *config.Config, dryRun bool, log hclog.Logger) (registries, error) {
	all, err := openServers(cfg, dryRun, log)
	if err == nil && cfg.HasEndpoints() {
		all = append(all, endpoints.New(cfg, dryRun))
	}
	return all, err
}

// openServers opens Consul and etcd. It does no network I/O, so what fails here is the config's fault.
func openServers(cfg *config.Config, dryRun bool, log hclog.Logger) (registries, error) {
	var all registries
	if cfg.Consul != nil {
		settings := *cfg.Consul
		settings.DryRun = dryRun
		r, err := consul.New(settings, log)
		if err != nil {
			return nil, usageError(err)
		}
		all = append(all, r)
	}
	if cfg.Etcd == nil {
		return all, nil
	}
	settings := cfg.Etcd.Config
	settings.DryRun = dryRun
	for _, catalog := range cfg.Etcd.Catalogs {
		r, err := etcd.New(settings, catalog, log)
		if err != nil {
			all.close()
			return nil, usageError(err)
		}
		all = append(all, r)
	}
	return all, nil
}

func (all registries) close() {
	for _, r := range all {
		_ = r.Close() // the process is about to end
	}
}

func daemonLog(cfg *config.Config, w io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: cfg.LogLevel, JSONFormat: cfg.LogJSON, Output: w})
}

// commandLog is the log of a command that runs once: it shows only trouble.
func commandLog(w io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: w, DisableTime: true})
}
