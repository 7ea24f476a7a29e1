// Package config turns HCL files into validated settings. Every fault is
// reported with its file and line, and never with a secret.
package config

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/capsync/capsync/adapters/consul"
)

// Config is all that a file says, with defaults for the rest.
type Config struct {
	LogLevel hclog.Level
	LogJSON  bool
	API      API
	// PerInstanceMetrics is false to leave out the series of single instances.
	PerInstanceMetrics bool
	// DataDir holds the counts, and the overrides of endpoints. It may not exist
	// yet, and is empty if nothing names it and the user has no home.
	DataDir string
	// Syslog is where reports arrive: a loopback host:port, or unix:// and an absolute path. Empty is off.
	Syslog string
	// DNS and Peers are nil if they are off.
	DNS   *DNS
	Peers *Peers
	// At least one of Consul and Etcd is set, unless every service has endpoints.
	Consul *consul.Config
	Etcd   *Etcd
	// Services is in the file's order.
	Services []*Service
	// Warnings is what is allowed but likely a mistake, each with its place.
	Warnings []string
}

// Default is the config of a daemon with no file: it guards the services
// tagged capsync on the local Consul agent.
func Default() *Config {
	return &Config{
		LogLevel:           hclog.Info,
		API:                API{Listen: "127.0.0.1:9585"},
		PerInstanceMetrics: true,
		DataDir:            defaultDataDir("", packagedDataDir),
		Consul:             &consul.Config{},
		Services:           []*Service{newService("*", "capsync")},
	}
}

// Load reads and validates a file, or a folder of them. It opens the files that they name, and no connection.
func Load(path string) (*Config, error) { return load(path, true) }

// LoadShared is Load without the service blocks, for commands that only reach
// a registry or a daemon. They then work in a shell that lacks the probes' secrets.
// Of the services it has only their names, and their endpoints' ids.
func LoadShared(path string) (*Config, error) { return load(path, false) }

func load(path string, withServices bool) (*Config, error) {
	files, dir, err := filesOf(path)
	if err != nil {
		return nil, fmt.Errorf("read config: %w", err)
	}
	d := &decoder{sources: map[string][]byte{}, dir: dir, inFolder: files[0] != path}
	var bodies []hcl.Body
	for _, file := range files {
		if d.sources[file], err = readSource(file, d.inFolder); err != nil {
			return nil, fmt.Errorf("read config: %w", err)
		}
		body, diags := parse(file, d.sources[file])
		bodies, d.faults = append(bodies, body), append(d.faults, diags...)
	}
	if len(d.faults) > 0 {
		return nil, d.faults
	}
	d.eval = d.functions()
	cfg := d.file(hcl.MergeBodies(bodies), withServices)
	if len(d.faults) > 0 {
		return nil, d.faults
	}
	return cfg, nil
}

