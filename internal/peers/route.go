package peers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
)

const (
	// handoverWait is how long a caller that doesn't wait is held for a granter all the same: an orderly handover takes less.
	handoverWait = 500 * time.Millisecond
	// askAgainAfter is the defer of a caller that found no granter.
	askAgainAfter = time.Second
	// maxPrompt is how many calls that don't wait are passed on at one time.
	maxPrompt = 256
)

// forwards bounds the connections to the granter, as each takes a file descriptor.
type forwards struct {
	waiting, prompt *semaphore.Weighted
	maxWaiting      int64
}

func newForwards() forwards {
	f := forwards{maxWaiting: granting.MaxWaiters, prompt: semaphore.NewWeighted(maxPrompt)}
	// The API's own waiting callers may take half.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		f.maxWaiting = int64(min(granting.MaxWaiters, files.Cur/4))
	}
	f.waiting = semaphore.NewWeighted(f.maxWaiting)
	return f
}

// Route asks the granter. A caller that waits is sent on to each new granter, with what is left of its wait.
func (p *Daemon) Route(ctx context.Context, request client.RouteRequest) (client.RouteAnswer, error) {
	answer, err := p.route(ctx, request)
	if answer.Budget == nil { // no granter has said, and peers have the same service blocks
		answer.Budget = new(p.HasBudget(request.Service))
	}
	return answer, err
}

func (p *Daemon) route(ctx context.Context, request client.RouteRequest) (client.RouteAnswer, error) {
	began, wait := time.Now(), request.WaitDuration()
	for until := began.Add(max(wait, handoverWait)); ; {
		g, err := p.await(ctx, until, true)
		if err != nil {
			return client.RouteAnswer{}, err
		} else if g == nil {
			directive := guard.Defer(time.Now().Add(askAgainAfter))
			directive.Why = "No daemon can grant this now: the peers are electing a granter."
			return client.RouteAnswer{Placement: guard.Placement{Unplaced: request.Need, Directive: directive}, Knows: p.granter.now().knows}, nil
		}
		if wait > 0 {
			request.Wait = max(wait-time.Since(began), time.Millisecond).String()
		}
		if g.address != p.self && !slices.Contains(p.granter.now().knows, "session") {
			request.Session, request.FirstTurn, request.Avoid = "", false, nil
		}
		var answer client.RouteAnswer
		answered, err := p.atGranter(ctx, g, request.WaitDuration(), func(ctx context.Context, to api.Granter) (err error) {
			answer, err = to.Route(ctx, request)
			return err
		})
		if failure, ok := errors.AsType[*client.Failure](err); ok && failure.StatusCode == http.StatusNotFound {
			failure.Message += fmt.Sprintf(" (so says the granter, %s: peers need the same service blocks)", g.address)
		}
		if answered && err == nil && !p.Granting() {
			select {
			case p.asked <- request.Service:
			default:
			}
		}
		if answered {
			return answer, err
		}
		// What it can't grant alone, such as a budget, waits for a granter.
		if p.Alone() {
			_, _ = p.await(ctx, time.Now().Add(min(time.Until(until), askAgainAfter)), false)
		}
	}
}

// Unreserve gives a reservation back to the granter.
func (p *Daemon) Unreserve(ctx context.Context, id string) error {
	for until := time.Now().Add(callTimeout); ; {
		g, err := p.await(ctx, until, true)
		if err != nil {
			return err
		} else if g == nil {
			return errors.New("no granter can be reached: try again, or let the reservation expire")
		}
		if answered, err := p.atGranter(ctx, g, 0, func(ctx context.Context, to api.Granter) error { return to.Unreserve(ctx, id) }); answered {
			return err
		}
	}
}

// atGranter makes a call that may wait for so long. It ends early if the caller hangs up, or another granter is found.
func (p *Daemon) atGranter(ctx context.Context, g *granter, wait time.Duration, call func(context.Context, api.Granter) error) (answered bool, err error) {
	bounded, cancel := both(ctx, g.ctx, wait+callTimeout)
	defer cancel()
	var to api.Granter = remote{g.client}
	switch f := p.forwards; {
	case g.address == p.self:
		to = p.Own()
	case wait == 0 && f.prompt.Acquire(bounded, 1) == nil:
		defer f.prompt.Release(1)
	case wait == 0:
		return false, nil
	case f.waiting.TryAcquire(1):
		defer f.waiting.Release(1)
	default:
		return true, fmt.Errorf("%w: %d requests are waiting through this daemon", granting.ErrTooManyWaiters, f.maxWaiting)
	}
	err = call(bounded, to)
	if failure, refused := errors.AsType[*client.Failure](err); refused {
		// A token that it refuses is this daemon's, not the caller's: the next greeting says so.
		answered = failure.StatusCode != http.StatusMisdirectedRequest && failure.StatusCode != http.StatusUnauthorized
	} else {
		answered = err == nil || g.address == p.self && bounded.Err() == nil && !errors.Is(err, daemon.ErrNotGranter)
	}
	if !answered && ctx.Err() == nil {
		p.granter.lose(g)
	}
	return answered, err
}

// remote is another daemon as the granter.
type remote struct{ *client.Client }

func (r remote) Unreserve(ctx context.Context, id string) error { return r.Release(ctx, id) }

// Own is this daemon as the granter. It passes nothing on, so no call is passed on twice.
func (p *Daemon) Own() api.Granter { return own{p.Daemon} }

type own struct{ daemon *daemon.Daemon }

func (o own) Route(ctx context.Context, request client.RouteRequest) (client.RouteAnswer, error) {
	answer, err := o.daemon.Route(ctx, request)
	return answer, sendOn(err)
}

func (o own) Unreserve(ctx context.Context, id string) error {
	return sendOn(o.daemon.Unreserve(ctx, id))
}

// sendOn has the callers of a daemon that is stopping look for its successor.
func sendOn(err error) error {
	if errors.Is(err, daemon.ErrStopped) || errors.Is(err, context.Canceled) {
		return fmt.Errorf("%w: it is stopping", daemon.ErrNotGranter)
	}
	return err
}
