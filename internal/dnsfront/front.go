// Package dnsfront is a filter in front of a registry's DNS. It forwards each query, and
// changes only the weights of SRV records and the order of addresses, by capsync's weights.
package dnsfront

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/net/netutil"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
)

const (
	// maxInFlight is how many queries may wait for the upstream. The next gets SERVFAIL at once.
	maxInFlight = 512
	// maxConnections is how many TCP clients are served. The next waits in the kernel's queue.
	maxConnections = 256
	// safeSize is the largest datagram that no network has to split.
	safeSize = 1232
	// writePatience is how long a TCP client has, beyond the wait for its query, to take the answer.
	writePatience = 5 * time.Second
)

// outcome is what became of a query, as the metrics name it.
type outcome string

const (
	weighted       outcome = "weighted"
	unchanged      outcome = "unchanged"
	refused        outcome = "refused"
	malformed      outcome = "malformed"
	overloaded     outcome = "overloaded"
	upstreamFailed outcome = "upstream_failed"
)

// Options is what a front is made of.
type Options struct {
	config.DNS
	Registries []adapters.Registry
	// Live gives this daemon's own records of a pool, which are newer than the registry's.
	Live    func(registry, service string) map[guard.Key]*guard.Record
	Logger  hclog.Logger
	Metrics prometheus.Registerer
}

// Front answers DNS queries over UDP and TCP.
type Front struct {
	domains      []string
	maxAddresses int
	upstreams    *upstreams
	pools        *pools
	udp          net.PacketConn
	tcp          net.Listener
	inFlight     chan struct{}
	counts       map[outcome]prometheus.Counter
}

// Listen binds the front's address. Nothing is answered until Serve.
func Listen(o Options) (*Front, error) {
	tcp, err := net.Listen("tcp", o.Listen)
	if err != nil {
		return nil, fmt.Errorf("dns: %w", err)
	}
	udp, err := net.ListenPacket("udp", tcp.Addr().String())
	if err != nil {
		_ = tcp.Close() // nothing has used it
		return nil, fmt.Errorf("dns: %w", err)
	}
	f := &Front{
		maxAddresses: o.MaxAddresses, upstreams: newUpstreams(o.Upstream, o.Logger), pools: newPools(o),
		udp: udp, tcp: tcp, inFlight: make(chan struct{}, maxInFlight), counts: map[outcome]prometheus.Counter{},
	}
	for _, domain := range o.Domains {
		f.domains = append(f.domains, dns.CanonicalName(domain))
	}
	slices.SortFunc(f.domains, func(a, b string) int { return len(b) - len(a) })
	queries := promauto.With(o.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "capsync_dns_queries_total", Help: "Queries to the DNS front, by what became of them.",
	}, []string{"outcome"})
	for _, o := range []outcome{weighted, unchanged, refused, malformed, overloaded, upstreamFailed} {
		f.counts[o] = queries.WithLabelValues(string(o))
	}
	return f, nil
}

// Addr is where it listens, for both UDP and TCP.
func (f *Front) Addr() string { return f.tcp.Addr().String() }

// Serve answers until ctx ends, and closes the listeners.
func (f *Front) Serve(ctx context.Context) error {
	defer f.upstreams.close()
	defer f.pools.work.Wait()
	group, ctx := errgroup.WithContext(ctx)
	for network, server := range map[string]*dns.Server{
		"udp": {PacketConn: f.udp, UDPSize: safeSize},
		"tcp": {Listener: netutil.LimitListener(f.tcp, maxConnections), DecorateReader: func(r dns.Reader) dns.Reader { return impatient{r} }},
	} {
		server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { f.handle(ctx, w, query, network) })
		server.MsgInvalidFunc = func([]byte, error) { f.counts[malformed].Inc() }
		server.NotifyStartedFunc = func() {
			group.Go(func() error {
				<-ctx.Done()
				return server.Shutdown()
			})
		}
		group.Go(server.ActivateAndServe)
	}
	return group.Wait()
}

// impatient gives writes the deadline that the library leaves out, so a client that never reads frees its place.
type impatient struct{ dns.Reader }

func (r impatient) ReadTCP(conn net.Conn, timeout time.Duration) ([]byte, error) {
	if err := conn.SetWriteDeadline(time.Now().Add(timeout + writePatience)); err != nil {
		return nil, err
	}
	return r.Reader.ReadTCP(conn, timeout)
}

