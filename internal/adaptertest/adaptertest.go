// Package adaptertest is the contract suite that every adapters.Registry passes
// against a real server. An adapter's tests describe their server as a Bed and call Run.
package adaptertest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// Registration is an instance as its owner registers it.
type Registration struct {
	Service, ID string
	Host        string
	Port        int
	Tags        []string
	Meta        map[string]string
}

// Bed is one fresh server, as the owners and clients of its services use it.
type Bed interface {
	// Open makes one more daemon's registry. The suite closes it.
	Open(t *testing.T, dryRun bool) adapters.Registry
	// Register adds or replaces a live instance, and Deregister removes one.
	Register(t *testing.T, r Registration)
	Deregister(t *testing.T, service, id string)
	// Served is the id of each instance that clients are sent to, in any order.
	Served(t *testing.T, service string) []string
	// Writes is a number that changes with every write to services, records or the mirror.
	Writes(t *testing.T) uint64
	// Registrations describes all that the owners have registered, and nothing of capsync's.
	Registrations(t *testing.T) string
}

// CheckedBed is a Bed whose instances have health checks of their own.
type CheckedBed interface {
	Bed
	// SetLive makes the instance's own check pass or fail.
	SetLive(t *testing.T, service, id string, live bool)
}

// Traits says which parts of the contract apply.
type Traits struct {
	// Metadata is true if registrations carry tags and metadata.
	Metadata bool
	// Checks is true if the Bed is a CheckedBed.
	Checks bool
	// Shared is true if daemons share out the services.
	Shared bool
	// InMemory is true if only the daemon that published a record can see it.
	InMemory bool
}

// Run runs the suite, each case in parallel on a Bed of its own.
func Run(t *testing.T, traits Traits, newBed func(*testing.T) Bed) {
	for _, c := range []struct {
		name    string
		applies bool
		run     func(scene)
	}{
		{"follows registration and removal", true, followsRegistrations},
		{"routing reaches clients", true, routingReachesClients},
		{"the last of many records wins", true, lastRecordWins},
		{"odd ids and IPv6 work", true, oddIDs},
		{"nothing is written at rest", true, quietAtRest},
		{"a record is forgotten with its instance", true, forgetsRemoved},
		{"a restart adopts what was published", !traits.InMemory, restartAdopts},
		{"only guarded instances are written", true, writesOnlyGuarded},
		{"a new selector releases only what it drops", true, reselect},
		{"release hands routing back", true, releaseHandsBack},
		{"cleanup needs no run", !traits.InMemory, cleanupWithoutRun},
		{"lookup needs no run", !traits.InMemory, lookupWithoutRun},
		{"overrides reach a running daemon", true, overrides},
		{"a dry run writes nothing", true, dryRun},
		{"tags select and metadata is passed on", traits.Metadata, tagsAndMetadata},
		{"liveness leaves out capsync's check", traits.Checks, liveness},
		{"a join and a leave move only their share", traits.Shared, joinAndLeave},
		{"only the owner writes", traits.Shared, onlyOwnerWrites},
		{"the last to stop cleans up", traits.Shared, lastCleansUp},
	} {
		if c.applies {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				c.run(scene{t, newBed(t)})
			})
		}
	}
}

// quiet is how long a case watches for something that must not happen.
const quiet = 500 * time.Millisecond

// scene is one case on its bed.
type scene struct {
	*testing.T
	bed Bed
}

func (s scene) register(service string, ids ...string) {
	s.Helper()
	for i, id := range ids {
		s.bed.Register(s.T, Registration{Service: service, ID: id, Host: "127.0.0.1", Port: 8001 + i})
	}
}

func (s scene) open(dryRun bool) adapters.Registry {
	s.Helper()
	r := s.bed.Open(s.T, dryRun)
	s.Cleanup(func() { s.must(r.Close()) })
	return r
}

func (s scene) start(selector adapters.Selector) *Daemon {
	s.Helper()
	d := Start(s.T, s.open(false), selector)
	d.AwaitReady(s.T)
	return d
}

// startWithholding starts a daemon on api's instances a and b, with a withheld.
func (s scene) startWithholding() *Daemon {
	s.Helper()
	s.register("api", "a", "b")
	d := s.start(GuardAll)
	d.Route(s.T, "api", "b", guard.Advertise)
	d.Route(s.T, "api", "a", guard.Withhold)
	s.awaitServed("api", "b")
	return d
}

func (s scene) serves(service string, ids ...string) func() error {
	return func() error {
		got, want := slices.Sorted(slices.Values(s.bed.Served(s.T, service))), slices.Sorted(slices.Values(ids))
		if !slices.Equal(got, want) {
			return fmt.Errorf("clients of %s get %q, want %q", service, got, want)
		}
		return nil
	}
}

func (s scene) awaitServed(service string, ids ...string) {
	s.Helper()
	testbed.Eventually(s, "clients get the right instances", s.serves(service, ids...))
}

func (s scene) staysServed(service string, ids ...string) {
	s.Helper()
	testbed.Throughout(s, quiet, "routing stays as it is", s.serves(service, ids...))
}

// unwritten waits for earlier writes to land, and gives a check that there is none after them.
func (s scene) unwritten() func() error {
	s.Helper()
	last, since := s.bed.Writes(s.T), time.Now()
	testbed.Eventually(s, "the registry is at rest", func() error {
		if now := s.bed.Writes(s.T); now != last {
			last, since = now, time.Now()
		}
		if time.Since(since) < quiet {
			return fmt.Errorf("the count of writes has just become %d", last)
		}
		return nil
	})
	return func() error {
		if now := s.bed.Writes(s.T); now != last {
			return fmt.Errorf("the count of writes went from %d to %d", last, now)
		}
		return nil
	}
}

// awaitNoRecords waits until nothing of capsync's is stored for a service.
func (s scene) awaitNoRecords(service string) {
	s.Helper()
	r := s.open(false)
	testbed.Eventually(s, "the records are gone", func() error {
		pool, err := r.Lookup(s.Context(), service)
		for _, in := range pool.Instances {
			if in.Record != nil {
				return fmt.Errorf("%s has the record %+v", in.ID, *in.Record)
			}
		}
		return err
	})
}

func (s scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}
