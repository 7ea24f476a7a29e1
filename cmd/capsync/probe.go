package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/internal/terminal"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/probe"
)

const lookupTimeout = 10 * time.Second

type probeOptions struct {
	config, service, id string
	method, data        string
	tags, headers       []string
	timeout             time.Duration
	asJSON              bool
}

func newProbeCommand() *cobra.Command {
	var o probeOptions
	cmd := &cobra.Command{
		Use:   "probe [URL]",
		Short: "Probe one instance and explain the reading",
		Long: `Probe one instance, once, and show each quota, the one that binds, the verdict, and what
was ignored. No daemon is needed.

With --config and --service, that service's probe is sent: to a registered instance, or to URL
as if that were its address. A path in URL replaces the configured one.

The exit status is 0 if the instance answered, whatever it said, and 1 if it did not.`,
		Example: `  capsync probe https://api.github.com/rate_limit
  capsync probe https://api.openai.com/v1/chat/completions -H "Authorization: Bearer $KEY" -d @request.json --timeout 15s
  capsync probe --config capsync.hcl --service api --id api-2
  capsync probe 10.0.0.2:8080 --config capsync.hcl --service api --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              o.run,
	}
	addConfigFlag(cmd, &o.config)
	flags := cmd.Flags()
	flags.StringVar(&o.service, "service", "", "the service whose probe and policy to use")
	flags.StringSliceVar(&o.tags, "tag", nil, "the instance's tags, where they decide between service blocks")
	flags.StringVar(&o.id, "id", "", "the instance's id or node/id")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, `a header to send, as "Name: value"`)
	flags.StringVarP(&o.method, "request", "X", "", "the method to send, if not the probe's own")
	flags.StringVarP(&o.data, "data", "d", "", "a body to send, or @file; the method is then POST unless one is set")
	flags.DurationVar(&o.timeout, "timeout", 0, "how long to wait, if not the probe's own timeout")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsRequiredTogether("config", "service")
	return cmd
}

func (o *probeOptions) run(cmd *cobra.Command, args []string) error {
	if len(args) == 0 && o.service == "" {
		return usageError(errors.New("name what to probe: a URL, or --config and --service"))
	}
	cfg, err := loadConfig(o.config)
	if err != nil {
		return err
	}
	var service config.Service
	var target probe.Target
	if len(args) == 0 {
		service, target, err = o.fromRegistry(cmd, cfg)
	} else {
		service, target, err = o.fromURL(cfg, args[0])
	}
	if err != nil {
		return err
	}
	service.Probe.Timeout = cmp.Or(o.timeout, service.Probe.Timeout)
	prober, err := probe.New(service.Probe)
	if err != nil {
		return usageError(err)
	}
	defer prober.Close()
	endpoint, warnings := prober.Endpoint(target)
	for _, warning := range warnings {
		warnf(cmd, "%s", warning)
	}
	explained := endpoint.Explain(cmd.Context())
	report, err := newProbeReport(explained, target.ID, service.Policy)
	if err != nil {
		return err
	}
	if o.asJSON {
		err = printValue(cmd.OutOrStdout(), report)
	} else {
		err = terminal.Print(cmd.OutOrStdout(), report.lines(terminal.Of(cmd.OutOrStdout())))
	}
	if err == nil && explained.Status == 0 {
		return exitError{code: exitFailed}
	}
	return err
}

// block finds the service's block for an instance with these tags.
func (o *probeOptions) block(cfg *config.Config, tags []string) (config.Service, error) {
	if s := cmp.Or(cfg.WithEndpoints(o.service), cfg.Match(cmp.Or(o.service, "any"), tags, cfg.Consul != nil)); s != nil {
		return *s, nil
	}
	var names []string
	for _, s := range cfg.Services {
		names = append(names, strconv.Quote(s.Name))
	}
	return config.Service{}, fmt.Errorf("no service block of %s matches %q and its tags: it has %s", o.config, o.service, strings.Join(names, ", "))
}

// fromRegistry takes a registered instance, with its tags and metadata, as the daemon would.
func (o *probeOptions) fromRegistry(cmd *cobra.Command, cfg *config.Config) (config.Service, probe.Target, error) {
	if len(o.headers) > 0 || len(o.tags) > 0 || o.method != "" || o.data != "" {
		return config.Service{}, probe.Target{}, usageError(errors.New("--header, --request, --data and --tag go with a URL"))
	}
	found, err := o.lookUp(cmd, cfg)
	if len(found) == 0 {
		return config.Service{}, probe.Target{}, cmp.Or(err, fmt.Errorf("no instance of %s is registered: check --service and --id, or give a URL", strings.TrimSpace(o.service+" "+o.id)))
	}
	in := found[0]
	if len(found) > 1 {
		warnf(cmd, "probing %s, the first of %d instances: --id chooses another", in.Key, len(found))
	}
	service, err := o.block(cfg, in.Tags)
	return service, probe.Target{Key: in.Key, Host: in.Host, Port: in.Port, TLS: in.TLS, Meta: in.Meta}, err
}

func (o *probeOptions) lookUp(cmd *cobra.Command, cfg *config.Config) (found []adapters.Instance, err error) {
	all, err := openRegistries(cfg.For(o.service), true, commandLog(cmd.ErrOrStderr()))
	if err != nil {
		return nil, err
	}
	defer all.close()
	for _, r := range all {
		ctx, cancel := context.WithTimeout(cmd.Context(), lookupTimeout)
		pool, failed := r.Lookup(ctx, o.service)
		if cancel(); failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", r.Name(), failed))
		}
		found = append(found, pool.Instances...)
	}
	return slices.DeleteFunc(found, func(in adapters.Instance) bool { return o.id != "" && o.id != in.ID && o.id != in.String() }), err
}

// fromURL takes the URL as an instance's address. Without --tag, a block's tag is taken to match.
func (o *probeOptions) fromURL(cfg *config.Config, address string) (config.Service, probe.Target, error) {
	tags := o.tags
	if len(tags) == 0 || o.config == "" {
		for _, s := range cfg.Services {
			tags = append(tags, s.Tag)
		}
	}
	var target probe.Target
	service, err := o.block(cfg, tags)
	if err == nil {
		service.Probe, target, err = o.aim(service.Probe, address)
	}
	if err == nil {
		err = o.setBody(&service.Probe)
	}
	return service, target, usageError(err)
}

// setBody takes -X and -d as curl does.
func (o *probeOptions) setBody(cfg *probe.Config) error {
	if cfg.Method = cmp.Or(o.method, cfg.Method); o.data == "" {
		return nil
	}
	cfg.Method, cfg.Body, cfg.Instances = cmp.Or(cfg.Method, http.MethodPost), o.data, slices.Clone(cfg.Instances)
	for i := range cfg.Instances {
		cfg.Instances[i].Body = ""
	}
	if path, ok := strings.CutPrefix(o.data, "@"); ok {
		body, err := text.ReadFile(path)
		if err != nil {
			return fmt.Errorf("--data: %w", err)
		}
		cfg.Body = string(body)
	}
	return nil
}

// aim lays the command line over the service's probe. Its errors never quote the URL, which may hold a secret.
func (o *probeOptions) aim(cfg probe.Config, address string) (probe.Config, probe.Target, error) {
	u, port, err := setting.ParseAddress(address)
	if err != nil || !setting.IsWeb(u.Scheme) {
		return cfg, probe.Target{}, errors.New("URL must look like https://host/path or host:port, with a port from 1 to 65535")
	}
	if cfg.Kind == probe.KindReceipt && o.id == "" {
		return cfg, probe.Target{}, errors.New("a receipt names its instance: pass --id")
	}
	target := probe.Target{Key: parseInstanceKey(cmp.Or(o.id, u.Host)), Host: u.Hostname()}
	// The file's headers go over plain http only if the file says so.
	if o.config == "" || u.Scheme == "https" || port == 443 {
		cfg.Scheme = cmp.Or(cfg.Scheme, u.Scheme)
	}
	target.Port = cmp.Or(port, setting.DefaultPort(cfg.Scheme))
	if path := u.RequestURI(); path != "/" {
		cfg.Path, cfg.Instances = path, slices.Clone(cfg.Instances)
		for i := range cfg.Instances {
			cfg.Instances[i].Path = ""
		}
	}
	cfg.Headers, err = o.withHeaders(cfg.Headers, u.User)
	if len(cfg.AllowedHosts) == 0 && len(cfg.Headers) > 0 {
		cfg.AllowedHosts = []string{target.Host} // they were typed for this very host
	}
	return cfg, target, err
}

func (o *probeOptions) withHeaders(configured map[string]string, user *url.Userinfo) (map[string]string, error) {
	headers := map[string]string{}
	maps.Copy(headers, configured)
	set := func(name, value string) {
		maps.DeleteFunc(headers, func(have, _ string) bool { return strings.EqualFold(have, name) })
		headers[http.CanonicalHeaderKey(name)] = value
	}
	if user != nil {
		password, _ := user.Password()
		set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for _, header := range o.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok {
			return nil, errors.New(`--header must look like "Name: value"`)
		}
		set(strings.TrimSpace(name), value)
	}
	return headers, nil
}

// parseInstanceKey reads an id or node/id.
func parseInstanceKey(s string) guard.Key {
	if node, id, ok := strings.Cut(s, "/"); ok && node != "" {
		return guard.Key{Node: node, ID: id}
	}
	return guard.Key{ID: s}
}
