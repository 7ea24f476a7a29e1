package dnsfront

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
)

// These tests are of faults that the real servers can't be made to have. e2e/dns has the rest.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// registry gives every name two instances, with the weights 3 and 1.
type registry struct {
	adapters.Registry
	reads         atomic.Int32
	down, hanging atomic.Bool
	live          atomic.Pointer[guard.Record]
	// daemon is held to stall the daemon that has the live records.
	daemon sync.Mutex
}

func (*registry) Name() string { return "consul" }

func (r *registry) LookupDNS(ctx context.Context, name, _ string, _ bool) (adapters.Pool, error) {
	r.reads.Add(1)
	if r.hanging.Load() {
		<-ctx.Done()
	}
	if r.down.Load() || ctx.Err() != nil {
		return adapters.Pool{}, errors.New("no leader")
	}
	return adapters.Pool{Service: name, Instances: poolOf(3, 1)}, nil
}

// poolOf has instances at 127.0.0.1, on the ports from 1.
func poolOf(weights ...float64) (pool []adapters.Instance) {
	for i, weight := range weights {
		pool = append(pool, adapters.Instance{Key: guard.Key{ID: fmt.Sprint(i + 1)}, Host: "127.0.0.1", Port: i + 1, Live: true, Record: &guard.Record{Weight: weight}})
	}
	return pool
}

// srvReply answers with the first n instances of poolOf.
func srvReply(query *dns.Msg, n int) *dns.Msg {
	reply := new(dns.Msg).SetReply(query)
	for i := range n {
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeSRV, Class: dns.ClassINET}
		reply.Answer = append(reply.Answer, &dns.SRV{Hdr: header, Weight: 1, Port: uint16(i + 1), Target: "n1.node.dc1.consul."})
	}
	reply.Extra = []dns.RR{testbed.Must(dns.NewRR("n1.node.dc1.consul. 0 A 127.0.0.1"))}
	return reply
}

func srvQuery(service string) *dns.Msg {
	return new(dns.Msg).SetQuestion(service+".service.consul.", dns.TypeSRV)
}

// sound has every name but those that begin with "none".
func sound(w dns.ResponseWriter, query *dns.Msg) {
	reply := srvReply(query, 2)
	if strings.HasPrefix(query.Question[0].Name, "none") {
		reply = new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	}
	_ = w.WriteMsg(reply)
}

func freeAddr() string { return testbed.Addr(testbed.Must(testbed.FreePorts(1))[0]) }

