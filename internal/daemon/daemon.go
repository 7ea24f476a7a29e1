// Package daemon runs the core: it feeds it the registries' views, probes, reports and requests, and carries out what it decides.
// One goroutine owns all of that state, and others reach it through call.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/lanes"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/timetable"
	"github.com/capsync/capsync/probe"
)

const (
	// sweepEvery is how often the loop looks for what is left over, or never came.
	sweepEvery = 2 * time.Second
	// maxCalls is how many calls share one turn of the loop.
	maxCalls = 64
)

// Options is what a daemon is made of.
type Options struct {
	Config     *config.Config
	Registries []adapters.Registry
	Logger     hclog.Logger
	// Meter may be nil.
	Meter Meter
	// DryRun decides and reports, and publishes nothing.
	DryRun bool
	// Peered makes it grant only between Lead and StepDown, and keep no counts in data_dir.
	Peered bool
}

// Daemon guards the instances of its registries.
type Daemon struct {
	log            hclog.Logger
	meter          Meter
	dryRun, peered bool
	registries     []*registry
	// borrow is nil without peers.
	borrow Borrow

	mail    pause.Signal
	calls   chan call
	results chan result
	stopped chan struct{}
	lookups singleflight.Group
	parsers probe.Group
	reports mailbox
	journal *journal.Journal

	// The loop sets these, and any goroutine reads them. term is nil unless it grants for its peers.
	config    atomic.Pointer[config.Config]
	store     atomic.Pointer[counts.Store]
	unstored  atomic.Pointer[error]
	term      atomic.Pointer[term]
	directory atomic.Pointer[func() directory]

	// The rest belongs to the loop.
	settings *settings
	core     *core.Core
	pools    map[*quota.Pool]*pool
	jobs     map[*quota.Account]*job
	lanes    lanes.Lanes[*job]
	waiters  map[*granting.Request]*waiter
	keeper   counts.Keeper
	// early holds the reports on an earlier daemon's grants that came before their service was read.
	early   []report.Report
	fetched fetched
}

// call is work for the loop. done is closed once the core has had its turn after it.
type call struct {
	do   func(now time.Time)
	done chan struct{}
}

// New makes a daemon. Nothing happens until Run.
func New(o Options) (*Daemon, error) {
	now := time.Now()
	d := &Daemon{
		log: o.Logger, meter: cmp.Or[Meter](o.Meter, noMeter{}), dryRun: o.DryRun, peered: o.Peered, core: core.New(now), journal: journal.New(now),
		mail: pause.NewSignal(), calls: make(chan call), results: make(chan result, lanes.MaxRunning), stopped: make(chan struct{}),
		pools: map[*quota.Pool]*pool{}, jobs: map[*quota.Account]*job{}, waiters: map[*granting.Request]*waiter{},
	}
	var err error
	if d.settings, err = newSettings(o.Config, &d.parsers); err != nil {
		return nil, err
	}
	for _, r := range o.Registries {
		d.registries = append(d.registries, d.newRegistry(r))
	}
	store, state, err := d.openCounts(o.Config)
	if err != nil {
		d.settings.close()
		return nil, err
	}
	d.keep(store, state, now)
	d.config.Store(o.Config)
	d.readdress()
	return d, nil
}

// Run guards until ctx ends, or a registry refuses its set-up. It leaves what
// it published in place, and the registries open.
func (d *Daemon) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, r := range d.registries {
		r.Select(d.settings.selector(r))
		g.Go(func() error { return r.Run(ctx, &r.inbox) })
	}
	g.Go(func() error {
		var workers sync.WaitGroup
		d.loop(ctx, &workers)
		now := time.Now()
		d.readReports(now)
		for _, p := range d.pools {
			d.dismiss(p, now)
		}
		d.answer(d.core.Granter.Tick(now).Answered, now)
		close(d.stopped)
		workers.Wait()
		d.settings.close()
		return d.closeCounts(time.Now())
	})
	return g.Wait()
}

