package probe

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/receipt"
)

type bodyCase struct {
	name       string
	quota      QuotaSpec
	body, want string
}

func jsonCases() []bodyCase {
	plain := QuotaSpec{Limit: "limit", Remaining: "left", Reset: "reset"}
	const pools = `{"pools":[{"id":"a","max":10,"busy":2},{"id":"b","max":30,"busy":9}]}`
	padded := func(size int) string { return `{"limit":10,"left":5}` + strings.Repeat(" ", size-21) }
	return []bodyCase{
		{"an epoch reset", QuotaSpec{Limit: "resources.core.limit", Remaining: "resources.core.remaining", Reset: "resources.core.reset"},
			`{"resources":{"core":{"limit":5000,"remaining":4200,"reset":1767227400}}}`, "q 4200/5000 t=1800"},
		{"numbers as strings, a date", plain, `{"limit":"10","left":"5.5","reset":"2026-01-01T00:00:09Z"}`, "q 5.5/10 t=9"},
		{"exponents", plain, `{"limit":1e3,"left":5E-1,"reset":1.76722561e9}`, "q 0.5/1000 t=10"},
		{"a byte-order mark and CRLF", plain, "\uFEFF{\r\n\"limit\":10,\"left\":0}\r\n", "q 0/10"},
		{"used and remaining", QuotaSpec{Used: "a", Remaining: "b", Unit: "tokens"}, `{"a":3,"b":7}`, "q[tokens] 7/10"},
		{"used above a constant limit", QuotaSpec{Limit: "10", Used: "a", Reset: "60"}, `{"a":12}`, "q 0/10 t=60"},
		{"a query", QuotaSpec{Limit: `pools.#(id=="b").max`, Used: `pools.#(id=="b").busy`}, pools, "q 21/30"},
		{"a sum", QuotaSpec{Limit: "pools.#.max", Used: "pools.#.busy", Aggregate: "sum"}, pools, "q 29/40"},
		{"a maximum", QuotaSpec{Limit: "10", Used: "pools.#.busy", Aggregate: "max"}, pools, "q 1/10"},
		{"several values and no aggregate", QuotaSpec{Limit: "10", Used: "pools.#.busy"}, pools, "figure_ambiguous"},
		{"a missing path", plain, `{"limit":10}`, "figure_missing"},
		{"null", plain, `{"limit":10,"left":null}`, "figure_missing"},
		{"an object", plain, `{"limit":10,"left":{"a":1}}`, "unusable_figures"},
		{"true", plain, `{"limit":10,"left":true}`, "unusable_figures"},
		{"NaN", plain, `{"limit":10,"left":"NaN"}`, "unusable_figures"},
		{"overflow", plain, `{"limit":1e999,"left":1}`, "unusable_figures"},
		{"an overdraft", plain, `{"limit":10,"left":-1}`, "q 0/10"},
		{"an overdraft of a constant limit", QuotaSpec{Limit: "300", Remaining: "left"}, `{"left":-1}`, "q 0/300"},
		{"an overdraft beside the use", QuotaSpec{Used: "a", Remaining: "b"}, `{"a":301,"b":-1}`, "q 0/300"},
		{"no limit, as -1 of -1", plain, `{"limit":-1,"left":-1}`, "unusable_figures"},
		{"a negative use", QuotaSpec{Limit: "10", Used: "a"}, `{"a":-1}`, "unusable_figures"},
		{"a burst above the limit", plain, `{"limit":10,"left":100}`, "q 100/10"},
		{"a placeholder", plain, `{"limit":10,"left":101}`, "unusable_figures"},
		{"a placeholder beside the use", QuotaSpec{Used: "a", Remaining: "b"}, `{"a":3,"b":9223372036854775807}`, "unusable_figures"},
		{"the worst element", QuotaSpec{Limit: "pools.#.max", Used: "pools.#.busy", Aggregate: "worst"}, pools, "q 21/30"},
		{"the limit of the least used", QuotaSpec{Limit: "pools.#.max", Used: "pools.#.busy", Aggregate: "min"}, pools, "q 8/10"},
		{"the elements of a query", QuotaSpec{Limit: "pools.#(max>5)#.max", Used: "pools.#(max>5)#.busy", Aggregate: "worst"}, pools, "q 21/30"},
		{"an element that lacks the use", QuotaSpec{Limit: "#.max", Used: "#.busy", Reset: "#.in", Aggregate: "worst"},
			`[{"max":1000,"in":99},{"max":10,"busy":9,"in":5}]`, "q 1/10 t=5"},
		{"an element that lacks the limit", QuotaSpec{Limit: "#.max", Used: "#.busy", Aggregate: "worst"}, `[{"max":10},{"busy":9}]`, "figure_missing"},
		{"two arrays side by side", QuotaSpec{Limit: "max", Remaining: "left", Aggregate: "min"}, `{"max":[10,90],"left":[9,8]}`, "q 8/90"},
		{"two unrelated arrays", QuotaSpec{Limit: "a.#.n", Used: "b.#.n", Aggregate: "sum"}, `{"a":[{"n":9}],"b":[{"n":1},{"n":2}]}`, "q 6/9"},
		{"nested arrays, flattened", QuotaSpec{Limit: "9", Used: "a.#.b.#.n|@flatten", Aggregate: "sum"}, `{"a":[{"b":[{"n":1}]},{"b":[{"n":2}]}]}`, "q 6/9"},
		{"too many values", QuotaSpec{Limit: "9", Used: "@this", Aggregate: "sum"}, "[0" + strings.Repeat(",0", maxSeries) + "]", "body_too_large"},
		{"a zero limit", plain, `{"limit":0,"left":0}`, "unusable_figures"},
		{"cut short", plain, `{"limit":10,"left":5`, "malformed_body"},
		{"deep nesting", plain, strings.Repeat("[", maxDocumentBytes), "malformed_body"},
		{"1 MiB", plain, padded(maxDocumentBytes), "q 5/10"},
		{"one byte more", plain, padded(maxDocumentBytes + 1), "body_too_large"},
	}
}

