package config_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/probe"
)

func probeOf(t *testing.T, s *config.Service, e config.Endpoint) *probe.Endpoint {
	p := testbed.Must(probe.New(s.Probe))
	t.Cleanup(p.Close)
	aimed, _ := p.Endpoint(probe.Target{Key: guard.Key{ID: e.ID}, Host: e.Host, Port: e.Port, TLS: e.TLS})
	return aimed
}

func TestAnEndpointIsProbedAtItsURLWithItsOwnKey(t *testing.T) {
	asked := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		asked <- r.RequestURI + " " + r.Header.Get("Key")
	}))
	defer server.Close()
	for _, c := range []struct{ url, path, want string }{
		{"", "", "/"},
		{"/v1", "", "/v1"},
		{"/v1", "chat/completions", "/v1/chat/completions"},
		{"/v1/", "models?a=b", "/v1/models?a=b"},
		{"/v1", "/metrics", "/metrics"},
		{"/a%2Fb?version=1", "models", "/a%2Fb/models?version=1"},
		{"/v1?version=1", "/metrics", "/metrics"},
		{"/v1", "models?next=http://a", "/v1/models?next=http://a"},
	} {
		s := load(t, inService(fmt.Sprintf(`
endpoint "one" { url = %[1]q }
endpoint "two" { url = %[1]q }
probe "headers" {
  path    = %[2]q
  headers = { key = "common" }
}
instance "t*" { headers = { key = "own" } }`, server.URL+c.url, c.path))).Services[0]
		for i, key := range []string{"common", "own"} {
			if reading := probeOf(t, s, s.Endpoints[i]).Probe(t.Context()); len(asked) == 0 {
				t.Fatalf("%+v was not probed: %+v", c, reading)
			}
			wantEqual(t, "the request", <-asked, c.want+" "+key)
		}
	}
}

func TestAnEndpointsSchemeHoldsOnTheProbesOwnPort(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	ca := write(t, filepath.Join(t.TempDir(), "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	s := load(t, inService(fmt.Sprintf(`
endpoint "secure" { url = "https://127.0.0.1:1" }
endpoint "plain" { url = "http://127.0.0.1:1" }
probe "headers" {
  port = %d
  tls { ca_file = %q }
}`, testbed.Must(netip.ParseAddrPort(server.Listener.Addr().String())).Port(), ca))).Services[0]
	wantEqual(t, "the status over TLS", probeOf(t, s, s.Endpoints[0]).Explain(t.Context()).Status, http.StatusNotFound)
	wantEqual(t, "the status of plain HTTP on a TLS port", probeOf(t, s, s.Endpoints[1]).Explain(t.Context()).Status, http.StatusBadRequest)
}

func TestAnEndpointsKeyGoesToNoOtherHost(t *testing.T) {
	s := load(t, inService(`
endpoint "a" { url = "http://127.0.0.1:1" }
endpoint "b" { url = "http://127.0.0.2:1" }
probe "headers" {}
instance "a" { headers = { key = "a" } }`)).Services[0]
	moved := s.Endpoints[0]
	moved.Host = s.Endpoints[1].Host
	wantEqual(t, "the reason", string(probeOf(t, s, moved).Probe(t.Context()).Reason), "host_not_allowed")
}
