package probing

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// startProxy runs tinyproxy, which asks for the password secret. It gives its address, and its process for its log.
func startProxy(t *testing.T) (string, *testbed.Process) {
	port := testbed.Must(testbed.FreePorts(1))[0]
	config := testbed.TempFile(t, "file", fmt.Sprintf("Listen 127.0.0.1\nPort %d\nTimeout 60\nLogLevel Connect\nBasicAuth capsync %s\n", port, secret))
	proxy := testbed.Run(t, exec.Command(testbed.Must(testbed.Tool("tinyproxy")), "-d", "-c", config))
	proxy.AwaitListening(t, testbed.Addr(port))
	return testbed.Addr(port), proxy
}

func TestProbesThroughARealProxy(t *testing.T) {
	t.Parallel()
	addr, proxy := startProxy(t)
	answer := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Api-Key") == secret && r.Header.Get("Proxy-Authorization") == "" && r.URL.RawQuery == "a=b" {
			w.Header().Set("RateLimit", fmt.Sprint("limit=10, remaining=", r.ProtoMajor))
		}
	}
	ca := testbed.NewCA(t)
	secured := httptest.NewUnstartedServer(http.HandlerFunc(answer))
	secured.EnableHTTP2 = true
	secured.TLS = &tls.Config{Certificates: []tls.Certificate{testbed.Must(tls.LoadX509KeyPair(ca.Issue(t, "api", "api.test")))}}
	secured.StartTLS()
	t.Cleanup(secured.Close)
	plain, unlisted := serve(t, answer), serve(t, answer)
	closed := testbed.FreeAddr()

	through := func(proxy, url string) []string {
		return probeArgs(url, "--service", "api", "--config", testbed.TempFile(t, "file", fmt.Sprintf(`service "api" {
  probe "headers" {
    proxy         = "http://%s"
    path          = "/limits?a=b"
    headers       = { api-key = %q, host = %q }
    allowed_hosts = [%q, %q, %q]
    tls {
      ca_file     = %q
      server_name = "api.test"
    }
  }
}`, proxy, secret, unlisted, plain, secured.Listener.Addr(), closed, ca.File)))
	}
	login := "capsync:" + secret + "@" + addr
	capsync(t, through(login, unlisted), 1, "host_not_allowed")
	capsync(t, through(login, plain), 0, "10.0% headroom")
	capsync(t, through(login, secured.URL), 0, "20.0% headroom") // over HTTP/2
	capsync(t, through(addr, plain), 1, "proxy_failed", "status 407")
	capsync(t, through(addr, secured.URL), 1, "proxy_failed", "status 407")
	capsync(t, through(login, "https://"+closed), 1, "proxy_failed", "status 50")
	capsync(t, through("capsync:"+secret+"@"+closed, plain), 1, "proxy_failed", "cannot reach the proxy")

	proxy.AwaitOutput(t, "GET http://"+plain+"/limits?a=b ", "CONNECT "+secured.Listener.Addr().String())
	if strings.Contains(proxy.Output(), unlisted) {
		t.Errorf("the proxy was sent to a host that is not allowed:\n%s", proxy.Output())
	}
}