func (d *Daemon) loop(ctx context.Context, workers *sync.WaitGroup) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	var armed time.Time
	var calls []call
	for {
		select {
		case <-ctx.Done():
		case <-timer.C:
			armed = time.Time{}
		case <-d.mail:
		case r := <-d.results:
			d.takeResults(ctx, r)
		case <-d.keeper.Finished():
			d.saved()
		case c := <-d.calls:
			calls = d.moreCalls(append(calls, c))
		case now := <-sweep.C:
			d.sweep(now)
		}
		if ctx.Err() != nil {
			return
		}
		// A call sees all that came before it.
		now := time.Now()
		d.readMail(now)
		wake := d.paceReports(now)
		d.tick(now)
		for _, c := range calls {
			c.do(now)
		}
		d.tick(now)
		for _, c := range calls {
			close(c.done)
		}
		calls = slices.Delete(calls, 0, len(calls))
		if d.core.Book.Unsaved() {
			d.covering()
		}
		d.keeper.Start(func() counts.State { return d.state(false, now) }, workers.Go)
		wake = timetable.Earliest(wake, d.lanes.Start(now, func(j *job, late time.Duration) { d.probe(ctx, j, late, workers, now) }))
		if wake = timetable.Earliest(wake, d.core.Due(now)); !wake.IsZero() && !wake.Equal(armed) {
			armed = wake
			timer.Reset(time.Until(wake))
		}
	}
}

func (d *Daemon) moreCalls(calls []call) []call {
	for len(calls) < maxCalls {
		select {
		case c := <-d.calls:
			calls = append(calls, c)
		default:
			return calls
		}
	}
	return calls
}

// tick carries out what the core has to do.
func (d *Daemon) tick(now time.Time) {
	work := d.core.Tick(now)
	for _, decision := range work.Decisions {
		p := d.pools[decision.Pool]
		for _, c := range decision.Changes {
			if !c.Observe {
				p.registry.Publish(c.Record)
			}
			in := p.instances[c.Record.Key()]
			if change, rerouted := in.Decided(c, p.Instance(in.Key), now); rerouted {
				d.meter.RoutingChanged(change)
			}
			in.sample(now) // it may be over before the next sweep
		}
	}
	for _, account := range work.Changed {
		d.planProbe(d.jobs[account], now)
	}
	for _, r := range work.Blocked {
		d.refresh(d.pools[r.Service().Pool], r, now)
	}
	d.answer(work.Answered, now)
}

// call runs f on the loop and waits for it.
func (d *Daemon) call(ctx context.Context, f func(now time.Time)) error {
	c := call{f, make(chan struct{})}
	select {
	case d.calls <- c:
	case <-ctx.Done():
		return ctx.Err()
	case <-d.stopped:
		return ErrStopped
	}
	select {
	case <-c.done:
		return nil
	case <-d.stopped:
		select {
		case <-c.done:
			return nil
		default:
			return ErrStopped
		}
	}
}

// Summary gives what the daemon has done since it started. It doesn't wait for the loop, and works after Run too.
func (d *Daemon) Summary() client.Summary { return d.journal.Summary(time.Now()) }

// Ping returns once the reconcile loop has gone round.
func (d *Daemon) Ping(ctx context.Context) error {
	return d.call(ctx, func(time.Time) {})
}

// Reload swaps in the service blocks of cfg. Evidence, routing and
// reservations carry over. If it fails, the old blocks stay.
func (d *Daemon) Reload(ctx context.Context, cfg *config.Config) error {
	next, err := newSettings(cfg, &d.parsers)
	if err != nil {
		return err
	}
	store, state, err := d.openCounts(cfg)
	if err != nil {
		next.close()
		return err
	}
	retired := next
	err = d.call(ctx, func(now time.Time) {
		retired, d.settings = d.settings, next
		d.keep(store, state, now)
		d.config.Store(cfg)
		for _, r := range d.registries {
			r.Select(next.selector(r))
			for _, p := range r.pools {
				d.sync(p, p.view, now)
			}
		}
		for _, w := range d.waiters {
			d.reconsider(w, now)
		}
	})
	if retired.close(); err != nil && store != nil {
		return errors.Join(err, store.Close())
	}
	return err
}

func (d *Daemon) sweep(now time.Time) {
	d.warnOfIdleBlocks()
	d.warnOfSpendLeftBehind(now)
	d.covering() // a save that failed is tried again
	for _, p := range d.pools {
		p.sample(now)
		if p.journal.Watch(now); d.abandoned(p, now) {
			d.drop(p, now)
		}
	}
}
