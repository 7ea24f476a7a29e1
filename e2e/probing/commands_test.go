package probing

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

func probeArgs(args ...string) []string {
	return append([]string{"probe", "--timeout", "30s"}, args...)
}

func TestProbePrintsWhatTheManualShows(t *testing.T) {
	t.Parallel()
	addr := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		for name, value := range map[string]string{
			"limit-requests": "60", "remaining-requests": "59", "reset-requests": "1s",
			"limit-tokens": "150000", "remaining-tokens": "30000", "reset-tokens": "6m0s",
		} {
			w.Header().Set("x-ratelimit-"+name, value)
		}
	})
	_, want, _ := strings.Cut(strings.ReplaceAll(testbed.Block(t, "docs/probes.md", "console", "$ capsync probe"), "127.0.0.1:8080", addr), "\n")
	if got := capsync(t, probeArgs("http://"+addr+"/"), 0); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestProbeFollowsARealLimiter(t *testing.T) {
	t.Parallel()
	s := limited.Start(t, limited.Config{Limit: 100, Window: time.Hour})
	expect := func(state guard.State, headroom float64, reason guard.Reason) {
		t.Helper()
		var got struct {
			State       guard.State
			HeadroomPct *float64 `json:"headroom_pct"`
			ResetS      float64  `json:"reset_s"`
			Reason      guard.Reason
		}
		out := capsync(t, probeArgs(s.Addr(), "--json"), 0)
		if json.Unmarshal([]byte(out), &got) != nil || got.State != state || got.HeadroomPct == nil || *got.HeadroomPct != headroom || got.Reason != reason || got.ResetS < 3000 {
			t.Errorf("got %s, want %s, %v%%, %s", out, state, headroom, reason)
		}
	}
	expect(guard.Measured, 99, guard.ReasonHeadroomOK)
	capsync(t, probeArgs(s.URL("/")), 0, "Warning: a probe every 2s", "over the budget of 5%")
	s.Spend(95)
	expect(guard.Measured, 2, guard.ReasonLowHeadroom)
	s.Spend(2)
	expect(guard.Throttled, 0, guard.ReasonThrottled)
	capsync(t, probeArgs(s.URL(limited.HealthPath)), 0, "LIVENESS_ONLY", "no_rate_limit_signal")
}

func TestProbeWithCredentialsAndBadUsage(t *testing.T) {
	t.Parallel()
	addr := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == secret || r.Header.Get("Api-Key") == secret || r.URL.Query().Get("key") == secret {
			w.Header().Set("RateLimit", `"`+secret+`";q=10;r=5`)
		}
		w.Header().Set("X-RateLimit-Remaining-Tokens", "25")
	})
	config := testbed.TempFile(t, "file", `service "llm-*" {
  min_headroom_pct = 30
  probe "headers" {
    instance "eu-*" { limit = { tokens = 100 } }
  }
}`)
	capsync(t, probeArgs("http://user:"+secret+"@"+addr), 0, "50.0% headroom", "Ignored: x-ratelimit-remaining-tokens: no limit is sent")
	capsync(t, probeArgs(addr+"/?key="+secret, "--json"), 0, `"headroom_pct": 50`)
	capsync(t, probeArgs(addr, "-H", "api-key: "+secret), 0, "50.0% headroom")
	capsync(t, probeArgs(addr, "--config", config, "--service", "llm-a", "--id", "eu-1"), 0, "THROTTLE: 25.0% headroom < 30.0%")
	capsync(t, probeArgs(testbed.FreeAddr()), 1, "unreachable")
	capsync(t, probeArgs(addr, "--config", config, "--service", "web"), 2, `it has "llm-*"`)
	capsync(t, probeArgs(addr, "--config", config), 2, "service")
	capsync(t, probeArgs(addr, "-H", secret), 2, "Name: value")
	capsync(t, probeArgs("ftp://user:"+secret+"@"+addr), 2, "URL must look like")
	capsync(t, probeArgs(), 2, "name what to probe")
}

