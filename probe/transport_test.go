package probe

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/capsync/capsync/internal/testbed"
)

func await(t *testing.T, what string, n *atomic.Int32, want int32) {
	t.Helper()
	testbed.Eventually(t, what, func() error {
		if got := n.Load(); got != want {
			return fmt.Errorf("%d, want %d", got, want)
		}
		return nil
	})
}

// serveHTTP2 gives a server that speaks HTTP/2, and a config that trusts it.
func serveHTTP2(t *testing.T, handler http.HandlerFunc, own func(*tls.Conn)) (*server, Config) {
	ca, s := testbed.NewCA(t), newServer(t, handler)
	s.EnableHTTP2 = true
	s.TLS = &tls.Config{Certificates: []tls.Certificate{testbed.Must(tls.LoadX509KeyPair(ca.Issue(t, "api", "api.test")))}}
	if own != nil {
		s.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"h2": func(_ *http.Server, c *tls.Conn, _ http.Handler) { own(c) },
		}
	}
	s.StartTLS()
	return s, Config{Scheme: "https", TLS: TLS{CAFile: ca.File, ServerName: "api.test"}}
}

func TestConnectionsAreKeptReplacedAndClosed(t *testing.T) {
	for _, method := range []string{"GET", "HEAD", "POST"} {
		s := serve(t, sayHalfLeft)
		e := endpointOf(t, Config{Method: method}, s.target)
		for range 20 {
			expect(t, e, halfLeft)
		}
		if n := s.conns.Load(); n != 1 {
			t.Errorf("%s: 20 probes took %d connections", method, n)
		}
		if method != "POST" { // which would not be sent again if it met the close
			s.CloseClientConnections()
			expect(t, e, halfLeft)
		}
		e.prober.Close()
		expect(t, e, halfLeft)
		await(t, "a closed prober keeps no connection", &s.open, 0)
	}
}

func TestAConnectionOutlivesTheProbeThatMadeIt(t *testing.T) {
	s := serve(t, sayHalfLeft)
	const timeout = 200 * time.Millisecond
	e := endpointOf(t, Config{Timeout: timeout}, s.target)
	testbed.Eventually(t, "a probe ends in time", func() error {
		if got := summary(e.Probe(t.Context())); got != halfLeft {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
	<-time.After(2 * timeout) // the condition is that its deadline has passed
	before := s.conns.Load()
	e.prober.cfg.Timeout = testbed.Patience
	if expect(t, e, halfLeft); s.conns.Load() != before {
		t.Error("the next probe took a new connection")
	}
}

func TestAHandshakeEndsWithItsProbe(t *testing.T) {
	listener := testbed.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	expect(t, endpointOf(t, Config{Scheme: "https", Timeout: 500 * time.Millisecond}, targetAt(listener.Addr())), "timeout")
	conn := testbed.Must(listener.Accept())
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(testbed.Patience))
	if _, err := io.ReadAll(conn); err != nil {
		t.Errorf("the connection was not closed: %v", err)
	}
}

func TestConcurrentProbesShareConnections(t *testing.T) {
	s := serve(t, sayHalfLeft)
	e := endpointOf(t, Config{}, s.target)
	var probes sync.WaitGroup
	for range 8 {
		probes.Go(func() {
			for range 100 {
				expect(t, e, halfLeft)
			}
		})
	}
	// A probe that has begun to dial may take another's connection, so there can be some to spare.
	if probes.Wait(); s.conns.Load() > 80 {
		t.Errorf("800 probes by 8 callers took %d connections", s.conns.Load())
	}
}

func TestConnectionsAreKeptToAThousandAddresses(t *testing.T) {
	secured, cfg := serveHTTP2(t, sayHalfLeft, nil)
	for s, cfg := range map[*server]Config{serve(t, sayHalfLeft): {}, serve(t, sayHalfLeft): {Method: "POST"}, secured: cfg} {
		e := endpointOf(t, cfg, s.target)
		e.prober.transport.plain.kept = maxKept
		kept, now := &e.prober.transport.kept, time.Now()
		for i := range maxKept {
			kept.admit(fmt.Sprint(i), now)
		}
		expect(t, e, halfLeft)
		await(t, "one address more is not kept", &s.open, 0)
		if !kept.admit("0", now) || !kept.admit("new", now.Add(2*maxIdleTime)) {
			t.Error("a known address lost its place, or those gone unused kept theirs")
		}
	}
}

func TestAnAnswerTooManyIsNotTheNextProbes(t *testing.T) {
	var hungUp atomic.Int32
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, rawHalfLeft+"HTTP/1.1 429 X\r\nContent-Length: 0\r\n\r\n")
		_, _ = io.ReadAll(conn)
		hungUp.Add(1)
	})
	e := endpointOf(t, Config{}, s.target)
	expect(t, e, halfLeft)
	await(t, "the prober hangs up", &hungUp, 1)
	expect(t, e, halfLeft)
}

