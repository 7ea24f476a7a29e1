package etcd_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

const (
	source  = "/services/"
	mirror  = "/available/"
	records = "/capsync/verdicts/"
	// quiet is how long a test watches for something that must not happen.
	quiet = 500 * time.Millisecond
)

func TestMain(m *testing.M) { etcdbed.RunTests(m) }

// bed is a cluster with one catalog. A test may change config and catalog before it opens a registry.
type bed struct {
	*etcdbed.Cluster
	config  etcd.Config
	catalog etcd.Catalog
	log     testbed.Buffer
}

func newBed(t testing.TB, format etcd.Format, options etcdbed.Options) *bed {
	t.Helper()
	c := etcdbed.Start(t, options)
	return &bed{
		Cluster: c,
		// The lease is long, so that a stalled machine doesn't make it lapse.
		config:  etcd.Config{Endpoints: c.Endpoints(), LeaseTTL: 15 * time.Second},
		catalog: etcd.Catalog{Format: format, Source: source, Advertise: mirror},
	}
}

func (b *bed) enableAuth(t *testing.T) {
	t.Helper()
	b.config.Username, b.config.Password = "capsync", "correct horse"
	b.AddCapsyncUser(t, b.config.Password, source, mirror)
	b.EnableAuth(t)
}

func (b *bed) open(t testing.TB) *etcd.Registry {
	t.Helper()
	r, err := etcd.New(b.config, b.catalog, hclog.New(&hclog.LoggerOptions{Output: &b.log, Level: hclog.Debug}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := r.Close(); err != nil || t.Failed() {
			t.Errorf("close: %v; the log:\n%s", err, b.log.String())
		}
	})
	return r
}

func (b *bed) start(t testing.TB) *adaptertest.Daemon {
	t.Helper()
	d := adaptertest.Start(t, b.open(t), adaptertest.GuardAll)
	d.AwaitReady(t)
	return d
}

func (b *bed) add(t *testing.T, ids ...string) {
	t.Helper()
	for _, id := range ids {
		b.Register(t, adaptertest.Registration{Service: "api", ID: id, Host: "127.0.0.1", Port: 8000})
	}
}

// startWithholding starts a daemon on api's instances a and b, with a withheld.
func (b *bed) startWithholding(t *testing.T) *adaptertest.Daemon {
	t.Helper()
	b.add(t, "a", "b")
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	return d
}

func (b *bed) mirrors(t *testing.T, ids ...string) func() error {
	return b.Holds(t, b.catalog.Advertise+"api/", ids...)
}

func (b *bed) awaitMirror(t *testing.T, ids ...string) {
	t.Helper()
	testbed.Eventually(t, "the mirror is right", b.mirrors(t, ids...))
}

// warnings counts the warnings that hold text.
func (b *bed) warnings(text string) (n int) {
	for line := range strings.Lines(b.log.String()) {
		if strings.Contains(line, "[WARN]") && strings.Contains(line, text) {
			n++
		}
	}
	return n
}

func (b *bed) Open(t *testing.T, dryRun bool) adapters.Registry {
	b.config.DryRun = dryRun
	return b.open(t)
}

func (b *bed) Register(t *testing.T, r adaptertest.Registration) {
	address := net.JoinHostPort(r.Host, strconv.Itoa(r.Port))
	meta := map[string]string{"tags": strings.Join(r.Tags, ",")}
	maps.Copy(meta, r.Meta)
	metadata := testbed.Must(json.Marshal(meta))
	b.Put(t, b.catalog.Source+r.Service+"/"+r.ID, map[etcd.Format]string{
		etcd.GRPC:   fmt.Sprintf(`{"Op":0,"Addr":%q,"Metadata":%s}`, address, metadata),
		etcd.SkyDNS: fmt.Sprintf(`{"host":%q,"port":%d}`, r.Host, r.Port),
		etcd.Plain:  address,
		etcd.Kratos: fmt.Sprintf(`{"id":%q,"name":%q,"metadata":%s,"endpoints":["grpc://%s"]}`, r.ID, r.Service, metadata, address),
	}[b.catalog.Format])
}

func (b *bed) Deregister(t *testing.T, service, id string) { b.Delete(t, source+service+"/"+id) }

func (b *bed) Served(t *testing.T, service string) []string {
	return slices.Collect(maps.Keys(b.Values(t, mirror+service+"/")))
}

func (b *bed) Writes(t *testing.T) uint64 { return uint64(b.Revision(t)) }

func (b *bed) Registrations(t *testing.T) string { return b.Dump(t, source) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
