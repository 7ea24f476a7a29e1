//go:build interop

package interop

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/proxybed"
)

var proxies = map[string]func(testing.TB, proxybed.Config) string{"HAProxy": proxybed.HAProxy, "nginx": proxybed.Nginx}

// inbox is the real syslog listener, with a sink that shows just what a proxy sent.
type inbox struct {
	address string
	intake  *report.Intake
	reports chan report.Report
}

func (in *inbox) Report(r report.Report, _ time.Time) report.Outcome {
	r.Header = r.Header.Clone()
	in.reports <- r
	return report.Accepted
}

func (*inbox) Settle(context.Context) error { return nil }

func unixAddress(t *testing.T) string {
	dir := testbed.Must(os.MkdirTemp("", "syslog")) // a test's own folder may be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return "unix://" + filepath.Join(dir, "s")
}

func openInbox(t *testing.T, address string) *inbox {
	in := &inbox{address: address, reports: make(chan report.Report, 100)}
	in.intake = report.NewIntake(in, hclog.NewNullLogger())
	syslog := testbed.Must(in.intake.ListenSyslog(address))
	var serving sync.WaitGroup
	serving.Go(func() { _ = syslog.Serve(t.Context()) })
	t.Cleanup(serving.Wait)
	return in
}

func (in *inbox) next(t *testing.T) report.Report {
	t.Helper()
	select {
	case r := <-in.reports:
		return r
	case <-time.After(testbed.Patience):
		t.Fatalf("no report came: %+v", in.intake.Counts())
		return report.Report{}
	}
}

// instance answers every request alike, and gives its address.
func instance(t *testing.T, host string, status int, header http.Header) string {
	server := &httptest.Server{Listener: testbed.Must(net.Listen("tcp", net.JoinHostPort(host, "0"))), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			maps.Copy(w.Header(), header)
			w.Header().Set("Set-Cookie", "session=secret")
			w.WriteHeader(status)
		}),
	}}
	server.Start()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func fetch(t testing.TB, addr string) int {
	t.Helper()
	response, err := http.Get("http://" + addr + "/")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	testbed.Must(io.Copy(io.Discard, response.Body))
	return response.StatusCode
}

// everyDialect has all the headers that the snippets name, with values of their usual length.
func everyDialect() http.Header {
	header := http.Header{
		"Retry-After": {"20"}, "Retry-After-Ms": {"19500"}, "Date": {"Thu, 01 Jan 2026 00:00:00 GMT"}, "Age": {"0"},
		"Ratelimit": {`"burst";r=80;t=10, "a\\b é";r=150`}, "Ratelimit-Policy": {`"burst";q=100;w=60`},
	}
	for _, family := range []string{
		"RateLimit-%s", "X-RateLimit-%s", "X-Rate-Limit-%s", "x-ratelimit-%s-requests", "x-ratelimit-%s-tokens",
		"X-RateLimit-%s-Second", "X-RateLimit-%s-Minute", "X-RateLimit-%s-Hour", "X-RateLimit-%s-Day",
		"x-ratelimit-%s-requests-minute", "x-ratelimit-%s-requests-day", "x-ratelimit-%s-tokens-minute", "x-ratelimit-%s-tokens-day",
		"anthropic-ratelimit-tokens-%s", "anthropic-ratelimit-requests-%s", "anthropic-ratelimit-input-tokens-%s", "anthropic-ratelimit-output-tokens-%s",
	} {
		for role, value := range map[string]string{"limit": "2000000", "remaining": fmt.Sprint(len(family)), "reset": "2026-01-01T00:00:20Z"} {
			header.Set(fmt.Sprintf(family, role), value)
		}
	}
	return header
}

func TestSnippetsSendEveryDialectAndNothingElse(t *testing.T) {
	few := http.Header{"Date": {"Thu, 01 Jan 2026 00:00:00 GMT"}, "X-Ratelimit-Remaining": {"0"}}
	for name, start := range proxies {
		for _, c := range []struct {
			name, syslog, host string
			header             http.Header
		}{
			{"all over UDP", testbed.FreeAddr(), "127.0.0.1", everyDialect()},
			{"few from IPv6 over a Unix socket", unixAddress(t), "::1", few},
		} {
			t.Run(name+", "+c.name, func(t *testing.T) {
				in, addr := openInbox(t, c.syslog), instance(t, c.host, http.StatusOK, c.header)
				proxy := start(t, proxybed.Config{Servers: []string{addr}, Syslog: in.address})
				before := time.Now()
				fetch(t, proxy)
				r := in.next(t)
				if r.Address != addr || r.Status != http.StatusOK || !reflect.DeepEqual(r.Header, c.header) {
					t.Errorf("got %+v\nwant %s and %v", r, addr, c.header)
				}
				// A proxy reads its clock once for each turn of its loop.
				if r.SentAt.Before(before.Add(-time.Second)) {
					t.Errorf("a request of %v is reported as sent at %v", before, r.SentAt)
				}
			})
		}
	}
}

func TestNginxReportsEachAttempt(t *testing.T) {
	in := openInbox(t, testbed.FreeAddr())
	refusing := instance(t, "127.0.0.1", http.StatusTooManyRequests, http.Header{"Retry-After": {"9"}})
	serving := instance(t, "127.0.0.1", http.StatusOK, http.Header{"X-Ratelimit-Remaining": {"59"}})
	fetch(t, proxybed.Nginx(t, proxybed.Config{Servers: []string{refusing, serving}, Syslog: in.address}))
	if r := in.next(t); r.Address != refusing || r.Status != http.StatusTooManyRequests || len(r.Header) > 0 {
		t.Errorf("the first attempt is %+v", r)
	}
	if r := in.next(t); r.Address != serving || r.Status != http.StatusOK || r.Header.Get("X-Ratelimit-Remaining") != "59" {
		t.Errorf("the second attempt is %+v", r)
	}
}

func TestOnlyAnInstancesOwn503IsReportedByHAProxy(t *testing.T) {
	in := openInbox(t, testbed.FreeAddr())
	for _, servers := range [][]string{nil, {testbed.FreeAddr()}} { // none, and one that is down
		if status := fetch(t, proxybed.HAProxy(t, proxybed.Config{Servers: servers, Syslog: in.address})); status != http.StatusServiceUnavailable {
			t.Fatalf("HAProxy answered %d", status)
		}
	}
	addr := instance(t, "127.0.0.1", http.StatusServiceUnavailable, nil)
	fetch(t, proxybed.HAProxy(t, proxybed.Config{Servers: []string{addr}, Syslog: in.address}))
	if r := in.next(t); r.Address != addr || r.Status != http.StatusServiceUnavailable {
		t.Errorf("got %+v", r)
	}
	testbed.Eventually(t, "its own answers are counted as such", func() error {
		if counts := in.intake.Counts().Outcomes; counts["no_upstream"] < 2 || counts["accepted"] != 1 || counts["malformed"] > 0 {
			return fmt.Errorf("got %v", counts)
		}
		return nil
	})
}
