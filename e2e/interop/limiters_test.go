//go:build interop

package interop

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/go-chi/httprate"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/proxybed"
)

// Each limiter allows this many requests in a window that no test outlasts.
const (
	limit  = 2000
	window = 24 * time.Hour
)

// A limiter starts on a port, with its whole limit, and gives the function that stops it.
type limiter func(t *testing.T, port int) (stop func())

func run(t *testing.T, port int, program string, args ...string) (stop func()) {
	t.Helper()
	return proxybed.Run(t, testbed.Addr(port), program, args...).Kill
}

func application(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }

func backend(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(application))
	t.Cleanup(server.Close)
	return server.URL
}

func nginx(t *testing.T, port int) func() {
	return proxybed.RunNginx(t, testbed.Addr(port), fmt.Sprintf(`
  access_log off;
  limit_req_zone $server_port zone=all:1m rate=1r/m;
  server {
    listen 127.0.0.1:%d;
    location / { limit_req zone=all burst=%d nodelay; proxy_pass %s; }
  }`, port, limit, backend(t))).Kill
}

func traefik(t *testing.T, port int) func() {
	routes := testbed.TempFile(t, "routes.yml", fmt.Sprintf(`
http:
  routers:
    api: {rule: "PathPrefix(%[1]s/%[1]s)", service: api, middlewares: [limit]}
  middlewares:
    limit:
      rateLimit: {average: 1, period: 1h, burst: %d}
  services:
    api:
      loadBalancer:
        servers: [{url: %q}]
`, "`", limit, backend(t)))
	return run(t, port, "traefik", "--entrypoints.web.address="+testbed.Addr(port), "--providers.file.filename="+routes,
		"--global.checknewversion=false", "--global.sendanonymoususage=false")
}

func express(mode string) limiter {
	return func(t *testing.T, port int) func() {
		return run(t, port, "node", "express/server.mjs", strconv.Itoa(port), strconv.Itoa(limit), fmt.Sprint(window.Milliseconds()), mode)
	}
}

func goChiHTTPRate(t *testing.T, port int) func() {
	// Its windows are aligned to the clock, so only a very long one is sure not to turn during a test.
	limited := httprate.NewRateLimiter(limit, 365*window).Handler(http.HandlerFunc(application))
	server := &httptest.Server{Listener: testbed.Must(net.Listen("tcp", testbed.Addr(port))), Config: &http.Server{Handler: limited}}
	server.Start()
	t.Cleanup(server.Close)
	return server.Close
}
