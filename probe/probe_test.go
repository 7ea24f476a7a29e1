package probe

import (
	"bufio"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func targetAt(addr net.Addr) Target {
	tcp := addr.(*net.TCPAddr)
	return Target{Key: guard.Key{Node: "n1", ID: "api-1"}, Host: tcp.IP.String(), Port: tcp.Port}
}

// server is a loopback instance that counts its connections.
type server struct {
	*httptest.Server
	target Target
	// conns counts those ever made, and open those still there.
	conns, open atomic.Int32
}

func newServer(t testing.TB, handler http.HandlerFunc) *server {
	s := &server{Server: httptest.NewUnstartedServer(handler)}
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.conns.Add(1)
			s.open.Add(1)
		case http.StateClosed:
			s.open.Add(-1)
		}
	}
	s.target = targetAt(s.Listener.Addr())
	t.Cleanup(s.Close)
	return s
}

func serve(t testing.TB, handler http.HandlerFunc) *server {
	s := newServer(t, handler)
	s.Start()
	return s
}

// serveRaw answers each request on a connection with what reply gives, and hangs up on an empty reply.
func serveRaw(t *testing.T, reply func(nth int) string) Target {
	listener := testbed.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer c.Close()
				for nth, r := 1, bufio.NewReader(c); ; nth++ {
					if _, err := http.ReadRequest(r); err != nil {
						return
					}
					if n, _ := io.WriteString(c, reply(nth)); n == 0 {
						return
					}
				}
			}()
		}
	}()
	return targetAt(listener.Addr())
}

// endpointOf is patient unless cfg sets a timeout.
func endpointOf(t testing.TB, cfg Config, target Target) *Endpoint {
	t.Helper()
	if cfg.Timeout == 0 {
		cfg.Timeout = testbed.Patience
	}
	p, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	e, _ := p.Endpoint(target)
	return e
}

const halfLeft, rawHalfLeft = "requests 5/10", "HTTP/1.1 200 OK\r\nRateLimit: limit=10, remaining=5\r\nContent-Length: 0\r\n\r\n"

func sayHalfLeft(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("RateLimit", "limit=10, remaining=5")
	fmt.Fprint(w, "ok")
}

func expect(t *testing.T, e *Endpoint, want string) guard.Reading {
	t.Helper()
	got := e.Probe(t.Context())
	if checkReading(t, got); summary(got) != want || got.At.IsZero() {
		t.Errorf("got %s (%s) at %v, want %s", summary(got), got.Detail, got.At, want)
	}
	return got
}

func TestHeaderCasesOverTheWireInAnyLetterCase(t *testing.T) {
	for _, spell := range []func(string) string{strings.ToLower, strings.ToUpper} {
		for _, c := range loadHeaderCases(t) {
			raw := fmt.Sprintf("HTTP/1.1 %d X\r\n", c.Status)
			for _, h := range c.Headers {
				raw += spell(h[0]) + ": " + h[1] + "\r\n"
			}
			raw += "Date: " + caseClock().Format(http.TimeFormat) + "\r\nContent-Length: 0\r\n\r\n"
			got := endpointOf(t, Config{}, serveRaw(t, func(int) string { return raw })).Probe(t.Context())
			if got.State != c.Want.State || !near(got.HeadroomPct(), c.Want.HeadroomPct) || !near(got.Reset(), c.Want.ResetS) || got.Answered != (c.Status == 200) {
				t.Errorf("%s: got %s, answered %v", c.Name, summary(got), got.Answered)
			}
		}
	}
}

func TestRequestFollowsConfigAndInstanceBlocks(t *testing.T) {
	requests := make(chan string, 1)
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.Header["Api-Key"], r.Header.Get("Content-Type"), string(body))
		w.Header().Set("X-RateLimit-Remaining", "5")
	})
	cfg := Config{
		Method: "post", Path: "/all", Body: "hi", AllowedHosts: []string{"127.0.0.0/8"}, Limit: limits{"requests": 10},
		Headers: map[string]string{"api-key": "shared\r\n", "host": "llm.test"},
		Instances: []Instance{
			{ID: "eu/?-*", Path: "/eu?v=1", Body: `{"n":1}`, Headers: map[string]string{"API-KEY": "eu"}, Limit: limits{"requests": 20}},
			{ID: "eu*", Path: "/second"},
		},
	}
	for _, c := range []struct{ id, metaPath, request, reading string }{
		{"us", "", "POST llm.test /all [shared]  hi", halfLeft},
		{"us", "/größe x?q=ä", "POST llm.test /gr%C3%B6%C3%9Fe%20x?q=%C3%A4 [shared]  hi", halfLeft},
		{"eu/1-a/b", "/own", `POST llm.test /eu?v=1 [eu] application/json {"n":1}`, "requests 5/20"},
		{"eu2", "", "POST llm.test /second [shared]  hi", halfLeft},
	} {
		target := s.target
		target.ID, target.Meta = c.id, map[string]string{metaPath: c.metaPath}
		expect(t, endpointOf(t, cfg, target), c.reading)
		if got := strings.TrimSpace(<-requests); got != c.request {
			t.Errorf("%s: sent %s, want %s", c.id, got, c.request)
		}
	}
}

