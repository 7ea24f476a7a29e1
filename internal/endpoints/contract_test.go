package endpoints_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/testbed"
)

func TestContract(t *testing.T) {
	adaptertest.Run(t, adaptertest.Traits{InMemory: true}, func(t *testing.T) adaptertest.Bed {
		return &bed{dir: t.TempDir(), urls: map[string]map[string]string{}}
	})
}

// load reads a config whose data_dir is the folder "data" of dir.
func load(t *testing.T, dir, source string) *config.Config {
	t.Helper()
	path := filepath.Join(dir, "capsync.hcl")
	must(t, os.WriteFile(path, []byte("data_dir = \"data\"\n"+source), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	return cfg
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bed is a config file. To register is to edit it and reload.
type bed struct {
	dir string
	// urls is by service, then by id.
	urls   map[string]map[string]string
	opened []*endpoints.Registry
	writes atomic.Uint64
}

func (b *bed) Registrations(*testing.T) string {
	var source strings.Builder
	for _, service := range slices.Sorted(maps.Keys(b.urls)) {
		fmt.Fprintf(&source, "service %q {\n", service)
		for _, id := range slices.Sorted(maps.Keys(b.urls[service])) {
			fmt.Fprintf(&source, "endpoint %q { url = %q }\n", id, b.urls[service][id])
		}
		source.WriteString("}\n")
	}
	return source.String()
}

func (b *bed) Open(t *testing.T, dryRun bool) adapters.Registry {
	r := endpoints.New(load(t, b.dir, b.Registrations(t)), dryRun)
	b.opened = append(b.opened, r)
	return counted{Registry: r, writes: &b.writes}
}

func (b *bed) Register(t *testing.T, r adaptertest.Registration) {
	if b.urls[r.Service] == nil {
		b.urls[r.Service] = map[string]string{}
	}
	b.urls[r.Service][r.ID] = "http://" + net.JoinHostPort(r.Host, strconv.Itoa(r.Port))
	b.reload(t)
}

func (b *bed) Deregister(t *testing.T, service, id string) {
	delete(b.urls[service], id)
	b.reload(t)
}

func (b *bed) reload(t *testing.T) {
	for _, r := range b.opened {
		r.Reload(load(t, b.dir, b.Registrations(t)))
	}
}

func (b *bed) Served(t *testing.T, service string) []string {
	served := maps.Clone(b.urls[service])
	for _, r := range b.opened {
		for _, in := range testbed.Must(r.Lookup(t.Context(), service)).Instances {
			if adaptertest.Routed(guard.Withhold)(in) {
				delete(served, in.ID)
			}
		}
	}
	return slices.Collect(maps.Keys(served))
}

func (b *bed) Writes(*testing.T) uint64 { return b.writes.Load() }

// counted is a registry whose writes the bed can count.
type counted struct {
	adapters.Registry
	adapters.Observer
	writes *atomic.Uint64
}

func (c counted) Run(ctx context.Context, o adapters.Observer) error {
	c.Observer = o
	return c.Registry.Run(ctx, c)
}

func (c counted) Wrote(n int, err error) {
	c.writes.Add(1)
	c.Observer.Wrote(n, err)
}
