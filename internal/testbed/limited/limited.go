// Package limited runs loopback HTTP servers behind real rate limiters. Every
// figure that they send is read from the limiter that admits or refuses.
package limited

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Paths with a meaning. Any other path is limited work: it costs one request,
// and the tokens of its query, as in /?tokens=500. With /?lasts=2s it takes that
// long, and with /?lasts=2s&stream its headers come first.
const (
	// HealthPath is a liveness check: free, and without figures.
	HealthPath = "/health"
	// ProbePath is limited work that is counted as a probe.
	ProbePath = "/probe"
	// QuotaPath gives the figures and spends nothing, like GitHub's /rate_limit.
	// With max_quota_pct = 100 it holds a headroom still under fast probes.
	QuotaPath = "/quota"
	// MetricsPath gives the calls that run and wait, as vLLM names them, on a server with Slots.
	MetricsPath = "/metrics"
)

// AddrHeader holds the host:port of a server that has SayAddr.
const AddrHeader = "X-Served-By"

// Config describes a server. The zero value allows 1,000 requests in a fixed
// window of an hour, which no test outlasts.
type Config struct {
	Kind Kind
	// Limit is the requests allowed in a Window.
	Limit  int
	Window time.Duration
	// Origin is when one of the fixed windows starts: by default, as the server
	// does. Servers with the same Origin and Window reset together.
	Origin time.Time
	// Tokens, if set, is the limit of a second quota of the same kind and window.
	Tokens int
	// PerSecond, if set, is a further limit of the same kind, which no header shows.
	PerSecond int
	// Slots, if set, is how many calls run at once. The next is refused, or with Queue waits its turn.
	Slots int
	Queue bool
	// RefuseWith is the status of a refusal, 429 by default.
	RefuseWith int
	// NoFigures leaves out every rate-limit header, even from a 429.
	NoFigures bool
	// OnlyWork makes probes free, unlimited and without figures, as a vendor's list of models is.
	OnlyWork bool
	// SayAddr lets a client behind a proxy tell which server answered.
	SayAddr bool
	// Host is a loopback address, 127.0.0.1 by default. Port is a free one by default.
	Host string
	Port int
}

// Counts is what a server has answered.
type Counts struct {
	// Served and Refused count client requests.
	Served, Refused int
	// Probes counts requests for ProbePath or QuotaPath, and those for work whose
	// user agent is capsync or Consul. ProbesServed is those that spent quota.
	Probes, ProbesServed int
}

// Server is one rate-limited instance.
type Server struct {
	Host string
	Port int

	cfg   Config
	http  *http.Server
	slots *slots

	mu        sync.Mutex
	requests  quota
	tokens    quota
	perSecond quota
	// The next failures calls are answered with failStatus.
	failures, failStatus int
	counts               Counts
	unhealthy            bool
	// resume is open while the server hangs, and nil otherwise.
	resume  chan struct{}
	onProbe func(remaining int)
}

// Launch starts a server.
func Launch(cfg Config) (*Server, error) {
	cfg.Limit, cfg.Window = cmp.Or(cfg.Limit, 1000), cmp.Or(cfg.Window, time.Hour)
	cfg.Host, cfg.Origin = cmp.Or(cfg.Host, "127.0.0.1"), cmp.Or(cfg.Origin, time.Now())
	if !net.ParseIP(cfg.Host).IsLoopback() {
		return nil, fmt.Errorf("start a limited server: %q is not a loopback address", cfg.Host)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cfg.Host, strconv.Itoa(cfg.Port)))
	if err != nil {
		return nil, fmt.Errorf("start a limited server: %w", err)
	}
	s := &Server{Host: cfg.Host, Port: listener.Addr().(*net.TCPAddr).Port, cfg: cfg, requests: newQuota(cfg, cfg.Limit)}
	if cfg.Tokens > 0 {
		s.tokens = newQuota(cfg, cfg.Tokens)
	}
	if cfg.PerSecond > 0 {
		s.perSecond = newQuota(Config{Kind: cfg.Kind, Window: time.Second, Origin: cfg.Origin}, cfg.PerSecond)
	}
	s.slots = &slots{taken: make(chan struct{}, cmp.Or(cfg.Slots, math.MaxInt32))}
	s.http = &http.Server{Handler: http.HandlerFunc(s.serve), ReadHeaderTimeout: time.Minute}
	go func() { _ = s.http.Serve(listener) }() // ends with Close
	return s, nil
}

// Start is Launch for a test: the server closes when the test ends.
func Start(t testing.TB, cfg Config) *Server {
	t.Helper()
	s, err := Launch(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Close stops the server and drops its connections.
func (s *Server) Close() { _ = s.http.Close() }

// Addr is host:port.
func (s *Server) Addr() string { return net.JoinHostPort(s.Host, strconv.Itoa(s.Port)) }

// URL is the address of a path.
func (s *Server) URL(path string) string { return "http://" + s.Addr() + path }

// Counts is what the server has answered so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Remaining is how many requests the limiter would allow now.
func (s *Server) Remaining() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests.take(0).remaining
}

// Spend takes n requests from the limiter, or all that is left, as other clients would.
func (s *Server) Spend(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spend(s.requests, n)
}

// SpendTokens is Spend for the quota of tokens, which the server must have.
func (s *Server) SpendTokens(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	spend(s.tokens, n)
}

func spend(q quota, n int) { q.take(min(n, q.take(0).remaining)) }

// SetHeadroom refills the quota of requests and spends it down to pct, in one step.
func (s *Server) SetHeadroom(pct float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests.refill()
	spend(s.requests, int(math.Round(float64(s.cfg.Limit)*(100-pct)/100)))
}

// Refill gives every quota its whole limit back.
func (s *Server) Refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests.refill()
	if s.tokens != nil {
		s.tokens.refill()
	}
}