func TestWhatAnIdleConnectionIsSentIsNotTheNextProbes(t *testing.T) {
	conns := make(chan net.Conn, 2)
	s := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		t.Cleanup(func() { conn.Close() })
		fmt.Fprint(conn, "HTTP/1.1 103 Early Hints\r\n\r\n"+rawHalfLeft)
		conns <- conn
	})
	e := endpointOf(t, Config{}, s.target)
	expect(t, e, halfLeft)
	fmt.Fprint(<-conns, "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
	expect(t, e, halfLeft)
}

func TestOnlyAFreeRequestIsSentAgain(t *testing.T) {
	target := serveRaw(t, func(nth int) string { return map[int]string{1: rawHalfLeft}[nth] })
	keyed := Config{Method: "POST", Body: "{}", Headers: map[string]string{"Idempotency-Key": "1"}, AllowedHosts: []string{target.Host}}
	for _, cfg := range []Config{{}, {Method: "POST"}, {Method: "OPTIONS"}, keyed} {
		e := endpointOf(t, cfg, target)
		expect(t, e, halfLeft)
		expect(t, e, map[bool]string{false: halfLeft, true: "bad_response"}[cfg.MayBeBilled()])
	}
}

func TestABilledRequestIsNotSentAgainWhenItsStreamIsReset(t *testing.T) {
	var requests atomic.Int32
	s, cfg := serveHTTP2(t, nil, func(c *tls.Conn) {
		_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
		frames := http2.NewFramer(c, c)
		for err := frames.WriteSettings(); err == nil; {
			var f http2.Frame
			if f, err = frames.ReadFrame(); err == nil && f.Header().Type == http2.FrameHeaders {
				requests.Add(1)
				err = frames.WriteRSTStream(f.Header().StreamID, http2.ErrCodeProtocol)
			}
		}
	})
	cfg.Method = "POST"
	if expect(t, endpointOf(t, cfg, s.target), "bad_response"); requests.Load() != 1 {
		t.Errorf("it was sent %d times", requests.Load())
	}
	s.CloseClientConnections()
}

func TestHTTP2(t *testing.T) {
	s, cfg := serveHTTP2(t, func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			sayHalfLeft(w, r)
		}
		if r.URL.Path == "/drip" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	}, nil)
	p := endpointOf(t, cfg, s.target).prober
	for _, path := range []string{"/", "/drip", "/"} {
		s.target.Meta = map[string]string{metaPath: path}
		e, _ := p.Endpoint(s.target)
		expect(t, e, halfLeft)
	}
	if n := s.conns.Load(); n != 1 {
		t.Errorf("three probes took %d connections", n)
	}
	large, cfg := serveHTTP2(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["X"] = []string{strings.Repeat("a", maxHeaderBytes/2), strings.Repeat("a", maxHeaderBytes/2+1024)}
	}, nil)
	expect(t, endpointOf(t, cfg, large.target), "headers_too_large")
}
