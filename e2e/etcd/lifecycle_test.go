package etcd_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func embedded(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newScene(t, etcdbed.Options{})
}

func TestAnInstanceThatReportsNothingIsLivenessOnly(t *testing.T) {
	s := embedded(t)
	s.Servers["c"] = limited.Start(t, limited.Config{NoFigures: true})
	s.register("c")
	s.Start()
	s.awaitVerdict("a", guard.CapacityVerified, guard.Advertise)
	if r := s.awaitVerdict("c", guard.LivenessOnly, guard.Advertise); !strings.HasPrefix(r.Directive, "WARN: Discovery only checked liveness for c.") {
		t.Errorf("the directive is %q", r.Directive)
	}
	s.Must(s.mirrors("a", "b", "c")())
}

func TestMovingHeadroomCostsNoRevision(t *testing.T) {
	s := embedded(t)
	d := capsyncbed.StartReady(s, strings.Replace(s.Config(), `"2s"`, `"500ms"`, 1))
	// On a stalled machine evidence goes stale, which is a change of verdict: so try until one spell is quiet.
	testbed.Eventually(s, "headroom has moved five times at one revision", func() error {
		s.Servers["a"].Refill()
		for id := range s.Servers {
			s.awaitVerdict(id, guard.CapacityVerified, guard.Advertise)
		}
		before := s.Etcd.Revision(s)
		for headroom := 99.0; headroom > 94; headroom-- {
			s.Servers["a"].SetHeadroom(headroom)
			testbed.Eventually(s, "the status shows the new headroom", func() error {
				in, err := d.Instance("a")
				if err == nil && (in.HeadroomPct == nil || *in.HeadroomPct > headroom+0.5 || *in.HeadroomPct < headroom-0.5) {
					err = fmt.Errorf("it is %+v", in)
				}
				return err
			})
		}
		if after := s.Etcd.Revision(s); after != before {
			return fmt.Errorf("the revision went from %d to %d", before, after)
		}
		return nil
	})
}

func TestSIGTERMHandsRoutingBack(t *testing.T) {
	s := embedded(t)
	s.keepsSource()
	if code := s.startWithholding().Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the exit status is %d", code)
	}
	s.requireHandedBack()
}

func TestCleanupHandsRoutingBackAfterAKillButNotBefore(t *testing.T) {
	s := embedded(t)
	s.keepsSource()
	d := s.startWithholding()
	if r := capsyncbed.Run(s, "cleanup", "--config", d.Config); !strings.Contains(r.Stdout+r.Stderr, "another capsync daemon") {
		t.Errorf("cleanup beside a running daemon gave %+v", r)
	}
	s.Must(s.mirrors("b", "c")())

	d.Stop(syscall.SIGKILL)
	if r := capsyncbed.Run(s, "cleanup", "--config", d.Config); r.Code != 0 {
		t.Errorf("cleanup gave %+v", r)
	}
	s.requireHandedBack()
}

func TestARestartWithSIGUSR2MakesNoBlip(t *testing.T) {
	s := embedded(t)
	first := s.startWithholding()
	noBlip := s.watchStaysOut("a")
	if code := first.Stop(syscall.SIGUSR2); code != 0 {
		t.Errorf("the exit status is %d", code)
	}
	second := s.Start()
	s.awaitJudged(second)
	noBlip()
	s.stillGuards(second)
}

func TestOverlappingPrefixesAreRefused(t *testing.T) {
	s := embedded(t)
	s.Settings = strings.Replace(rig.GRPCCatalog, rig.Mirror, rig.Source+"live/", 1)
	s.requireRefused("overlap")
}

func TestAnAdvertisePrefixWithForeignKeysIsRefused(t *testing.T) {
	s := embedded(t)
	s.Etcd.Put(s, rig.Mirror+"flags/dark-mode", "on")
	s.requireRefused(rig.Mirror + "flags/dark-mode")
}

func (s *scene) requireRefused(text string) {
	s.Helper()
	before := s.Etcd.Revision(s)
	d := capsyncbed.Start(s, s.Config())
	if got := d.Wait(testbed.Patience); got != 2 || !strings.Contains(d.Output(), text) {
		s.Errorf("the exit status is %d, want 2 and a message with %q", got, text)
	}
	if s.Etcd.Revision(s) != before {
		s.Errorf("something was written:\n%s", s.Etcd.Dump(s, "/"))
	}
}
