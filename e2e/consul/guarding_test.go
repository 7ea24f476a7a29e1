package consul

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestEachVerdictReachesDNS(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		a := s.Add("api", "a", limited.Config{Host: "127.0.0.2"})
		b := s.Add("api", "b", limited.Config{Host: "127.0.0.3"})
		silent := s.Add("api", "silent", limited.Config{Host: "127.0.0.4", NoFigures: true})
		s.Start()
		testbed.Eventually(s, "a is verified", s.verified(a))
		testbed.Eventually(s, "b is verified", s.verified(b))
		testbed.Eventually(s, "one with no figures passes", s.says(silent, api.HealthPassing, guard.LivenessOnly, "WARN: Discovery only checked liveness for silent."))
		testbed.Eventually(s, "?passing has all three", s.Consul.Passes("api", a.Addr(), b.Addr(), silent.Addr()))

		a.SetHeadroom(2)
		testbed.Eventually(s, "a leaves at 2%", s.says(a, api.HealthCritical, guard.InsufficientHeadroom, "THROTTLE: 2.0% headroom"))
		testbed.Eventually(s, "the A records are the other two", func() error {
			if ips, err := s.Consul.LookupA("api"); !slices.Equal(ips, []string{b.Host, silent.Host}) {
				return fmt.Errorf("they are %v: %w", ips, err)
			}
			return nil
		})
		a.Refill()
		testbed.Eventually(s, "a returns", s.Consul.Serves("api", a.Addr(), b.Addr(), silent.Addr()))

		s.SetLive("b", false)
		testbed.Eventually(s, "b gets HALT", s.says(b, api.HealthCritical, guard.InsufficientHeadroom, "HALT: Resource b failed health check."))
		s.SetLive("b", true)
		testbed.Eventually(s, "HALT does not outlast its cause", s.verified(b))
	})
}

func TestNothingIsWrittenWhileOnlyHeadroomMoves(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		d, p := s.guarding()
		// A machine that stalls makes evidence stale, which is rightly written. One clean stretch is the proof.
		testbed.Eventually(s, "three readings pass without a write", func() error {
			before := testbed.Must(s.Consul.CatalogIndex())
			for range 3 {
				p.Fine.Spend(1)
				want := float64(p.Fine.Remaining()) / 10
				testbed.Eventually(s, "the API has the new headroom", func() error {
					in, err := d.Instance(p.Fine.ID)
					if err == nil && (in.HeadroomPct == nil || *in.HeadroomPct > want+0.05) {
						err = fmt.Errorf("it has %+v", in)
					}
					return err
				})
			}
			if after := testbed.Must(s.Consul.CatalogIndex()); after != before {
				return fmt.Errorf("the catalog's index went from %d to %d", before, after)
			}
			return nil
		})
	})
}

func TestStopping(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		d, p := s.guarding()
		if code := d.Stop(syscall.SIGUSR2); code != 0 {
			s.Errorf("SIGUSR2 gave exit status %d", code)
		}
		s.mustNotPass(*p)

		d = capsyncbed.Start(s, s.Config())
		testbed.Eventually(s, "the next daemon has adopted the verdict", func() error {
			s.mustNotPass(*p)
			if in, err := d.Instance(p.Short.ID); err != nil || in.HeadroomPct == nil {
				return fmt.Errorf("its record is %+v: %w", in, err)
			}
			return nil
		})
		if code := d.Stop(syscall.SIGTERM); code != 0 {
			s.Errorf("SIGTERM gave exit status %d", code)
		}
		s.awaitHandedBack(*p)
		s.awaitNothingLost()
	})
}

func TestCleanupAfterAKill(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	d, p := s.guarding()
	d.Kill()
	if result := capsyncbed.Run(t, "cleanup", "--config", d.Config); result.Code != 0 {
		t.Fatalf("cleanup gave %+v", result)
	}
	s.awaitHandedBack(*p)
	s.awaitNothingLost()
}

func TestWithholdOnDaemonLoss(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	s.Settings = `on_daemon_loss = "withhold"`
	d, p := s.guarding()
	// Beside it, a daemon that goes on running: its checks must outlive the TTL.
	alive := newScene(t, rig.Agent, consulbed.Options{})
	alive.Settings = s.Settings
	_, kept := alive.guarding()
	began := time.Now()

	d.Stop(syscall.SIGTERM)
	s.mustNotPass(*p)
	testbed.Eventually(t, "the checks expire", s.Consul.Serves("api"))
	testbed.Throughout(t, 16*time.Second-time.Since(began), "a running daemon renews its checks", func() error {
		if addrs, err := alive.Consul.LookupSRV("api"); !slices.Contains(addrs, kept.Fine.Addr()) {
			return fmt.Errorf("DNS has %v: %w", addrs, err)
		}
		return nil
	})

	s.Settings = ""
	s.Start()
	s.awaitRight(*p)
}

func TestRunWithNoFile(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	p, untagged := s.AddPair("api"), s.AddPair("web")
	for _, in := range []rig.Instance{p.Short, p.Fine} {
		in.Tags = []string{"capsync"}
		s.Register(in.Service)
	}
	cmd := exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--listen", testbed.FreeAddr())
	cmd.Env = append(os.Environ(), "CONSUL_HTTP_ADDR="+s.Consul.Addr, "CONSUL_HTTP_TOKEN_FILE="+s.TokenFile)
	testbed.Run(t, cmd)
	s.awaitRight(p)
	s.awaitHandedBack(untagged)
	if n := untagged.Short.Counts().Probes; n > 0 {
		t.Errorf("an untagged instance was probed %d times", n)
	}
}

func TestADryRunDecidesAndWritesNothing(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		p := s.AddPair("api")
		before := testbed.Must(s.Consul.CatalogIndex())
		d := s.Start("--dry-run")
		d.Await(s, p.Short.ID, "would be withheld", capsyncbed.WouldWithhold)
		keys, _, err := s.Consul.Client.KV().Keys("", "", nil)
		s.Must(err)
		d.Stop(syscall.SIGTERM)
		if after := testbed.Must(s.Consul.CatalogIndex()); after != before || len(keys) > 0 {
			s.Errorf("the catalog's index went from %d to %d, and the keys are %q", before, after, keys)
		}
	})
}

func TestOddRegistrations(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		var all []rig.Instance
		for _, id := range []string{"a//b/../c", "with space?#%", "サービス", "line\nbreak\x1b[2J"} {
			all = append(all, s.Add("api", id, limited.Config{}))
		}
		all = append(all, s.Add("api", "v6", limited.Config{Host: "::1"}))
		bare := s.Add("api", "on-the-node's-address", limited.Config{})
		bare.Service.Addr, bare.Meta = fmt.Sprint(":", bare.Port), map[string]string{"capsync-priority": "very high"}
		s.Register(bare.Service)
		all = append(all, bare)

		d := s.Start()
		for _, in := range all {
			testbed.Eventually(s, fmt.Sprintf("%q is verified", in.ID), s.verified(in))
		}
		for _, in := range all[:4] {
			in.SetHeadroom(2)
		}
		testbed.Eventually(s, "the short ones leave", s.Consul.Serves("api", all[4].Addr(), bare.Addr()))
		d.Stop(syscall.SIGTERM)
		if log := d.Output(); strings.Count(log, "very high") != 1 || strings.Contains(log, "\x1b") {
			s.Errorf("want one warning about the priority, and no escape, in:\n%q", log)
		}
		if checks, err := s.Consul.Checks("api"); err != nil || len(checks) > 0 {
			s.Errorf("the stop left the checks %v, %v", checks, err)
		}
	})
}
