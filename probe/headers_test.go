package probe

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// caseClock is the time at which every case's answer arrives: epoch 1767225600.
func caseClock() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }

type headerCase struct {
	Name    string
	Status  int
	Headers [][2]string
	Want    struct {
		State       guard.State
		HeadroomPct *float64 `json:"headroom_pct"`
		ResetS      *float64 `json:"reset_s"`
	}
}

func loadHeaderCases(t testing.TB) []headerCase {
	t.Helper()
	var cases []headerCase
	for line := range bytes.Lines(testbed.Must(os.ReadFile("testdata/header-cases.jsonl"))) {
		var c headerCase
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, c)
	}
	if len(cases) != 61 {
		t.Fatalf("%d cases, want 61", len(cases))
	}
	return cases
}

func (c headerCase) lines() string {
	var lines strings.Builder
	for _, h := range c.Headers {
		lines.WriteString(h[0] + ": " + h[1] + "\n")
	}
	return lines.String()
}

func headerOf(lines string) http.Header {
	header := http.Header{}
	for line := range strings.Lines(lines) {
		if name, value, ok := strings.Cut(line, ":"); ok {
			header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	return header
}

// interpretAs reads an answer without a network.
func interpretAs(p *Prober, status int, lines, body string) guard.Reading {
	return p.interpret(&answer{status: status, header: headerOf(lines), body: strings.NewReader(body), at: caseClock(), limits: p.settings[0].limits}, p.kind)
}

func near(a, b *float64) bool {
	return a == nil && b == nil || a != nil && b != nil && math.Abs(*a-*b) < 1e-9
}

// summary is a reading on one line: "name[unit] remaining/limit t=reset w=window", with no unit for requests.
func summary(r guard.Reading) string {
	switch {
	case r.State == guard.Unknown:
		return string(r.Reason)
	case r.State == guard.Throttled && r.ResetS != nil:
		return fmt.Sprint("throttled t=", *r.ResetS)
	case r.State == guard.Throttled:
		return "throttled"
	}
	var parts []string
	for _, q := range r.Quotas {
		s := q.Name
		if q.Unit != guard.UnitRequests {
			s += "[" + q.Unit + "]"
		}
		s += fmt.Sprintf(" %v/%v", q.Remaining, q.Limit)
		if q.Queued > 0 {
			s += fmt.Sprint(" queued=", q.Queued)
		}
		if q.OtherResource {
			s += " apart"
		}
		if q.ResetS != nil {
			s += fmt.Sprint(" t=", *q.ResetS)
		}
		if q.WindowS != nil {
			s += fmt.Sprint(" w=", *q.WindowS)
		}
		parts = append(parts, s)
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

func TestHeaderCases(t *testing.T) {
	p := testbed.Must(New(Config{}))
	vendors := strings.NewReplacer("anthropic", "acme", "HubSpot", "Globex-Cloud", "Sentry", "Initech", "zendesk", "hooli",
		"Shopify-Shop", "Umbrella", "Sforce", "Wonka", "X-App-", "X-Page-", "X-RateLimit", "X-Stark-RateLimit", "x-ratelimit", "Wayne_RateLimit")
	variants := map[string]func(headerCase) string{
		"as recorded":  headerCase.lines,
		"other vendor": func(c headerCase) string { return vendors.Replace(c.lines()) },
		"among other headers": func(c headerCase) string {
			return c.lines() + "X-Total-Count: 7\nStrict-Transport-Security: max-age=1\nAccess-Control-Expose-Headers: X-RateLimit-Limit\n" +
				"X-Download-Options: noopen\nX-Pagination-Limit: 50\nX-Pagination-Remaining: 0\nX-RateLimit-Scope: user\n"
		},
	}
	for _, c := range loadHeaderCases(t) {
		for name, lines := range variants {
			t.Run(c.Name+"/"+name, func(t *testing.T) {
				got := interpretAs(p, c.Status, lines(c), "")
				if got.State != c.Want.State || !near(got.HeadroomPct(), c.Want.HeadroomPct) || !near(got.Reset(), c.Want.ResetS) {
					t.Errorf("got %s, want %s", summary(got), testbed.Must(json.Marshal(c.Want)))
				}
				checkReading(t, got)
			})
		}
	}
}

// checkReading holds what is true of every reading.
func checkReading(t *testing.T, r guard.Reading) {
	t.Helper()
	if err := r.Validate(); err != nil {
		t.Errorf("invalid reading: %v", err)
	}
	if h := r.HeadroomPct(); h != nil && (!(*h >= 0) || *h > 100) {
		t.Errorf("headroom %v", *h)
	}
	if r.State == guard.Unknown && (r.Reason == "" || r.Detail == "") {
		t.Errorf("unknown without a reason: %+v", r)
	}
	for i, q := range r.Quotas {
		if q.Name == "" || q.Unit == "" || isTaken(r.Quotas[:i], q.Name) {
			t.Errorf("quota %d has name %q and unit %q", i, q.Name, q.Unit)
		}
	}
}

// shape is a block of testdata/header-shapes.txt: "# name", a status, headers, and "=> summary".
type shape struct {
	name, lines, want string
	status            int
}

func loadShapes(t testing.TB) []shape {
	t.Helper()
	var shapes []shape
	for block := range strings.SplitSeq(strings.TrimSpace(string(testbed.Must(os.ReadFile("testdata/header-shapes.txt")))), "\n\n") {
		var s shape
		s.name, block, _ = strings.Cut(block, "\n")
		s.lines, s.want, _ = strings.Cut(block, "\n=> ")
		if _, err := fmt.Sscan(s.lines, &s.status); err != nil {
			t.Fatalf("%s: %v", s.name, err)
		}
		shapes = append(shapes, s)
	}
	return shapes
}

func TestHeaderShapes(t *testing.T) {
	p := testbed.Must(New(Config{}))
	for _, s := range loadShapes(t) {
		t.Run(strings.TrimPrefix(s.name, "# "), func(t *testing.T) {
			for range 5 { // a map's order must not show
				got := interpretAs(p, s.status, s.lines, "")
				if checkReading(t, got); summary(got) != s.want {
					t.Fatalf("got  %s\nwant %s", summary(got), s.want)
				}
			}
		})
	}
}

func TestEveryFormOfTime(t *testing.T) {
	p := testbed.Must(New(Config{}))
	for _, form := range []string{
		"90", "90.0", `"90"`, "90s", "1m30s", "1M30S", "90000ms", "1.5m", "0d1m30s", "90 seconds", "1767225690", "1767225690.000", "1767225690000",
		"2026-01-01T00:01:30Z", "2026-01-01t00:01:30z", "2026-01-01T00:01:30.000Z", "2026-01-01T01:01:30+01:00", "2025-12-31T19:01:30-0500",
		"2026-01-01T00:01:30", "2026-01-01 00:01:30", "2026-01-01 00:01:30 UTC", "2026-01-01 00:01:30 +0000 UTC",
		"Thu, 01 Jan 2026 00:01:30 GMT", "Thu, 1 Jan 2026 00:01:30 GMT", "Thu, 01 Jan 2026 00:01:30 UTC", "Thu, 01 Jan 2026 02:01:30 +0200",
		"Thursday, 01-Jan-26 00:01:30 GMT", "Thu Jan  1 00:01:30 2026", "Thu Jan 01 2026 00:01:30 GMT+0000 (Coordinated Universal Time)",
	} {
		if got := summary(interpretAs(p, 200, "X-RateLimit-Limit: 10\nX-RateLimit-Remaining: 5\nX-RateLimit-Reset: "+form, "")); got != "requests 5/10 t=90" {
			t.Errorf("reset %s: got %s", form, got)
		}
		if got := summary(interpretAs(p, 429, "Retry-After: 3, "+form, "")); got != "throttled t=90" {
			t.Errorf("Retry-After %s: got %s", form, got)
		}
	}
	for _, form := range []string{"-1", "NaN", "Inf", "0x10", "1e3", "soon", "999999999", "9999999999", "17672256900000", "2026-13-01T00:00:00Z", "-5s"} {
		if got := summary(interpretAs(p, 200, "X-RateLimit-Limit: 10\nX-RateLimit-Remaining: 5\nX-RateLimit-Reset: "+form, "")); got != "requests 5/10" {
			t.Errorf("reset %s: got %s", form, got)
		}
	}
}

func TestSettingsThatShapeAReading(t *testing.T) {
	const azure = "x-ratelimit-remaining-requests: 79\nx-ratelimit-remaining-tokens: 61000"
	secondary := Config{ThrottledBody: "Secondary rate limit"}
	for name, c := range map[string]struct {
		cfg               Config
		status            int
		lines, body, want string
	}{
		"limits by unit":          {Config{Limit: limits{"requests": 100, "tokens": 100000}}, 200, azure, "", "requests 79/100, tokens[tokens] 61000/100000"},
		"one of two limits":       {Config{Limit: limits{"requests": 100}}, 200, azure, "", "requests 79/100"},
		"a name beats a unit":     {Config{Limit: limits{"requests": 9, "Day": 50}}, 200, "X-DayLimit-Remaining: 5", "", "day 5/50 w=86400"},
		"an unmarked remainder":   {Config{Limit: limits{"credits": 50}}, 200, "X-Credits-Remaining: 5", "", "credits[credits] 5/50"},
		"a sent limit wins":       {Config{Limit: limits{"requests": 9}}, 200, "RateLimit-Limit: 20\nRateLimit-Remaining: 5", "", "requests 5/20"},
		"a policy-less item":      {Config{Limit: limits{"requests": 100}}, 200, `RateLimit: "default";r=50;t=30`, "", "requests 50/100 t=30"},
		"-1 with no limit sent":   {Config{Limit: limits{"requests": 9}}, 200, "X-RateLimit-Remaining: -1", "", "unusable_figures"},
		"an overdraft":            {Config{Limit: limits{"requests": 9}}, 200, "X-RateLimit-Remaining: -2", "", "requests 0/9"},
		"a listed status":         {Config{ThrottledStatus: []int{503}}, 503, "", "", "throttled"},
		"an unlisted status":      {Config{ThrottledStatus: []int{503}}, 502, "", "", "error_status"},
		"a phrase in an error":    {secondary, 403, "Retry-After: 7", "You have exceeded a SECONDARY rate limit.", "throttled t=7"},
		"a phrase in a success":   {secondary, 200, "", "secondary rate limit", "throttled"},
		"an error with no phrase": {secondary, 403, "", "Bad credentials", "error_status"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := summary(interpretAs(testbed.Must(New(c.cfg)), c.status, c.lines, c.body)); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestARefusalsWaitInItsBody(t *testing.T) {
	p := testbed.Must(New(Config{}))
	const retryInfo = `{"error":{"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay": "45.5s"}]}}`
	for _, c := range []struct{ lines, body, want string }{
		{"", retryInfo, "throttled t=45.5"},
		{"", "[" + retryInfo + "]", "throttled t=45.5"},
		{"", fmt.Sprintf(`{"message":%q}`, retryInfo), "throttled t=45.5"},
		{"", `{"retry_delay":{"seconds":45}}`, "throttled t=45"},
		{"", `{"retry_after":1.5,"global":false}`, "throttled t=1.5"},
		{"", `{"retry_after_ms":1500}`, "throttled t=1.5"},
		{"", `{"message":"Please retry after 20 seconds."}`, "throttled t=20"},
		{"", `{"message":"Please try again in 1m2.5s. Visit"}`, "throttled t=62.5"},
		{"", `{"message":"Please try again in 120ms."}`, "throttled t=0.12"},
		{"", `{"message":"try again in 3 months","retryDelay":"-1s"}`, "throttled"},
		{"Date: Thu, 01 Jan 2026 00:00:00 GMT", `{"retry_after":"2026-01-01T00:01:30Z"}`, "throttled t=90"},
		{"", `{"retryAfter":"5 minutes"}`, "throttled t=300"},
		{"", `{"details":{"retryAfterSeconds":7}}`, "throttled t=7"},
		{"", `{"retry_after":null,"error":{"retry-after": 12 }}`, "throttled t=12"},
		{"", `{"retry_after":"12:30"}`, "throttled"},
		{"", "Try again in 2 hours and 5 minutes, 0 requests left", "throttled t=7500"},
		{"", "Retry after 1 day.", "throttled t=86400"},
		{"", `{"message":"Limit 500000, Used 499000. Please try again in 7m12.0384s. Need more tokens?"}`, "throttled t=432.0384"},
		{"", `{"message":"Rate limit of 8 per 86400s exceeded. Please wait 85841 seconds before retrying."}`, "throttled t=85841"},
		{"", `{"detail":"Request was throttled. Expected available in 39 seconds."}`, "throttled t=39"},
		{"", `{"detail":"Your rate limit resets in ~30s."}`, "throttled t=30"},
		{"", `{"message":"Your quota will reset after 27h41m36s."}`, "throttled t=99696"},
		{"", `{"metadata":{"quotaResetDelay":"1h16m0.5s"}}`, "throttled t=4560.5"},
		{"", `{"type":"usage_limit_reached","resets_in_seconds":3600}`, "throttled t=3600"},
		{"", `{"message":"Please retry in 412.5ms.","retryDelay":"0s"}`, "throttled t=0.4125"},
		{"", `{"message":"upstream said {'retryDelay': '37s'}"}`, "throttled t=37"},
		{"", "Too many requests, please try again after an hour", "throttled t=3600"},
		{"", "Please wait a moment, and try again in 5 minutes.", "throttled t=300"},
		{"", "Please wait a few minutes. Limit: 60 requests in 1 minute.", "throttled"},
		{"", `{"retry_after": 3`, "throttled"},
		{"Retry-After: 7", retryInfo, "throttled t=7"},
		{"RateLimit: limit=9, remaining=0, reset=8", retryInfo, "throttled t=8"},
		{"X-RateLimit-Reset: 9", retryInfo, "throttled t=45.5"},
	} {
		if got := summary(interpretAs(p, 429, c.lines, c.body)); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.lines, c.body, got, c.want)
		}
	}
}

func FuzzRefusalBody(f *testing.F) {
	for _, body := range []string{`{"retryDelay":"37s"}`, `{\"retry_after_ms\": 1e99}`, "Try again in 2 hours and 5.5m, an hour", `{"retry_after":"2026-01-01T00:01:30Z"}`} {
		f.Add(body)
	}
	p := testbed.Must(New(Config{}))
	f.Fuzz(func(t *testing.T, body string) {
		got := interpretAs(p, 429, "", body)
		if checkReading(t, got); got.State != guard.Throttled || got.Detail != "" || len(got.Quotas) > 0 {
			t.Errorf("a body gave more than a wait: %+v", got)
		}
	})
}

func TestAtMost64Quotas(t *testing.T) {
	p := testbed.Must(New(Config{}))
	for _, format := range []string{"X-RateLimit-Limit-k%[1]d: 9\nX-RateLimit-Remaining-k%[1]d: 1\n", "RateLimit: \"k%d\";q=9;r=1\n", "X-Call-Limit: k%d=1/9\n"} {
		for n, want := range map[int]guard.Reason{64: "", 65: reasonTooManyQuotas, 1000: reasonTooManyQuotas} {
			var lines strings.Builder
			for i := range n {
				fmt.Fprintf(&lines, format, i)
			}
			if got := interpretAs(p, 200, lines.String(), ""); got.Reason != want || want == "" && len(got.Quotas) != n {
				t.Errorf("%d of %q: %d quotas, reason %q", n, format, len(got.Quotas), got.Reason)
			}
			if got := interpretAs(p, 429, lines.String(), ""); got.State != guard.Throttled || got.Validate() != nil {
				t.Errorf("429 with %d of %q: %s", n, format, summary(got))
			}
		}
	}
}

func FuzzHeaders(f *testing.F) {
	for _, c := range loadHeaderCases(f) {
		f.Add(c.Status, c.lines())
	}
	for _, s := range loadShapes(f) {
		f.Add(s.status, s.lines)
	}
	p := testbed.Must(New(Config{}))
	f.Fuzz(func(t *testing.T, status int, lines string) { checkReading(t, interpretAs(p, status, lines, "")) })
}
