package api_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/testbed"
)

const (
	maxKeptAlive, crowd = 512, 600
	healthRequest       = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
)

// dial opens a connection that lasts as long as the test, and sends it some bytes.
func dial(t testing.TB, addr, sent string) net.Conn {
	conn := testbed.Must(net.Dial("tcp", addr))
	t.Cleanup(func() { conn.Close() })
	testbed.Must(io.WriteString(conn, sent))
	return conn
}

// readAnswer gives the status of the next answer, and whether the connection ends with it.
func readAnswer(conn net.Conn) (status int, closes bool, err error) {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, false, err
	}
	defer resp.Body.Close()
	return resp.StatusCode, resp.Close, nil
}

func routeRequest() string {
	return fmt.Sprintf("POST /v1/route HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(task), task)
}

func TestStalledConnectionsLockNobodyOutAndEnd(t *testing.T) {
	ca := testbed.NewCA(t)
	serverTLS := &tls.Config{Certificates: []tls.Certificate{testbed.Must(tls.LoadX509KeyPair(ca.Issue(t, "capsync", "127.0.0.1")))}}
	for name, c := range map[string]struct {
		sent string
		tls  *tls.Config
	}{
		"never speaking":   {},
		"idle":             {sent: healthRequest},
		"half a header":    {sent: healthRequest[:30]},
		"half a body":      {sent: routeRequest()[:len(routeRequest())-5]},
		"half a handshake": {sent: "\x16\x03\x01", tls: serverTLS},
	} {
		// crowded gives the crowd's connections, and the URL of an API with these time-outs.
		crowded := func(t *testing.T, timeout time.Duration) (conns []net.Conn, url string) {
			server := testbed.Must(api.Listen(api.Config{Listen: "127.0.0.1:0", TLS: c.tls}, new(apitest.Daemon), api.NewMetrics(true), hclog.NewNullLogger()))
			server.SetTimeouts(timeout)
			ended := make(chan error, 1)
			go func() { ended <- server.Serve(t.Context()) }()
			t.Cleanup(func() { testbed.Must(0, <-ended) })
			for range crowd {
				conns = append(conns, dial(t, server.Addr(), c.sent))
			}
			if c.tls != nil {
				return conns, "https://" + server.Addr()
			}
			return conns, "http://" + server.Addr()
		}
		t.Run(name+" locks nobody out", func(t *testing.T) {
			_, url := crowded(t, time.Hour)
			client := http.Client{Timeout: testbed.Patience, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool}}}
			resp, err := client.Get(url + "/healthz")
			if err != nil {
				t.Fatal(err)
			}
			if resp.Body.Close(); resp.StatusCode != http.StatusOK {
				t.Errorf("got %s", resp.Status)
			}
		})
		t.Run(name+" ends", func(t *testing.T) {
			conns, _ := crowded(t, 100*time.Millisecond)
			for _, conn := range conns {
				testbed.Must(0, conn.SetReadDeadline(time.Now().Add(testbed.Patience)))
				if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatal("one is still open")
				}
			}
		})
	}
}

// parkCallers has n callers wait for a route's answer, until release is called.
func parkCallers(t testing.TB, s *apitest.Server, n int) (callers []net.Conn, release func()) {
	hold := make(chan struct{})
	s.HoldRoutes(hold)
	for range n {
		callers = append(callers, dial(t, s.Addr, routeRequest()))
	}
	testbed.Eventually(t, "every caller has reached the daemon", func() error {
		if held := s.Held(); held < n {
			return fmt.Errorf("%d have", held)
		}
		return nil
	})
	return callers, func() { close(hold) }
}

func TestWaitingCallersHoldNoPlaceAndKeepTheirConnections(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	callers, release := parkCallers(t, s, 2*crowd)
	for range crowd {
		dial(t, s.Addr, "")
	}
	for _, path := range []string{"/healthz", "/metrics", "/v1/status"} {
		get(t, s.URL+path).want(t, http.StatusOK, "")
	}
	release()
	keptAlive := 0
	for i, conn := range callers {
		status, closes, err := readAnswer(conn)
		if status != http.StatusOK {
			t.Fatalf("caller %d got %d, %v", i, status, err)
		}
		if !closes {
			keptAlive++
		}
	}
	if keptAlive > maxKeptAlive {
		t.Errorf("%d connections were kept alive", keptAlive)
	}
}

func TestWaitingCallersTakeAtMostHalfOfTheFileDescriptors(t *testing.T) {
	var files syscall.Rlimit
	testbed.Must(0, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	testbed.Must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 400, Max: files.Max}))
	s := apitest.Start(t, api.Config{}, nil)
	testbed.Must(0, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &files))

	callers, release := parkCallers(t, s, 200)
	refused := send(t, http.MethodPost, s.URL+"/v1/route", strings.NewReader(task))
	if refused.want(t, http.StatusTooManyRequests, "200 are already waiting"); refused.header.Get("Retry-After") == "" {
		t.Error("the refusal has no Retry-After")
	}
	release()
	if status, _, err := readAnswer(callers[0]); status != http.StatusOK {
		t.Fatalf("got %d, %v", status, err)
	}
	send(t, http.MethodPost, s.URL+"/v1/route", strings.NewReader(task)).want(t, http.StatusOK, "grants")
}

// BenchmarkHealthInACrowd is the time for a new connection's /healthz, just after the crowd has come.
func BenchmarkHealthInACrowd(b *testing.B) {
	for _, c := range []struct{ silent, waiting int }{{0, 0}, {crowd, 0}, {0, 9_000}} {
		b.Run(fmt.Sprintf("%d silent and %d waiting", c.silent, c.waiting), func(b *testing.B) {
			s := apitest.Start(b, api.Config{}, nil)
			_, release := parkCallers(b, s, c.waiting)
			defer release()
			for range c.silent {
				dial(b, s.Addr, "")
			}
			for b.Loop() {
				conn := dial(b, s.Addr, healthRequest)
				if status, _, err := readAnswer(conn); status != http.StatusOK {
					b.Fatalf("got %d, %v", status, err)
				}
				conn.Close()
			}
		})
	}
}
