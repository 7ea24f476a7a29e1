// Package client asks a running capsync daemon what capacity is left and where
// a task fits. Its types are the JSON of the daemon's HTTP API.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	// callTimeout outlasts the daemon's own, whose error says more.
	callTimeout = 40 * time.Second
	// idleTimeout is below the daemon's, so that no request meets a closing connection.
	idleTimeout        = 30 * time.Second
	maxIdleConnections = 256
	maxAnswerBytes     = 256 << 20
)

// Config says how to reach a daemon. The zero value is for one with the default config, on this machine.
type Config struct {
	// Address is a host, a host:port, or an http or https URL.
	Address string
	// Token is the daemon's API token, if it has one.
	Token string
	// TLS says which certificates to trust. If it is set, an address with no scheme means https.
	TLS *tls.Config
	// Transport, if it is set, sends the requests. TLS then only chooses the scheme.
	Transport http.RoundTripper
}

// Client talks to one daemon. It is safe for concurrent use, and keeps connections open: make one and share it.
type Client struct {
	base, token string
	http        *http.Client
	// knows is from the last answer to RouteSession.
	knows atomic.Pointer[[]string]
}

// New checks cfg. It does not connect.
func New(cfg Config) (*Client, error) {
	base, err := baseURL(cmp.Or(cfg.Address, defaultHost), cfg.TLS != nil)
	if err != nil {
		return nil, err
	}
	token := strings.TrimSpace(cfg.Token)
	if strings.ContainsFunc(token, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
		return nil, errors.New("the API token has a line break or another control character in it")
	}
	return &Client{base: base, token: token, http: &http.Client{
		Transport: cmp.Or[http.RoundTripper](cfg.Transport, &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			TLSClientConfig:     cfg.TLS,
			IdleConnTimeout:     idleTimeout,
			MaxIdleConnsPerHost: maxIdleConnections,
		}),
		// The token is for this address alone.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// URL is where the daemon's routes begin, such as "http://127.0.0.1:9585".
func (c *Client) URL() string { return c.base }

// call gives the body of a successful answer, which the daemon may hold back for as long as wait.
func (c *Client) call(ctx context.Context, method, path string, body []byte, wait time.Duration) ([]byte, error) {
	bounded, cancel := context.WithTimeout(ctx, wait+callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(bounded, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), c.unreachable(err))
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil {
		return nil, fmt.Errorf("read the answer of %s: %w", c.base, err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, c.refusal(resp.StatusCode, answer)
	}
	return answer, nil
}
