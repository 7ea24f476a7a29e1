// Package probe asks an instance how much of its rate limit remains, and gives
// the answer as a guard.Reading. It reads headers, JSON, Prometheus metrics or
// a signed receipt, and trusts neither the registry's metadata nor the answer.
package probe

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// maxPeekWait is how long a probe waits for a body that it only searches: for throttled_body, or for a wait.
const maxPeekWait = 500 * time.Millisecond

// Prober holds what the endpoints of one Config share. It is safe for concurrent use.
type Prober struct {
	cfg       Config
	kind      kind
	line      *line
	transport *transport
	proxyFor  proxyChooser
	lookUp    func(ctx context.Context, network, host string) ([]netip.Addr, error)
	names     *lru.Cache[string, *headerName]
	// scans are reused, since reports bring tens of thousands of answers a second.
	scans         sync.Pool
	throttledBody []byte
	// settings has an entry for each instance block, and then one that matches every id.
	settings []*settings
}

// settings is the probe block with one instance block laid over it.
type settings struct {
	own Instance
	// scheme is empty unless the config says it.
	scheme string
	body   string
	// headers is what the config sets, and header is all that is sent.
	headers map[string]string
	header  http.Header
	limits  limits
	secrets secrets
	allowed setting.Hosts
	// digest stands for all that is sent and read alike for each of the block's instances.
	digest Fingerprint
}

// New validates cfg and reads its files. It does no network I/O. The Prober has a Group to itself.
func New(cfg Config) (*Prober, error) { return new(Group).New(cfg) }

// New is the package's New, for a Prober that shares the group's CPU.
func (g *Group) New(cfg Config) (*Prober, error) {
	var v validation
	v.request(cfg)
	p := &Prober{
		cfg:           cfg,
		line:          g.newLine(),
		kind:          v.kind(cfg),
		transport:     newTransport(cfg, v.tls(cfg)),
		proxyFor:      v.proxy(cfg),
		lookUp:        net.DefaultResolver.LookupNetIP,
		throttledBody: []byte(strings.ToLower(cfg.ThrottledBody)),
	}
	p.names, _ = lru.New[string, *headerName](maxCachedNames) // it fails only for a size of 0
	allowed := v.allowedHosts(top, cfg.AllowedHosts)
	for _, in := range slices.Concat(cfg.Instances, []Instance{{ID: "*"}}) {
		s := newSettings(cfg, in)
		if s.allowed = v.allowedHosts(setting.BlockName("instance", in.ID), in.AllowedHosts); len(s.allowed) == 0 {
			s.allowed = allowed
		}
		p.settings = append(p.settings, s)
	}
	if err := errors.Join(v.faults...); err != nil {
		return nil, err
	}
	return p, nil
}

func newSettings(cfg Config, in Instance) *settings {
	s := &settings{own: in, scheme: strings.ToLower(cmp.Or(in.Scheme, cfg.Scheme)), body: cmp.Or(in.Body, cfg.Body), headers: map[string]string{}, limits: limits{}}
	for _, headers := range []map[string]string{cfg.Headers, in.Headers} {
		for name, value := range headers {
			s.headers[http.CanonicalHeaderKey(name)] = strings.TrimSpace(value)
		}
	}
	for _, configured := range []map[string]float64{cfg.Limit, in.Limit} {
		for name, limit := range configured {
			s.limits[slug(name)] = limit
		}
	}
	s.header, s.digest = requestHeader(cfg, s), digestOf(cfg, s)
	s.secrets = secretsOf(s.headers, cmp.Or(in.Path, cfg.Path), s.body)
	return s
}

// Close drops the idle connections. Probes that are under way end as usual.
func (p *Prober) Close() { p.transport.close() }

// Probe asks the instance once, and returns within the timeout. Whatever goes
// wrong is an Unknown reading with a reason. It is safe for concurrent use.
func (e *Endpoint) Probe(ctx context.Context) guard.Reading { return e.probe(ctx, nil) }

// Read gives the reading of an answer that somebody else got at the given time. It reads the
// headers, whose keys must be canonical, and any of the decoded body, whatever the probe's kind, and
// even if the instance may not be probed. It does not change header, and is safe for concurrent use.
func (e *Endpoint) Read(status int, header http.Header, body string, at time.Time) (reading guard.Reading) {
	defer func() { reading.At, reading.Status = at, status }()
	defer survivePanic(&reading)
	a := answer{status: status, header: header, start: []byte(strings.ToLower(body)), peeked: true, at: at, limits: e.settings.limits}
	reading = e.prober.interpret(&a, headersKind{})
	reading = ofResource(first(header["X-Ratelimit-Resource"]), reading)
	// A remainder of 0 gives no headroom without its limit, but says that the next request will be refused.
	if a.emptyWait.sent && reading.State != guard.Throttled {
		reading = guard.Reading{State: guard.Throttled, Answered: true, Quotas: reading.Quotas, ResetS: a.emptyWait.pointer()}
	}
	e.settings.secrets.conceal(reading.Quotas)
	return reading
}

// survivePanic is deferred. The daemon is on the routing path: no answer may bring it down through a parser.
func survivePanic(reading *guard.Reading) {
	if recover() != nil {
		*reading = fail(reasonBadResponse, "reading the answer failed inside capsync: please report this").reading()
	}
}

func (e *Endpoint) probe(ctx context.Context, n *notes) (reading guard.Reading) {
	defer func() {
		if reading.At.IsZero() {
			reading.At = time.Now()
		}
	}()
	defer survivePanic(&reading)
	if e.refusal != nil {
		return e.refusal.reading()
	}
	p := e.prober
	a := answer{instance: e.key, limits: e.settings.limits, secrets: e.settings.secrets, notes: n}
	if p.cfg.kind() == KindReceipt {
		a.nonce = rand.Text()
	}
	x := e.begin(ctx)
	defer x.cancel()
	if e.proxy != nil {
		if fault := p.checkProxied(x, e.url.Hostname()); fault != nil {
			return fault.reading()
		}
	}
	response, err := p.transport.send(x, e.request(x, a.nonce))
	if err != nil {
		return x.failure(err).reading()
	}
	defer p.transport.finish(x, response)
	a.status, a.header, a.body, a.at = response.StatusCode, response.Header, response.Body, time.Now()
	if n != nil {
		n.status = a.status
	}
	if a.status/100 != 2 || len(p.throttledBody) > 0 && p.cfg.kind() == KindHeaders {
		defer x.hurry(maxPeekWait).Stop()
	}
	a.parsing = &parsing{line: p.line, ctx: x}
	defer a.parsing.pause()
	reading = p.interpret(&a, p.kind)
	// Quota blocks take their names from the config. A refusal's come from its headers.
	if len(p.cfg.Quotas) == 0 || reading.State != guard.Measured {
		a.secrets.conceal(reading.Quotas)
	}
	reading.At, reading.Status = a.at, a.status
	return reading
}
