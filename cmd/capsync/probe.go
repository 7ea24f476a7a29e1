package main

import (
	"cmp"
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

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/probe"
)

type probeOptions struct {
	config, service, id string
	tags, headers       []string
	timeout             time.Duration
	asJSON              bool
}

func newProbeCommand() *cobra.Command {
	var o probeOptions
	cmd := &cobra.Command{
		Use:   "probe URL",
		Short: "Probe one instance and explain the reading",
		Long: `Probe one instance, once, and show each quota, the one that binds, the verdict, and what
was ignored. No daemon or registry is needed.

With --config and --service, that service's probe is sent, and URL stands for the instance's
registered address. A path in URL replaces the configured one.

The exit status is 0 if the instance answered, whatever it said, and 1 if it did not.`,
		Example: `  capsync probe https://api.github.com/rate_limit
  capsync probe 10.0.0.2:8080 --config capsync.hcl --service api --id api-2 --json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	addConfigFlag(cmd, &o.config)
	flags := cmd.Flags()
	flags.StringVar(&o.service, "service", "", "the service whose probe and policy to use")
	flags.StringSliceVar(&o.tags, "tag", nil, "the instance's tags, where they decide between service blocks")
	flags.StringVar(&o.id, "id", "", "the instance's id or node/id, for instance blocks and receipts")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, `a header to send, as "Name: value"`)
	flags.DurationVar(&o.timeout, "timeout", 0, "how long to wait, if not the probe's own timeout")
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsRequiredTogether("config", "service")
	return cmd
}

func (o probeOptions) run(cmd *cobra.Command, address string) error {
	service, err := o.block()
	if err != nil {
		return err
	}
	cfg, target, err := o.aim(service.Probe, address)
	if err != nil {
		return usageError(err)
	}
	prober, err := probe.New(cfg)
	if err != nil {
		return usageError(err)
	}
	defer prober.Close()
	endpoint, _ := prober.Endpoint(target) // warnings are about metadata, and there is none
	explained := endpoint.Explain(cmd.Context())
	report, err := newProbeReport(explained, target.ID, service.Policy)
	if err != nil {
		return err
	}
	if o.asJSON {
		err = printValue(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(report.lines(screenOf(cmd.OutOrStdout())), "\n"))
	}
	if err == nil && explained.Status == 0 {
		return exitError{code: exitFailed}
	}
	return err
}

// block finds the service's block. Without --tag, a block's tag is taken to match.
func (o probeOptions) block() (*config.Service, error) {
	cfg, err := loadConfig(o.config)
	if err != nil {
		return nil, err
	}
	tags := o.tags
	var names []string
	for _, s := range cfg.Services {
		if names = append(names, strconv.Quote(s.Name)); len(o.tags) == 0 || o.config == "" {
			tags = append(tags, s.Tag)
		}
	}
	if s := cfg.Match(cmp.Or(o.service, "any"), tags); s != nil {
		return s, nil
	}
	return nil, usageError(fmt.Errorf("no service block of %s matches %q: it has %s", o.config, o.service, strings.Join(names, ", ")))
}

// aim lays the command line over the service's probe. Its errors never quote the URL, which may hold a secret.
func (o probeOptions) aim(cfg probe.Config, address string) (probe.Config, probe.Target, error) {
	if address = strings.TrimSpace(address); !strings.Contains(strings.SplitN(address, "?", 2)[0], "://") {
		address = "//" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https" {
		return cfg, probe.Target{}, errors.New("URL must look like https://host/path or host:port")
	}
	if cfg.Kind == probe.KindReceipt && o.id == "" {
		return cfg, probe.Target{}, errors.New("a receipt names its instance: pass --id")
	}
	target := probe.Target{Service: o.service, Key: parseInstanceKey(cmp.Or(o.id, u.Host)), Host: u.Hostname()}
	// The file's headers go over plain http only if the file says so.
	if o.config == "" || u.Scheme == "https" || u.Port() == "443" {
		cfg.Scheme = cmp.Or(cfg.Scheme, u.Scheme)
	}
	port := "80"
	if cfg.Scheme == "https" {
		port = "443"
	}
	if target.Port, err = strconv.Atoi(cmp.Or(u.Port(), port)); err != nil || target.Port < 1 || target.Port > 65535 {
		return cfg, probe.Target{}, errors.New("URL's port must be from 1 to 65535")
	}
	if path := u.RequestURI(); path != "/" {
		cfg.Path, cfg.Instances = path, slices.Clone(cfg.Instances)
		for i := range cfg.Instances {
			cfg.Instances[i].Path = ""
		}
	}
	cfg.Timeout = cmp.Or(o.timeout, cfg.Timeout)
	cfg.Headers, err = o.withHeaders(cfg.Headers, u.User)
	if len(cfg.AllowedHosts) == 0 && len(cfg.Headers) > 0 {
		cfg.AllowedHosts = []string{target.Host} // they were typed for this very host
	}
	return cfg, target, err
}

func (o probeOptions) withHeaders(configured map[string]string, user *url.Userinfo) (map[string]string, error) {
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
