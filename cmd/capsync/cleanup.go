package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

const (
	cleanupTimeout = 2 * time.Minute
	// memberLapse is how long a killed daemon can still count as a member of a
	// Consul registry: twice its session's TTL, and a little more.
	memberLapse = 25 * time.Second
	memberPoll  = 500 * time.Millisecond
	retryEvery  = 5 * time.Second
)

type cleanupOptions struct {
	path                 string
	force, ifLost, purge bool
	behindDaemon         bool
	wait, retry          time.Duration
}

func newCleanupCommand() *cobra.Command {
	var o cleanupOptions
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "Hand routing back to plain liveness",
		Long: `Cleanup removes capsync's checks from Consul, and makes each etcd mirror equal its source.
A daemon does this itself when it stops, so cleanup is for one that was killed.

With no daemon, a mirror then stays frozen: point its clients at the source.

It changes nothing while a daemon remains. In catalog mode and on etcd, a killed daemon counts
until its session or lease lapses, so cleanup waits for that.`,
		Example: `  capsync cleanup
  sudo capsync cleanup --config /etc/capsync/capsync.hcl --force`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	addConfigFlag(cmd, &o.path)
	cmd.Flags().BoolVar(&o.force, "force", false, "clean up at once, even while another daemon is a member")
	cmd.Flags().DurationVar(&o.wait, "wait", memberLapse, "how long to wait for other members to lapse")
	cmd.Flags().BoolVar(&o.ifLost, "if-lost", false, `for supervisors: do nothing where a daemon is running, or on_daemon_loss is "withhold"`)
	cmd.Flags().BoolVar(&o.purge, "purge", false, "for removing capsync: also clear the overrides that no daemon is left to obey")
	cmd.Flags().DurationVar(&o.retry, "retry", 0, "how long to keep trying while a registry fails")
	cmd.Flags().BoolVar(&o.behindDaemon, "behind-daemon", false, "for run: first wait for the daemon to be lost")
	_ = cmd.Flags().MarkHidden("behind-daemon") // fails only for an unknown flag
	cmd.MarkFlagsMutuallyExclusive("force", "if-lost")
	return cmd
}

func (o cleanupOptions) run(cmd *cobra.Command) error {
	cfg, err := loadSharedConfig(o.path)
	if err != nil {
		return err
	}
	if cfg.Consul != nil {
		cfg.Consul.KeepHeartbeat = o.ifLost && !o.purge
	}
	if o.behindDaemon {
		return o.runBehind(cmd.Context(), cfg, daemonLog(cfg, cmd.ErrOrStderr()))
	}
	out := cmd.OutOrStdout()
	running := inUse(cfg.API.Listen)
	if o.ifLost && running {
		fmt.Fprintf(out, "a daemon is listening on %s: nothing to do\n", cfg.API.Listen)
		return nil
	}
	if o.ifLost && cfg.Consul != nil && cfg.Consul.OnDaemonLoss == guard.Withhold {
		fmt.Fprintln(out, `consul: left as it is, since on_daemon_loss is "withhold"`)
		cfg.Consul = nil
	}
	if running {
		warnf(cmd, "something listens on %s: if that is capsync, it will write its verdicts again, so stop it first", cfg.API.Listen)
		o.wait = 0
	}
	all, err := openRegistries(cfg, false, commandLog(cmd.ErrOrStderr()))
	if err != nil {
		return err
	}
	defer all.close()
	// A package's removal waits for this before it deletes the config.
	_, _ = sd.SdNotify(false, sd.SdNotifyReady) // nothing else depends on it

	errs := make([]error, len(all))
	var cleanups sync.WaitGroup
	for i, r := range all {
		cleanups.Go(func() { errs[i] = o.clean(cmd.Context(), r) })
	}
	cleanups.Wait()
	for i, r := range all {
		name := text.Clean(r.Name())
		switch err := errs[i]; {
		case err == nil:
			fmt.Fprintf(out, "%s: %s\n", name, text.Clean(leftBehind(r)))
			if o.purge {
				purgeOverrides(cmd, r)
			}
		case !errors.Is(err, adapters.ErrMembersRemain):
			errs[i] = fmt.Errorf("clean up %s: %w", name, err)
		case o.ifLost || o.purge:
			fmt.Fprintf(out, "%s: left to the daemons that remain\n", name)
			errs[i] = nil
		default:
			errs[i] = fmt.Errorf("left %s as it is: %w: stop it, or use --force", name, err)
		}
	}
	return errors.Join(errs...)
}

// leftBehind says what clients get from a registry that has been cleaned up.
func leftBehind(r adapters.Registry) string {
	if catalog, ok := r.(*etcd.Registry); ok {
		return catalog.AfterCleanup()
	}
	return "routing is back to plain liveness"
}

// clean tries again for as long as a member that blocks it may be a dead one, or the registry may come back.
func (o cleanupOptions) clean(ctx context.Context, r adapters.Registry) error {
	waitUntil, retryUntil := time.Now().Add(o.wait), time.Now().Add(o.retry)
	for {
		attempt, cancel := context.WithTimeout(ctx, cleanupTimeout)
		err := r.Cleanup(attempt, o.force)
		cancel()
		switch blocked := errors.Is(err, adapters.ErrMembersRemain); {
		case blocked && time.Now().Before(waitUntil) && !errors.Is(err, consul.ErrNodeTaken):
			time.Sleep(memberPoll)
		case !blocked && err != nil && time.Now().Before(retryUntil):
			time.Sleep(retryEvery)
			waitUntil = time.Now().Add(o.wait) // a registry that comes back gives every member its full time again
		default:
			return err
		}
	}
}

// inUse reports whether the address that this config's daemon binds is taken.
func inUse(address string) bool {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		_ = listener.Close() // nothing was accepted
	}
	return errors.Is(err, syscall.EADDRINUSE)
}
