package adaptertest

import (
	"errors"
	"fmt"
	"slices"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/testbed"
)

// This file has the cases for daemons that share out the services.

// awaitShares waits until each service is reported by its owner alone, and
// every daemon says so. It gives the owners, and calls meanwhile at each poll.
func (s scene) awaitShares(services []string, meanwhile func(), daemons ...*Daemon) map[string]*Daemon {
	s.Helper()
	owners := map[string]*Daemon{}
	testbed.Eventually(s, "the services are shared out", func() error {
		meanwhile()
		for _, d := range daemons {
			status := d.LastStatus()
			if !status.Ready || len(status.Members) != len(daemons) || !slices.Contains(status.Members, status.Member) {
				return fmt.Errorf("a daemon's status is %+v", status)
			}
			for _, service := range services {
				owner, reported := cluster.Owner(service, status.Members), len(d.Instances(service)) > 0
				if status.Owners[service] != owner || reported != (owner == status.Member) {
					return fmt.Errorf("%s belongs to %s, but reported is %v with the status %+v", service, owner, reported, status)
				}
				if reported {
					owners[service] = d
				}
			}
		}
		return nil
	})
	return owners
}

func joinAndLeave(s scene) {
	var services []string
	for i := range 12 {
		service := fmt.Sprint("s", i)
		services = append(services, service)
		s.register(service, service+"-out", service+"-in")
	}
	first := s.start(GuardAll)
	for _, service := range services {
		first.Route(s, service, service+"-out", guard.Withhold)
		s.awaitServed(service, service+"-in")
	}
	noBlip := func() {
		for _, service := range services {
			s.must(s.serves(service, service+"-in")())
		}
	}
	second := Start(s, s.open(false), GuardAll)
	owners := s.awaitShares(services, noBlip, first, second)
	for service, d := range owners {
		d.Await(s, service, service+"-out", func(in adapters.Instance) bool { return Routed(guard.Withhold)(in) && in.Record.Seq == 1 })
	}

	// A daemon that kept its share through the leave still holds its records,
	// and one that took a share over can write.
	first.Stop()
	s.must(first.Release(s.Context()))
	s.awaitShares(services, noBlip, second)
	noBlip()
	for _, service := range services {
		second.Await(s, service, service+"-out", Routed(guard.Withhold))
		second.Route(s, service, service+"-out", guard.Advertise)
		s.awaitServed(service, service+"-in", service+"-out")
	}
}

func onlyOwnerWrites(s scene) {
	s.register("api", "a", "b")
	owner, other := s.start(GuardAll), s.start(GuardAll)
	if s.awaitShares([]string{"api"}, func() {}, owner, other)["api"] != owner {
		owner, other = other, owner
	}
	record := owner.Route(s, "api", "a", guard.Withhold)
	s.awaitServed("api", "b")
	record.Routing, record.Seq = guard.Advertise, record.Seq+1
	other.Publish(record)
	s.staysServed("api", "b")

	owner.Stop()
	other.Await(s, "api", "a", Owned)
	s.staysServed("api", "b")
}

func lastCleansUp(s scene) {
	first := s.startWithholding()
	second := s.start(GuardAll)
	s.awaitShares([]string{"api"}, func() {}, first, second)
	if err := s.open(false).Cleanup(s.Context(), false); !errors.Is(err, adapters.ErrMembersRemain) {
		s.Fatalf("cleanup beside running daemons gave %v", err)
	}
	first.Stop()
	s.must(first.Release(s.Context()))
	s.staysServed("api", "b")
	s.must(s.open(false).Cleanup(s.Context(), true))
	second.Route(s, "api", "b", guard.Warn)

	second.Stop()
	s.must(second.Release(s.Context()))
	s.awaitServed("api", "a", "b")
	s.awaitNoRecords("api")
}