func prometheusCases() []bodyCase {
	const metrics = `# HELP vllm:kv_cache_usage_perc KV-cache usage.
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{engine="0",model_name="a"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="a"} 6.25e-01
vllm:kv_cache_usage_perc_total 9
busy{pool="a \"b\", c"} 3 1767225600000
busy{pool="batch"} 4
busy 1
slots 20
resets_at 1.76722563e+09
broken NaN
left{key="big",job="a"} 400
left{key="small",job="a"} 9
left{key="unknown",job="a"} 9.223372036854776e+18
allowed{key="small"} 10
allowed{key="big"} 10000
allowed{key="unknown"} 100
allowed{key="unused"} 7
resets_in{key="small"} 3600
resets_in{key="big"} 5
quota{type="hard",ns="a"} 10
quota{type="hard",ns="b"} 100
quota{type="used",ns="a"} 9
quota{type="used",ns="b"} 50
owed -2
calls{state="running",engine="0"} 20
calls{state="running",engine="1"} 2
calls{state="a+b",engine="0"} 5
calls{state="a+b",engine="1"} 9
`
	left := func(limit, aggregate string) QuotaSpec {
		return QuotaSpec{Limit: limit, Remaining: "left", Reset: "resets_in", Aggregate: aggregate}
	}
	busy := func(selector, aggregate string) QuotaSpec {
		return QuotaSpec{Limit: "slots", Used: selector, Aggregate: aggregate}
	}
	return []bodyCase{
		{"the fullest engine", QuotaSpec{Limit: "1", Used: "vllm:kv_cache_usage_perc", Aggregate: "max"}, metrics, "q[utilization] 0.375/1"},
		{"the worst pair", left("allowed", "worst"), metrics, "q 400/10000 t=5"},
		{"the least left, with its own limit", left("allowed", "min"), metrics, "q 9/10 t=3600"},
		{"the most left, with its own limit", left("allowed", "max"), metrics, "q 400/10000 t=5"},
		{"a sum of pairs", left("allowed", "sum"), metrics, "q 409/10010 t=3600"},
		{"a constant limit for each", left("1000", "worst"), metrics, "q 9/1000 t=3600"},
		{"another's limit", left(`allowed{key="big"}`, "worst"), metrics, "figure_missing"},
		{"one series picks its limit", QuotaSpec{Limit: "allowed", Remaining: `left{key="small"}`, Aggregate: "sum"}, metrics, "q 9/10"},
		{"a label that tells the figures apart", QuotaSpec{Limit: `quota{type="hard"}`, Used: `quota{type!="hard"}`, Aggregate: "worst"}, metrics, "q 1/10"},
		{"the most used, with its own limit", QuotaSpec{Limit: `quota{type="hard"}`, Used: `quota{type="used"}`, Aggregate: "max"}, metrics, "q 50/100"},
		{"the busiest under one limit", busy("busy", "worst"), metrics, "q 16/20"},
		{"only a placeholder", QuotaSpec{Limit: "100", Remaining: `left{key="unknown"}`}, metrics, "unusable_figures"},
		{"an overdraft", QuotaSpec{Limit: "slots", Remaining: "owed"}, metrics, "q 0/20"},
		{"too many series", busy("busy", "sum"), strings.Repeat("busy 1\n", maxSeries+1), "body_too_large"},
		{"two selectors added", busy(`busy{pool="batch"} + busy{pool=""}+owed`, ""), metrics, "q 17/20"},
		{"added by their labels, with a queue", QuotaSpec{Unit: "concurrency", Limit: "slots", Used: `calls{state="running"} + calls{state="a+b"}`, Aggregate: "max"}, metrics, "q[concurrency] 0/20 queued=5"},
		{"a missing term is not zero", busy(`busy{pool="batch"} + absent`, ""), metrics, "figure_missing"},
		{"a term that lacks one engine", busy(`calls{state="running"} + calls{state="a+b",engine=~"1"}`, "max"), metrics, "figure_missing"},
		{"a term that is NaN", busy(`slots + broken`, ""), metrics, "unusable_figures"},
		{"a sum", busy("busy", "sum"), metrics, "q 12/20"},
		{"an escaped label", busy(`busy{pool="a \"b\", c"}`, ""), metrics, "q 17/20"},
		{"a missing label is empty", busy(`busy{pool=""}`, ""), metrics, "q 19/20"},
		{"a pattern is anchored", busy(`busy{ pool =~ 'b.*', }`, ""), metrics, "q 16/20"},
		{"negations", busy(`busy{pool!="batch",pool!~"a.*"}`, ""), metrics, "q 19/20"},
		{"a reset", QuotaSpec{Limit: "40", Remaining: "slots", Reset: "resets_at"}, metrics, "q 20/40 t=30"},
		{"CRLF and no last newline", busy("busy", ""), "slots 20\r\n  busy\t5", "q 15/20"},
		{"other lines may be long or broken", busy("busy", ""), strings.Repeat("x", maxSampleBytes) + "busy 9\n}{\nslots 20\nbusy 5\n", "q 15/20"},
		{"several series and no aggregate", busy("busy", ""), metrics, "figure_ambiguous"},
		{"a missing series is not idle", busy(`busy{pool="c"}`, "sum"), metrics, "figure_missing"},
		{"NaN", busy("broken", ""), metrics, "unusable_figures"},
		{"a broken wanted line", busy("busy", ""), "slots 20\nbusy{ 5\n", "malformed_body"},
		{"a long wanted line", busy("busy", ""), `busy{a="` + strings.Repeat("x", maxSampleBytes) + "\"} 1\n", "malformed_body"},
	}
}

