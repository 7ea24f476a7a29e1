package etcd_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// awaitOwner waits until the daemons agree that one of them owns api, and that one alone probes it.
func (s *scene) awaitOwner(daemons ...*capsyncbed.Daemon) (owner *capsyncbed.Daemon) {
	s.Helper()
	testbed.Eventually(s, "api has one owner", func() error {
		for _, d := range daemons {
			status, err := d.Status()
			if err != nil {
				return err
			}
			r := status.Registries[0]
			owns := r.Owners["api"] == r.Member
			if len(r.Members) != len(daemons) || r.Owners["api"] != cluster.Owner("api", r.Members) || owns != (len(status.Instances) > 0) {
				return fmt.Errorf("a status is %+v", status)
			}
			if owns {
				owner = d
			}
		}
		return nil
	})
	return owner
}

// startPair starts two daemons, and waits until a is withheld.
func (s *scene) startPair() (owner, other *capsyncbed.Daemon) {
	s.Helper()
	s.keepsSource()
	pair := []*capsyncbed.Daemon{s.startWithholding(), s.Start()}
	owner = s.awaitOwner(pair...)
	s.awaitJudged(owner)
	return owner, pair[1-slices.Index(pair, owner)]
}

func TestAKilledOwnerIsReplacedWithNoBlip(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		owner, other := s.startPair()
		noBlip := s.watchStaysOut("a")
		owner.Stop(syscall.SIGKILL)
		s.awaitOwner(other)
		s.awaitJudged(other)
		noBlip()
		s.stillGuards(other)
	})
}

func TestAFrozenOwnerWritesNothingStale(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		frozen, other := s.startPair()
		frozen.Signal(syscall.SIGSTOP)
		s.awaitOwner(other)
		s.stillGuards(other)

		// The frozen daemon still believes that a is short and b is not.
		since, noBlip := s.Etcd.Revision(s), s.watchStaysOut("b")
		frozen.Signal(syscall.SIGCONT)
		s.awaitOwner(frozen, other)
		testbed.Throughout(s, quiet, "the mirror stays right", s.mirrors("a", "c"))
		s.awaitVerdict("b", guard.InsufficientHeadroom, guard.Withhold)
		noBlip()
		if events := s.history(rig.Mirror+"api/a", since); len(events) > 0 {
			s.Errorf("a's mirror key was written: %v", events)
		}
	})
}

func TestAServiceGoesOnlyToADaemonWithABlockForIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, etcdbed.Options{})
	var guarded, others []rig.Pair
	for i := range 6 {
		guarded = append(guarded, s.AddPair(fmt.Sprint("api-", i)), s.AddPair(fmt.Sprint("web-", i)))
		others = append(others, s.AddPair(fmt.Sprint("other-", i)))
	}
	daemons := []*capsyncbed.Daemon{s.Start(), capsyncbed.StartReady(t, strings.Replace(s.Config(), `"api*"`, `"web*"`, 1))}
	for _, p := range guarded {
		testbed.Eventually(t, p.Fine.Name+" is guarded", s.Guarded(p))
	}
	for _, p := range others {
		testbed.Eventually(t, p.Fine.Name+" is mirrored whole", s.Unguarded(p))
	}
	for _, d := range daemons {
		testbed.Eventually(t, "both are ready", d.Ready)
	}
}
