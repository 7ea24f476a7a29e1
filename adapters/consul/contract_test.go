package consul_test

import (
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// TestContract runs the suite under the shipped ACL policies, with a default of deny.
func TestContract(t *testing.T) {
	t.Parallel()
	for _, mode := range bothModes() {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			traits := adaptertest.Traits{Metadata: true, Checks: true, Shared: mode == consul.ModeCatalog}
			adaptertest.Run(t, traits, func(t *testing.T) adaptertest.Bed {
				b := newBed(t, mode, consulbed.Options{ACL: true})
				b.cfg.Token = b.token(t, consulbed.Policy(t, string(mode)), consulbed.Policy(t, "override")).SecretID
				return b
			})
		})
	}
}

func bothModes() []consul.Mode { return []consul.Mode{consul.ModeAgent, consul.ModeCatalog} }

// bed is one Consul agent, used as the owners and clients of one mode's services use it.
type bed struct {
	*consulbed.Agent
	cfg consul.Config
}

func newBed(t testing.TB, mode consul.Mode, opts consulbed.Options) *bed {
	a := consulbed.Start(t, opts)
	return &bed{a, consul.Config{Address: a.Addr, Mode: mode}}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, cfg consul.Config) *consul.Registry {
	t.Helper()
	r, err := consul.New(cfg, nil)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

// start runs a registry that guards everything, and waits until it is ready.
func (b *bed) start(t testing.TB) *adaptertest.Daemon {
	t.Helper()
	d := adaptertest.Start(t, open(t, b.cfg), adaptertest.GuardAll)
	d.AwaitReady(t)
	return d
}

func (b *bed) token(t testing.TB, rules ...string) *api.ACLToken {
	t.Helper()
	token, err := b.NewToken(rules...)
	must(t, err)
	return token
}

// add registers services in the way of the mode.
func (b *bed) add(t testing.TB, services ...consulbed.Service) {
	t.Helper()
	if b.cfg.Mode == consul.ModeCatalog {
		must(t, b.RegisterExternal(services...))
	} else {
		must(t, b.Agent.Register(services...))
	}
}

func (b *bed) Open(t *testing.T, dryRun bool) adapters.Registry {
	cfg := b.cfg
	cfg.DryRun = dryRun
	return open(t, cfg)
}

func (b *bed) Register(t *testing.T, r adaptertest.Registration) {
	b.add(t, consulbed.Service{Name: r.Service, ID: r.ID, Addr: adapters.Instance{Host: r.Host, Port: r.Port}.Address(), Tags: r.Tags, Meta: r.Meta})
}

func (b *bed) Deregister(t *testing.T, _, id string) {
	if b.cfg.Mode == consul.ModeCatalog {
		must(t, b.DeregisterExternal("external", id))
	} else {
		must(t, b.Client.Agent().ServiceDeregister(id))
	}
}

func (b *bed) SetLive(t *testing.T, _, id string, live bool) {
	if b.cfg.Mode == consul.ModeCatalog {
		must(t, b.SetExternalLive("external", id, live))
	} else {
		must(t, b.Agent.SetLive(id, live))
	}
}

func (b *bed) Served(t *testing.T, service string) []string {
	entries, _, err := b.Client.Health().Service(service, "", false, nil)
	must(t, err)
	var ids []string
	for _, e := range entries {
		if e.Checks.AggregatedStatus() != api.HealthCritical {
			ids = append(ids, e.Service.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

func (b *bed) Writes(*testing.T) uint64 { return testbed.Must(b.CatalogIndex()) }

func (b *bed) Registrations(t *testing.T) string {
	all, err := b.Agent.Registrations()
	must(t, err)
	return all
}
