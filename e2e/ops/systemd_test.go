package ops

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	sdunit "github.com/coreos/go-systemd/v22/unit"
	"golang.org/x/sys/unix"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	unitDir        = "../../packaging/systemd"
	packagedBinary = "/usr/bin/capsync"
	packagedConfig = "/etc/capsync/capsync.hcl"
	startedLink    = "/etc/capsync/.started"
)

// unit is a shipped unit file, with the paths of one test in place of the package's.
type unit struct {
	t    *testing.T
	text string
}

func readUnit(t *testing.T, name, config string) unit {
	t.Helper()
	text := testbed.ReadFile(filepath.Join(unitDir, name))
	return unit{t: t, text: strings.NewReplacer(packagedBinary, testbed.Must(capsyncbed.Binary()), packagedConfig, config, startedLink, config).Replace(text)}
}

func (u unit) value(directive string) string {
	u.t.Helper()
	for _, option := range testbed.Must(sdunit.DeserializeOptions(strings.NewReader(u.text))) {
		if option.Name == directive {
			return option.Value
		}
	}
	u.t.Fatalf("the unit has no %s", directive)
	return ""
}

func (u unit) command(directive string) []string {
	if script, ok := strings.CutPrefix(u.value(directive), "/bin/sh -c "); ok {
		return []string{"/bin/sh", "-c", strings.ReplaceAll(strings.Trim(script, "'"), "$$", "$")}
	}
	return strings.Fields(u.value(directive))
}

func (u unit) signal(directive string) syscall.Signal { return unix.SignalNum(u.value(directive)) }

func writeConfig(t *testing.T, config string) string {
	return testbed.WriteFile(t, filepath.Join(t.TempDir(), "capsync.hcl"), fmt.Sprintf("listen = %q\n%s", testbed.FreeAddr(), config), 0o600)
}

func TestSystemdAcceptsTheUnitsAndFindsThemHardened(t *testing.T) {
	t.Parallel()
	analyze, dir := testbed.Must(testbed.Tool("systemd-analyze")), t.TempDir()
	var paths []string
	for _, name := range []string{"capsync.service", "capsync-cleanup.service"} {
		u := readUnit(t, name, packagedConfig)
		if u.value("User") != "capsync" {
			t.Errorf("%s runs as %s", name, u.value("User"))
		}
		path := testbed.WriteFile(t, filepath.Join(dir, name), u.text, 0o644)
		paths = append(paths, path)
		// The threshold is in tenths.
		testbed.WantText(t, succeed(t, nil, analyze, "security", "--offline=true", "--threshold=20", path), "Overall exposure level")
	}
	// An unknown directive is only a warning, and the machine's own units may have some.
	if said := succeed(t, nil, append([]string{analyze, "verify", "--man=false"}, paths...)...); strings.Contains(said, "capsync") {
		t.Errorf("systemd-analyze verify: %s", said)
	}
}

// notifications listens as systemd does, and gives the environment that points a daemon there.
func notifications(t *testing.T) (env []string, heard *testbed.Buffer) {
	t.Helper()
	// The path of a socket must be shorter than t.TempDir's may be.
	dir := testbed.Must(os.MkdirTemp("", "notify"))
	socket := filepath.Join(dir, "socket")
	conn := testbed.Must(net.ListenPacket("unixgram", socket))
	t.Cleanup(func() { conn.Close(); os.RemoveAll(dir) })
	heard = &testbed.Buffer{}
	go func() {
		for message := make([]byte, 4096); ; {
			n, _, err := conn.ReadFrom(message)
			if err != nil {
				return
			}
			fmt.Fprintf(heard, "%s\n", message[:n])
		}
	}()
	return []string{"NOTIFY_SOCKET=" + socket, "WATCHDOG_USEC=600000"}, heard
}

func awaitInOrder(t *testing.T, heard *testbed.Buffer, messages ...string) {
	t.Helper()
	testbed.Eventually(t, "systemd has heard it", func() error {
		rest := heard.String()
		for _, message := range messages {
			var found bool
			if _, rest, found = strings.Cut(rest, message); !found {
				return fmt.Errorf("no %q at its place in:\n%s", message, heard)
			}
		}
		return nil
	})
}

