// Package etcd_test runs the built capsync against real etcd servers, and
// reads the result as their clients do.
package etcd_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

const (
	source  = "/services/"
	mirror  = "/available/"
	records = "/capsync/verdicts/"

	grpcCatalog = `catalog "grpc" {
  source    = "/services/"
  advertise = "/available/"
}`

	// quiet is how long a test watches for something that must not happen.
	quiet = time.Second
)

func TestMain(m *testing.M) { etcdbed.RunTests(m) }

// scene is a cluster where the instances a, b and c of the service api are registered for gRPC.
type scene struct {
	*testing.T
	etcd    *etcdbed.Cluster
	servers map[string]*limited.Server
	// endpoints is how capsync reaches etcd, and settings is the rest of its etcd block.
	endpoints []string
	settings  string
}

func newScene(t *testing.T, options etcdbed.Options) *scene {
	t.Helper()
	s := &scene{T: t, etcd: etcdbed.Start(t, options), servers: map[string]*limited.Server{}, settings: grpcCatalog}
	s.endpoints = s.etcd.Endpoints()
	for _, id := range []string{"a", "b", "c"} {
		s.servers[id] = limited.Start(t, limited.Config{})
		s.register(id)
	}
	return s
}

// onBothServers runs a test on the embedded etcd and on the etcd binary.
func onBothServers(t *testing.T, options etcdbed.Options, test func(*scene)) {
	t.Parallel()
	for name, binary := range map[string]bool{"embedded": false, "binary": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := options
			options.Binary = binary
			test(newScene(t, options))
		})
	}
}

func (s *scene) register(id string) {
	s.Helper()
	s.etcd.Put(s, source+"api/"+id, fmt.Sprintf(`{"Op":0,"Addr":%q,"Metadata":null}`, s.servers[id].Addr()))
}

// config probes a path that spends no quota, so a headroom stays where a test puts it.
// The interval is long enough that a stalled machine doesn't make evidence stale.
func (s *scene) config() string {
	return fmt.Sprintf(`log_level = "debug"
etcd {
  endpoints = ["%s"]
  %s
}
service "api*" {
  hold = "100ms"
  probe "headers" {
    path          = %q
    interval      = "2s"
    max_quota_pct = 100
  }
}
`, strings.Join(s.endpoints, `", "`), s.settings, limited.QuotaPath)
}

// startWithholding starts a daemon, and waits until it withholds a.
func (s *scene) startWithholding() *capsyncbed.Daemon {
	s.Helper()
	s.servers["a"].SetHeadroom(2)
	d := capsyncbed.StartReady(s, s.config())
	s.awaitMirror("b", "c")
	return d
}

func (s *scene) mirrors(ids ...string) func() error { return s.etcd.Holds(s, mirror+"api/", ids...) }

func (s *scene) awaitMirror(ids ...string) {
	s.Helper()
	testbed.Eventually(s, "the mirror is right", s.mirrors(ids...))
}

func (s *scene) awaitVerdict(id string, verdict guard.Verdict, routing guard.Routing) (record guard.Record) {
	s.Helper()
	testbed.Eventually(s, "the record of "+id+" is right", func() (err error) {
		record, err = guard.ParseRecord([]byte(s.etcd.Values(s, records)["api/"+id]))
		if err == nil && (record.Verdict != verdict || record.Routing != routing) {
			err = fmt.Errorf("it is %+v, want %s and %s", record, verdict, routing)
		}
		return err
	})
	return record
}

// stillGuards shows that a daemon that withheld a still acts on new readings.
func (s *scene) stillGuards(d *capsyncbed.Daemon) {
	s.Helper()
	s.servers["a"].Refill()
	s.servers["b"].SetHeadroom(2)
	s.awaitMirror("a", "c")
	s.awaitVerdict("a", guard.CapacityVerified, guard.Advertise)
	s.awaitVerdict("b", guard.InsufficientHeadroom, guard.Withhold)
	testbed.Eventually(s, "capsync is ready", d.Ready)
}

// keepsSource fails the test if the owners' keys differ at its end from what they are now.
func (s *scene) keepsSource() {
	before := s.etcd.Dump(s, source)
	s.Cleanup(func() {
		if after := s.etcd.Dump(s, source); after != before {
			s.Errorf("the owners' keys went from\n%sto\n%s", before, after)
		}
	})
}

// requireHandedBack requires a mirror equal to the source, and no record.
func (s *scene) requireHandedBack() {
	s.Helper()
	if got, want := s.etcd.Values(s, mirror), s.etcd.Values(s, source); !maps.Equal(got, want) {
		s.Errorf("the mirror is %v, want %v", got, want)
	}
	s.must(s.etcd.Holds(s, records)())
}

func (s *scene) awaitNotReady(d *capsyncbed.Daemon, text string) {
	s.Helper()
	testbed.Eventually(s, "/readyz fails and says "+text, func() error {
		if err := d.Ready(); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("it gives %w", err)
		}
		return nil
	})
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}