// SetLimit changes the limit of requests, and keeps what was spent.
func (s *Server) SetLimit(limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cfg.Limit = limit
	s.requests.resize(limit)
}

// Fail answers the next n calls with a bare status. They spend nothing, and are not counted.
func (s *Server) Fail(n, status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures, s.failStatus = n, status
}

// failure is the status with which a call is to fail, or 0.
func (s *Server) failure() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failures == 0 {
		return 0
	}
	s.failures--
	return s.failStatus
}

// SetHealthy makes HealthPath pass or fail.
func (s *Server) SetHealthy(healthy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unhealthy = !healthy
}

// SetHanging makes every path but HealthPath wait, until hanging is turned
// off or the caller gives up.
func (s *Server) SetHanging(hanging bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case hanging && s.resume == nil:
		s.resume = make(chan struct{})
	case !hanging && s.resume != nil:
		close(s.resume)
		s.resume = nil
	}
}

// OnProbe has f called just before each probe is answered, with the requests
// that the answer says are left. f may call the server's methods.
func (s *Server) OnProbe(f func(remaining int)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onProbe = f
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	unhealthy, resume, onProbe := s.unhealthy, s.resume, s.onProbe
	s.mu.Unlock()
	if r.URL.Path == HealthPath {
		if unhealthy {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return
	}
	if resume != nil {
		select {
		case <-resume:
		case <-r.Context().Done():
			return
		}
	}
	if s.cfg.SayAddr {
		w.Header().Set(AddrHeader, s.Addr())
	}
	if r.URL.Path == MetricsPath && s.cfg.Slots > 0 {
		s.slots.writeMetrics(w)
		return
	}
	if status := s.failure(); status != 0 {
		w.WriteHeader(status)
		return
	}
	hasSlot := s.slots.take(r.Context(), s.cfg.Queue)
	if hasSlot {
		defer s.slots.free()
	}
	outcome := s.admit(r, w.Header(), hasSlot)
	if onProbe != nil && isProbe(r) {
		onProbe(outcome.remaining)
	}
	if !outcome.allowed {
		w.WriteHeader(cmp.Or(s.cfg.RefuseWith, http.StatusTooManyRequests))
		return
	}
	work(w, r)
}

func isProbe(r *http.Request) bool {
	agent := r.UserAgent()
	return r.URL.Path == ProbePath || r.URL.Path == QuotaPath || strings.HasPrefix(agent, "capsync") || strings.HasPrefix(agent, "Consul")
}

// admit puts a request to the limiters, counts it and writes their figures.
func (s *Server) admit(r *http.Request, h http.Header, hasSlot bool) figures {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cfg.OnlyWork && isProbe(r) {
		s.counts.Probes++
		return figures{allowed: true}
	}
	cost := 1
	if r.URL.Path == QuotaPath {
		cost = 0
	}
	// A limit that no header shows refuses first, and leaves the stated ones unspent.
	passes := hasSlot && (s.perSecond == nil || s.perSecond.take(cost).allowed)
	if !passes {
		cost = 0
	}
	outcome := s.requests.take(cost)
	if s.tokens == nil {
		s.writeFigures(h, "", s.cfg.Limit, outcome)
	} else {
		wanted, _ := strconv.Atoi(r.URL.Query().Get("tokens")) // none by default
		if !outcome.allowed {
			wanted = 0
		}
		tokens := s.tokens.take(max(0, wanted) * cost)
		s.writeFigures(h, "-Requests", s.cfg.Limit, outcome)
		s.writeFigures(h, "-Tokens", s.cfg.Tokens, tokens)
		outcome.allowed = outcome.allowed && tokens.allowed
	}
	outcome.allowed = outcome.allowed && passes
	switch {
	case isProbe(r):
		s.counts.Probes++
		if outcome.allowed {
			s.counts.ProbesServed += cost
		}
	case outcome.allowed:
		s.counts.Served++
	default:
		s.counts.Refused++
	}
	return outcome
}

func (s *Server) writeFigures(h http.Header, suffix string, limit int, f figures) {
	if s.cfg.NoFigures {
		return
	}
	h.Set("X-RateLimit-Limit"+suffix, strconv.Itoa(limit))
	h.Set("X-RateLimit-Remaining"+suffix, strconv.Itoa(f.remaining))
	h.Set("X-RateLimit-Reset"+suffix, strconv.FormatInt(f.reset, 10))
	if !f.allowed {
		h.Set("Retry-After", strconv.FormatInt(max(1, f.retryAfterS), 10))
	}
}
