package probe

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// Nothing in this file is dialled or looked up. e2e/probing sends probes through a real proxy.

func TestWhereAProxiedProbeMayGo(t *testing.T) {
	for _, c := range []struct {
		proxy, scheme, host string
		port                int
		want                string
	}{
		{"http://proxy.test:3128", "", "api.test", 443, "GET https://api.test:443/"},
		{"http://proxy.test:3128", "", "other.test", 443, "host_not_allowed"},
		{"http://proxy.test:3128", "", "127.0.0.1", 80, "plain_http_refused"},
		{"http://proxy.test:3128", "http", "127.0.0.1", 80, "GET http://127.0.0.1:80/"},
		{"http://127.0.0.1:3128", "", "127.0.0.1", 80, "GET http://127.0.0.1:80/"},
		{"http://127.0.0.1:3128", "", "api.test", 80, "plain_http_refused"},
	} {
		cfg := withKey("api.test", "127.0.0.1")
		cfg.Proxy, cfg.Scheme = c.proxy, c.scheme
		e := endpointOf(t, cfg, Target{Host: c.host, Port: c.port})
		got := e.describe()
		if e.refusal != nil {
			got = string(e.refusal.reason)
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestLinkLocalRuleComesBeforeTheProxy(t *testing.T) {
	strict, lax := testbed.Must(New(Config{})), testbed.Must(New(Config{AllowLinkLocal: true}))
	strict.lookUp = func(_ context.Context, _, host string) ([]netip.Addr, error) {
		addr, ok := map[string]string{"near.test": "169.254.0.1", "far.test": "10.0.0.2"}[host]
		if !ok {
			return nil, &net.DNSError{IsNotFound: true}
		}
		return []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr(addr)}, nil
	}
	for host, want := range map[string]string{
		"169.254.0.1": "link_local_refused", "fe80::1": "link_local_refused", "near.test": "link_local_refused",
		"2130706433": "bad_address", "0x7f.0x1": "bad_address", "0177.0.0.01.": "bad_address",
		"10.0.0.1": "", "far.test": "", "known-to-the-proxy.test": "", "0xide": "",
	} {
		got := ""
		if fault := strict.checkProxied(t.Context(), host); fault != nil {
			got = string(fault.reason)
		}
		if got != want || lax.checkProxied(t.Context(), host) != nil {
			t.Errorf("%s: got %q, want %q, and nothing with allow_link_local", host, got, want)
		}
	}
}

func TestProxyFromTheEnvironment(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "secure.test:3128")
	t.Setenv("HTTP_PROXY", "http://plain.test:3128/")
	t.Setenv("NO_PROXY", ".inside.test")
	for _, c := range []struct {
		proxy, host string
		port        int
		want        string
	}{
		{"env", "api.test", 443, "http://secure.test:3128"},
		{"ENV", "api.test", 80, "http://plain.test:3128/"},
		{"env", "api.inside.test", 443, "<nil>"},
		{"", "api.test", 443, "<nil>"},
		{"http://own.test:1", "api.inside.test", 443, "http://own.test:1"},
	} {
		if got := fmt.Sprint(endpointOf(t, Config{Proxy: c.proxy}, Target{Host: c.host, Port: c.port}).proxy); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	for _, bad := range []string{"socks5://user:" + apiKey + "@h:1", "https://h:1", "http://h:99999", "http://h:1/path", "http://", " http://h:1"} {
		t.Setenv("HTTPS_PROXY", bad)
		for proxy, want := range map[string]string{"env": "HTTPS_PROXY does not look like", bad: "proxy must be"} {
			if err := fmt.Sprint(Config{Proxy: proxy}.Validate()); !strings.Contains(err, want) || strings.Contains(err, apiKey) {
				t.Errorf("%s as %s: got %s", bad, proxy, err)
			}
		}
	}
}
