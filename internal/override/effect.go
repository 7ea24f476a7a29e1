package override

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// obeyWithin is how long the first daemon has to obey, and othersWithin how much longer the rest have.
	obeyWithin, othersWithin = 8 * time.Second, 2 * time.Second
	effectPoll               = 100 * time.Millisecond
)

// ErrNoEffect says that no daemon has obeyed.
var ErrNoEffect = errors.New("the change is stored, but has had no effect")

// awaitEffect waits for the records of the pool, as it was before, to show the change.
// Only a daemon acts on an override, and no sign of life says as much as its answer.
func (c Change) awaitEffect(ctx context.Context, r adapters.Registry, before adapters.Pool) error {
	waiting := map[guard.Key]guard.Record{}
	for _, in := range before.Instances {
		was := recordOf(in)
		// A record that has lapsed with its daemon no longer says why it withholds.
		overridden := !was.OverrideUntil.IsZero() || was.Routing == guard.Withhold && was.Verdict == ""
		if targetOf(c.Override)(in) && in.Live && (c.Routing != "" || overridden) {
			waiting[in.Key] = was
		}
	}
	targets, deadline := len(waiting), time.Now().Add(obeyWithin)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for len(waiting) > 0 && time.Now().Before(deadline) && pause.Sleep(ctx, effectPoll) {
		pool, _ := r.Lookup(ctx, c.Service) // a read that fails shows no change
		for _, in := range pool.Instances {
			if was, ok := waiting[in.Key]; ok && c.shownBy(was, recordOf(in)) {
				delete(waiting, in.Key)
				deadline = time.Now().Add(othersWithin)
			}
		}
	}
	const causes = "no daemon is running for them, they are not guarded, or another override decides"
	switch len(waiting) {
	case 0:
	case targets:
		return fmt.Errorf("%w on its instances in %v: %s. Start the daemon, or run `capsync cleanup` to bring back what a dead one withheld", ErrNoEffect, obeyWithin, causes)
	default:
		c.Warn(fmt.Sprintf("it has had no effect on %d of %d instances: %s", len(waiting), targets, causes))
	}
	return nil
}

// shownBy tells an override in a record by its expiry.
func (c Change) shownBy(was, now guard.Record) bool {
	if c.Routing != "" {
		return now.OverrideUntil.Equal(c.Until)
	}
	// A record that only lapses has changed no routing.
	return now.Routing != was.Routing || now.Verdict != "" && (was.Verdict == "" || !now.OverrideUntil.Equal(was.OverrideUntil))
}

func recordOf(in adapters.Instance) guard.Record {
	if in.Record == nil {
		return guard.Record{Routing: guard.Advertise}
	}
	return *in.Record
}
