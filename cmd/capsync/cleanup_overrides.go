package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/text"
)

// catalogLag is how long Consul's catalog may still show the checks that an agent has just removed.
const catalogLag = 3 * time.Second

// purgeOverrides clears each override that has expired, or whose service no daemon guards any more.
// Routing is handed back by now, so what fails here is only a warning.
func purgeOverrides(cmd *cobra.Command, r adapters.Registry) {
	ctx, cancel := context.WithTimeout(cmd.Context(), cleanupTimeout)
	defer cancel()
	settled := time.Now().Add(catalogLag)
	overrides, err := r.ListOverrides(ctx)
	if err != nil {
		warnf(cmd, "%s: left the overrides: %v", r.Name(), err)
	}
	for _, o := range overrides {
		subject := strings.TrimSpace(o.Service + " " + o.Instance)
		err := checkUnused(ctx, r, o)
		for err != nil && time.Now().Before(settled) && pause.Sleep(ctx, memberPoll) {
			err = checkUnused(ctx, r, o)
		}
		if err == nil {
			err = r.ClearOverride(ctx, o.Service, o.Instance)
		}
		if err != nil {
			warnf(cmd, "%s: left an override, which `capsync override %s clear` removes: %v", r.Name(), subject, err)
			continue
		}
		fmt.Fprintln(cmd.OutOrStdout(), text.Clean(r.Name()+": cleared the override for "+subject))
	}
}

// checkUnused says why an override may still matter. Overrides are shared by the daemons of all nodes and catalogs.
func checkUnused(ctx context.Context, r adapters.Registry, o guard.Override) error {
	if time.Now().After(o.Until) {
		return nil
	}
	pool, err := r.Lookup(ctx, o.Service)
	switch {
	case err != nil:
		return err
	case len(pool.Instances) == 0:
		return errors.New("its service is not registered here, so it may be meant for another daemon")
	case slices.ContainsFunc(pool.Instances, func(in adapters.Instance) bool { return in.Record != nil }):
		return errors.New("another daemon still guards its service")
	}
	return nil
}