func startUpstream(t testing.TB, handler dns.HandlerFunc) string {
	addr := freeAddr()
	for _, network := range []string{"udp", "tcp"} {
		started := make(chan struct{})
		server := &dns.Server{Addr: addr, Net: network, Handler: handler, MaxTCPQueries: 2, NotifyStartedFunc: func() { close(started) }}
		go func() { _ = server.ListenAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return addr
}

type rig struct {
	*Front
	t        testing.TB
	registry registry
	metrics  *prometheus.Registry
	// clock is the time that the pools go by, which only a test moves.
	clock atomic.Int64
}

func start(t testing.TB, upstreams ...string) *rig {
	r := &rig{t: t, metrics: prometheus.NewRegistry()}
	r.Front = testbed.Must(Listen(Options{
		DNS:        config.DNS{Listen: freeAddr(), Upstream: upstreams, Domains: []string{"consul"}},
		Registries: []adapters.Registry{&r.registry}, Logger: hclog.NewNullLogger(), Metrics: r.metrics,
		Live: func(string, string) map[guard.Key]*guard.Record {
			r.registry.daemon.Lock()
			defer r.registry.daemon.Unlock()
			return map[guard.Key]*guard.Record{{ID: "2"}: r.registry.live.Load()}
		},
	}))
	r.pools.now = func() time.Time { return time.Unix(1e9, r.clock.Load()) }
	r.pools.patience = testbed.Patience // so that a busy machine changes no answer
	ctx, done := t.Context(), make(chan error)
	go func() { done <- r.Serve(ctx) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return r
}

// bePatientAsUsual has queries wait no longer than they do in the daemon.
func (r *rig) bePatientAsUsual() {
	r.pools.mu.Lock()
	defer r.pools.mu.Unlock()
	r.pools.patience = patience
}

// pass moves the clock, once the work under way has ended.
func (r *rig) pass(d time.Duration) {
	testbed.Eventually(r.t, "no work is under way", func() error {
		r.pools.mu.Lock()
		defer r.pools.mu.Unlock()
		for n, e := range r.pools.byName {
			if e.reading != nil || e.building != nil {
				return fmt.Errorf("%v is being read", n)
			}
		}
		return nil
	})
	r.clock.Add(int64(d))
}

// send gives a reply's code, and its SRV weights by port.
func (r *rig) send(network string, query *dns.Msg) string {
	reply, _, err := (&dns.Client{Net: network, Timeout: testbed.Patience}).Exchange(query, r.Addr())
	if err != nil {
		return err.Error()
	}
	weights := map[uint16]uint16{}
	for _, rr := range reply.Answer {
		weights[rr.(*dns.SRV).Port] = rr.(*dns.SRV).Weight
	}
	return fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", weights)
}

func (r *rig) count(o outcome) (queries float64) {
	for _, metric := range testbed.Must(r.metrics.Gather())[0].GetMetric() {
		if metric.GetLabel()[0].GetValue() == string(o) {
			queries += metric.GetCounter().GetValue()
		}
	}
	return queries
}

// What send gives.
const (
	withWeights, withoutWeights = "NOERROR map[1:65280 2:21760]", "NOERROR map[1:1 2:1]"
	servfail                    = "SERVFAIL map[]"
)

func (r *rig) answers(service, want string) func() error {
	return func() error {
		if got := r.send("udp", srvQuery(service)); got != want {
			return fmt.Errorf("the answer for %s is %s, want %s", service, got, want)
		}
		return nil
	}
}

func (r *rig) expect(service, want string) {
	r.t.Helper()
	if err := r.answers(service, want)(); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) awaitWeights() {
	r.t.Helper()
	testbed.Eventually(r.t, "the answer has weights", r.answers("api", withWeights))
}

func (r *rig) expectReads(want int32) {
	r.t.Helper()
	if r.pass(0); r.registry.reads.Load() != want {
		r.t.Fatalf("the registry was read %d times, want %d", r.registry.reads.Load(), want)
	}
}

func TestABadUpstreamGivesServfailOrWayToTheNext(t *testing.T) {
	t.Parallel()
	for name, handler := range map[string]dns.HandlerFunc{
		"down":   nil,
		"silent": func(dns.ResponseWriter, *dns.Msg) {},
		"failing": func(w dns.ResponseWriter, q *dns.Msg) {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(q, dns.RcodeServerFailure))
		},
		"garbled": func(w dns.ResponseWriter, _ *dns.Msg) { _, _ = w.Write([]byte("what?")) },
		"wrong id": func(w dns.ResponseWriter, q *dns.Msg) {
			q.Id++
			sound(w, q)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			bad := freeAddr()
			if handler != nil {
				bad = startUpstream(t, handler)
			}
			start(t, bad).expect("api", servfail)
			start(t, bad, startUpstream(t, sound)).awaitWeights()
		})
	}
}

func TestSilentUpstreamsDoNotAddUpTheirWaits(t *testing.T) {
	t.Parallel()
	silent := func(dns.ResponseWriter, *dns.Msg) {}
	r := start(t, startUpstream(t, silent), startUpstream(t, silent), startUpstream(t, sound))
	// The first query's time is up before the third upstream's turn. The next ones ask that first.
	r.expect("api", servfail)
	r.awaitWeights()
}

func TestAConnectionThatTheUpstreamClosedIsReplaced(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	for range 7 {
		if got := r.send("tcp", srvQuery("none")); got != "NXDOMAIN map[]" {
			t.Fatal(got)
		}
	}
}

func TestTheRegistryIsReadOnlyForNamesThatExistAndAreAskedFor(t *testing.T) {
	t.Parallel()
	var gone atomic.Bool
	r := start(t, startUpstream(t, func(w dns.ResponseWriter, q *dns.Msg) {
		if gone.Load() {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(q, dns.RcodeNameError))
		} else {
			sound(w, q)
		}
	}))
	r.expect("none", "NXDOMAIN map[]")
	r.expectReads(0)
	r.awaitWeights()
	r.expect("blue.API", withWeights)
	r.pass(rereadAfter)
	r.expectReads(1)
	r.expect("api", withWeights)
	r.expectReads(2)
	gone.Store(true)
	r.pass(rereadIdle)
	r.expect("api", "NXDOMAIN map[]")
	r.expectReads(2)
}

func TestWeightsThatCannotBeReadAgainGoButLiveOnesStay(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	r.awaitWeights()
	r.registry.live.Store(&guard.Record{Weight: 15})
	r.pass(rebuildAfter)
	r.expect("api", "NOERROR map[1:13056 2:65280]")
	r.registry.down.Store(true)
	r.pass(staleAfter / 2)
	r.expect("api", "NOERROR map[1:13056 2:65280]")
	r.pass(staleAfter / 2)
	r.expect("api", "NOERROR map[1:65280 2:65280]")
	r.registry.live.Store(nil)
	r.pass(rebuildAfter)
	r.expect("api", withoutWeights)
	r.registry.down.Store(false)
	r.pass(rereadIdle)
	r.awaitWeights()
}

