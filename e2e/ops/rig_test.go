package ops

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// pool is a service of two instances: <name>-1 with room, and <name>-2 at 2% headroom.
type pool struct {
	name         string
	roomy, short *limited.Server
}

func newPool(t testing.TB, name string) pool {
	p := pool{name: name, roomy: limited.Start(t, limited.Config{}), short: limited.Start(t, limited.Config{})}
	p.short.SetHeadroom(2)
	return p
}

func (p pool) services() []consulbed.Service {
	tags, meta := []string{"capsync"}, map[string]string{"capsync-path": limited.QuotaPath}
	return []consulbed.Service{
		{Name: p.name, ID: p.name + "-1", Addr: p.roomy.Addr(), Tags: tags, Meta: meta},
		{Name: p.name, ID: p.name + "-2", Addr: p.short.Addr(), Tags: tags, Meta: meta},
	}
}

// guarded and unguarded are checks of what Consul's DNS answers.
func (p pool) guarded(a *consulbed.Agent) func() error { return a.Serves(p.name, p.roomy.Addr()) }

func (p pool) unguarded(a *consulbed.Agent) func() error {
	return a.Serves(p.name, p.roomy.Addr(), p.short.Addr())
}

// startAgent gives a Consul agent that has these pools.
func startAgent(t testing.TB, pools ...pool) *consulbed.Agent {
	t.Helper()
	agent := consulbed.Start(t, consulbed.Options{})
	for _, p := range pools {
		if err := agent.Register(p.services()...); err != nil {
			t.Fatal(err)
		}
		testbed.Eventually(t, "both instances are in DNS", p.unguarded(agent))
	}
	return agent
}

func consulBlock(addr string, settings ...string) string {
	return fmt.Sprintf("consul {\naddress = %q\n%s\n}\n", addr, strings.Join(settings, "\n"))
}

// serviceBlock probes a free path, rarely enough that evidence stays fresh on a loaded machine.
func serviceBlock(name string, settings ...string) string {
	return fmt.Sprintf("service %q {\n%s\nprobe \"headers\" {\npath = %q\ninterval = \"2s\"\ntimeout = \"10s\"\nmax_quota_pct = 100\n}\n}\n",
		name, strings.Join(settings, "\n"), limited.QuotaPath)
}

// freeAddr is a loopback address on which nothing listens.
func freeAddr() string { return testbed.Addr(testbed.Must(testbed.FreePorts(1))[0]) }

func writeFile(t *testing.T, path, content string, mode os.FileMode) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func rewrite(t *testing.T, d *capsyncbed.Daemon, config string) {
	t.Helper()
	if err := d.WriteConfig(config); err != nil {
		t.Fatal(err)
	}
}

// start runs a program in an empty folder, with more environment, until the test ends.
func start(t *testing.T, env []string, argv ...string) *testbed.Process {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), env...)
	p, err := testbed.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() || strings.Contains(p.Output(), "WARNING: DATA RACE") {
			t.Errorf("output of %v:\n%s", argv, p.Output())
		}
	})
	return p
}

// succeed runs a program to its end and gives its output.
func succeed(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", argv, err, out)
	}
	return string(out)
}

// holds is nil when text has every part.
func holds(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("%q is not in:\n%s", part, text)
		}
	}
	return nil
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	if err := holds(text, parts...); err != nil {
		t.Error(err)
	}
}

func awaitLog(t *testing.T, p *testbed.Process, parts ...string) {
	t.Helper()
	testbed.Eventually(t, "the log has it", func() error { return holds(p.Output(), parts...) })
}

// wantRun runs a capsync command, and checks its exit status and what it says on either stream.
func wantRun(t testing.TB, args []string, code int, parts ...string) {
	t.Helper()
	got := capsyncbed.Run(t, args...)
	said := got.Stdout + got.Stderr
	if got.Code != code {
		t.Fatalf("capsync %v exited %d, not %d:\n%s", args, got.Code, code, said)
	}
	wantText(t, said, parts...)
}

func wantExit(t *testing.T, got, want int) {
	t.Helper()
	if got != want {
		t.Fatalf("exit status %d, want %d", got, want)
	}
}

// neverServed fails the test if the short instance is in DNS at any look before stop is called.
func (p pool) neverServed(t *testing.T, a *consulbed.Agent) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var looking sync.WaitGroup
	looking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			// A look-up that a loaded machine let time out shows nothing either way.
			if addrs, err := a.LookupSRV(p.name); err == nil && !slices.Equal(addrs, []string{p.roomy.Addr()}) {
				t.Errorf("DNS answered %v, not %s alone", addrs, p.roomy.Addr())
				return
			}
		}
	})
	stop = func() { cancel(); looking.Wait() }
	t.Cleanup(stop)
	return stop
}
