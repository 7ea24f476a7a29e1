package consul

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

var serviceBlock = rig.Service("api*", `hold = "200ms"`, rig.FreeProbe("1s"))

// scene is a rig on Consul, with checks of what capsync stores there.
type scene struct {
	*rig.Rig
	// registered is what the owners have registered, once noted.
	registered string
}

// newScene has ACLs that deny by default.
func newScene(t *testing.T, mode rig.Kind, opts consulbed.Options) *scene {
	opts.ACL = true
	return sceneOn(t, mode, consulbed.Start(t, opts))
}

func sceneOn(t testing.TB, mode rig.Kind, a *consulbed.Agent) *scene {
	s := &scene{Rig: rig.OnConsul(t, mode, a)}
	s.Services = serviceBlock
	return s
}

func inBothModes(t *testing.T, opts consulbed.Options, test func(*scene)) {
	t.Parallel()
	for _, mode := range []rig.Kind{rig.Agent, rig.Catalog} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(newScene(t, mode, opts))
		})
	}
}

// guarding starts a daemon on a pair, and waits until it has decided for both.
func (s *scene) guarding() (*capsyncbed.Daemon, *rig.Pair) {
	s.Helper()
	p := s.AddPair("api")
	s.noteRegistrations()
	d := s.Start()
	s.awaitRight(p)
	return d, &p
}

// says is a check that an instance's stored check has this status, verdict and start of a directive.
func (s *scene) says(in rig.Instance, status string, verdict guard.Verdict, directive string) func() error {
	return func() error {
		checks, err := s.Consul.Checks(in.Name)
		if err != nil {
			return err
		}
		for _, c := range checks {
			if c.ServiceID != in.ID {
				continue
			}
			if c.Status != status || c.Notes != string(verdict) || c.Name != "capsync" || !strings.HasPrefix(c.Output, directive) {
				return fmt.Errorf("the check of %s is %s, %s: %s", in.ID, c.Status, c.Notes, c.Output)
			}
			return nil
		}
		return fmt.Errorf("%s has no check", in.ID)
	}
}

func (s *scene) verified(in rig.Instance) func() error {
	return s.says(in, api.HealthPassing, guard.CapacityVerified, "PROCEED")
}

func (s *scene) withheld(in rig.Instance) func() error {
	return s.says(in, api.HealthCritical, guard.InsufficientHeadroom, "THROTTLE")
}

func (s *scene) awaitRight(p rig.Pair) {
	s.Helper()
	testbed.Eventually(s, "the short instance is withheld", s.withheld(p.Short))
	testbed.Eventually(s, "the other is verified", s.verified(p.Fine))
	testbed.Eventually(s, "DNS has only that one", s.Consul.Serves(p.Fine.Name, p.Fine.Addr()))
}

// awaitHandedBack waits until the pair is routed by liveness alone.
func (s *scene) awaitHandedBack(p rig.Pair) {
	s.Helper()
	testbed.Eventually(s, "both are in DNS", s.Consul.Serves(p.Fine.Name, p.Short.Addr(), p.Fine.Addr()))
	s.Must(s.NoChecks(p.Fine.Name)())
}

func (s *scene) noteRegistrations() {
	s.Helper()
	var err error
	s.registered, err = s.Consul.Registrations()
	s.Must(err)
}

func (s *scene) awaitNothingLost() {
	s.Helper()
	testbed.Eventually(s, "the owners' registrations are as they were", func() error {
		now, err := s.Consul.Registrations()
		if err == nil && now != s.registered {
			err = fmt.Errorf("they went from\n%s\nto\n%s", s.registered, now)
		}
		return err
	})
}

// awaitRecovery shows that a daemon is right again after a fault, and still follows a change.
func (s *scene) awaitRecovery(d *capsyncbed.Daemon, p *rig.Pair) {
	s.Helper()
	s.awaitRight(*p)
	p.Swap()
	s.awaitRight(*p)
	testbed.Eventually(s, "capsync is ready", d.Ready)
	s.awaitNothingLost()
}

func (s *scene) awaitNotReady(d *capsyncbed.Daemon, text string) {
	s.Helper()
	d.AwaitNotReady(s, text)
	d.AwaitOutput(s, text)
}
