// Package supervise runs the daemon as a process. It turns signals into a
// reload or a stop, and tells systemd how the daemon is doing.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// releaseTimeout is well within the unit's TimeoutStopSec.
	releaseTimeout = 20 * time.Second
	// refusedTimeout is shorter, since a registry that refused to run may refuse every release too.
	refusedTimeout = 5 * time.Second
	releaseRetry   = 500 * time.Millisecond
)

// ErrRefused wraps the reason for which the daemon would not go on with its set-up.
var ErrRefused = errors.New("refusing to run")

// Daemon is what a Supervisor asks of a *daemon.Daemon.
type Daemon interface {
	Run(ctx context.Context) error
	Reload(ctx context.Context, cfg *config.Config) error
	Ready() error
	Ping(ctx context.Context) error
}

// Signals is the process's signals. Stops have a channel of their own, so that
// no flood of reloads can crowd one out.
type Signals struct{ stop, reload chan os.Signal }

// CatchSignals comes first in a run: until then, a reload would end the process.
func CatchSignals() Signals {
	s := Signals{stop: make(chan os.Signal, 1), reload: make(chan os.Signal, 1)}
	signal.Notify(s.stop, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR2)
	signal.Notify(s.reload, syscall.SIGHUP)
	// A log reader that has gone must not end the daemon with instances withheld.
	signal.Ignore(syscall.SIGPIPE)
	return s
}

// Supervisor holds the parts of a running process.
type Supervisor struct {
	Daemon     Daemon
	Registries []adapters.Registry
	// Servers run the API and the other listeners, each until its context ends.
	Servers []func(context.Context) error
	// Config is what the process started with, and Load reads its file again.
	Config *config.Config
	Load   func() (*config.Config, error)
	// Reloaded hears the result of each reload.
	Reloaded func(ok bool)
	Signals  Signals
	Log      hclog.Logger
}

// Run returns when a signal, ctx or a failure has stopped the daemon. Routing
// has then been handed back, unless the signal was SIGUSR2.
func (s *Supervisor) Run(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	group, running := errgroup.WithContext(running)
	group.Go(func() error {
		if err := s.Daemon.Run(running); err != nil {
			return fmt.Errorf("%w: %w", ErrRefused, err)
		}
		return nil
	})
	for _, serve := range s.Servers {
		group.Go(func() error { return serve(running) })
	}
	var helpers sync.WaitGroup
	helpers.Go(func() { s.report(running) })

	keep := s.awaitStop(running)
	stop()
	helpers.Wait()
	s.notify(sd.SdNotifyStopping, "STATUS=stopping")
	err := group.Wait()
	switch {
	case keep:
		s.Log.Info("stopped, keeping the verdicts for the next daemon")
		return err
	case !errors.Is(err, ErrRefused):
		return errors.Join(err, s.release(context.WithoutCancel(ctx), releaseTimeout))
	case len(s.Registries) == 1:
		// A registry refuses before it writes. Only others beside it can have something to undo.
		return err
	}
	return errors.Join(err, s.release(context.WithoutCancel(ctx), refusedTimeout))
}

// awaitStop serves reloads until it is time to stop, and says whether to keep the verdicts.
func (s *Supervisor) awaitStop(ctx context.Context) (keep bool) {
	for {
		select {
		case <-ctx.Done():
			return false
		case sig := <-s.Signals.stop:
			s.Log.Info("stopping", "signal", sig.String())
			return sig == syscall.SIGUSR2
		case <-s.Signals.reload:
			s.reload(ctx)
		}
	}
}

// release runs for all registries at once, so that one that is down doesn't use up the others' time.
func (s *Supervisor) release(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	errs := make([]error, len(s.Registries))
	var releases sync.WaitGroup
	for i, r := range s.Registries {
		releases.Go(func() {
			if err := s.keepReleasing(ctx, r); err != nil {
				errs[i] = fmt.Errorf("hand back routing in %s: %w: instances may stay withheld until `capsync cleanup` has run", r.Name(), err)
			}
		})
	}
	releases.Wait()
	err := errors.Join(errs...)
	if err == nil {
		s.Log.Info("stopped")
	}
	return err
}

// keepReleasing tries until ctx ends: a registry that is being restarted is back within seconds.
func (s *Supervisor) keepReleasing(ctx context.Context, r adapters.Registry) error {
	err := r.Release(ctx)
	if err != nil {
		s.Log.Warn("could not hand back routing yet, so trying again", "registry", r.Name(), "error", err)
	}
	for err != nil && pause.Sleep(ctx, releaseRetry) {
		// A try that was cut short says less about the cause than the one before it.
		if next := r.Release(ctx); next == nil || ctx.Err() == nil {
			err = next
		}
	}
	return err
}
