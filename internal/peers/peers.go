// Package peers makes several daemons grant as one. It passes each request for room to the one
// that their registry has elected, and each report to that one and to its instance's owner.
package peers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/pause"
	"github.com/capsync/capsync/internal/text"
)

const (
	// callTimeout is how long a peer may take over what needs no waiting. It outlasts a granter's wait for probes.
	callTimeout = 3 * time.Second
	// retryEvery is how often a granter that is missing is looked for.
	retryEvery = 100 * time.Millisecond
	// loadEvery is how often a granter tries again to read its state.
	loadEvery = time.Second
)

// Options is what a Daemon is made of.
type Options struct {
	// Config must have Peers, and Daemon be Peered.
	Config *config.Config
	Daemon *daemon.Daemon
	// Registries is those of the config. The first that can elects the granter.
	Registries []adapters.Registry
	Endpoints  *endpoints.Registry
	Logger     hclog.Logger
}

// Daemon is a daemon among its peers. It stands in for that daemon before the API and the intake of reports.
type Daemon struct {
	*daemon.Daemon
	self      string
	elector   adapters.Elector
	endpoints *endpoints.Registry
	log       hclog.Logger
	transport *transport
	http      *http.Client
	// earlier is what data_dir held at the start.
	earlier daemon.Earlier
	mirror  mirror
	// boot tells this process's reports from all others.
	boot string

	roster atomic.Pointer[roster]
	// unloaded is why it can't grant though it is elected, if it can't.
	unloaded atomic.Pointer[error]
	granter  granterState
	forwards forwards
	// asked takes the services that the granter has answered for.
	asked   chan string
	outbox  outbox
	locator locator
	// seen holds the reports that it took as the granter, and seenAsOwner the kept ones that it took before.
	seen, seenAsOwner seen
}

// roster never changes. Its context ends when another replaces it.
type roster struct {
	adapters.Roster
	ctx     context.Context
	replace context.CancelFunc
}

// New prepares a daemon to have peers. Nothing is sent until Run.
func New(o Options) (*Daemon, error) {
	p := &Daemon{
		Daemon: o.Daemon, self: o.Config.Peers.Advertise, endpoints: o.Endpoints, log: o.Logger,
		transport: newTransport(o.Config), boot: rand.Text(), forwards: newForwards(), mirror: mirror{dir: o.Config.DataDir, log: o.Logger},
		asked: make(chan string, maxPrompt), seen: newSeen(), seenAsOwner: newSeen(),
	}
	for _, r := range slices.Backward(o.Registries) {
		if elector, ok := r.(adapters.Elector); ok {
			p.elector = elector
		}
	}
	if p.elector == nil {
		return nil, errors.New("peers find each other in a registry: add a consul or an etcd block")
	}
	var err error
	if p.earlier, err = readEarlier(o.Config); err != nil {
		return nil, err
	}
	p.http = &http.Client{Transport: p.transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	p.granter.changed, p.granter.look = make(chan struct{}), pause.NewSignal()
	p.outbox.granter.wake, p.locator.wake = pause.NewSignal(), pause.NewSignal()
	p.setRoster(adapters.Roster{})
	p.endpoints.Share(p.self, "", nil, false)
	p.SetBorrow(p.borrow)
	return p, nil
}

func (p *Daemon) setRoster(r adapters.Roster) {
	next, last := &roster{Roster: r}, p.roster.Load()
	if last != nil && r.Problem != "" && len(r.Peers) == 0 {
		next.Peers = last.Peers // one of them may still grant
	}
	next.ctx, next.replace = context.WithCancel(context.Background())
	if p.roster.Store(next); last == nil {
		return
	}
	last.replace()
	if r.Problem != "" && r.Problem != last.Problem {
		p.log.Warn("problem with the election", "problem", text.Clean(r.Problem))
	}
}

func (r *roster) addresses() []string {
	all := make([]string, len(r.Peers))
	for i, peer := range r.Peers {
		all[i] = peer.Address
	}
	return slices.Compact(all)
}

// Run runs the daemon among its peers. It resigns only once the daemon has stopped, and so stored its state.
func (p *Daemon) Run(ctx context.Context) error {
	member, leave := context.WithCancel(context.WithoutCancel(ctx))
	var workers sync.WaitGroup
	workers.Go(func() { p.elector.Campaign(member, p.self, p.setRoster) })
	workers.Go(func() { p.serveTerms(member) })
	workers.Go(func() { p.followGranter(member) })
	workers.Go(func() { p.readAsked(member) })
	workers.Go(func() { p.locate(member) })
	workers.Go(func() { p.sendToGranter(member) })
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() {
		p.outbox.drain()
		p.mirrorLast(running)
		stop()
	})()
	err := p.Daemon.Run(running)
	leave()
	workers.Wait()
	p.outbox.senders.Wait()
	p.mirror.close()
	p.transport.CloseIdleConnections()
	return err
}

// serveTerms has the daemon grant, and own the endpoints, for as long as it is elected.
func (p *Daemon) serveTerms(ctx context.Context) {
	var led adapters.Term
	for ctx.Err() == nil {
		r := p.roster.Load()
		if led != nil && led != r.Term {
			led = nil
			_ = p.StepDown(ctx) // it fails only if the daemon is stopping
			p.log.Info("this daemon no longer grants")
		}
		p.endpoints.Share(p.self, r.Granter, r.addresses(), r.Term != nil)
		var again <-chan time.Time
		switch {
		case r.Term == nil:
			p.unloaded.Store(nil)
		case led != nil:
		case p.lead(ctx, r.Term):
			led = r.Term
		default:
			again = time.After(loadEvery)
		}
		select {
		case <-ctx.Done():
		case <-r.ctx.Done():
		case <-again:
		}
	}
}

func (p *Daemon) lead(ctx context.Context, term adapters.Term) bool {
	bounded, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer p.granter.look.Raise()
	p.seen.Purge() // the counts that those reports went into are about to be replaced
	err := p.Lead(bounded, mirroredTerm{term, &p.mirror}, p.earlier)
	if err == nil {
		p.unloaded.Store(nil)
		p.log.Info("this daemon grants for its peers")
	} else if p.unloaded.Swap(&err) == nil && ctx.Err() == nil {
		p.log.Error("elected to grant, but can't", "error", err)
	}
	return err == nil
}

// Ready also needs a granter to have been found once, and no fault that waiting won't mend. A takeover is no fault.
func (p *Daemon) Ready() error {
	var err error
	if g := p.granter.now(); g.fault != nil {
		err = errors.New("peers: " + g.fault.Error())
	} else if g.granter == nil {
		err = errors.New("peers: " + cmp.Or(p.problem(), "no granter has been found yet"))
	}
	return errors.Join(p.Daemon.Ready(), err)
}

func (p *Daemon) problem() string {
	r, g := p.roster.Load(), p.granter.now()
	if err := cmp.Or(g.fault, g.missed); err != nil && (g.fault != nil || r.Problem == "") {
		return err.Error()
	}
	return r.Problem
}

// Status adds the peers to the daemon's.
func (p *Daemon) Status(ctx context.Context, q client.Query) (client.Status, error) {
	status, err := p.Daemon.Status(ctx, q)
	status.Peers = &client.Peers{Self: p.self, Members: p.roster.Load().addresses(), Problem: p.problem()}
	if g := p.granter.now(); g.reached {
		status.Peers.Granter = g.address
	} else if p.Alone() {
		status.Peers.Problem = "this daemon grants alone, and from no budget: " + status.Peers.Problem
	}
	return status, err
}

// both gives a context that ends with either.
func both(ctx, other context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() { stop(); cancel() }
}