func (f *Front) handle(ctx context.Context, w dns.ResponseWriter, query *dns.Msg, network string) {
	wire, result := f.answer(ctx, query, network)
	f.counts[result].Inc()
	var err error
	if wire != nil {
		_, err = w.Write(wire)
	} else {
		err = w.WriteMsg(failure(query, result))
	}
	if err != nil && network == "tcp" {
		_ = w.Close() // half an answer may have gone out
	}
}

func failure(query *dns.Msg, result outcome) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	switch result {
	case refused:
		reply.Rcode = dns.RcodeRefused
	case malformed:
		reply.Rcode = dns.RcodeFormatError
	}
	if query.IsEdns0() != nil {
		reply.SetEdns0(safeSize, false)
	}
	return reply
}

// answer gives the reply, or nil if the outcome is a failure.
func (f *Front) answer(ctx context.Context, query *dns.Msg, network string) ([]byte, outcome) {
	if len(query.Question) != 1 {
		return nil, malformed
	}
	q := query.Question[0]
	host := dns.CanonicalName(q.Name)
	at := slices.IndexFunc(f.domains, func(domain string) bool { return dns.IsSubDomain(domain, host) })
	// The upstream would take a transfer or a notice for this machine's own.
	if at < 0 || query.Opcode != dns.OpcodeQuery || q.Qtype == dns.TypeAXFR || q.Qtype == dns.TypeIXFR {
		return nil, refused
	}
	select {
	case f.inFlight <- struct{}{}:
		defer func() { <-f.inFlight }()
	default:
		return nil, overloaded
	}

	return f.forward(ctx, query, network, host, f.domains[at])
}

// forward asks the upstream, once as a rule: for the whole set if the name had weights at its last query, and else as the client did.
func (f *Front) forward(ctx context.Context, query *dns.Msg, network, host, domain string) ([]byte, outcome) {
	deadline, kind := time.Now().Add(queryTimeout), query.Question[0].Qtype
	plain := sync.OnceValues(func() (*response, error) { return f.upstreams.ask(query, network, deadline) })
	whole := sync.OnceValues(func() (*response, error) { return f.upstreams.askWhole(query, deadline) })
	if n, tag, ok := f.pools.parse(host, domain); ok && (kind == dns.TypeA || kind == dns.TypeAAAA || kind == dns.TypeSRV) {
		first := plain
		if f.pools.hadWeights(n) {
			first = whole
		}
		r, err := first()
		if err != nil {
			return nil, upstreamFailed
		}
		// Only a name that the upstream has is worth a read of the registry.
		if len(r.Answer) > 0 {
			if weights := f.pools.weights(ctx, n); weights != nil {
				if wire := f.weigh(query, network, whole, weights, tag, deadline); wire != nil {
					return wire, weighted
				}
			}
		}
	}
	r, err := plain()
	if err != nil {
		return nil, upstreamFailed
	}
	return r.wire, unchanged
}

// weigh gives the weighted reply, or nil where the upstream's own answer is to go out.
func (f *Front) weigh(query *dns.Msg, network string, whole func() (*response, error), weights *table, tag string, deadline time.Time) []byte {
	r, err := whole()
	if err != nil || r.Truncated {
		return nil
	}
	reply := r.Msg
	drawn := draw(reply, weights, tag)
	if drawn == nil {
		return nil
	}
	if query.Question[0].Qtype != dns.TypeSRV && f.maxAddresses > 0 {
		drawn = drawn[:min(len(drawn), f.maxAddresses)]
	}
	size := dns.MinMsgSize
	if opt := query.IsEdns0(); opt == nil {
		reply.Extra = slices.DeleteFunc(reply.Extra, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
	} else if size = max(size, min(int(opt.UDPSize()), maxDatagram)); reply.IsEdns0() != nil {
		reply.IsEdns0().SetUDPSize(uint16(size))
	}
	if network == "tcp" {
		size = dns.MaxMsgSize
	}
	wire, err := fill(reply, drawn, len(drawn)).Pack()
	if err == nil && len(wire) > size {
		reply = cut(reply, drawn, size)
		reply.Truncated = network == "udp" && len(reply.Answer) < len(drawn) && f.upstreams.flagsCuts(query, deadline)
		wire, err = reply.Pack()
	}
	if err != nil || len(wire) > size {
		return nil
	}
	return wire
}