func TestTheNotifyProtocol(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	config := writeConfig(t, r.Block())
	service := readUnit(t, "capsync.service", config)
	if service.value("Type") != "notify" || service.value("WatchdogSec") == "" {
		t.Fatal("the unit doesn't listen to the protocol")
	}
	env, heard := notifications(t)
	env = append(env, strings.Replace(service.value("Environment"), "/run/capsync", t.TempDir(), 1))
	p := start(t, env, service.command("ExecStart")...)
	awaitInOrder(t, heard, "READY=1", "STATUS=ready", "WATCHDOG=1", "WATCHDOG=1")

	// systemd gives a reload the environment file as it is now, which the daemon has not seen.
	env = append(env, fmt.Sprint("MAINPID=", p.Pid()), "NEW_TAG=blue")
	succeed(t, env, service.command("ExecReload")...)
	awaitInOrder(t, heard, "RELOADING=1", "READY=1", "WATCHDOG=1")
	testbed.WriteFile(t, config, `service "api" { tag = env("NEW_TAG") }`, 0o600)
	wantExit(t, start(t, env, service.command("ExecReload")...).Wait(testbed.Patience), 1)
	p.AwaitOutput(t, "NEW_TAG is not set")

	wantExit(t, p.Stop(service.signal("KillSignal")), 0)
	awaitInOrder(t, heard, "STOPPING=1")
}

func TestAnUnreachableRegistryDoesNotFailTheStart(t *testing.T) {
	t.Parallel()
	nowhere := testbed.FreeAddr()
	env, heard := notifications(t)
	start(t, env, readUnit(t, "capsync.service", writeConfig(t, rig.ConsulBlock(nowhere))).command("ExecStart")...)
	awaitInOrder(t, heard, "READY=1", "STATUS=not ready", nowhere, "WATCHDOG=1")
}

func TestARestartKeepsTheVerdictsAndAStopHandsBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	service := readUnit(t, "capsync.service", writeConfig(t, r.Block()+serviceBlock("api")))
	p := start(t, nil, service.command("ExecStart")...)
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))

	stop := neverServed(r, api)
	wantExit(t, p.Stop(service.signal("RestartKillSignal")), 0)
	probes := api.Short.Counts().Probes
	p = start(t, nil, service.command("ExecStart")...)
	testbed.Eventually(t, "the new daemon has decided for itself", func() error {
		if n := api.Short.Counts().Probes - probes; n < 2 {
			return fmt.Errorf("%d probes", n)
		}
		return nil
	})
	stop()

	wantExit(t, p.Stop(service.signal("KillSignal")), 0)
	testbed.Eventually(t, "routing is handed back", r.Unguarded(api))
}

func TestTheFailureUnitCleansUpUnlessToldToWithhold(t *testing.T) {
	t.Parallel()
	for _, onLoss := range []string{"advertise", "withhold"} {
		t.Run(onLoss, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, rig.Agent)
			api := addPair(r, "api")
			config := writeConfig(t, rig.ConsulBlock(r.Consul.Addr, fmt.Sprintf("on_daemon_loss = %q", onLoss))+serviceBlock("api"))
			service := readUnit(t, "capsync.service", config)
			p := start(t, nil, service.command("ExecStart")...)
			testbed.Eventually(t, "the short instance leaves", r.Guarded(api))
			p.Kill()

			succeed(t, nil, readUnit(t, service.value("OnFailure"), config).command("ExecStart")...)
			if onLoss == "withhold" {
				// The agent's own list, unlike the catalog, shows a removal at once.
				if checks := testbed.Must(r.Consul.Client.Agent().Checks()); checks["capsync:api-2"] == nil {
					t.Fatalf("the short instance's check is gone: %v", checks)
				}
				capsyncbed.Want(t, []string{"cleanup", "--config", config}, 0, "plain liveness")
			}
			testbed.Eventually(t, "routing is handed back", r.Unguarded(api))
		})
	}
}