func TestBodies(t *testing.T) {
	for kind, cases := range map[string][]bodyCase{KindJSON: jsonCases(), KindPrometheus: prometheusCases()} {
		for _, c := range cases {
			t.Run(kind+"/"+c.name, func(t *testing.T) {
				c.quota.Name = "q"
				for _, phrase := range []string{"", "never sent"} { // searching a body must not use it up
					p := testbed.Must(New(Config{Kind: kind, Quotas: []QuotaSpec{c.quota}, ThrottledBody: phrase}))
					got := interpretAs(p, 200, "", c.body)
					if checkReading(t, got); summary(got) != c.want || !got.Answered {
						t.Errorf("got %s (%s), want %s", summary(got), got.Detail, c.want)
					}
				}
			})
		}
	}
}

func TestStatusAndAgeComeBeforeABody(t *testing.T) {
	p := testbed.Must(New(Config{Kind: KindJSON, Quotas: []QuotaSpec{{Name: "a", Limit: "9", Used: "a"}, {Name: "b", Limit: "9", Used: "b"}}}))
	const body = `{"a":1,"b":2}`
	for want, got := range map[string]guard.Reading{
		"a 8/9, b 7/9":    interpretAs(p, 200, "", body),
		"throttled t=4":   interpretAs(p, 429, "Retry-After: 4", body),
		"error_status":    interpretAs(p, 500, "", body),
		"cached_response": interpretAs(p, 200, "Age: 5", body),
		"malformed_body":  interpretAs(p, 200, "Content-Encoding: gzip", body),
		"figure_missing":  interpretAs(p, 200, "", `{"a":1}`),
	} {
		if summary(got) != want {
			t.Errorf("got %s, want %s", summary(got), want)
		}
	}
}

