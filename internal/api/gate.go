package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"
)

// contentPolicy lets the page load its own files and nothing else. With
// trusted types required and none defined, no string can become markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var (
	errExposed      = errors.New("an address that is not loopback needs a bearer token: set one, or listen on 127.0.0.1")
	errUnauthorized = errors.New("this needs the daemon's API token, in the header Authorization: Bearer <token>")
	errNoToken      = errors.New("the daemon can't read its own API token: see its log")
)

// gate decides who may ask.
type gate struct {
	loopback bool
	token    func() (string, error)
	log      hclog.Logger
	complain rate.Sometimes
}

// newGate refuses a set-up that would leave a listener on ip open to the network.
func newGate(ip net.IP, token func() (string, error), log hclog.Logger) (*gate, error) {
	g := &gate{loopback: ip.IsLoopback(), token: token, log: log, complain: rate.Sometimes{Interval: time.Minute}}
	if token == nil {
		if !g.loopback {
			return nil, errExposed
		}
		return g, nil
	}
	if _, err := g.currentToken(); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *gate) currentToken() (string, error) {
	token, err := g.token()
	if err != nil {
		return "", fmt.Errorf("read the API token: %w", err)
	}
	if token = strings.TrimSpace(token); token == "" {
		return "", errors.New("the API token is empty")
	}
	return token, nil
}

// screen turns away what a web page on another site could make a browser send.
func (g *gate) screen(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		if !g.answersTo(r.Host) {
			writeError(w, http.StatusForbidden, fmt.Errorf("the Host header %.100q is foreign: use localhost or a loopback address", r.Host))
		} else if err := origins.Check(r); err != nil {
			writeError(w, http.StatusForbidden, fmt.Errorf("a cross-site request may change nothing: %w", err))
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// answersTo defeats DNS rebinding. Off loopback a daemon can't know all its
// names, and need not: a rebound page doesn't have the token.
func (g *gate) answersTo(host string) bool {
	name := strings.TrimSuffix((&url.URL{Host: host}).Hostname(), ".")
	// HTTP/1.0 health checkers send no Host. Browsers always do.
	return !g.loopback || host == "" || strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

// authorize is nil when there is no token, or the request holds it.
func (g *gate) authorize(r *http.Request) error {
	if g.token == nil {
		return nil
	}
	token, err := g.currentToken()
	if err != nil {
		g.complain.Do(func() { g.log.Error("refusing API requests", "error", err) })
		return errNoToken
	}
	scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	// Comparing digests hides the token's length too.
	want, got := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(strings.TrimSpace(given)))
	if subtle.ConstantTimeCompare(want[:], got[:]) != 1 || !strings.EqualFold(scheme, "Bearer") {
		return errUnauthorized
	}
	return nil
}

// private puts a route behind the token.
func (g *gate) private(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := g.authorize(r); err != nil {
			fail(w, err)
			return
		}
		next(w, r)
	}
}
