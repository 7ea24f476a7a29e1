package openaimock

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
)

// post asks with a prompt of 2 tokens, and gives the answer's status and headers.
func post(t *testing.T, s *Server, key, model string, maxTokens int, stream bool) (int, http.Header) {
	t.Helper()
	body := fmt.Sprintf(`{"model": %q, "max_tokens": %d, "stream": %t, "messages": [{"role": "user", "content": "12345678"}]}`, model, maxTokens, stream)
	req := testbed.Must(http.NewRequest(http.MethodPost, s.URL+"/chat/completions", strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := (&http.Client{Timeout: testbed.Patience}).Do(req)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
	return resp.StatusCode, resp.Header
}

func TestEachKeyAndModelHasItsOwnBuckets(t *testing.T) {
	s := Start(Config{Keys: []string{"a", "b"}, Requests: 2, Tokens: 100, Window: 100 * time.Hour})
	defer s.Close()
	for i, step := range []struct {
		key, model        string
		maxTokens, status int
		remaining         string
	}{
		{"a", "big", 58, 200, "40"},
		{"a", "big", 58, 429, "40"},
		{"b", "big", 58, 200, "40"},
		{"a", "small", 58, 200, "40"},
		{"a", "big", 8, 200, "30"},
		{"a", "big", 8, 429, "30"}, // out of requests
		{"b", "small", 99, 429, "100"},
		{"c", "big", 8, 401, ""},
	} {
		status, header := post(t, s, step.key, step.model, step.maxTokens, false)
		if got := header.Get("X-Ratelimit-Remaining-Tokens"); status != step.status || got != step.remaining {
			t.Errorf("step %d, %+v: status %d, with %q left", i, step, status, got)
		}
	}
	if got, want := s.Counts(), (Counts{Admitted: 4, Refused: 3, Unauthorized: 1, Tokens: 190}); got != want {
		t.Errorf("counted %+v, want %+v", got, want)
	}
}

func TestAStreamSaysWhenItsBucketsAreFullBeforeItsFirstToken(t *testing.T) {
	s := Start(Config{Keys: []string{"a"}, Requests: 30_000, Tokens: 100, Window: 6 * time.Minute, PerToken: time.Hour})
	defer s.Close()
	_, header := post(t, s, "a", "big", 98, true)
	if requests, tokens := header.Get("X-Ratelimit-Reset-Requests"), header.Get("X-Ratelimit-Reset-Tokens"); requests != "12ms" || tokens != "6m0s" {
		t.Errorf("the resets are %s and %s", requests, tokens)
	}
}

func TestOpenAIChargesTheGreaterOfThePromptAndMaxTokens(t *testing.T) {
	s := Start(Config{Keys: []string{"a"}, Requests: 9, Tokens: 100, ChargeGreater: true})
	defer s.Close()
	post(t, s, "a", "big", 1, false)
	post(t, s, "a", "big", 50, false)
	if got := s.Counts().Tokens; got != 52 {
		t.Errorf("charged %d tokens, want 2 and 50", got)
	}
}

func TestAServerWithNoFiguresRefusesWithNoWait(t *testing.T) {
	s := Start(Config{Keys: []string{"a"}, Requests: 1, Tokens: 100, Window: time.Hour, NoFigures: true})
	defer s.Close()
	for _, want := range []int{200, 429} {
		status, header := post(t, s, "a", "big", 8, false)
		if status != want || header.Get("Retry-After")+header.Get("X-Ratelimit-Limit-Tokens") != "" {
			t.Errorf("got %d, want a bare %d: %v", status, want, header)
		}
	}
}

func TestThePromptCacheHoldsWhatAPromptBeganWith(t *testing.T) {
	cache := promptCache{}
	for i, step := range []struct {
		prompt string
		cached int
	}{
		{strings.Repeat("four", 1023), 0},
		{strings.Repeat("four", 1200), 0},
		{strings.Repeat("four", 2000), 1152},
		{strings.Repeat("four", 1100) + strings.Repeat("five", 900), 1024},
		{"five" + strings.Repeat("four", 1999), 0},
	} {
		if got := cache.add(step.prompt); got != step.cached {
			t.Errorf("step %d: %d tokens were cached, want %d", i, got, step.cached)
		}
	}
}

func TestAnOutageLastsUntilItIsMended(t *testing.T) {
	s := Start(Config{Keys: []string{"a"}, Requests: 9, Tokens: 100})
	defer s.Close()
	want := func(want int) {
		t.Helper()
		if status, _ := post(t, s, "a", "big", 8, false); status != want {
			t.Errorf("status %d, want %d", status, want)
		}
	}
	mend := s.Fail()
	want(500)
	mend()
	want(200)

	mend = s.Refuse()
	if _, err := net.Dial("tcp", s.http.Listener.Addr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a connection gave %v", err)
	}
	mend()
	want(200)
}
