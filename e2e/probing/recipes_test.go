package probing

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// reading is what `capsync probe --json` says of it.
type reading struct {
	State       guard.State
	HeadroomPct *float64 `json:"headroom_pct"`
	ResetS      *float64 `json:"reset_s"`
	Quotas      []guard.Quota
	Reason      guard.Reason
}

func probeWith(t *testing.T, addr, config, service, id string) (got reading) {
	t.Helper()
	out := capsync(t, probeArgs(addr, "--json", "--config", testbed.TempFile(t, "file", config), "--service", service, "--id", id), 0)
	testbed.Check(t, json.Unmarshal([]byte(out), &got))
	return got
}

func (r reading) String() string {
	parts := []string{string(r.Reason)}
	for _, q := range r.Quotas {
		parts = append(parts, fmt.Sprintf("%v/%v %s", q.Remaining, q.Limit, q.Unit))
	}
	if r.ResetS != nil {
		parts = append(parts, fmt.Sprint("reset ", *r.ResetS))
	}
	return strings.Join(parts, ", ")
}

// answering sends a fixed answer, dated at epoch 1767225600. Its headers are name, value, name, value.
func answering(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Date", "Thu, 01 Jan 2026 00:00:00 GMT")
		for i := 0; i < len(headers); i += 2 {
			w.Header().Add(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

// The cases are model-written from vendors' docs and public bug reports.
func TestReadingCases(t *testing.T) {
	t.Parallel()
	near := func(a, b *float64) bool {
		return a == nil && b == nil || a != nil && b != nil && math.Abs(*a-*b) < 0.005
	}
	for line := range strings.Lines(testbed.ReadFile("testdata/reading-cases.jsonl")) {
		var c struct {
			Name, Body, Probe string
			Status            int
			Headers           [][2]string
			Want              struct {
				reading
				Unit string
			}
		}
		testbed.Check(t, json.Unmarshal([]byte(line), &c))
		var headers []string
		for _, h := range c.Headers {
			headers = append(headers, h[:]...)
		}
		got := probeWith(t, serve(t, answering(c.Status, c.Body, headers...)), "service \"api\" {\n"+c.Probe+"\n}", "api", "api-1")
		if got.State != c.Want.State || !near(got.HeadroomPct, c.Want.HeadroomPct) || !near(got.ResetS, c.Want.ResetS) ||
			c.Want.Unit != "" && got.Quotas[guard.Binding(got.Quotas)].Unit != c.Want.Unit {
			t.Errorf("%s: got %s", c.Name, got)
		}
	}
}

// vendor answers only at its path and to its key.
func vendor(route, keyHeader, key string, answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method+" "+r.URL.Path != route || r.Header.Get(keyHeader) != key {
			http.NotFound(w, r)
			return
		}
		answer(w, r)
	}
}

// chat sends a model's limits only to a request for that model, with the cap on output that it takes.
func chat(model string, reasons bool, answer http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Model     string
			Messages  []struct{ Role, Content string }
			MaxTokens int `json:"max_tokens"`
			MaxOutput int `json:"max_completion_tokens"`
		}
		if json.NewDecoder(r.Body).Decode(&body) != nil || r.Header.Get("Content-Type") != "application/json" || body.Model != model || len(body.Messages) == 0 ||
			reasons && (body.MaxTokens != 0 || body.MaxOutput < 100) || !reasons && body.MaxTokens == 0 {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		answer(w, r)
	}
}

func TestEachRecipeReadsItsVendorsAnswer(t *testing.T) {
	t.Parallel()
	const vllm = `# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="unsloth/Llama-3.2-1B-Instruct"} 3.0
vllm:num_requests_running{engine="1",model_name="unsloth/Llama-3.2-1B-Instruct"} 1.0
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{engine="0",model_name="unsloth/Llama-3.2-1B-Instruct"} 3.0
vllm:num_requests_waiting{engine="1",model_name="unsloth/Llama-3.2-1B-Instruct"} 0.0
`
	github := func(answer http.HandlerFunc) http.HandlerFunc {
		return vendor("GET /rate_limit", "Authorization", "Bearer "+secret, answer)
	}
	cases := []struct {
		service, id string
		vendor      http.HandlerFunc
		want        string
	}{
		{"gpt-5-mini", "openai-1", vendor("POST /v1/chat/completions", "Authorization", "Bearer "+secret, chat("gpt-5-mini", true, answering(200, "{}",
			"x-ratelimit-limit-requests", "500", "x-ratelimit-remaining-requests", "499", "x-ratelimit-reset-requests", "120ms",
			"x-ratelimit-limit-tokens", "200000", "x-ratelimit-remaining-tokens", "10000", "x-ratelimit-reset-tokens", "57s"))),
			"low_headroom, 499/500 requests, 10000/200000 tokens, reset 57"},
		// An idle deployment of 300 requests a minute.
		{"gpt-5-mini", "azure-eu-1", vendor("POST /openai/v1/chat/completions", "Api-Key", secret, chat("gpt-5-mini", true, answering(200, "{}",
			"x-ratelimit-remaining-requests", "49", "x-ratelimit-remaining-tokens", "49690"))),
			"headroom_ok, 49/50 requests, 49690/50000 tokens"},
		{"claude-haiku-4-5", "a", vendor("POST /v1/messages", "X-Api-Key", secret, vendor("POST /v1/messages", "Anthropic-Version", "2023-06-01", chat("claude-haiku-4-5", false, answering(200, "{}",
			"anthropic-ratelimit-requests-limit", "50", "anthropic-ratelimit-requests-remaining", "49", "anthropic-ratelimit-requests-reset", "2026-01-01T00:00:01Z",
			"anthropic-ratelimit-input-tokens-limit", "50000", "anthropic-ratelimit-input-tokens-remaining", "50000", "anthropic-ratelimit-input-tokens-reset", "2026-01-01T00:00:00Z",
			"anthropic-ratelimit-output-tokens-limit", "10000", "anthropic-ratelimit-output-tokens-remaining", "5000", "anthropic-ratelimit-output-tokens-reset", "2026-01-01T00:00:30Z")))),
			"headroom_ok, 50000/50000 input_tokens, 5000/10000 output_tokens, 49/50 requests, reset 30"},
		{"github", "a", github(answering(200, `{"resources":{"core":{"limit":5000,"used":1,"remaining":4999,"reset":1767229200},"search":{"limit":30,"used":30,"remaining":0,"reset":1767225660}}}`)),
			"headroom_ok, 4999/5000 requests, reset 3600"},
		{"github", "a", github(answering(403, `{"message":"You have exceeded a secondary rate limit."}`)), "throttled"},
		{"vllm", "a", vendor("GET /metrics", "Authorization", "", answering(200, vllm)), "headroom_ok, 2/8 concurrency"},
		{"vllm", "large-1", vendor("GET /metrics", "Authorization", "", answering(200, vllm)), "headroom_ok, 10/16 concurrency"},
		{"web", "a", answering(503, "<html><title>503 Service Temporarily Unavailable</title></html>"), "throttled"},
		{"web", "a", answering(429, "Too Many Requests", "Retry-After", "1", "X-Retry-In", "742.5ms"), "throttled, reset 1"},
	}
	keys, hosts := regexp.MustCompile(`(env|file)\("[^"]*"\)`), regexp.MustCompile(`"[a-z.-]+\.com"`)
	tested := map[string]bool{"api": true} // it has no probe, and e2e/interop runs it on nginx
	for _, c := range cases {
		recipe := testbed.Block(t, "docs/recipes.md", "hcl", fmt.Sprintf("service %q", c.service))
		recipe = hosts.ReplaceAllString(keys.ReplaceAllString(recipe, `"`+secret+`"`), `"127.0.0.1"`)
		if got := probeWith(t, serve(t, c.vendor), recipe, c.service, c.id).String(); got != c.want {
			t.Errorf("%s of %s: got %s, want %s", c.id, c.service, got, c.want)
		}
		tested[c.service] = true
	}
	for _, name := range regexp.MustCompile(`(?m)^service "(.*)"`).FindAllStringSubmatch(testbed.ReadFile("../../docs/recipes.md"), -1) {
		if !tested[name[1]] {
			t.Errorf("the recipe for %s has no test", name[1])
		}
	}
}
