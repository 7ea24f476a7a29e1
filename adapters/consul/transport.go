package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/text"
)

// An agent takes 200 connections from one address, and all of localhost shares them.
const maxConns = 48

const tokenHeader = "X-Consul-Token"

// transport signs each request with the latest token.
type transport struct {
	*http.Transport
	token     atomic.Pointer[string]
	tokenFile string
}

func newTransport(cfg Config, e endpoint) (*transport, error) {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	t := &transport{Transport: &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		TLSHandshakeTimeout: callTimeout,
		MaxConnsPerHost:     maxConns,
		MaxIdleConnsPerHost: maxConns,
		IdleConnTimeout:     90 * time.Second,
		// The agent is near, and gzip would cost both sides more than it saves.
		DisableCompression: true,
	}}
	if e.socket != "" {
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", e.socket)
		}
	}
	if e.url.Scheme == "https" {
		var err error
		if t.TLSClientConfig, err = newTLSConfig(cfg.TLS); err != nil {
			return nil, fmt.Errorf("set up TLS for Consul: %w", err)
		}
	}
	token := cfg.Token
	if token == "" {
		t.tokenFile, token = cmp.Or(cfg.TokenFile, os.Getenv(api.HTTPTokenFileEnvName)), os.Getenv(api.HTTPTokenEnvName)
	}
	t.token.Store(new(strings.TrimSpace(token)))
	if t.tokenFile == "" {
		return t, checkToken(*t.token.Load())
	}
	_, err := t.loadToken()
	return t, err
}

// RoundTrip implements http.RoundTripper.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del(tokenHeader)
	if token := *t.token.Load(); token != "" {
		req.Header.Set(tokenHeader, token)
	}
	if auth := os.Getenv(api.HTTPAuthEnvName); auth != "" {
		user, password, _ := strings.Cut(auth, ":")
		req.SetBasicAuth(user, password)
	}
	return t.Transport.RoundTrip(req)
}

// loadToken reads the token file. A file caught half-written leaves the old token in use.
func (t *transport) loadToken() (changed bool, err error) {
	data, err := text.ReadFile(t.tokenFile)
	if err != nil {
		return false, fmt.Errorf("read the Consul token: %w", err)
	}
	token := strings.TrimSpace(string(data))
	if err = checkToken(token); token == "" {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return false, fmt.Errorf("read the Consul token from %s: %w", t.tokenFile, err)
	}
	return *t.token.Swap(&token) != token, nil
}

// newTLSConfig takes what c leaves empty from the variables that Consul's CLI reads.
func newTLSConfig(c TLS) (*tls.Config, error) {
	verify, err := strconv.ParseBool(cmp.Or(os.Getenv(api.HTTPSSLVerifyEnvName), "true"))
	if err != nil {
		return nil, fmt.Errorf("%s is %q, not true or false", api.HTTPSSLVerifyEnvName, os.Getenv(api.HTTPSSLVerifyEnvName))
	}
	c.InsecureSkipVerify = c.InsecureSkipVerify || !verify
	c.CAFile = cmp.Or(c.CAFile, os.Getenv(api.HTTPCAFile))
	c.CertFile, c.KeyFile = cmp.Or(c.CertFile, os.Getenv(api.HTTPClientCert)), cmp.Or(c.KeyFile, os.Getenv(api.HTTPClientKey))
	if (c.CertFile == "") != (c.KeyFile == "") {
		return nil, fmt.Errorf("set %s and %s together", api.HTTPClientCert, api.HTTPClientKey)
	}
	named := api.TLSConfig{Address: cmp.Or(c.ServerName, os.Getenv(api.HTTPTLSServerName))}
	if c.CAFile == "" {
		named.CAPath = os.Getenv(api.HTTPCAPath)
	}
	// Consul's client reads a folder of authorities, and takes the port off a server's name.
	theirs, err := api.SetupTLSConfig(&named)
	if err != nil {
		return nil, err
	}
	config, err := c.Load()
	if err == nil {
		config.ServerName, config.RootCAs = theirs.ServerName, cmp.Or(config.RootCAs, theirs.RootCAs)
	}
	return config, err
}
