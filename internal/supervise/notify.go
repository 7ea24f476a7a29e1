package supervise

import (
	"context"
	"os"
	"strings"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/text"
)

const (
	// startGrace is how long a start waits for the registries. Past it the daemon
	// counts as started and keeps trying: their outage must not fail the unit.
	startGrace  = 3 * time.Second
	startPoll   = 25 * time.Millisecond
	reportEvery = time.Second
	// maxStatus keeps a status, with a registry's own words in it, within one datagram.
	maxStatus = 500
)

// notify does nothing unless systemd started the process.
func (s *Supervisor) notify(states ...string) {
	if _, err := sd.SdNotify(false, strings.Join(states, "\n")); err != nil {
		s.Log.Debug("could not notify systemd", "error", err)
	}
}

// report tells systemd that the daemon has started, and from then on how it is doing.
func (s *Supervisor) report(ctx context.Context) {
	if os.Getenv("NOTIFY_SOCKET") == "" || !s.awaitStart(ctx) {
		return
	}
	status := s.status()
	s.notify(sd.SdNotifyReady, status)

	watchdog, err := sd.SdWatchdogEnabled(false)
	if err != nil {
		s.Log.Warn("not feeding the watchdog", "error", err)
	}
	period := reportEvery
	if watchdog > 0 {
		period = min(period, watchdog/3)
	}
	for pause.Sleep(ctx, period) {
		// Only a reconcile loop that turns feeds the watchdog. While it is stuck, so is this.
		if watchdog > 0 && s.Daemon.Ping(ctx) == nil {
			s.notify(sd.SdNotifyWatchdog)
		}
		if now := s.status(); now != status && ctx.Err() == nil {
			status = now
			s.notify(status)
		}
	}
}

// awaitStart is false if the daemon stopped first.
func (s *Supervisor) awaitStart(ctx context.Context) bool {
	deadline := time.Now().Add(startGrace)
	for s.Daemon.Ping(ctx) != nil || s.Daemon.Ready() != nil && time.Now().Before(deadline) {
		if !pause.Sleep(ctx, startPoll) {
			return false
		}
	}
	return ctx.Err() == nil
}

func (s *Supervisor) status() string {
	if err := s.Daemon.Ready(); err != nil {
		problem := []rune(text.Clean(err.Error()))
		return "STATUS=not ready: " + string(problem[:min(len(problem), maxStatus)])
	}
	return "STATUS=ready"
}
