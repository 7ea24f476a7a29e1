package peers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/endpoints"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/testbed"
)

// services has a rate on an endpoint, a rate on an instance in the registry, and a budget, each of 100.
const services = `
service "listed" {
  min_headroom_pct = 0
  endpoint "a" { url = "http://127.0.0.1:9/v1" }
  quota "requests" {
    limit  = 100
    window = "30m"
  }
}
service "registered" {
  min_headroom_pct = 0
  probe "none" {}
  quota "requests" {
    limit  = 100
    window = "30m"
  }
}
service "paid" {
  min_headroom_pct = 0
  endpoint "a" { url = "http://127.0.0.1:9/v1" }
  quota "requests" {
    limit  = 100
    window = "24h"
  }
}`

// fleet is some peers with their registry and their network, all in memory. The real ones are in e2e/peers.
type fleet struct {
	t     *testing.T
	peers []*peer

	mu    sync.Mutex
	term  *term
	state []byte
	down  bool
	// called counts the requests to each address. The next loseAnswers batches of reports arrive, but their answers don't.
	called      map[string]int
	loseAnswers int
}

type peer struct {
	*Daemon
	fleet *fleet
	tell  func(adapters.Roster)
}

// inFleet runs a test on a fake clock, with n peers that have yet to hear of an election.
func inFleet(t *testing.T, n int, test func(f *fleet)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fleet{t: t, called: map[string]int{}}
		t.Cleanup(func() { time.Sleep(time.Minute) }) // a read of a registry that is down outlasts its caller
		for i := range n {
			f.peers = append(f.peers, f.start(testbed.Addr(1+i)))
		}
		synctest.Wait()
		test(f)
	})
}

func (f *fleet) start(address string) *peer {
	hcl := fmt.Sprintf("data_dir = %q\nlisten = %q\npeers { advertise = %[2]q }\nconsul {}\n%s", f.t.TempDir(), address, services)
	cfg, log := testbed.Must(config.Load(testbed.TempFile(f.t, "capsync.hcl", hcl))), hclog.NewNullLogger()
	p := &peer{fleet: f}
	shared, listed := registry{peer: p}, endpoints.New(cfg, false)
	d := testbed.Must(daemon.New(daemon.Options{Config: cfg, Registries: []adapters.Registry{shared, listed}, Logger: log, Peered: true}))
	p.Daemon = testbed.Must(New(Options{Config: cfg, Daemon: d, Registries: []adapters.Registry{shared}, Endpoints: listed, Logger: log}))
	p.transport.RegisterProtocol("http", f)
	var running sync.WaitGroup
	running.Go(func() {
		if err := p.Run(f.t.Context()); err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(running.Wait)
	return p
}

// announce gives every peer a roster, and time to act on it. Only the granter hears of its term, which ends the one before.
func (f *fleet) announce(r adapters.Roster) {
	next := &term{f}
	f.mu.Lock()
	f.term, f.down = next, r.Problem != ""
	f.mu.Unlock()
	for _, p := range f.peers {
		if r.Term = nil; p.self == r.Granter {
			r.Term = next
		}
		p.tell(r)
	}
	time.Sleep(2 * time.Second)
}

func (f *fleet) roster(granter string) adapters.Roster {
	r := adapters.Roster{Granter: granter}
	for _, p := range f.peers {
		r.Peers = append(r.Peers, adapters.Peer{Address: p.self})
	}
	return r
}

func (f *fleet) elect(p *peer) { f.announce(f.roster(p.self)) }
func (f *fleet) depose()       { f.announce(f.roster("")) }
func (f *fleet) loseRegistry() { f.announce(adapters.Roster{Problem: "the registry is down"}) }

// RoundTrip stands in for the network and the API.
func (f *fleet) RoundTrip(r *http.Request) (*http.Response, error) {
	body, m := testbed.Must(io.ReadAll(r.Body)), message{}
	f.mu.Lock()
	f.called[r.URL.Host]++
	lost := json.Unmarshal(body, &m) == nil && m.Reports != nil && f.loseAnswers > 0
	if lost {
		f.loseAnswers--
	}
	f.mu.Unlock()
	for _, p := range f.peers {
		if p.self != r.URL.Host {
			continue
		}
		w := httptest.NewRecorder()
		answer, err := p.serve(r, body)
		if errors.Is(err, daemon.ErrNotGranter) {
			w.WriteHeader(http.StatusMisdirectedRequest)
		} else if err != nil {
			w.WriteHeader(http.StatusNotFound)
		}
		if _, _ = w.Write(answer); !lost {
			return w.Result(), nil
		}
	}
	return nil, errors.New("no answer")
}

func (p *peer) serve(r *http.Request, body []byte) ([]byte, error) {
	if r.URL.Path == api.PeersPath {
		return p.Answer(r.Context(), body)
	}
	var request client.RouteRequest
	if err := json.Unmarshal(body, &request); err != nil {
		return nil, err
	}
	answer, err := p.Own().Route(r.Context(), request)
	return testbed.Must(json.Marshal(answer)), err
}

// registry has one instance of any service, which no peer watches.
type registry struct {
	adapters.Registry
	*peer
}

func (registry) Name() string             { return "test" }
func (registry) FoldsCase() bool          { return false }
func (registry) Select(adapters.Selector) {}

func (registry) Run(ctx context.Context, o adapters.Observer) error {
	o.Overrides(nil)
	o.Status(adapters.Status{Ready: true})
	<-ctx.Done()
	return nil
}

func (r registry) Campaign(ctx context.Context, _ string, changed func(adapters.Roster)) {
	r.tell = changed
	<-ctx.Done()
}

func (r registry) Lookup(ctx context.Context, service string) (adapters.Pool, error) {
	r.fleet.mu.Lock()
	down := r.fleet.down
	r.fleet.mu.Unlock()
	if down {
		<-ctx.Done()
		return adapters.Pool{}, ctx.Err()
	}
	return adapters.Pool{Service: service, Instances: []adapters.Instance{{Key: guard.Key{ID: "a"}, Host: "127.0.0.1", Port: 9, Live: true}}}, nil
}

type term struct{ *fleet }

func (t *term) Valid() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.term == t
}

func (t *term) Load(context.Context) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state, nil
}

