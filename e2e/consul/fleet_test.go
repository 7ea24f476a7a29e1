package consul

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// mustNotPass fails the test if a short instance's check is passing, or gone.
func (s *scene) mustNotPass(pairs ...rig.Pair) {
	s.Helper()
	for _, p := range pairs {
		checks, err := s.Consul.Checks(p.Short.Name)
		s.Must(err)
		if len(checks) != 2 {
			s.Fatalf("%s has the checks %v, want two", p.Short.Name, checks)
		}
		for _, c := range checks {
			if c.ServiceID == p.Short.ID && c.Status == "passing" {
				s.Fatalf("%s is passing: %s", c.CheckID, c.Output)
			}
		}
	}
}

// awaitShares waits until these daemons, and no others, have shared out the
// pairs, and each probes just its own. It gives the owner of each service.
func (s *scene) awaitShares(pairs []rig.Pair, daemons ...*capsyncbed.Daemon) map[string]*capsyncbed.Daemon {
	s.Helper()
	owners := map[string]*capsyncbed.Daemon{}
	testbed.Eventually(s, "the services are shared out", func() error {
		s.mustNotPass(pairs...)
		for _, d := range daemons {
			status, err := d.Status()
			if err != nil {
				return err
			}
			r := status.Registries[0]
			probed := map[string]bool{}
			for _, in := range status.Instances {
				probed[in.Service] = true
			}
			for _, p := range pairs {
				service := p.Short.Name
				owner := cluster.Owner(service, r.Members)
				if !r.Ready || len(r.Members) != len(daemons) || r.Owners[service] != owner || probed[service] != (owner == r.Member) {
					return fmt.Errorf("a daemon probes %v, with the status %+v", probed, r)
				}
				if probed[service] {
					owners[service] = d
				}
			}
		}
		return nil
	})
	return owners
}

// twoDaemons gives the owner of a pair and the other daemon.
func (s *scene) twoDaemons() (owner, other *capsyncbed.Daemon, p *rig.Pair) {
	s.Helper()
	owner, p = s.guarding()
	if other = s.Start(); s.awaitShares([]rig.Pair{*p}, owner, other)["api"] != owner {
		owner, other = other, owner
	}
	return owner, other, p
}

func TestAKilledOwnerIsReplaced(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Catalog, consulbed.Options{})
	owner, other, p := s.twoDaemons()
	// Consul ends a session after twice its TTL, which is what bounds the take-over.
	sessions, _, err := s.Consul.Client.Session().List(nil)
	s.Must(err)
	for _, session := range sessions {
		if ttl, _ := time.ParseDuration(session.TTL); ttl <= 0 || 2*ttl+session.LockDelay > 25*time.Second {
			t.Errorf("with the session %+v, a take-over can take 30 s", *session)
		}
	}
	owner.Kill()
	killed := time.Now()
	s.awaitShares([]rig.Pair{*p}, other)
	t.Logf("taken over after %.1f s", time.Since(killed).Seconds())
	s.awaitRecovery(other, p)
}

func TestAFrozenOwnerWritesNothingStale(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Catalog, consulbed.Options{})
	frozen, other, p := s.twoDaemons()
	frozen.Signal(syscall.SIGSTOP)
	s.awaitShares([]rig.Pair{*p}, other)
	p.Swap()
	s.awaitRight(*p)

	// It wakes believing that the instance now short is verified, and that the other is to be withheld.
	frozen.Signal(syscall.SIGCONT)
	testbed.Throughout(t, 2*time.Second, "the new verdicts stand", func() error {
		s.mustNotPass(*p)
		if s.withheld(p.Fine)() == nil {
			return errors.New("the instance that has recovered is withheld again")
		}
		return nil
	})
	s.awaitRecovery(s.awaitShares([]rig.Pair{*p}, frozen, other)["api"], p)
}

func TestJoinLeaveAndCleanup(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Catalog, consulbed.Options{})
	var pairs []rig.Pair
	for i := range 12 {
		pairs = append(pairs, s.AddPair(fmt.Sprint("api-", i)))
	}
	s.noteRegistrations()
	first := s.Start()
	for _, p := range pairs {
		s.awaitRight(p)
	}
	second := s.Start()
	before := s.awaitShares(pairs, first, second)
	third := s.Start()
	for service, owner := range s.awaitShares(pairs, first, second, third) {
		if owner != third && owner != before[service] {
			t.Errorf("a join moved %s between the daemons that were there", service)
		}
	}
	registry := testbed.Must(third.Status()).Registries[0]
	if table := capsyncbed.Run(t, "status", "--config", third.Config).Stdout; !strings.Contains(table, registry.Owners["api-0"]) {
		t.Errorf("status does not show the owner %s:\n%s", registry.Owners["api-0"], table)
	}

	third.Stop(syscall.SIGTERM)
	if after := s.awaitShares(pairs, first, second); !maps.Equal(after, before) {
		t.Error("a leave moved more than the share of the daemon that left")
	}
	if result := capsyncbed.Run(t, "cleanup", "--config", third.Config, "--wait", "0s"); result.Code != 1 || !strings.Contains(result.Stderr, "--force") {
		t.Errorf("cleanup beside running daemons gave %+v", result)
	}
	s.mustNotPass(pairs...)

	first.Kill()
	second.Kill()
	if result := capsyncbed.Run(t, "cleanup", "--config", third.Config, "--force"); result.Code != 0 {
		t.Errorf("cleanup --force gave %+v", result)
	}
	for _, p := range pairs {
		s.awaitHandedBack(p)
	}
	s.awaitNothingLost()
}

func TestAServiceGoesOnlyToADaemonWithABlockForIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Catalog, consulbed.Options{})
	var apis, webs []rig.Pair
	for i := range 6 {
		apis, webs = append(apis, s.AddPair(fmt.Sprint("api-", i))), append(webs, s.AddPair(fmt.Sprint("web-", i)))
	}
	apiConfig := s.Config()
	webConfig := strings.Replace(apiConfig, `"api*"`, `"web*"`, 1)
	first, second := s.Start(), capsyncbed.StartReady(t, webConfig)
	for _, p := range slices.Concat(apis, webs) {
		s.awaitRight(p)
	}

	// Two reloads swap the blocks. Between them, no daemon has one for api.
	s.Must(first.WriteConfig(webConfig))
	first.Signal(syscall.SIGHUP)
	for _, p := range apis {
		testbed.Eventually(t, "a service that nobody guards is handed back", s.Unguarded(p))
	}
	s.Must(second.WriteConfig(apiConfig))
	second.Signal(syscall.SIGHUP)
	for _, p := range slices.Concat(apis, webs) {
		s.awaitRight(p)
	}
}
