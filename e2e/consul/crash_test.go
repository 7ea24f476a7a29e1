package consul

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	pastRestartGrace = 16 * time.Second
	severalProbes    = 3 * time.Second
)

// awaitEnd waits until the one process that a daemon left behind has ended. Nobody may be there to reap it.
func (s *scene) awaitEnd(left []*os.Process) {
	s.Helper()
	if len(left) != 1 {
		s.Fatalf("the daemon had %d processes behind it, want 1", len(left))
	}
	testbed.Eventually(s, "the waiting cleanup has ended", func() error {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", left[0].Pid)); err == nil && !strings.Contains(string(stat), ") Z ") {
			return fmt.Errorf("it is %s", stat)
		}
		return nil
	})
}

func TestACrashLeavesNoServiceEmpty(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		d, p := s.guarding()
		s.Must(d.WriteConfig("a broken edit"))
		left := d.Crash(s)
		s.Deregister(p.Fine.ID)
		testbed.Eventually(s, "the withheld instance is back", s.Consul.Serves("api", p.Short.Addr()))
		s.awaitEnd(left)
	})
}

func TestTheCleanupOutwaitsAnAgentThatIsDownToo(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{Persistent: true})
	d, p := s.guarding()
	s.Consul.Kill()
	left := d.Crash(s)
	testbed.Throughout(t, pastRestartGrace, "the cleanup waits", func() error { return left[0].Signal(syscall.Signal(0)) })
	s.Must(s.Consul.Restart())
	s.awaitEnd(left)
	testbed.Eventually(t, "no check is left", s.NoChecks(p.Short.Name))
}

func TestADaemonThatTakesItsPlaceKeepsTheVerdicts(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	d, p := s.guarding()
	left := d.Crash(s)
	next := s.Start()
	s.awaitEnd(left)
	s.mustNotPass(*p)
	s.awaitRecovery(next, p)
}

func TestAnOrderlyExitDismissesTheCleanup(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	p := s.AddPair("api")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2} {
		d := s.Start()
		s.awaitRight(p)
		left := d.Children()
		if code := d.Stop(signal); code != 0 || len(left) != 1 || !errors.Is(left[0].Signal(syscall.Signal(0)), os.ErrProcessDone) {
			t.Errorf("%v gave exit status %d, and of %d waiting processes one may be left", signal, code, len(left))
		}
	}
	s.mustNotPass(p)
}

func TestNoCleanupWaitsWhereNoneIsWanted(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	dry := s.Start("--dry-run")
	s.Settings = `on_daemon_loss = "withhold"`
	withholding := s.Start()
	for name, d := range map[string]*capsyncbed.Daemon{"a dry run": dry, "on_daemon_loss": withholding} {
		if n := len(d.Children()); n > 0 {
			t.Errorf("%s has %d processes behind it", name, n)
		}
		d.Kill()
	}

	cmd := exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--config", dry.Config)
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+t.TempDir()+"/notify", "SYSTEMD_EXEC_PID=")
	dry.Process = testbed.Run(t, cmd)
	testbed.Eventually(t, "it is ready under systemd", dry.Ready)
	if n := len(dry.Children()); n > 0 {
		t.Errorf("under systemd it has %d processes behind it", n)
	}
}

func TestTheCleanupHoldsNoPipeOfTheDaemon(t *testing.T) {
	t.Parallel()
	left := newScene(t, rig.Agent, consulbed.Options{}).Start().Crash(t)
	if len(left) != 1 {
		t.Fatalf("the daemon had %d processes behind it, want 1", len(left))
	}
	for _, fd := range []int{1, 2} {
		if file, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", left[0].Pid, fd)); file != os.DevNull {
			t.Errorf("its stream %d is %q, %v", fd, file, err)
		}
	}
}

// The lost daemon's instance is back to plain liveness, so nobody knows that it has room.
func TestACleanedUpNodeIsNotCountedOn(t *testing.T) {
	t.Parallel()
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{ACL: true})
	lost, stays := sceneOn(t, rig.Agent, agents[0]), sceneOn(t, rig.Agent, agents[1])
	p := rig.Pair{Fine: lost.Add("api", "api-1", limited.Config{}), Short: stays.Add("api", "api-2", limited.Config{})}
	p.Short.SetHeadroom(8)
	d := lost.Start()
	stays.Start()
	stays.awaitRight(p)
	lost.awaitEnd(d.Crash(t))
	testbed.Eventually(t, "the lost daemon's check is gone", func() error {
		if checks, err := stays.Consul.Checks("api"); len(checks) != 1 {
			return fmt.Errorf("the checks are %v: %w", checks, err)
		}
		return nil
	})
	both := stays.Consul.Serves("api", p.Fine.Addr(), p.Short.Addr())
	testbed.Eventually(t, "the short instance is back", both)
	testbed.Throughout(t, severalProbes, "it stays", both)
}

func TestASecondDaemonOnAnAgentIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, rig.Agent, consulbed.Options{})
	first, p := s.guarding()
	before := testbed.Must(s.Consul.CatalogIndex())
	// It has no block for the service, so it would remove the first one's checks.
	second := capsyncbed.Start(t, strings.Replace(s.Config(), `"api*"`, `"other"`, 1))
	if code := second.Wait(testbed.Patience); code != 2 || !strings.Contains(second.Output(), "on the same agent") {
		t.Errorf("the second daemon's exit status is %d", code)
	}
	if r := capsyncbed.Run(t, "cleanup", "--config", second.Config); r.Code != 1 || !strings.Contains(r.Stderr, "--force") {
		t.Errorf("cleanup beside a running daemon gave %+v", r)
	}
	if after := testbed.Must(s.Consul.CatalogIndex()); after != before {
		t.Errorf("the catalog's index went from %d to %d", before, after)
	}
	s.awaitRecovery(first, p)
}

func TestAnOverrideAfterACrashFails(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		s.IssueToken(consulbed.Policy(s, "override"))
		d, p := s.guarding()
		override := func(words ...string) capsyncbed.Result {
			return capsyncbed.Run(s, append([]string{"override", "--config", d.Config, "api"}, words...)...)
		}
		if r := override(p.Fine.ID, "withhold"); r.Code != 0 {
			s.Fatalf("with a daemon, override gave %+v", r)
		}
		d.Kill()
		if r := override(p.Fine.ID, "clear"); r.Code != 1 || !strings.Contains(r.Stderr, "no effect") {
			s.Errorf("clear gave %+v", r)
		}
		if r := override(p.Fine.ID, "advertise"); r.Code != 1 || !strings.Contains(r.Stderr, "capsync cleanup") {
			s.Errorf("advertise gave %+v", r)
		}
	})
}