func (t *term) Store(_ context.Context, state []byte) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.term != t {
		return adapters.ErrDeposed
	}
	t.state = state
	return nil
}

func (p *peer) request(service, wait string) client.RouteAnswer {
	answer, err := p.Route(p.fleet.t.Context(), client.RouteRequest{Service: service, Task: guard.Task{Need: guard.Amounts{"requests": 1}}, Wait: wait})
	if err != nil {
		p.fleet.t.Errorf("ask for %s: %v", service, err)
	}
	return answer
}

// done reports that a grant took so many requests.
func (p *peer) done(granted client.RouteAnswer, requests float64) report.Outcome {
	outcome := make(chan report.Outcome, 1)
	r := report.Report{Reservation: granted.Reservation, Status: http.StatusOK, Used: guard.Amounts{"requests": requests}}
	p.Pass(r, time.Now(), func(o report.Outcome) { outcome <- o })
	return <-outcome
}

// spend makes up to so many calls, and says how many were granted, and how many of those as unverified.
func (p *peer) spend(service string, calls int) (granted, unverified int) {
	for ; granted < calls; granted++ {
		answer := p.request(service, "")
		if len(answer.Grants) == 0 {
			break
		}
		if answer.Grants[0].Unverified {
			unverified++
		}
		if outcome := p.done(answer, 1); outcome != report.Accepted {
			p.fleet.t.Errorf("a report for %s is %s", service, outcome)
		}
	}
	return granted, unverified
}

// wantLeft spends all that a peer will grant of a service.
func (p *peer) wantLeft(service string, least, most int) (granted, unverified int) {
	p.fleet.t.Helper()
	if granted, unverified = p.spend(service, most+1); granted < least || granted > most {
		p.fleet.t.Errorf("%s granted %d of %s, want %d to %d", p.self, granted, service, least, most)
	}
	return granted, unverified
}
