package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// The metadata that an instance may set on its probe.
const (
	metaPath = "capsync-path"
	metaPort = "capsync-port"
)

const (
	portHTTPS     = 443
	maxPort       = 65535
	maxPathLength = 4096
)

// Target is an instance as its registry describes it. None of it is trusted.
type Target struct {
	guard.Key
	Host string
	Port int
	// TLS is true when the registration says that Port speaks TLS.
	TLS  bool
	Meta map[string]string
}

// Endpoint is one instance, ready to be probed.
type Endpoint struct {
	prober   *Prober
	settings *settings
	key      guard.Key
	url      *url.URL
	// proxy is nil when the instance is reached directly.
	proxy *url.URL
	// refusal, if set, is why the instance is not probed at all.
	refusal     *failure
	fingerprint Fingerprint
}

// Endpoint prepares the probe of one instance. It is never nil: one that may
// not be probed gives Unknown readings. The strings warn of ignored metadata.
func (p *Prober) Endpoint(t Target) (*Endpoint, []string) {
	s := p.settings[slices.IndexFunc(p.settings, func(s *settings) bool { return setting.MatchInstance(s.own.ID, t.ID) })]
	e := &Endpoint{prober: p, settings: s, key: t.Key}
	path, port, warnings := s.fromMetadata(t.Meta)
	path = cmp.Or(s.own.Path, path, p.cfg.Path, "/")

	if t.TLS && t.Port == 0 && s.scheme != "http" {
		t.Port = portHTTPS
	}
	// Port 443 means TLS only if metadata did not choose it.
	trusted := cmp.Or(s.own.Port, p.cfg.Port, t.Port)
	port = cmp.Or(s.own.Port, port, trusted)
	scheme := s.scheme
	u, err := parsePath(path)
	host, ok := setting.CleanHost(t.Host)
	if err != nil || !ok {
		e.refusal = fail(reasonBadAddress, "the registered address is not a host name or an IP address")
		return e, warnings
	}
	if u.Scheme = cmp.Or(scheme, "http"); scheme == "" && (trusted == portHTTPS || t.TLS && port == t.Port) {
		u.Scheme = "https"
	}
	if port == 0 && scheme != "" {
		port = setting.DefaultPort(scheme)
	}
	u.Host = net.JoinHostPort(host, strconv.Itoa(port))
	e.url, e.proxy = u, p.proxyFor(u)
	if e.refusal = e.check(host, port); e.refusal == nil {
		e.fingerprint = e.fingerprintOf(t)
	}
	return e, warnings
}

// check says why the probe may not go to its address, if it may not.
func (e *Endpoint) check(host string, port int) *failure {
	s := e.settings
	exposed := len(s.headers) > 0 && e.url.Scheme == "http" && s.scheme == ""
	switch {
	case port < 1 || port > maxPort:
		return fail(reasonBadAddress, "the instance has no port from 1 to %d: register one, or set port in the probe", maxPort)
	case len(s.allowed) > 0 && !s.allowed.Allows(host, port):
		return fail(reasonHostNotAllowed, "%s is not in allowed_hosts, so it is not probed", e.url.Host)
	case exposed && !setting.IsLoopback(host):
		return fail(reasonPlainHTTP, `headers would go to %s unencrypted: set scheme = "https", or "http" to allow that`, host)
	case exposed && e.proxy != nil && !setting.IsLoopback(e.proxy.Hostname()):
		return fail(reasonPlainHTTP, `headers would go to the proxy unencrypted: set scheme = "https", or "http" to allow that`)
	}
	return nil
}

// fromMetadata gives the path and port that an instance asks for and may have.
// A warning never quotes a path, whose query may hold a secret.
func (s *settings) fromMetadata(meta map[string]string) (path string, port int, warnings []string) {
	if path = strings.TrimSpace(meta[metaPath]); path != "" {
		if _, err := parsePath(path); err != nil {
			path, warnings = "", append(warnings, fmt.Sprintf("%s is ignored: it %v", metaPath, err))
		}
	}
	if asked := strings.TrimSpace(meta[metaPort]); asked != "" {
		switch n, err := strconv.Atoi(asked); {
		case len(s.headers) > 0:
			warnings = append(warnings, metaPort+" is ignored: a probe with headers takes no port from metadata")
		case err != nil || n < 1 || n > maxPort:
			warnings = append(warnings, fmt.Sprintf("%s is ignored: %.20q is not a port from 1 to %d", metaPort, asked, maxPort))
		default:
			port = n
		}
	}
	return path, port, warnings
}

// parsePath gives a URL that has only a path and a query, whatever s holds.
func parsePath(s string) (*url.URL, error) {
	switch {
	case !strings.HasPrefix(s, "/") || strings.HasPrefix(s, "//"):
		return nil, errors.New("must start with one slash, and name no scheme or host")
	case len(s) > maxPathLength:
		return nil, fmt.Errorf("is longer than %d bytes", maxPathLength)
	case strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == 0x7f || r == '\\' || r == '#' }):
		return nil, errors.New(`must not hold a control character, a backslash or "#"`)
	}
	var escaped strings.Builder
	for _, c := range []byte(s) {
		if c == ' ' || c > '~' {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	u, err := url.ParseRequestURI(escaped.String())
	if err != nil {
		return nil, errors.New(`has a "%" without two hex digits`)
	}
	return u, nil
}

// requestHeader gives the header of each of a block's requests, which share it.
func requestHeader(cfg Config, s *settings) http.Header {
	header := http.Header{"User-Agent": {"capsync"}, "Cache-Control": {"no-cache"}}
	if json.Valid([]byte(s.body)) {
		header.Set("Content-Type", "application/json")
	}
	switch cfg.kind() {
	case KindJSON:
		header.Set("Accept", "application/json")
	case KindPrometheus:
		header.Set("Accept", "text/plain;version=0.0.4;escaping=allow-utf-8")
		header.Set("Accept-Encoding", "gzip")
	}
	for name, value := range s.headers {
		header.Set(name, value)
	}
	return header
}

// request is built anew for each probe, so that an endpoint stays small. Only a receipt probe has a nonce.
func (e *Endpoint) request(ctx context.Context, nonce string) *http.Request {
	s, u := e.settings, *e.url
	if nonce != "" {
		// A nonce that metadata put in the path would be read before the probe's own.
		query := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(p string) bool { return p == "" || strings.HasPrefix(p, "nonce=") })
		u.RawQuery = strings.Join(append(query, "nonce="+nonce), "&")
	}
	host := strings.TrimSuffix(u.Host, ":"+strconv.Itoa(setting.DefaultPort(u.Scheme)))
	if e.proxy != nil && u.Scheme == "http" {
		// net/http would send the proxy to the Host header's address, which was not checked.
		u.Opaque = "//" + host + u.EscapedPath()
	}
	request := http.Request{Method: e.prober.cfg.method(), URL: &u, Host: cmp.Or(s.headers["Host"], host), Header: s.header}
	if s.body != "" {
		request.ContentLength, request.Body = int64(len(s.body)), io.NopCloser(strings.NewReader(s.body))
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(s.body)), nil }
	}
	return request.WithContext(ctx)
}

// describe gives the method and the URL, without the query.
func (e *Endpoint) describe() string {
	if e.refusal != nil {
		return ""
	}
	return e.prober.cfg.method() + " " + e.url.Scheme + "://" + e.url.Host + e.url.EscapedPath()
}
