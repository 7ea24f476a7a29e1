package ops

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// addPair adds a pair, and waits until clients get both, so that one that leaves later is capsync's doing.
func addPair(r *rig.Rig, name string) rig.Pair {
	r.Helper()
	p := r.AddPair(name)
	testbed.Eventually(r, "clients get both instances", r.Unguarded(p))
	return p
}

func serviceBlock(name string, settings ...string) string {
	return rig.Service(name, append(settings, rig.FreeProbe("2s"))...)
}

// start runs a program in an empty folder, with more environment, until the test ends.
func start(t *testing.T, env []string, argv ...string) *testbed.Process {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), env...)
	return testbed.Run(t, cmd)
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

func wantExit(t *testing.T, got, want int) {
	t.Helper()
	if got != want {
		t.Fatalf("exit status %d, want %d", got, want)
	}
}

// neverServed fails the test if the short instance is in DNS at any look before stop is called.
func neverServed(r *rig.Rig, p rig.Pair) (stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var looking sync.WaitGroup
	looking.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			// A look-up that a loaded machine let time out shows nothing either way.
			if addrs, err := r.Consul.LookupSRV(p.Fine.Name); err == nil && !slices.Equal(addrs, []string{p.Fine.Addr()}) {
				r.Errorf("DNS answered %v, not %s alone", addrs, p.Fine.Addr())
				return
			}
		}
	})
	stop = func() { cancel(); looking.Wait() }
	r.Cleanup(stop)
	return stop
}
