package cluster

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsync/capsync/internal/pause"
)

// closeGrace is how long a daemon that leaves tries to end its session.
const closeGrace = 3 * time.Second

// presence keeps a daemon listed in a store: a daemon is alive for as long as a key of its session stands.
type presence struct {
	store Store
	// trustFor is how long after a renewal the daemon acts as if its session stands.
	trustFor time.Duration
	// changed is called, by any goroutine, when a session's trust or the fault of its renewals has changed.
	changed func()
	// wake asks for another step.
	wake pause.Signal

	// life is nil while there is no session, and unended is one that was left but could not be ended.
	life       *life
	unended    Session
	renewFault atomic.Pointer[error]
}

// life is one session, and what this daemon knows of it.
type life struct {
	Session
	// trust is replaced by a renewal that comes too late, so whatever rested on the last one stays ended.
	trust  atomic.Pointer[trust]
	lapsed atomic.Bool
	// listed is true once the daemon's key has been seen.
	listed      bool
	stopKeeping func()
}

// trust is a stretch of time in which a session was always renewed in time.
type trust struct{ until atomic.Pointer[time.Time] }

func (t *trust) extend(until time.Time) *trust {
	t.until.Store(&until)
	return t
}

// holds asks the wall clock too, since the monotonic one stands still while a machine is suspended.
func (t *trust) holds() bool {
	now, until := time.Now(), *t.until.Load()
	return now.Before(until) && now.Round(0).Before(until)
}

func (l *life) trusted() bool { return l.trust.Load().holds() }

// follow takes a step whenever a key under the prefixes may have changed, or the last step's rest is over.
// A watch only wakes it, so a step never acts on keys that are older than its own writes. When ctx ends, it leaves.
func (p *presence) follow(ctx context.Context, step func(context.Context) (rest time.Duration, err error), prefixes ...string) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for _, prefix := range prefixes {
		watchers.Go(func() { p.store.Watch(ctx, prefix, p.wake.Raise) })
	}
	defer p.leave(ctx)
	var backoff pause.Backoff
	for ctx.Err() == nil {
		rest, err := step(ctx)
		if err != nil {
			rest = backoff.Next()
		} else {
			backoff.Reset()
		}
		p.wake.WaitOr(ctx, time.After(rest))
	}
}

// stay makes the next move toward a live session that holds the wanted keys, given the keys as last read.
// It reports whether all that was so already. The last wanted key is the daemon's sign of life.
func (p *presence) stay(ctx context.Context, read []Entry, want ...Entry) (settled bool, err error) {
	l, listed := p.life, find(read, want[len(want)-1].Key).Held
	switch {
	case l == nil:
		return false, p.open(ctx)
	case l.lapsed.Load() || l.listed && !listed:
		p.leave(ctx)
		return false, nil
	}
	l.listed = listed
	var due []Entry
	for _, e := range want {
		if is := find(read, e.Key); !is.Held || !bytes.Equal(is.Value, e.Value) {
			due = append(due, Entry{Key: e.Key, Value: e.Value, Modified: is.Modified})
		}
	}
	if len(due) == 0 {
		return true, nil
	}
	return false, p.lock(ctx, due...)
}

// lock takes a lapse for no fault: the next step starts again.
func (p *presence) lock(ctx context.Context, keys ...Entry) error {
	err := p.life.Lock(ctx, keys...)
	if errors.Is(err, ErrLapsed) {
		p.leave(ctx)
		return nil
	}
	return err
}

// open starts a session, and renews it until leave.
func (p *presence) open(ctx context.Context) error {
	until := time.Now().Add(p.trustFor)
	session, err := p.store.Open(ctx)
	if err != nil {
		return err
	}
	l := &life{Session: session}
	l.trust.Store(new(trust).extend(until))
	// A step can be stuck for longer than a session is trusted.
	expiry := time.AfterFunc(time.Until(until), p.changed)
	ctx, cancel := context.WithCancel(ctx)
	var keeper sync.WaitGroup
	keeper.Go(func() {
		session.Keep(ctx, func(sent time.Time, err error) { p.renewed(l, expiry, sent.Add(p.trustFor), err) })
		expiry.Stop()
		l.trust.Load().extend(time.Time{})
		p.renewFault.Store(nil)
		p.changed()
	})
	p.life, l.stopKeeping = l, func() { cancel(); keeper.Wait() }
	return nil
}

func (p *presence) renewed(l *life, expiry *time.Timer, until time.Time, err error) {
	switch {
	case errors.Is(err, ErrLapsed):
		l.lapsed.Store(true)
		l.trust.Load().extend(time.Time{})
	case err != nil:
		p.renewFault.Store(&err)
	default:
		expiry.Reset(time.Until(until))
		wasFailing, wasTrusted := p.renewFault.Swap(nil) != nil, l.trusted()
		if wasTrusted {
			l.trust.Load().extend(until)
		} else {
			l.trust.Store(new(trust).extend(until))
		}
		if wasTrusted && !wasFailing {
			return
		}
	}
	p.changed()
}

// problem is the fault of a step, or else that of the last renewal.
func (p *presence) problem(stepFault error) error {
	if fault := p.renewFault.Load(); stepFault == nil && fault != nil {
		return *fault
	}
	return stepFault
}

// leave ends the trust in the session, and only then the session, which lets others take its place.
func (p *presence) leave(ctx context.Context) {
	if p.life == nil {
		return
	}
	p.life.stopKeeping()
	p.life, p.unended = nil, p.life.Session
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeGrace)
	defer cancel()
	_ = p.end(ctx) // or it lapses by itself
}

func (p *presence) end(ctx context.Context) error {
	if p.unended == nil {
		return nil
	}
	err := p.unended.Close(ctx)
	if err == nil {
		p.unended = nil
	}
	return err
}
