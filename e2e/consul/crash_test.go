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
		s.must(d.WriteConfig("a broken edit"))
		left := d.Crash(s)
		s.deregister(p.fine.ID)
		testbed.Eventually(s, "the withheld instance is back", s.consul.Serves("api", p.short.addr()))
		s.awaitEnd(left)
	})
}

func TestTheCleanupOutwaitsAnAgentThatIsDownToo(t *testing.T) {
	t.Parallel()
	s := newScene(t, agentMode, consulbed.Options{Persistent: true})
	d, p := s.guarding()
	s.consul.Kill()
	left := d.Crash(s)
	testbed.Throughout(t, pastRestartGrace, "the cleanup waits", func() error { return left[0].Signal(syscall.Signal(0)) })
	s.must(s.consul.Restart())
	s.awaitEnd(left)
	testbed.Eventually(t, "no check is left", func() error {
		checks, err := s.consul.Checks(p.short.Name)
		if len(checks) > 0 {
			return fmt.Errorf("the checks are %v", checks)
		}
		return err
	})
}

func TestADaemonThatTakesItsPlaceKeepsTheVerdicts(t *testing.T) {
	t.Parallel()
	s := newScene(t, agentMode, consulbed.Options{})
	d, p := s.guarding()
	left := d.Crash(s)
	next := s.start()
	s.awaitEnd(left)
	s.mustNotPass(*p)
	s.awaitRecovery(next, p)
}

func TestAnOrderlyExitDismissesTheCleanup(t *testing.T) {
	t.Parallel()
	s := newScene(t, agentMode, consulbed.Options{})
	p := s.addPair("api")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2} {
		d := s.start()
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
	s := newScene(t, agentMode, consulbed.Options{})
	dry := s.start("--dry-run")
	s.settings = `on_daemon_loss = "withhold"`
	withholding := s.start()
	for name, d := range map[string]*capsyncbed.Daemon{"a dry run": dry, "on_daemon_loss": withholding} {
		if n := len(d.Children()); n > 0 {
			t.Errorf("%s has %d processes behind it", name, n)
		}
		d.Kill()
	}

	cmd := exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--config", dry.Config)
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET="+t.TempDir()+"/notify", "SYSTEMD_EXEC_PID=")
	dry.Process = testbed.Must(testbed.Start(cmd))
	testbed.Eventually(t, "it is ready under systemd", dry.Ready)
	if n := len(dry.Children()); n > 0 {
		t.Errorf("under systemd it has %d processes behind it", n)
	}
}

func TestTheCleanupHoldsNoPipeOfTheDaemon(t *testing.T) {
	t.Parallel()
	left := newScene(t, agentMode, consulbed.Options{}).start().Crash(t)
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
	lost, stays := sceneOn(t, agentMode, agents[0]), sceneOn(t, agentMode, agents[1])
	p := pair{fine: lost.add("api", "api-1", limited.Config{}), short: stays.add("api", "api-2", limited.Config{})}
	p.short.SetHeadroom(8)
	d := lost.start()
	stays.start()
	stays.awaitRight(p)
	lost.awaitEnd(d.Crash(t))
	testbed.Eventually(t, "the lost daemon's check is gone", func() error {
		if checks, err := stays.consul.Checks("api"); len(checks) != 1 {
			return fmt.Errorf("the checks are %v: %w", checks, err)
		}
		return nil
	})
	both := stays.consul.Serves("api", p.fine.addr(), p.short.addr())
	testbed.Eventually(t, "the short instance is back", both)
	testbed.Throughout(t, severalProbes, "it stays", both)
}

func TestASecondDaemonOnAnAgentIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t, agentMode, consulbed.Options{})
	first, p := s.guarding()
	before := testbed.Must(s.consul.CatalogIndex())
	// It has no block for the service, so it would remove the first one's checks.
	second := capsyncbed.Start(t, strings.Replace(s.config(), `"api*"`, `"other"`, 1))
	if code := second.Wait(testbed.Patience); code != 2 || !strings.Contains(second.Output(), "on the same agent") {
		t.Errorf("the second daemon's exit status is %d", code)
	}
	if r := capsyncbed.Run(t, "cleanup", "--config", second.Config); r.Code != 1 || !strings.Contains(r.Stderr, "--force") {
		t.Errorf("cleanup beside a running daemon gave %+v", r)
	}
	if after := testbed.Must(s.consul.CatalogIndex()); after != before {
		t.Errorf("the catalog's index went from %d to %d", before, after)
	}
	s.awaitRecovery(first, p)
}

func TestAnOverrideAfterACrashFails(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		s.issueToken(consulbed.Policy(s, "override"))
		d, p := s.guarding()
		override := func(words ...string) capsyncbed.Result {
			return capsyncbed.Run(s, append([]string{"override", "--config", d.Config, "api"}, words...)...)
		}
		if r := override(p.fine.ID, "withhold"); r.Code != 0 {
			s.Fatalf("with a daemon, override gave %+v", r)
		}
		d.Kill()
		if r := override(p.fine.ID, "clear"); r.Code != 1 || !strings.Contains(r.Stderr, "no effect") {
			s.Errorf("clear gave %+v", r)
		}
		if r := override(p.fine.ID, "advertise"); r.Code != 1 || !strings.Contains(r.Stderr, "capsync cleanup") {
			s.Errorf("advertise gave %+v", r)
		}
	})
}
