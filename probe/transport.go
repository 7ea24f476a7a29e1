package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxKept bounds the connections that one prober keeps between probes. It holds for plain ones and for the rest apart.
	maxKept = 1000
	// maxKeptPerAddress covers the probes that start together. What a burst opens beyond that would only hold memory.
	maxKeptPerAddress = 128
	// maxIdleTime is shorter than the time after which NATs and load balancers forget a connection.
	maxIdleTime = 50 * time.Second
	// pingAfter finds a dead HTTP/2 connection, which a probe's timeout leaves open.
	pingAfter = 5 * time.Second
	// maxUnreadBytes bounds what HTTP/2 holds in memory of a body that waits to be parsed.
	maxUnreadBytes = 256 << 10
)

// An unread body is drained to keep its connection only if it is small and all but here.
const (
	maxDrainBytes = 32 << 10
	maxDrainWait  = 20 * time.Millisecond
)

// transport sends probes. It has no http.Client, so it follows no redirect.
type transport struct {
	http   http.Transport
	plain  plainTransport
	dialer net.Dialer
	kept   keptAddresses
	closed atomic.Bool
}

func newTransport(cfg Config, tlsConfig *tls.Config) *transport {
	t := &transport{http: http.Transport{
		TLSClientConfig:        tlsConfig,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter, MaxReceiveBufferPerStream: maxUnreadBytes},
		DisableCompression:     true, // a body is unzipped within its limits, when it is read
		MaxResponseHeaderBytes: maxHeaderBytes,
		MaxIdleConns:           maxKept,
		MaxIdleConnsPerHost:    maxKeptPerAddress,
		IdleConnTimeout:        maxIdleTime,
		ReadBufferSize:         2 << 10,
		WriteBufferSize:        1 << 10,
		OnProxyConnectResponse: checkTunnel,
		Proxy:                  func(r *http.Request) (*url.URL, error) { return exchangeOf(r.Context()).route() },
	}}
	t.http.DialContext = t.dial
	t.plain.dialer, t.plain.idle = &t.dialer, map[string][]*plainConn{}
	t.dialer.KeepAlive = -1 // idle connections go before TCP's keep-alive would matter
	if !cfg.AllowLinkLocal {
		t.dialer.Control = func(_, address string, _ syscall.RawConn) error { return refuseLinkLocal(address) }
	}
	return t
}

// dial holds a new connection to its probe's deadline until a request gets it.
// net/http alone would let a dial, a tunnel or a handshake outlive the probe.
func (t *transport) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := t.dialer
	dialer.Deadline = exchangeOf(ctx).deadline
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(dialer.Deadline)
}

func (t *transport) close() {
	t.closed.Store(true)
	t.plain.close()
	t.http.CloseIdleConnections()
}

// exchange is one request and its answer. It is the request's context, by which net/http's hooks find it.
type exchange struct {
	context.Context
	cancel   context.CancelFunc
	deadline time.Time
	proxy    *url.URL
	// billed is true of a request that must not be sent twice.
	billed bool
	// plain is true of one that needs nothing of http.Transport.
	plain               bool
	sent, stoppedRepeat atomic.Bool
	tlsError            atomic.Pointer[error]
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// begin starts a probe's timeout. The caller must call cancel.
func (e *Endpoint) begin(ctx context.Context) *exchange {
	cfg := &e.prober.cfg
	x := &exchange{deadline: time.Now().Add(cfg.timeout()), proxy: e.proxy, billed: cfg.MayBeBilled()}
	x.Context, x.cancel = context.WithDeadline(ctx, x.deadline)
	x.plain = e.url.Scheme == "http" && e.proxy == nil && !x.billed && e.settings.body == ""
	if x.plain {
		return x
	}
	x.Context = httptrace.WithClientTrace(context.WithValue(x.Context, exchangeKey{}, x), &httptrace.ClientTrace{
		GotConn:      x.gotConn,
		WroteHeaders: func() { x.sent.Store(true) },
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) {
			if err != nil {
				x.tlsError.Store(&err)
			}
		},
	})
	return x
}

// route is asked before each attempt. net/http sends some billed requests again, such as one with an
// Idempotency-Key or one whose stream was reset: route stops that for HTTP/1, and gotConn for HTTP/2.
func (x *exchange) route() (*url.URL, error) {
	if x.isRepeat() {
		return nil, closedUnanswered()
	}
	return x.proxy, nil
}

func (x *exchange) gotConn(got httptrace.GotConnInfo) {
	_ = got.Conn.SetDeadline(time.Time{}) // fails only on a closed connection, as will the request
	if x.isRepeat() {
		x.stoppedRepeat.Store(true)
		x.cancel()
	}
}

func (x *exchange) isRepeat() bool { return x.billed && x.sent.Load() }

// hurry ends the exchange after a wait, unless its timer is stopped.
func (x *exchange) hurry(wait time.Duration) *time.Timer { return time.AfterFunc(wait, x.cancel) }

// send gives the answer's headers. The caller must finish the response.
func (t *transport) send(x *exchange, request *http.Request) (*http.Response, error) {
	var via http.RoundTripper = &t.plain
	if !x.plain {
		via, request.Close = &t.http, !t.kept.admit(request.URL.Host, time.Now())
	}
	response, err := via.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusSwitchingProtocols {
		_ = response.Body.Close() // it is the bare connection, which no deadline holds
		return nil, errors.ErrUnsupported
	}
	if err == nil && x.proxy != nil && response.StatusCode == http.StatusProxyAuthRequired {
		t.finish(x, response)
		return nil, proxyRefusal(response.StatusCode)
	}
	return response, err
}

// finish keeps the connection if the answer can be read to its end at once.
func (t *transport) finish(x *exchange, response *http.Response) {
	if !response.Close && response.Body != http.NoBody && response.ContentLength <= maxDrainBytes {
		timer := x.hurry(maxDrainWait)
		_, _ = io.CopyN(io.Discard, response.Body, maxDrainBytes+1) // an error only costs the connection
		timer.Stop()
	}
	_ = response.Body.Close()
	if t.closed.Load() {
		t.http.CloseIdleConnections()
	}
}

// keptAddresses chooses the addresses whose connections are kept. When full it turns new ones away.
// net/http evicts the oldest, which is the very next one needed, since probes come round in
// order; and it puts no bound on HTTP/2 connections.
type keptAddresses struct {
	mu       sync.Mutex
	lastUsed map[string]time.Time
	sweptAt  time.Time
}

func (k *keptAddresses) admit(address string, now time.Time) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.lastUsed == nil {
		k.lastUsed = map[string]time.Time{}
	}
	if now.Sub(k.sweptAt) > maxIdleTime {
		k.sweptAt = now
		maps.DeleteFunc(k.lastUsed, func(_ string, at time.Time) bool { return now.Sub(at) > maxIdleTime })
	}
	if _, known := k.lastUsed[address]; !known && len(k.lastUsed) == maxKept {
		return false
	}
	k.lastUsed[address] = now
	return true
}
