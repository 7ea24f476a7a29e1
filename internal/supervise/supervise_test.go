package supervise

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
)

// steppedDaemon has a reconcile loop that turns only when the test lets it: a real one can't be made to stall.
type steppedDaemon struct {
	turns            chan struct{}
	refusal, problem error
}

func (d steppedDaemon) Run(ctx context.Context) error {
	if d.refusal == nil {
		<-ctx.Done()
	}
	return d.refusal
}

func (d steppedDaemon) Ping(ctx context.Context) error {
	select {
	case <-d.turns:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (steppedDaemon) Reload(context.Context, *config.Config) error { return nil }
func (d steppedDaemon) Ready() error                               { return d.problem }

type countingRegistry struct {
	adapters.Registry
	released *atomic.Int32
}

func (r countingRegistry) Release(ctx context.Context) error {
	r.released.Add(1)
	return ctx.Err()
}

func newSupervisor(d Daemon) *Supervisor {
	return &Supervisor{
		Daemon:  d,
		Servers: []func(context.Context) error{func(ctx context.Context) error { <-ctx.Done(); return nil }},
		Signals: Signals{stop: make(chan os.Signal, 1)},
		Log:     hclog.NewNullLogger(),
	}
}

func TestWhichEndingsHandRoutingBack(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		signal               os.Signal
		refusal, serveFails  error
		registries, released int32
		want                 error
	}{
		"a stop":                      {signal: syscall.SIGTERM, registries: 2, released: 2},
		"a restart":                   {signal: syscall.SIGUSR2, registries: 2},
		"the API fails":               {serveFails: broken, registries: 1, released: 1, want: broken},
		"the only registry refuses":   {refusal: broken, registries: 1, want: ErrRefused},
		"one registry of two refuses": {refusal: broken, registries: 2, released: 2, want: ErrRefused},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSupervisor(steppedDaemon{refusal: c.refusal})
			var released atomic.Int32
			for range c.registries {
				s.Registries = append(s.Registries, countingRegistry{released: &released})
			}
			if c.signal != nil {
				s.Signals.stop <- c.signal
			}
			if c.serveFails != nil {
				s.Servers = append(s.Servers, func(context.Context) error { return c.serveFails })
			}
			if err := s.Run(t.Context()); !errors.Is(err, c.want) || released.Load() != c.released {
				t.Errorf("got %v after %d releases, want %v after %d", err, released.Load(), c.want, c.released)
			}
		})
	}
}

// downRegistry refuses connections until a time.
type downRegistry struct {
	adapters.Registry
	until time.Time
}

func (downRegistry) Name() string { return "down" }

func (r downRegistry) Release(ctx context.Context) error {
	if ctx.Err() == nil && time.Now().Before(r.until) {
		return syscall.ECONNREFUSED
	}
	return ctx.Err()
}

func TestAStopWaitsForARegistryThatIsDown(t *testing.T) {
	for name, c := range map[string]struct {
		down, took time.Duration
		want       error
	}{
		"back in time": {down: 19 * time.Second, took: 19 * time.Second},
		"too late":     {down: time.Minute, took: 20 * time.Second, want: syscall.ECONNREFUSED},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				s := newSupervisor(steppedDaemon{})
				s.Registries = []adapters.Registry{downRegistry{until: start.Add(c.down)}}
				s.Signals.stop <- syscall.SIGTERM
				if err := s.Run(t.Context()); !errors.Is(err, c.want) || time.Since(start) != c.took {
					t.Errorf("got %v after %v, want %v after %v", err, time.Since(start), c.want, c.took)
				}
			})
		})
	}
}

func TestOnlyATurnOfTheLoopFeedsTheWatchdog(t *testing.T) {
	dir := testbed.Must(os.MkdirTemp("", "notify"))
	defer os.RemoveAll(dir)
	conn := testbed.Must(net.ListenPacket("unixgram", filepath.Join(dir, "socket")))
	defer conn.Close()
	t.Setenv("NOTIFY_SOCKET", conn.LocalAddr().String())
	t.Setenv("WATCHDOG_USEC", "3000")
	next := func(limit time.Duration) string {
		message := make([]byte, 4096)
		_ = conn.SetReadDeadline(time.Now().Add(limit))
		n, _, _ := conn.ReadFrom(message)
		return string(message[:max(0, n)])
	}

	d := steppedDaemon{turns: make(chan struct{})}
	s := newSupervisor(d)
	ended := make(chan error)
	go func() { ended <- s.Run(t.Context()) }()

	d.turns <- struct{}{}
	if got, want := next(testbed.Patience), "READY=1\nSTATUS=ready"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
	for range 3 {
		if got := next(50 * time.Millisecond); got != "" {
			t.Fatalf("got %q from a stalled loop", got)
		}
		d.turns <- struct{}{}
		if got := next(testbed.Patience); got != "WATCHDOG=1" {
			t.Fatalf("got %q after a turn", got)
		}
	}
	s.Signals.stop <- syscall.SIGTERM
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestARegistrysWordsStayOneShortStatus(t *testing.T) {
	s := newSupervisor(steppedDaemon{problem: errors.New("down\nWATCHDOG=1" + strings.Repeat("é", 5000))})
	if got := s.status(); strings.Contains(got, "\n") || len(got) > 4096 || !strings.HasPrefix(got, "STATUS=not ready: down") {
		t.Errorf("got %q", got)
	}
}
