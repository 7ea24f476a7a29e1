package consul_test

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// proxy stands between a registry and a real agent, to count requests and to hold up or spoil some.
type proxy struct {
	// before runs ahead of each request, and answers it in the agent's place if it returns true.
	before atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	// index, if set, replaces the index of every answer.
	index atomic.Pointer[string]

	mu          sync.Mutex
	requests    []string
	conns, peak int
}

// behindProxy makes the bed's later registries talk through a proxy.
func (b *bed) behindProxy(t testing.TB) *proxy {
	p := &proxy{}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: b.Addr})
	forward.Transport = &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.ModifyResponse = func(resp *http.Response) error {
		if index := p.index.Load(); index != nil {
			resp.Header.Set("X-Consul-Index", *index)
		}
		return nil
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		p.requests = append(p.requests, r.URL.RequestURI())
		p.mu.Unlock()
		if before := p.before.Load(); before == nil || !(*before)(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if state == http.StateNew {
			p.conns++
		}
		if state == http.StateClosed {
			p.conns--
		}
		p.peak = max(p.peak, p.conns)
	}
	server.Start()
	t.Cleanup(server.Close)
	b.cfg.Address = server.URL
	return p
}

func (p *proxy) intercept(before func(http.ResponseWriter, *http.Request) bool) {
	p.before.Store(&before)
}

// refuse answers every request under a path with an error.
func (p *proxy) refuse(path string, status int, message string) {
	p.intercept(func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.URL.Path, path)
		if refused {
			http.Error(w, message, status)
		}
		return refused
	})
}

// beforeNextTxn runs f while the next transaction is on its way, and closes the channel after it.
func (p *proxy) beforeNextTxn(f func()) <-chan struct{} {
	done := make(chan struct{})
	var once sync.Once
	p.intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/txn" {
			once.Do(func() {
				f()
				close(done)
			})
		}
		return false
	})
	return done
}

// count is how many requests so far begin with prefix.
func (p *proxy) count(prefix string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for _, r := range p.requests {
		if strings.HasPrefix(r, prefix) {
			n++
		}
	}
	return n
}

// poolReads is how often a whole pool has been read, as against its index alone.
func (p *proxy) poolReads() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for _, r := range p.requests {
		if strings.HasPrefix(r, "/v1/health/service/") && !strings.Contains(r, "filter=") {
			n++
		}
	}
	return n
}

func (p *proxy) peakConns() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.peak
}