func TestCompressedMetrics(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", r.Header.Get("Accept-Encoding"))
		zipped := gzip.NewWriter(w)
		fmt.Fprint(zipped, strings.Repeat("other 1\n", 1<<18)+"busy 5\n")
		zipped.Close()
	})
	expect(t, endpointOf(t, Config{Kind: KindPrometheus, Quotas: []QuotaSpec{{Name: "requests", Limit: "10", Used: "busy"}}}, s.target), halfLeft)
}

func fuzzBodies(f *testing.F, kind string, cases []bodyCase) {
	for _, c := range cases {
		if len(c.body) < 1000 {
			f.Add(c.quota.Limit, c.quota.Remaining, c.quota.Used, c.quota.Reset, c.quota.Aggregate, c.body)
		}
	}
	f.Fuzz(func(t *testing.T, limit, remaining, used, reset, aggregate, body string) {
		q := QuotaSpec{Name: "q", Limit: limit, Remaining: remaining, Used: used, Reset: reset, Aggregate: aggregate}
		if p, err := New(Config{Kind: kind, Quotas: []QuotaSpec{q}}); err == nil {
			checkReading(t, interpretAs(p, 200, "", body))
		}
	})
}

func FuzzJSON(f *testing.F) { fuzzBodies(f, KindJSON, jsonCases()) }

func FuzzPrometheus(f *testing.F) { fuzzBodies(f, KindPrometheus, prometheusCases()) }

func TestReceiptProbe(t *testing.T) {
	key := testbed.Must(receipt.GenerateKey(receipt.EdDSA, ""))
	cfg := withKey("127.0.0.1")
	cfg.Kind, cfg.Path, cfg.JWKSFile = KindReceipt, "/r?a=b&nonce=fixed", filepath.Join(t.TempDir(), "keys.json")
	if err := os.WriteFile(cfg.JWKSFile, testbed.Must(json.Marshal(testbed.Must(receipt.KeySet{}.With(key)))), 0o600); err != nil {
		t.Fatal(err)
	}
	from := func(h http.HandlerFunc) *Endpoint { return endpointOf(t, cfg, serve(t, h).target) }
	signing := func(subject, name string) http.HandlerFunc {
		return receipt.Handler{Key: key, Subject: subject, Tier: "premium", Quotas: func() []guard.Quota {
			return []guard.Quota{{Name: name, Limit: 10, Remaining: 5}}
		}}.ServeHTTP
	}
	honest := from(signing("n1/api-1", "output-tokens"))
	first, second := expect(t, honest, "output-tokens[output_tokens] 5/10"), expect(t, honest, "output-tokens[output_tokens] 5/10")
	if first.Tier != "premium" || first.Receipt == "" || first.Receipt == second.Receipt {
		t.Errorf("want a tier and a fresh receipt each time: %+v, then %+v", first, second)
	}
	expect(t, from(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, first.Receipt) }), "receipt_replayed")
	expect(t, from(signing("api-2", "requests")), "receipt_wrong_instance")
	expect(t, from(signing("api-1", apiKey)), "secret_in_response")
	expect(t, from(sayHalfLeft), "receipt_malformed")
	expect(t, from(receipt.Handler{Key: key, Subject: "api-1", Quotas: func() []guard.Quota {
		return []guard.Quota{{Name: "requests", Limit: 100, Remaining: 1 << 63}}
	}}.ServeHTTP), "unusable_figures")
}
