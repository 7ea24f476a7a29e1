package etcd

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

const (
	// checkEvery is how often a quiet session makes sure that etcd is still there.
	checkEvery = 2 * time.Second
	// listEvery bounds how long an event that a watch lost without a sign can go unnoticed.
	listEvery = 5 * time.Minute
	// maxBurst is how many waiting responses and wake-ups are taken in before a step.
	maxBurst = 256
)

// Run implements adapters.Registry. It returns an error if the advertise prefix
// holds keys that capsync didn't write.
func (r *Registry) Run(ctx context.Context, o adapters.Observer) error {
	e := newEngine(r, o)
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer stop()
	// The records' leases are left to lapse, so that the next owner can adopt them.
	helpers.Go(func() { e.leases.keepAlive(ctx, func(time.Time, error) {}) })
	if !e.dryRun {
		helpers.Go(func() { e.share.Run(ctx) })
	}
	var backoff pause.Backoff
	for {
		err := e.session(ctx)
		switch {
		case errors.Is(err, errForeignKeys):
			return err
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, errListAgain) || e.steady:
			// A fault that the next session cures, such as an expired token, is no news.
			r.log.Debug("listing again", "cause", err)
		default:
			e.fail(err)
		}
		e.writable = e.writable && errors.Is(err, errListAgain)
		if e.steady {
			backoff.Reset()
		} else if !pause.Sleep(ctx, backoff.Next()) {
			return nil
		}
	}
}

// session lists the catalog, then follows it and keeps it right, until something fails.
func (e *engine) session(ctx context.Context) (err error) {
	e.steady, e.watches = false, watches{}
	if e.watches.listed, err = e.view.list(ctx, e.conn); err != nil {
		return err
	}
	if !e.accepted {
		if err := e.view.refuseForeign(); err != nil {
			return err
		}
		e.accepted = true
	}
	if !e.writable && !e.dryRun {
		if err := e.view.checkWritable(ctx, e.conn); err != nil {
			return err
		}
		e.writable = true
	}
	watching, abort := context.WithCancel(ctx)
	defer abort()
	if err := e.watches.start(watching, abort, e.conn, e.view.layout); err != nil {
		return err
	}
	e.view.dirtyAll()
	return e.follow(ctx)
}

func (e *engine) follow(ctx context.Context) error {
	checks := time.NewTicker(checkEvery)
	defer checks.Stop()
	started := time.Now()
	lastStep := started
	for {
		if !e.watches.behind() {
			if err := e.step(ctx); err != nil {
				return err
			}
			lastStep = time.Now()
		}
		due, err := e.wait(ctx, checks.C)
		if err != nil {
			return err
		}
		if !due {
			continue
		}
		if err := e.watches.check(ctx, e.conn, e.view.layout); err != nil {
			return err
		}
		e.steady = e.status.Ready
		switch {
		case e.watches.behind() && time.Since(lastStep) > callTimeout:
			return e.conn.explain(e.view.action("watch"), errors.New("a known change has not arrived"))
		case time.Since(started) > listEvery:
			return errListAgain
		}
	}
}

// wait takes in what happens until there is reason for a step, and then what
// else is already waiting. It reports whether a check is due.
func (e *engine) wait(ctx context.Context, checks <-chan time.Time) (due bool, err error) {
	all := &e.watches.all
	busy := len(e.view.dirty) > 0 && !e.watches.behind()
	for range maxBurst {
		if busy && len(all[0].events)+len(all[1].events)+len(all[2].events)+len(checks) == 0 {
			break
		}
		select {
		case resp, open := <-all[0].events:
			err = all[0].receive(e.view, resp, open)
		case resp, open := <-all[1].events:
			err = all[1].receive(e.view, resp, open)
		case resp, open := <-all[2].events:
			err = all[2].receive(e.view, resp, open)
		case <-e.inbox.wake:
		case <-e.retry:
			e.resume()
		case <-checks:
			due = true
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			return false, e.conn.explain(e.view.action("watch"), err)
		}
		busy = true
	}
	return due, nil
}
