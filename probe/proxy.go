package probe

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/capsync/capsync/internal/setting"
)

// proxyFromEnvironment is the value of Config.Proxy that leaves the choice to HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
const proxyFromEnvironment = "env"

// proxyChooser gives the proxy for a target, or nil for none.
type proxyChooser func(target *url.URL) *url.URL

// proxy never quotes a proxy's URL, which may hold a password.
func (v *validation) proxy(c Config) proxyChooser {
	if !strings.EqualFold(c.Proxy, proxyFromEnvironment) {
		proxy, ok := parseProxy(c.Proxy)
		v.check(ok, top, "proxy", `must be "env" or look like "http://host:port"`)
		return func(*url.URL) *url.URL { return proxy }
	}
	env := httpproxy.FromEnvironment()
	for _, variable := range [][2]string{{"HTTPS_PROXY", env.HTTPSProxy}, {"HTTP_PROXY", env.HTTPProxy}} {
		_, whole := parseProxy(variable[1])
		_, bare := parseProxy("http://" + variable[1])
		v.check(whole || bare, top, "proxy", `is "env", but %s does not look like "http://host:port"`, variable[0])
	}
	env.CGI = false // its only cause of an error
	choose := env.ProxyFunc()
	return func(target *url.URL) *url.URL {
		proxy, _ := choose(target)
		return proxy
	}
}

// parseProxy gives nil for an empty text.
func parseProxy(s string) (proxy *url.URL, ok bool) {
	proxy, _, err := setting.ParseAddress(s)
	if err != nil || s != strings.TrimSpace(s) { // httpproxy takes a variable with outer spaces for no proxy at all
		return nil, s == ""
	}
	_, isHost := setting.CleanHost(proxy.Hostname())
	return proxy, proxy.Scheme == "http" && isHost && proxy.RequestURI() == "/"
}

// checkProxied applies the link-local rule to a target that the proxy will dial. A name that
// doesn't resolve here is let through: behind a proxy, often only the proxy can resolve it.
func (p *Prober) checkProxied(ctx context.Context, host string) *failure {
	if p.cfg.AllowLinkLocal {
		return nil
	}
	addr, err := netip.ParseAddr(host)
	addrs := []netip.Addr{addr}
	if err != nil {
		if endsInNumber(host) {
			return &failure{reasonBadAddress, "the registered address is not a host name or an IP address in its usual form"}
		}
		ctx, cancel := context.WithTimeout(ctx, p.cfg.timeout()/2)
		defer cancel()
		addrs, _ = p.lookUp(ctx, "ip", host)
	}
	if slices.ContainsFunc(addrs, isLinkLocal) {
		return linkLocalRefusal()
	}
	return nil
}

// endsInNumber spots hosts such as 0x7f.1, which Go takes for a name and a proxy for an address.
func endsInNumber(host string) bool {
	host = strings.TrimSuffix(host, ".")
	last := host[strings.LastIndexByte(host, '.')+1:]
	return strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") && strings.Trim(last[2:], "0123456789abcdef") == ""
}

// checkTunnel names a refused CONNECT by its status. net/http would quote the proxy's own words.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
	if answer.StatusCode != http.StatusOK {
		return proxyRefusal(answer.StatusCode)
	}
	return nil
}

func proxyRefusal(status int) *failure {
	return fail(reasonProxy, "the proxy answered with status %d: check its password and its rules, and that it can reach the instance", status)
}