func (d *decoder) file(body hcl.Body, withServices bool) *Config {
	cfg := Default()
	cfg.DataDir = defaultDataDir(d.dir, packagedDataDir)
	listen := cfg.API.Listen
	var peers, shared *hcl.Block
	var services hcl.Blocks
	at, sound := d.body(body, keys{
		"log_level": func(v cty.Value) error {
			level, err := oneOf("trace", "debug", "info", "warn", "error")(v)
			cfg.LogLevel = hclog.LevelFromString(level)
			return err
		},
		"log_format": func(v cty.Value) error {
			format, err := oneOf("text", "json")(v)
			cfg.LogJSON = format == "json"
			return err
		},
		"listen":               into(&listen, str),
		"data_dir":             into(&cfg.DataDir, parsed(d.dataDir)),
		"per_instance_metrics": into(&cfg.PerInstanceMetrics, boolean),
	}, blocks{
		"api":      {decode: func(b *hcl.Block) { d.api(b, &cfg.API) }},
		"syslog":   {decode: func(b *hcl.Block) { cfg.Syslog = d.syslog(b) }},
		"dns":      {decode: func(b *hcl.Block) { cfg.DNS = d.dns(b) }},
		"peers":    {decode: func(b *hcl.Block) { peers = b }},
		"consul":   {decode: func(b *hcl.Block) { d.consul(b, cfg.Consul) }},
		"etcd":     {decode: func(b *hcl.Block) { cfg.Etcd = d.etcd(b) }},
		"defaults": {decode: func(b *hcl.Block) { shared = b }},
		"service":  later("name", &services),
	})
	// A faulty api block may be why the address lacks its token.
	err := cfg.API.ListenOn(listen)
	if err != nil && (sound || !at.has("api")) {
		d.failf(at["listen"], "listen: %s", hide(err.Error(), d.fetched))
	}
	if len(services) > 0 {
		cfg.Services = outlines(services)
	}
	if !at.has("consul") && (at.has("etcd") || !slices.ContainsFunc(cfg.Services, (*Service).inRegistry)) {
		cfg.Consul = nil
	}
	if peers != nil {
		cfg.Peers = d.peers(peers, cfg, err == nil)
	}
	if withServices {
		cfg.Services = d.services(services, shared)
	}
	if !at.has("service") && at.has("etcd") {
		d.warnf(at["etcd"], `there is no service block, so nothing in etcd is guarded: add one, such as service "*" {}`)
	}
	if withServices && cfg.Syslog != "" && !slices.ContainsFunc(cfg.Services, func(s *Service) bool { return s.Reports }) {
		d.warnf(at["syslog"], "no service takes reports, so syslog ignores them all: set reports = true in a service block")
	}
	if cfg.DNS != nil {
		d.checkDNS(at["dns"], cfg)
	} else if i := slices.IndexFunc(cfg.Services, func(s *Service) bool { return s.Policy.Weights }); i >= 0 {
		d.warnf(at.of("service", at["defaults"]), "service %q has weights = true, but there is no dns block, so no DNS answer carries them: add dns {}, unless your clients read the records", cfg.Services[i].Name)
	}
	if d.inFolder && sameFolder(cfg.DataDir, d.dir) {
		d.failf(at.of("data_dir", body.MissingItemRange()), "data_dir: it is the config folder, where its *.json files would be read as config: name another")
	}
	cfg.Warnings = d.warnings
	return cfg
}

// Match gives the first block that applies to a registry's instance, or nil. With
// foldCase, one that no block matches exactly is matched in any letter case.
func (c *Config) Match(service string, tags []string, foldCase bool) *Service {
	i := slices.IndexFunc(c.Services, func(s *Service) bool { return s.matches(service, tags, false) })
	if i < 0 && foldCase {
		i = slices.IndexFunc(c.Services, func(s *Service) bool { return s.matches(service, tags, true) })
	}
	if i < 0 {
		return nil
	}
	return c.Services[i]
}

// Covers reports whether some block's name matches a service, whatever its tag.
func (c *Config) Covers(service string, foldCase bool) bool {
	return slices.ContainsFunc(c.Services, func(s *Service) bool { return s.covers(service, foldCase) })
}

// CountsQuotas reports whether some service has a count to keep in DataDir.
func (c *Config) CountsQuotas() bool { return slices.ContainsFunc(c.Services, (*Service).CountsQuotas) }

// NeedsRestart names the settings that differ in next and that a reload can't change.
func (c *Config) NeedsRestart(next *Config) []string {
	var names []string
	note := func(name string, same bool) {
		if !same {
			names = append(names, name)
		}
	}
	access := next.API
	access.Listen = c.API.Listen
	note("log_format", c.LogJSON == next.LogJSON)
	note("listen", c.API.Listen == next.API.Listen)
	note("per_instance_metrics", c.PerInstanceMetrics == next.PerInstanceMetrics)
	note("data_dir", c.DataDir == next.DataDir)
	note("syslog", c.Syslog == next.Syslog)
	note("dns", reflect.DeepEqual(c.DNS, next.DNS))
	note("peers", reflect.DeepEqual(c.Peers, next.Peers))
	note("api", c.API == access)
	note("consul", reflect.DeepEqual(c.Consul, next.Consul))
	note("etcd", reflect.DeepEqual(c.Etcd, next.Etcd))
	return names
}
