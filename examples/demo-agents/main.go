// Command demo-agents runs the same fleet of agents twice, side by side, on mock OpenAI
// deployments: once on the SDK's own retries, and once through the real capsync daemon.
//
//	make demo-agents
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, os.Stdout, 30*time.Second)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo-agents:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, duration time.Duration) error {
	fmt.Fprintf(out, "%d agents on OpenAI's SDK want %d%% of what three mock deployments allow (%d tokens a minute).\n",
		agents, offeredPct, tokensPerMinute)
	fmt.Fprintf(out, "Running them for %v, with and without capsync...\n\n", duration)
	var (
		runs    sync.WaitGroup
		results [2]result
		errs    [2]error
	)
	for i, guarded := range []bool{false, true} {
		runs.Go(func() { results[i], errs[i] = overload(ctx, guarded, duration) })
	}
	runs.Wait()
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\t429s\ttokens used\tinteractive calls failed\ttheir p95 delay")
	for i, name := range []string{"the SDK alone", "with capsync"} {
		r := results[i]
		fmt.Fprintf(table, "%s\t%d\t%.0f%%\t%d of %d\t%.2f s\n", name, r.refused, r.usedPct, r.failed, r.interactive, r.delayP95.Seconds())
	}
	fmt.Fprintln(table, "\nTo do this with your own URLs, see docs/agents.md.")
	return table.Flush()
}
