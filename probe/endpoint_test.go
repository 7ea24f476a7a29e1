package probe

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/receipt"
)

// The endpoints of this file are only prepared, never probed.

func TestARegistrationThatSaysTLS(t *testing.T) {
	for _, c := range []struct {
		cfg            Config
		port           int
		metaPort, want string
	}{
		{Config{}, 8443, "", "GET https://h:8443/"},
		{Config{}, 0, "", "GET https://h:443/"},
		{withKey("h"), 8443, "", "GET https://h:8443/"},
		{Config{Port: 8443}, 8443, "", "GET https://h:8443/"},
		{Config{}, 8443, "8443", "GET https://h:8443/"},
		{Config{Scheme: "http"}, 8443, "", "GET http://h:8443/"},
		{Config{Scheme: "http"}, 0, "", "GET http://h:80/"},
		{Config{Port: 9000}, 8443, "", "GET http://h:9000/"},
		{Config{Instances: []Instance{{ID: "*", Port: 9000}}}, 8443, "", "GET http://h:9000/"},
		{Config{}, 8443, "9000", "GET http://h:9000/"},
	} {
		target := Target{Host: "h", Port: c.port, TLS: true, Meta: map[string]string{metaPort: c.metaPort}}
		if got := endpointOf(t, c.cfg, target).describe(); got != c.want {
			t.Errorf("%+v of %+v: got %s, want %s", c.cfg, target, got, c.want)
		}
	}
}

func TestOnlyTheVerySameProbeHasTheSameFingerprint(t *testing.T) {
	keys := filepath.Join(t.TempDir(), "keys.json")
	set := testbed.Must(receipt.KeySet{}.With(testbed.Must(receipt.GenerateKey(receipt.EdDSA, ""))))
	if err := os.WriteFile(keys, testbed.Must(json.Marshal(set)), 0o600); err != nil {
		t.Fatal(err)
	}
	second := func(in Instance) Config {
		in.ID = "b"
		return Config{Scheme: "https", AllowedHosts: []string{"h"}, Instances: []Instance{in}}
	}
	at := Target{Host: "h", Port: 80}
	loopback := Target{Host: "127.0.0.1", Port: 80}
	for name, c := range map[string]struct {
		cfg  Config
		a, b Target
		same bool
	}{
		"another id and node":       {Config{}, at, Target{Key: guard.Key{Node: "n2"}, Host: "H", Port: 80}, true},
		"a block that adds nothing": {second(Instance{Path: "/"}), at, at, true},
		"one port by the file":      {Config{Port: 9000}, at, Target{Host: "h", Port: 81}, true},
		"loopback on one node":      {Config{}, loopback, loopback, true},
		"loopback on two nodes":     {Config{}, loopback, Target{Key: guard.Key{Node: "n2"}, Host: "127.0.0.1", Port: 80}, false},
		"another host":              {Config{}, at, Target{Host: "g", Port: 80}, false},
		"another port":              {Config{}, at, Target{Host: "h", Port: 81}, false},
		"another scheme":            {Config{}, at, Target{Host: "h", Port: 80, TLS: true}, false},
		"another path":              {Config{}, at, Target{Host: "h", Port: 80, Meta: map[string]string{metaPath: "/b"}}, false},
		"another key":               {second(Instance{Headers: withKey().Headers}), at, at, false},
		"another body":              {second(Instance{Body: "b"}), at, at, false},
		"another limit":             {second(Instance{Limit: limits{"requests": 9}}), at, at, false},
		"receipts":                  {Config{Kind: KindReceipt, JWKSFile: keys}, at, at, false},
	} {
		c.a.ID, c.b.ID = "a", "b"
		a, b := endpointOf(t, c.cfg, c.a).Fingerprint(), endpointOf(t, c.cfg, c.b).Fingerprint()
		if (a == b) != c.same || a == (Fingerprint{}) || b == (Fingerprint{}) {
			t.Errorf("%s: got %x and %x, want the same: %v", name, a, b, c.same)
		}
	}
	if endpointOf(t, Config{}, at).Fingerprint() == endpointOf(t, Config{Method: "HEAD"}, at).Fingerprint() {
		t.Error("two methods have one fingerprint")
	}
	if got := endpointOf(t, withKey("g"), at).Fingerprint(); got != (Fingerprint{}) {
		t.Errorf("a refused endpoint has the fingerprint %x", got)
	}
}

func TestReadTakesAnothersAnswerByItsHeaders(t *testing.T) {
	asJSON := Config{Kind: KindJSON, Quotas: []QuotaSpec{{Name: "q", Limit: "9", Used: "a"}}, ThrottledStatus: []int{503}, ThrottledBody: "slow"}
	for _, c := range []struct {
		cfg         Config
		status      int
		lines, want string
	}{
		{asJSON, 200, "RateLimit: limit=10, remaining=5, reset=1767225609", halfLeft + " t=9"},
		{asJSON, 503, "", "throttled"},
		{asJSON, 500, "RateLimit: limit=10, remaining=5", "error_status"},
		{asJSON, 200, "", "no_rate_limit_signal"},
		{Config{Limit: limits{"requests": 10}}, 200, "X-RateLimit-Remaining: 5", halfLeft},
		{withKey("h"), 200, `RateLimit: "` + apiKey + `";q=10;r=5`, "redacted 5/10"},
	} {
		got := endpointOf(t, c.cfg, Target{}).Read(c.status, headerOf(c.lines), "", caseClock()) // it has no address, so it is refused
		if checkReading(t, got); summary(got) != c.want || !got.At.Equal(caseClock()) {
			t.Errorf("%d %s: got %s at %v, want %s", c.status, c.lines, summary(got), got.At, c.want)
		}
	}
}

func TestReadTakesAWaitFromABodyAndSetsAnotherResourceApart(t *testing.T) {
	github := func(resource, left string) string {
		return "X-RateLimit-Limit: 30\nX-RateLimit-Reset: 1767225640\nX-RateLimit-Remaining: " + left + "\nX-RateLimit-Resource: " + resource
	}
	for _, c := range []struct {
		status            int
		lines, body, want string
	}{
		{429, "Content-Encoding: gzip", `{"retryDelay": "37s"}`, "throttled t=37"},
		{503, "", "Try again in 20 seconds.", "throttled t=20"},
		{503, "", "Try again later.", "error_status"},
		{400, "", "Try again in 20 seconds.", "error_status"},
		{200, github("core", "2"), "", "requests 2/30 t=40"},
		{403, github("core", "0"), "", "throttled t=40"},
		{200, github("search", "2"), "", "search[search] 2/30 apart t=40"},
		{403, github("code_search", "0"), "", "code_search[code_search] 0/30 apart t=40"},
		{403, github("search", "9") + "\nRetry-After: 60", "", "throttled t=60"},
	} {
		got := endpointOf(t, Config{}, Target{}).Read(c.status, headerOf(c.lines), c.body, caseClock())
		if summary(got) != c.want || got.Status != c.status || got.Validate() != nil {
			t.Errorf("%d %s %s: got %s, status %d, want %s", c.status, c.lines, c.body, summary(got), got.Status, c.want)
		}
	}
}
