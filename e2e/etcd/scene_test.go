// Package etcd_test runs the built capsync against real etcd servers, and
// reads the result as their clients do.
package etcd_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	records = "/capsync/verdicts/"

	// quiet is how long a test watches for something that must not happen.
	quiet = time.Second
)

// scene is a cluster where the instances a, b and c of the service api are registered for gRPC.
type scene struct{ *rig.Rig }

func newScene(t *testing.T, options etcdbed.Options) *scene {
	t.Helper()
	s := &scene{rig.OnEtcd(t, etcdbed.Start(t, options))}
	s.Services = "log_level = \"debug\"\n" + rig.Service("api*", `hold = "100ms"`, rig.FreeProbe("2s"))
	for _, id := range []string{"a", "b", "c"} {
		s.Add("api", id, limited.Config{})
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
	s.Register(consulbed.Service{Name: "api", ID: id, Addr: s.Servers[id].Addr()})
}

// startWithholding starts a daemon, and waits until it withholds a.
func (s *scene) startWithholding() *capsyncbed.Daemon {
	s.Helper()
	s.Servers["a"].SetHeadroom(2)
	d := s.Start()
	s.AwaitServing("api", "b", "c")
	return d
}

func (s *scene) mirrors(ids ...string) func() error { return s.Serves("api", ids...) }

func (s *scene) awaitVerdict(id string, verdict guard.Verdict, routing guard.Routing) (record guard.Record) {
	s.Helper()
	testbed.Eventually(s, "the record of "+id+" is right", func() (err error) {
		record, err = guard.ParseRecord([]byte(s.Etcd.Values(s, records)["api/"+id]))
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
	s.Servers["a"].Refill()
	s.Servers["b"].SetHeadroom(2)
	s.AwaitServing("api", "a", "c")
	s.awaitVerdict("a", guard.CapacityVerified, guard.Advertise)
	s.awaitVerdict("b", guard.InsufficientHeadroom, guard.Withhold)
	testbed.Eventually(s, "capsync is ready", d.Ready)
}

// keepsSource fails the test if the owners' keys differ at its end from what they are now.
func (s *scene) keepsSource() {
	before := s.Etcd.Dump(s, rig.Source)
	s.Cleanup(func() {
		if after := s.Etcd.Dump(s, rig.Source); after != before {
			s.Errorf("the owners' keys went from\n%sto\n%s", before, after)
		}
	})
}

// requireHandedBack requires a mirror equal to the rig.Source, and no record.
func (s *scene) requireHandedBack() {
	s.Helper()
	if got, want := s.Etcd.Values(s, rig.Mirror), s.Etcd.Values(s, rig.Source); !maps.Equal(got, want) {
		s.Errorf("the mirror is %v, want %v", got, want)
	}
	s.Must(s.Etcd.Holds(s, records)())
}