func TestProbeWithAMethodAndABody(t *testing.T) {
	t.Parallel()
	const body = `{"model":"` + secret + `"}`
	addr := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if string(testbed.Must(io.ReadAll(r.Body))) == body && r.Header.Get("Content-Type") == "application/json" {
			w.Header().Set("RateLimit", "limit=10, remaining=5")
		}
	})
	config := testbed.TempFile(t, "file", "service \"llm\" {\n probe \"headers\" {\n instance \"*\" { body = \"own\" }\n}\n}")
	capsync(t, probeArgs(addr, "-d", body), 0, "Request: POST ", "50.0% headroom")
	capsync(t, probeArgs(addr, "-X", "put", "-d", "@"+testbed.TempFile(t, "file", "\uFEFF"+body)), 0, "Request: PUT ", "50.0% headroom")
	capsync(t, probeArgs(addr, "--config", config, "--service", "llm", "-d", body), 0, "50.0% headroom")
	capsync(t, probeArgs(addr, "-X", "HEAD"), 0, "Request: HEAD ")
	capsync(t, probeArgs(addr, "-X", "G T"), 2, "must be an HTTP method")
	capsync(t, probeArgs(addr, "-d", "@"+config+".gone"), 2, "--data", "no such file")
	capsync(t, probeArgs("--config", config, "--service", "llm", "-d", body), 2, "go with a URL")
}

func TestReceiptCommands(t *testing.T) {
	t.Parallel()
	jwks := filepath.Join(t.TempDir(), "keys.json")
	key, second := keygen(t, jwks, "--kid", "first"), keygen(t, jwks, "--alg", "ES256")
	if mode := testbed.Must(os.Stat(key)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the private key has mode %o", mode)
	}
	before, spare := testbed.ReadFile(key)+testbed.ReadFile(jwks), filepath.Join(t.TempDir(), "key.json")
	capsync(t, []string{"receipt", "keygen", "--key", key, "--jwks", jwks}, 1, "never overwritten")
	capsync(t, []string{"receipt", "keygen", "--key", spare, "--jwks", key}, 1, "not a JWKS")
	capsync(t, []string{"receipt", "keygen", "--key", spare, "--jwks", jwks, "--kid", "first"}, 1, "already has")
	capsync(t, []string{"receipt", "keygen", "--key", spare, "--jwks", jwks, "--alg", "RS256"}, 2, "not EdDSA or ES256")
	if _, err := os.Stat(spare); err == nil || testbed.ReadFile(key)+testbed.ReadFile(jwks) != before {
		t.Error("a failed keygen changed something")
	}

	sign := func(key, quota string) []string {
		return []string{"receipt", "sign", "--key", key, "--sub", "api-1", "--nonce", "n", "--ttl", "1h", "--quota", quota}
	}
	verify := func(args ...string) []string { return append([]string{"receipt", "verify", "--jwks", jwks}, args...) }
	capsync(t, sign(key, "requests=120"), 2, "must look like")
	capsync(t, sign(key, "requests=1/0"), 2, "not a positive number")
	capsync(t, sign(jwks, "requests=1/2"), 2, "not a private key")
	token := strings.TrimSpace(capsync(t, sign(key, "requests=120/1000@30s"), 0))
	capsync(t, verify(token, "--sub", "n1/api-1", "--nonce", "n"), 0, "12.0% headroom", "30s")
	capsync(t, verify(testbed.TempFile(t, "file", "\uFEFF"+capsync(t, sign(second, "tokens=1/4"), 0)+"\r\n"), "--json"), 0, `"valid": true`, `"headroom_pct": 25`)
	capsync(t, verify(token, "--nonce", "m"), 1, "receipt_replayed")
	capsync(t, verify(token, "--nonce", ""), 1, "receipt_replayed")
	capsync(t, verify(token, "--sub", "api-2", "--json"), 1, `"valid": false`, `"reason": "receipt_wrong_instance"`)
	capsync(t, verify(token, "--at", time.Now().Add(2*time.Hour).Format(time.RFC3339)), 1, "receipt_expired")
	capsync(t, verify(token, "--at", "1000000000"), 1, "receipt_not_yet_valid")
	capsync(t, verify(token, "--at", "yesterday"), 2, "is not a time")
	capsync(t, verify(testbed.TempFile(t, "file", "")), 1, "receipt_malformed")
	capsync(t, verify(testbed.TempFile(t, "file", `{"v":1,"routing":"warn","truncated":true}`)), 1, "cut to fit")
}
