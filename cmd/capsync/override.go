package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/internal/override"
	"github.com/capsync/capsync/internal/text"
)

type overrideOptions struct {
	path     string
	reason   string
	duration time.Duration
	force    bool
}

func newOverrideCommand() *cobra.Command {
	var o overrideOptions
	cmd := &cobra.Command{
		Use:   "override SERVICE [ID] advertise|withhold|clear",
		Short: "Set routing by hand, for a while",
		Long: `Override sets the routing of one instance, or of a whole service, whatever the probes say.
It is stored in the registry, so every daemon obeys it until it expires or is cleared. That of an
endpoint is stored in the config's data_dir, unless the config has peers.

ID is an instance's id, on every node that has it, or NODE/ID. The narrowest override wins, and
clear removes only the one with the same SERVICE and ID. An override can empty a service.

Only a daemon acts on it, so the command waits for that, and fails if no instance shows the change.`,
		Example: `  capsync override api api-2 withhold --for 30m --reason "disk swap"
  capsync override api advertise --for 1h --config /etc/capsync/capsync.hcl
  capsync override api api-2 clear`,
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: completeOverride,
		RunE:              o.run,
	}
	addConfigFlag(cmd, &o.path)
	cmd.Flags().DurationVar(&o.duration, "for", time.Hour, "how long the override lasts")
	cmd.Flags().StringVar(&o.reason, "reason", "", "why, for the log, status and the page, which also name who set it")
	cmd.Flags().BoolVar(&o.force, "force", false, "store it even if no such service or instance is registered, and wait for no daemon")
	return cmd
}

func completeOverride(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 1 || len(args) == 2 {
		return override.Actions(), cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func (o *overrideOptions) run(cmd *cobra.Command, args []string) error {
	want, err := override.Parse(args, o.duration, o.reason)
	if err != nil {
		return usageError(err)
	}
	cfg, err := loadSharedConfig(o.path)
	if err != nil {
		return err
	}
	all, err := openRegistries(cfg.For(want.Service), false, commandLog(cmd.ErrOrStderr()))
	if err != nil {
		return err
	}
	defer all.close()

	change := override.Change{
		Override: want,
		Force:    o.force,
		Done:     func(message string) { fmt.Fprintln(cmd.OutOrStdout(), text.Clean(message)) },
		Warn:     func(message string) { warnf(cmd, "%s", message) },
	}
	if cfg.Peers != nil && cfg.WithEndpoints(want.Service) != nil {
		servers, err := openServers(cfg, false, commandLog(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		defer servers.close()
		change.ForEndpoints = servers[0] // a config with peers has one
	}
	err = change.Apply(cmd.Context(), all)
	if _, ok := errors.AsType[override.NotRegisteredError](err); ok {
		return fmt.Errorf("%w\nNothing was stored: --force stores it all the same", err)
	}
	if err != nil && o.path == "" && !errors.Is(err, override.ErrNoEffect) {
		return fmt.Errorf("%w\nWithout --config, override talks to the local Consul agent", err)
	}
	return err
}
