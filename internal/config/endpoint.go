package config

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// Endpoint is an instance that needs no registry.
type Endpoint struct {
	ID string
	// URL is as the file has it. Host, Port and TLS are its parts.
	URL  string
	Host string
	Port int
	TLS  bool
	// Tier is empty, or one of the service's.
	Tier        string
	Priority    int
	SharedQuota string
	// Quotas and PricePerMillion are all that apply to it, those of the service included.
	Quotas          []guard.DeclaredQuota
	PricePerMillion guard.Amounts
}

// Endpoint gives the endpoint with this id, or nil.
func (s *Service) Endpoint(id string) *Endpoint {
	if i := slices.IndexFunc(s.Endpoints, func(e Endpoint) bool { return e.ID == id }); i >= 0 {
		return &s.Endpoints[i]
	}
	return nil
}

// WithEndpoints gives the block of this name that has endpoints, or nil.
func (c *Config) WithEndpoints(service string) *Service {
	if i := slices.IndexFunc(c.Services, func(s *Service) bool { return s.Name == service && !s.inRegistry() }); i >= 0 {
		return c.Services[i]
	}
	return nil
}

// HasEndpoints reports whether some service has endpoints.
func (c *Config) HasEndpoints() bool {
	return slices.ContainsFunc(c.Services, func(s *Service) bool { return !s.inRegistry() })
}

// For gives the config less the registries that a command about one service can
// do without, so that it needs neither a server that is down nor data_dir.
func (c *Config) For(service string) *Config {
	narrow := *c
	switch listed := c.WithEndpoints(service) != nil; {
	case listed && !c.Covers(service, true):
		narrow.Consul, narrow.Etcd = nil, nil
	case !listed && (c.Consul != nil || c.Etcd != nil):
		narrow.Services = nil
	}
	return &narrow
}

func (s *Service) inRegistry() bool { return len(s.Endpoints) == 0 }

func (d *decoder) endpoints(service *hcl.Block, at places, own hcl.Blocks, s *Service) {
	if len(own) > 0 && strings.ContainsAny(s.Name, `*?\`) {
		d.failf(service.LabelRanges[0], "a service with endpoints needs a plain name, not a glob")
	}
	if len(own) > 0 && s.Tag != "" {
		d.failf(at["tag"], "tag is for a registry's instances: endpoints have no tags")
	}
	seen, firstSharer := places{}, map[string]Endpoint{}
	for _, block := range own {
		if !d.unique(block, block.Labels[0], seen) {
			continue
		}
		e := d.endpoint(block, s)
		s.Endpoints = append(s.Endpoints, e)
		if first, ok := firstSharer[e.SharedQuota]; !ok {
			firstSharer[e.SharedQuota] = e
		} else if e.SharedQuota != "" && !slices.EqualFunc(e.Quotas, first.Quotas, guard.DeclaredQuota.Equal) {
			d.warnf(block.DefRange, "endpoints %q and %q have one shared_quota, but their quota blocks differ: make them the same", first.ID, e.ID)
		}
	}
}

func (d *decoder) endpoint(block *hcl.Block, s *Service) Endpoint {
	e := Endpoint{ID: block.Labels[0], PricePerMillion: s.Policy.PricePerMillion}
	if strings.ContainsAny(e.ID, "*?") {
		d.failf(block.LabelRanges[0], "an endpoint needs a plain id, not a glob")
	}
	var quotas hcl.Blocks
	_, sound := d.body(block.Body, keys{
		"url":               into(&e.URL, parsed(e.parseURL)),
		"priority":          into(&e.Priority, whole(0, 100)),
		"shared_quota":      into(&e.SharedQuota, str),
		"price_per_million": pricesOver(&e.PricePerMillion),
		"tier": into(&e.Tier, parsed(func(tier string) (string, error) {
			if _, exact := s.Policy.Tiers[tier]; exact {
				return tier, nil
			}
			return choose(tier, slices.Sorted(maps.Keys(s.Policy.Tiers))...)
		})),
	}, blocks{"quota": later("name", &quotas)})
	if sound && e.URL == "" {
		d.failf(block.DefRange, `endpoint %q needs a url, such as url = "https://api.example.com/v1"`, e.ID)
	}
	e.Quotas = d.quotas(block, quotas, s.QuotasOf(e.ID), s.Probe)
	return e
}

// parseURL sets the parts of the URL. Its errors never quote it: a key may have strayed into it.
func (e *Endpoint) parseURL(raw string) (string, error) {
	raw = strings.TrimSpace(raw)
	u, port, err := setting.ParseAddress(raw)
	switch {
	case err != nil:
		return "", err
	case u.Scheme != "http" && u.Scheme != "https" || strings.ContainsAny(raw, " #"):
		return "", errors.New(`must be an http or https URL with no space or "#", such as "https://api.example.com/v1"`)
	case u.User != nil:
		return "", errors.New("must not hold a user name or a password: every caller is shown it")
	case !isHost(u.Hostname()):
		return "", errors.New("must have an IP address or a host name in ASCII")
	}
	e.Host, e.Port, e.TLS = u.Hostname(), cmp.Or(port, setting.DefaultPort(u.Scheme)), u.Scheme == "https"
	return raw, nil
}

// outlines reads no more of service blocks than their names and their endpoints' labels, which need no secret.
func outlines(services hcl.Blocks) (all []*Service) {
	for _, service := range services {
		s := newService(service.Labels[0], "")
		content, _, _ := service.Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "endpoint", LabelNames: []string{"id"}}}})
		for _, block := range content.Blocks {
			s.Endpoints = append(s.Endpoints, Endpoint{ID: block.Labels[0]})
		}
		all = append(all, s)
	}
	return all
}
