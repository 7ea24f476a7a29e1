package main

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/supervise"
)

const (
	// restartGrace is how long a lost daemon's verdicts stand, for another to take its place.
	restartGrace = 15 * time.Second
	// behindRetry outlasts a restart of the agent, which keeps its checks.
	behindRetry = 10 * time.Minute
)

// leaveCleanupBehind starts the cleanup that follows a crash, where no unit would. An etcd mirror needs a daemon, and no cleanup helps it.
func (o runOptions) leaveCleanupBehind(cfg *config.Config, log hclog.Logger) (dismiss func()) {
	if o.dryRun || cfg.Consul == nil || cfg.Consul.OnDaemonLoss == guard.Withhold || supervise.UnderSystemd() {
		return func() {}
	}
	args := []string{"cleanup", "--if-lost", "--behind-daemon", "--retry", behindRetry.String()}
	if o.path != "" {
		args = append(args, "--config", o.path)
	}
	return supervise.LeaveBehind(log, args...)
}

// runBehind is that cleanup. Its config was read with the daemon's, so a broken edit can't block it.
func (o cleanupOptions) runBehind(ctx context.Context, cfg *config.Config, log hclog.Logger) error {
	if cfg.Consul == nil {
		return errors.New("the config has no use for Consul")
	}
	r, err := consul.New(*cfg.Consul, log)
	if err != nil {
		return err
	}
	supervise.AwaitLoss()
	log.Warn("the daemon is lost: routing goes back to plain liveness unless another takes its place", "within", restartGrace)
	grace, cancel := context.WithTimeout(ctx, restartGrace)
	defer cancel()
	// One that has been seen answers for the checks from then on, even if it stops and keeps them.
	for pause.Sleep(grace, memberPoll) {
		if r.Guarded(grace) {
			return nil
		}
	}
	switch err := o.clean(ctx, r); {
	case err == nil:
		log.Info("routing is back to plain liveness")
	case !errors.Is(err, adapters.ErrMembersRemain):
		log.Error("could not hand back routing: run `capsync cleanup`", "error", err)
		return exitError{code: exitFailed}
	}
	return nil
}
