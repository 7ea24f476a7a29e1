// Package openaimock serves chat completions on loopback, limited as OpenAI's are: each key and
// model has a bucket of requests and one of tokens, which a request is charged to on admission.
package openaimock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/capsync/capsync/internal/testbed"
)

const charsPerToken = 4

// Config is one deployment.
type Config struct {
	// Keys are the API keys that it takes.
	Keys []string
	// Requests and Tokens are what each key may use of each model in a Window.
	Requests, Tokens int
	// Window is how long an empty bucket takes to fill. Zero means a minute.
	Window time.Duration
	// PerToken is how long each token of an answer takes. A stream's headers come at once, and any other's at the end.
	PerToken time.Duration
	// ChargeGreater charges the greater of the prompt and max_tokens, as OpenAI does. Azure charges their sum.
	ChargeGreater bool
	// NoFigures leaves out the rate-limit headers, and a refusal's wait.
	NoFigures bool
}

// Counts is what a Server has seen.
type Counts struct {
	Admitted, Refused, Unauthorized int
	// Tokens is what the admitted requests were charged.
	Tokens int
}

// Server is a running deployment.
type Server struct {
	// URL is the base URL for an SDK.
	URL string

	cfg     Config
	http    *httptest.Server
	failing atomic.Bool

	mu       sync.Mutex
	accounts map[accountKey]account
	counts   Counts
	cache    promptCache
}

type accountKey struct{ key, model string }

// account has a bucket for each unit.
type account map[string]*rate.Limiter

// Start serves until Close.
func Start(cfg Config) *Server {
	cfg.Window = cmp.Or(cfg.Window, time.Minute)
	s := &Server{cfg: cfg, accounts: map[accountKey]account{}, cache: promptCache{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", s.complete)
	// No other connection takes a port of the testbed's while the server refuses them.
	listener := testbed.Must(net.Listen("tcp", testbed.FreeAddr()))
	s.URL = "http://" + listener.Addr().String() + "/v1"
	s.http = &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux}}
	s.http.Start()
	return s
}

// Close stops the server, and cuts off the answers that it is writing.
func (s *Server) Close() {
	s.http.CloseClientConnections()
	s.http.Close()
}

// Counts is what the server has seen so far.
func (s *Server) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Total is what some servers have seen together.
func Total(servers []*Server) (sum Counts) {
	for _, s := range servers {
		c := s.Counts()
		sum.Admitted += c.Admitted
		sum.Refused += c.Refused
		sum.Unauthorized += c.Unauthorized
		sum.Tokens += c.Tokens
	}
	return sum
}

// Spend takes tokens from a bucket that has them, as a caller elsewhere would. Counts leaves them out.
func (s *Server) Spend(key, model string, tokens int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.account(key, model)["tokens"].AllowN(time.Now(), tokens)
}

func (s *Server) account(key, model string) account {
	id := accountKey{key, model}
	if s.accounts[id] == nil {
		bucket := func(limit int) *rate.Limiter {
			return rate.NewLimiter(rate.Limit(float64(limit)/s.cfg.Window.Seconds()), limit)
		}
		s.accounts[id] = account{"requests": bucket(s.cfg.Requests), "tokens": bucket(s.cfg.Tokens)}
	}
	return s.accounts[id]
}

func (s *Server) complete(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	// OpenAI's answers carry these too, and a client must keep them out of its reports.
	w.Header().Set("Set-Cookie", "__cf_bm=private-cookie; HttpOnly")
	w.Header().Set("Openai-Organization", "private-organization")

	if s.failing.Load() {
		fail(w, http.StatusInternalServerError, apiError{Message: "The server had an error.", Type: "server_error"})
		return
	}
	key := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !slices.Contains(s.cfg.Keys, key) {
		s.mu.Lock()
		s.counts.Unauthorized++
		s.mu.Unlock()
		fail(w, http.StatusUnauthorized, apiError{"Incorrect API key provided.", "invalid_request_error", "invalid_api_key"})
		return
	}
	var req request
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil || req.Model == "" || req.maxTokens() < 0 {
		fail(w, http.StatusBadRequest, apiError{Message: "The body is not a chat request.", Type: "invalid_request_error"})
		return
	}
	figures := w.Header()
	if s.cfg.NoFigures {
		figures = http.Header{}
	}
	if refusal := s.admit(figures, key, req); refusal != nil {
		if s.cfg.NoFigures {
			refusal.Message = "Too many requests."
		}
		fail(w, http.StatusTooManyRequests, *refusal)
		return
	}
	s.answer(r.Context(), w, req)
}

// admit charges the request if both buckets have room, and sets the headers that say what is left.
func (s *Server) admit(header http.Header, key string, req request) (refusal *apiError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, buckets := time.Now(), s.account(key, req.Model)
	cost := map[string]int{"requests": 1, "tokens": req.promptTokens() + req.maxTokens()}
	if s.cfg.ChargeGreater {
		cost["tokens"] = max(req.promptTokens(), req.maxTokens())
	}
	until := func(bucket *rate.Limiter, level int) time.Duration {
		seconds := (float64(level) - bucket.TokensAt(now)) / float64(bucket.Limit())
		return time.Duration(math.Ceil(seconds*1000)) * time.Millisecond
	}

	var wait time.Duration
	for unit, bucket := range buckets {
		if short := until(bucket, cost[unit]); short > wait {
			wait = short
			refusal = &apiError{fmt.Sprintf("Rate limit reached for %s on %s. Please try again in %v.", req.Model, unit, wait), unit, "rate_limit_exceeded"}
		}
	}
	switch {
	case cost["tokens"] > s.cfg.Tokens:
		s.counts.Refused++
		refusal = &apiError{"Request too large for " + req.Model + " on tokens.", "tokens", "rate_limit_exceeded"}
	case refusal != nil:
		s.counts.Refused++
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
		header.Set("Retry-After-Ms", strconv.FormatInt(wait.Milliseconds(), 10))
	default:
		s.counts.Admitted++
		s.counts.Tokens += cost["tokens"]
	}
	for unit, bucket := range buckets {
		if refusal == nil {
			bucket.ReserveN(now, cost[unit])
		}
		header.Set("X-Ratelimit-Limit-"+unit, strconv.Itoa(bucket.Burst()))
		header.Set("X-Ratelimit-Remaining-"+unit, strconv.Itoa(int(bucket.TokensAt(now))))
		header.Set("X-Ratelimit-Reset-"+unit, until(bucket, bucket.Burst()).String())
	}
	return refusal
}