func TestAnInstanceBlocksKeyGoesOnlyToItsOwnHosts(t *testing.T) {
	s := serve(t, sayHalfLeft)
	cfg := Config{AllowedHosts: []string{"127.0.0.0/8"}, Instances: []Instance{
		{ID: "eu-*", Headers: map[string]string{"api-key": "eu"}, AllowedHosts: []string{"127.0.0.2"}},
		{ID: "us-*", Headers: map[string]string{"api-key": "us"}, AllowedHosts: []string{"127.0.0.1"}},
	}}
	for id, want := range map[string]guard.Reason{"eu-1": reasonHostNotAllowed, "us-1": "", "other": ""} {
		target := s.target
		target.ID = id
		if got := endpointOf(t, cfg, target).Probe(t.Context()); got.Reason != want {
			t.Errorf("%s: got %+v, want the reason %q", id, got, want)
		}
	}
}

func TestOddAnswers(t *testing.T) {
	padded := func(size int) string {
		return strings.Replace(rawHalfLeft, "\r\n", "\r\nX: "+strings.Repeat("x", size-len(rawHalfLeft)-len("X: \r\n"))+"\r\n", 1)
	}
	for name, c := range map[string]struct{ raw, want string }{
		"early hints first":   {"HTTP/1.1 103 Early Hints\r\n\r\n" + rawHalfLeft, halfLeft},
		"another protocol":    {"HTTP/1.1 101 X\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\n", "bad_response"},
		"HTTP/1.0":            {"HTTP/1.0 200 OK\r\nRateLimit: limit=10, remaining=5\r\n\r\n", halfLeft},
		"64 KiB of headers":   {padded(maxHeaderBytes), halfLeft},
		"one byte more":       {padded(maxHeaderBytes + 1), "headers_too_large"},
		"endless early hints": {strings.Repeat("HTTP/1.1 103 Early Hints\r\n\r\n", 5000), "headers_too_large"},
		"not HTTP":            {"SSH-2.0-OpenSSH_9.2\r\n", "bad_response"},
		"nothing":             {"", "bad_response"},
	} {
		t.Run(name, func(t *testing.T) {
			e := endpointOf(t, Config{}, serveRaw(t, func(int) string { return c.raw }))
			expect(t, e, c.want)
			expect(t, e, c.want)
		})
	}
}

func TestNoAnswer(t *testing.T) {
	arrived := make(chan struct{}, 2)
	s := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- struct{}{}
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-arrived
		cancel()
	}()
	if got := endpointOf(t, Config{Timeout: time.Hour}, s.target).Probe(ctx); got.Reason != guard.ReasonNotProbed {
		t.Errorf("a cancelled probe gave %s", summary(got))
	}
	expect(t, endpointOf(t, Config{Timeout: 50 * time.Millisecond}, s.target), "timeout")
	closed := Target{Host: "127.0.0.1", Port: testbed.Must(testbed.FreePorts(1))[0]}
	if got := expect(t, endpointOf(t, Config{}, closed), "unreachable"); !strings.Contains(got.Detail, "refused") {
		t.Errorf("detail: %s", got.Detail)
	}
}

func TestBodiesWithoutEnd(t *testing.T) {
	chunk := strings.Repeat("# padding\n", 1000)
	flood := func(w io.Writer) {
		for range 10 * maxMetricsBytes / len(chunk) {
			if _, err := io.WriteString(w, chunk); err != nil {
				return
			}
		}
	}
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("RateLimit", "limit=10, remaining=5")
		switch r.URL.Path {
		case "/flood":
			flood(w)
		case "/bomb":
			w.Header().Set("Content-Encoding", "gzip")
			zipped := testbed.Must(gzip.NewWriterLevel(w, gzip.BestSpeed))
			flood(zipped)
			zipped.Close()
		case "/announced":
			w.Header().Set("Content-Length", "1048577")
		}
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	quotas := []QuotaSpec{{Name: "q", Limit: "1", Used: "used"}}
	const short = 100 * time.Millisecond
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{Path: "/flood", Timeout: time.Hour}, halfLeft},
		{Config{Path: "/drip", Timeout: time.Hour}, halfLeft},
		{Config{Path: "/drip", Timeout: time.Hour, ThrottledBody: "slow down"}, halfLeft},
		{Config{Path: "/flood", Kind: KindJSON, Quotas: quotas}, "body_too_large"},
		{Config{Path: "/bomb", Kind: KindJSON, Quotas: quotas}, "body_too_large"},
		{Config{Path: "/announced", Kind: KindJSON, Quotas: quotas}, "body_too_large"},
		{Config{Path: "/drip", Kind: KindJSON, Quotas: quotas, Timeout: short}, "timeout"},
		{Config{Path: "/flood", Kind: KindPrometheus, Quotas: quotas}, "body_too_large"},
		{Config{Path: "/bomb", Kind: KindPrometheus, Quotas: quotas}, "body_too_large"},
		{Config{Path: "/drip", Kind: KindPrometheus, Quotas: quotas, Timeout: short}, "timeout"},
	} {
		t.Run(c.cfg.kind()+c.cfg.Path, func(t *testing.T) { expect(t, endpointOf(t, c.cfg, s.target), c.want) })
	}
}

func TestExplainSaysWhatWasIgnored(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-RateLimit-Remaining-Tokens", "7")
		w.Header().Set("X-RateLimit-Limit-Images", "7")
		sayHalfLeft(w, r)
	})
	got := endpointOf(t, Config{Path: "/v1?key=abc"}, s.target).Explain(t.Context())
	want := "GET " + s.URL + "/v1 200 [key=value (IETF RateLimit draft 7 and the like)] " +
		"[x-ratelimit-remaining-tokens: no limit is sent: set limit = { tokens = ... } x-ratelimit-limit-images: no remainder goes with it]"
	if got := fmt.Sprint(got.Request, " ", got.Status, got.Dialects, got.Ignored); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