func TestAHungRegistryHoldsNoAnswerBack(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	r.bePatientAsUsual()
	r.registry.hanging.Store(true)
	r.expect("api", withoutWeights)
}

func TestAStalledDaemonHoldsNoAnswerBack(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	r.awaitWeights()
	r.bePatientAsUsual()
	r.pass(rebuildAfter)
	r.registry.daemon.Lock()
	defer r.registry.daemon.Unlock()
	r.expect("api", withWeights)
	r.expect("web", withoutWeights)
	r.expect("api", withWeights)
}

func TestNamesAreBoundedAndForgotten(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	for i := range maxNames {
		r.pools.weights(t.Context(), name{service: fmt.Sprint("s", i)})
	}
	r.expect("api", withoutWeights)
	r.expectReads(maxNames)
	r.pass(2 * forgetAfter)
	r.awaitWeights()
}

func TestQueriesInFlightAreBounded(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, func(w dns.ResponseWriter, q *dns.Msg) {
		if !strings.HasPrefix(q.Question[0].Name, "slow") {
			sound(w, q)
		}
	}))
	conn := testbed.Must(dns.Dial("udp", r.Addr()))
	defer conn.Close()
	testbed.Eventually(t, "a query is turned away", func() error {
		for range maxInFlight / 2 {
			if err := conn.WriteMsg(srvQuery("slow")); err != nil {
				return err
			}
		}
		if r.count(overloaded) == 0 {
			return fmt.Errorf("%d are in flight", len(r.inFlight))
		}
		return nil
	})
	testbed.Eventually(t, "their places are free again", func() error {
		if n := len(r.inFlight); n > 0 {
			return fmt.Errorf("%d are in flight", n)
		}
		return nil
	})
	r.awaitWeights()
}

func TestAClientBeyondTheTCPLimitWaitsItsTurn(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	r.awaitWeights()
	var held []*dns.Conn
	for range maxConnections {
		held = append(held, testbed.Must(dns.Dial("tcp", r.Addr())))
		defer held[len(held)-1].Close()
	}
	r.expect("api", withWeights)
	// It is served only once the front has hung up on one that said nothing.
	if got := r.send("tcp", srvQuery("api")); got != withWeights {
		t.Fatal(got)
	}
	var closed atomic.Int32
	var reads sync.WaitGroup
	for _, conn := range held {
		reads.Go(func() {
			_ = conn.SetDeadline(time.Now().Add(500 * time.Millisecond))
			if _, err := conn.ReadMsg(); errors.Is(err, io.EOF) {
				closed.Add(1)
			}
		})
	}
	if reads.Wait(); closed.Load() == 0 {
		t.Error("it was served beside all the others")
	}
}

func TestMalformedQueriesHarmNothing(t *testing.T) {
	t.Parallel()
	r := start(t, startUpstream(t, sound))
	whole := testbed.Must(srvQuery("api").SetEdns0(4096, true).Pack())
	random := rand.New(rand.NewPCG(1, 2))
	for _, network := range []string{"udp", "tcp"} {
		for i := range 200 {
			message := append([]byte{}, whole[:min(i, len(whole))]...)
			if i > len(whole) {
				message[random.IntN(len(message))] = byte(random.Uint32())
			}
			conn := &dns.Conn{Conn: testbed.Must(net.Dial(network, r.Addr()))}
			if _, err := conn.Write(message); errors.Join(err, conn.Close()) != nil {
				t.Fatal(err)
			}
		}
		r.awaitWeights()
	}
	for want, query := range map[string]*dns.Msg{
		"FORMERR map[]": {},
		"REFUSED map[]": new(dns.Msg).SetAxfr("consul."),
		"NOTIMP map[]":  new(dns.Msg).SetUpdate("consul."),
	} {
		if got := r.send("tcp", query); got != want {
			t.Errorf("got %s, want %s, for\n%v", got, want, query)
		}
	}
}

func TestAPartOfAPoolIsNotPassedOffAsAll(t *testing.T) {
	r := start(t, startUpstream(t, func(w dns.ResponseWriter, query *dns.Msg) {
		if w.LocalAddr().Network() == "tcp" {
			_ = w.Close()
			return
		}
		reply := srvReply(query, 2)
		reply.Truncated = true
		_ = w.WriteMsg(reply)
	}))
	r.send("udp", srvQuery("api"))
	r.pass(0)
	if reply := testbed.Must(dns.Exchange(srvQuery("api"), r.Addr())); !reply.Truncated {
		t.Errorf("the upstream's flag is gone from\n%v", reply)
	}
	if got := r.send("tcp", srvQuery("api")); got != servfail {
		t.Errorf("over TCP the answer is %s", got)
	}
}
