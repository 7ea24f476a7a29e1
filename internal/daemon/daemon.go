// Package daemon is the reconcile loop: it takes pools from the registries,
// probes their instances, has the guard decide, and publishes the records.
// One goroutine owns all of that state: others read its snapshots, or reach it through call.
package daemon

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/probe"
)

// ErrStopped is the answer of a daemon whose Run has ended.
var ErrStopped = errors.New("the daemon is stopping")

// sweepEvery is how often the loop looks for what is left over, or never came.
const sweepEvery = 2 * time.Second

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
	log        hclog.Logger
	meter      Meter
	dryRun     bool
	peered     bool
	began      time.Time
	registries []*registry

	mail    chan struct{}
	calls   chan func(now time.Time)
	stopped chan struct{}
	lookups singleflight.Group
	shown   atomic.Pointer[snapshot]
	parsers probe.Group
	reports mailbox
	tallies tallies
	// counting is set once the counts have a store.
	counting atomic.Bool
	// unstored is why the counts could not be stored in data_dir, until they are.
	unstored atomic.Pointer[error]
	// term is nil unless it grants for its peers. Only the loop sets it.
	term atomic.Pointer[term]
	// borrow is nil without peers.
	borrow Borrow
	// config is that of settings, for any goroutine.
	config atomic.Pointer[config.Config]

	// The rest belongs to the loop.
	settings     *settings
	accounts     guard.Accounts
	pools        map[*guard.Pool]*pool
	decisions    timetable[*pool]
	probes       *scheduler
	reservations reservations
	// turns holds the pools whose waiting callers are to try again, and deadlines the callers.
	turns     timetable[*pool]
	deadlines timetable[*waiter]
	changes   changeLog
	unshown   unshown
	directory func() directory
	keeper    keeper
	fetched   fetched
}

// New makes a daemon. Nothing happens until Run.
func New(o Options) (*Daemon, error) {
	d := &Daemon{
		log: o.Logger, meter: o.Meter, dryRun: o.DryRun, peered: o.Peered, began: time.Now().Truncate(time.Millisecond), probes: newScheduler(), pools: map[*guard.Pool]*pool{},
		mail: make(chan struct{}, 1), calls: make(chan func(time.Time)), stopped: make(chan struct{}),
		tallies: tallies{since: time.Now(), byService: map[string]*tally{}},
	}
	var err error
	if d.settings, err = newSettings(o.Config, &d.parsers); err != nil {
		return nil, err
	}
	if d.meter == nil {
		d.meter = noMeter{}
	}
	for _, r := range o.Registries {
		d.registries = append(d.registries, d.newRegistry(r))
	}
	store, err := d.openCounts(o.Config)
	if err != nil {
		d.settings.close()
		return nil, err
	}
	d.keep(store)
	d.config.Store(o.Config)
	d.shown.Store(d.snapshot())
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
		for _, p := range d.pools {
			if d.peered {
				d.sendOn(p, time.Now())
			}
			d.dismiss(p, time.Now())
		}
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
	for {
		var call func(time.Time)
		select {
		case <-ctx.Done():
		case <-timer.C:
			armed = time.Time{}
		case <-d.mail:
			d.readMail(time.Now())
		case r := <-d.probes.results:
			d.takeResults(ctx, r)
		case <-d.keeper.finished():
			d.saved()
		case call = <-d.calls:
			d.readMail(time.Now()) // a call sees all that was reported before it
		case now := <-sweep.C:
			d.sweep(now)
		}
		if ctx.Err() != nil {
			return
		}
		now := time.Now()
		wake := d.readReports(now)
		d.expire(now)
		d.decideDue(now)
		if call != nil {
			call(now)
		}
		d.serveWaiters(now)
		d.startSave(now, workers)
		for _, next := range []time.Time{
			d.probes.start(ctx, now, workers, d.asked, d.reader), d.show(now),
			d.decisions.next(), d.reservations.expiries.next(), d.turns.next(), d.deadlines.next(),
		} {
			wake = earliest(wake, next)
		}
		if !wake.IsZero() && !wake.Equal(armed) {
			armed = wake
			timer.Reset(wake.Sub(now))
		}
	}
}

// call runs f on the loop and waits for it.
func (d *Daemon) call(ctx context.Context, f func(now time.Time)) error {
	done := make(chan struct{})
	select {
	case d.calls <- func(now time.Time) { f(now); close(done) }:
	case <-ctx.Done():
		return ctx.Err()
	case <-d.stopped:
		return ErrStopped
	}
	select {
	case <-done:
		return nil
	case <-d.stopped:
		return ErrStopped
	}
}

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
	store, err := d.openCounts(cfg)
	if err != nil {
		next.close()
		return err
	}
	retired := next
	err = d.call(ctx, func(now time.Time) {
		retired, d.settings, d.unshown.frame = d.settings, next, true
		d.keep(store)
		d.config.Store(cfg)
		for _, r := range d.registries {
			r.Select(next.selector(r))
			for _, p := range r.pools {
				d.sync(p, p.view, now)
				for _, e := range p.waiters.Entries() {
					d.reconsider(e.Value, now)
				}
			}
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
	if d.term.Load() != nil {
		d.accounts.Trim(now)
	}
	d.keeper.covering(&d.accounts) // a save that failed is tried again
	for _, p := range d.pools {
		if p.shownQueue.Load() != nil {
			p.showQueue(now)
		}
		if d.watchTraffic(p, now); p.abandoned(now) {
			d.drop(p, now)
		}
	}
}
