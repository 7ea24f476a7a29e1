package main

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/supervise"
)

func addConfigFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVarP(path, "config", "c", "", "the config: a file in HCL or its JSON syntax, or a folder of them")
	_ = cmd.MarkFlagFilename("config", "hcl", "json") // fails only for an unknown flag
}

// loadConfig reads the file at path, or gives the defaults if path is empty.
func loadConfig(path string) (*config.Config, error) { return loadWith(config.Load, path) }

// loadSharedConfig is loadConfig for a command that has no use for the service blocks.
func loadSharedConfig(path string) (*config.Config, error) { return loadWith(config.LoadShared, path) }

func loadWith(load func(string) (*config.Config, error), path string) (*config.Config, error) {
	if path == "" {
		return config.Default(), nil
	}
	cfg, err := load(path)
	return cfg, usageError(err)
}

// withUnitEnvironment makes a command read the package's config as its daemon does.
func withUnitEnvironment(cmd *cobra.Command) *cobra.Command {
	cmd.Long += "\n\nWith a config in /etc/capsync, it also takes the daemon's variables from /etc/default/capsync."
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		unread := supervise.TakeUnitEnvironment(cmd.Context(), cmd.Flag("config").Value.String())
		if err := run(cmd, args); err != nil {
			return errors.Join(err, unread)
		}
		return nil
	}
	return cmd
}

// warnOfSecondConfig is for those who expect the files to be merged, as Consul's are.
func warnOfSecondConfig(cmd *cobra.Command) {
	if flag := cmd.Flags().Lookup("config"); flag != nil {
		flag.Value = configValue{Value: flag.Value, cmd: cmd}
	}
}

type configValue struct {
	pflag.Value
	cmd *cobra.Command
}

func (v configValue) Set(path string) error {
	if earlier := v.String(); earlier != "" && earlier != path {
		warnf(v.cmd, "--config is given more than once: %s is ignored, and only the last is read. To read several files, name their folder", earlier)
	}
	return v.Value.Set(path)
}
