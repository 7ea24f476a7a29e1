package compat

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

func TestRoutesStay(t *testing.T) {
	t.Parallel()
	s := newScene(t, startEtcd)
	s.storeOverrides(t)
	d := s.guard(t)
	keepsFacts(t, current, "routes.txt", func() []string { return routeFacts(d) })
}

// The scene brings out every metric that the manual names.
func TestMetricsStay(t *testing.T) {
	t.Parallel()
	s := newScene(t, registries["consul-catalog"])
	s.storeOverrides(t)
	ports := testbed.Must(testbed.FreePorts(2))
	// Only a probe with a budget counts what it spends.
	s.Services = strings.NewReplacer("max_quota_pct = 100", "max_quota_pct = 99", "on_unknown", "weights = true\nreports = true\non_unknown").Replace(s.Services)
	s.Services += fmt.Sprintf("data_dir = %q\nsyslog {\nlisten = %q\n}\ndns {\nlisten = %q\nupstream = [%q]\n}\n%s",
		t.TempDir(), testbed.Addr(ports[0]), testbed.Addr(ports[1]), s.Consul.DNSAddr, oneCall)
	d := s.guard(t)
	const call = `{"service": "llm", "need": {"requests": 1}, "caller": "c", "priority": 100, "wait": "5m"}`
	post(t, d, "/v1/route", call)
	waiter := testbed.Must(net.Dial("tcp", d.Addr))
	defer waiter.Close()
	testbed.Must(fmt.Fprintf(waiter, "POST /v1/route HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", len(call), call))
	facts := func() []string { return metricFacts(testbed.Must(d.Get("/metrics"))) }
	if *release != "" {
		named := regexp.MustCompile(`capsync_\w+`).FindAllString(testbed.ReadFile(*release+"/docs/api.md"), -1)
		testbed.Eventually(t, "the scene has every metric", func() error {
			return includes(regexp.MustCompile(`capsync_\w+`).FindAllString(strings.Join(facts(), " "), -1), named)
		})
	}
	keepsFacts(t, current, "metrics.txt", facts)
}

const oneCall = `service "llm" {
  endpoint "a" { url = "http://127.0.0.1:1" }
  quota "requests" {
    limit  = 1
    window = "4m"
  }
}
`

// post gives the JSON of a request that must succeed.
func post(t *testing.T, d *capsyncbed.Daemon, path, body string) gjson.Result {
	t.Helper()
	resp, err := http.Post("http://"+d.Addr+path, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	answer := testbed.Must(io.ReadAll(resp.Body))
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("POST %s %s: %s: %s", path, body, resp.Status, answer)
	}
	return gjson.ParseBytes(answer)
}

// routeFacts is the status, content type and fields of each answer.
func routeFacts(d *capsyncbed.Daemon) (facts []string) {
	var reservation string
	for _, request := range []struct{ label, route, body string }{
		{route: "GET /"},
		{route: "GET /healthz"},
		{route: "GET /readyz"},
		{route: "GET /metrics"},
		{route: "GET /v1/status?service=api&history=1"},
		{"that fits", "POST /v1/route", `{"service": "api", "need": {"requests": 5}, "max_tier": "premium", "reserve": "1m"}`},
		{route: "DELETE /v1/reservations/ID"},
		{"again", "DELETE /v1/reservations/ID", ""},
		{"too large", "POST /v1/route", `{"service": "api", "need": {"requests": 1500}, "split": true, "reserve": "0s"}`},
		{"of an unknown unit", "POST /v1/route", `{"service": "api", "need": {"tokens": 5}}`},
		{"of an unknown service", "POST /v1/route", `{"service": "nothing", "need": {"requests": 5}}`},
		{"with bad JSON", "POST /v1/route", `{`},
		{route: "GET /v1/summary"},
		{"of nothing known", "POST /v1/reports", `{"address": "127.0.0.1:1", "status": 200}`},
		{route: "GET /v1/route"},
		{route: "GET /nothing"},
	} {
		method, path, _ := strings.Cut(strings.Replace(request.route, "ID", reservation, 1), " ")
		resp, err := http.DefaultClient.Do(testbed.Must(http.NewRequest(method, "http://"+d.Addr+path, strings.NewReader(request.body))))
		must(err)
		answer := string(testbed.Must(io.ReadAll(resp.Body)))
		must(resp.Body.Close())
		label := strings.TrimSpace(request.route+" "+request.label) + ":"
		kind, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
		facts = append(facts, strings.TrimSpace(fmt.Sprintln(label, resp.StatusCode, kind)))
		if kind == "application/json" {
			facts = append(facts, shape(label, answer)...)
			if id := gjson.Get(answer, "reservation"); id.Exists() {
				reservation = id.Str
			}
		}
	}
	return facts
}

// metricFacts is the name, type and labels of each of capsync's own metrics.
func metricFacts(page []byte) (facts []string) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for name, family := range testbed.Must(parser.TextToMetricFamilies(bytes.NewReader(page))) {
		var labels []string
		for _, pair := range family.Metric[0].Label {
			labels = append(labels, pair.GetName())
		}
		if slices.Sort(labels); strings.HasPrefix(name, "capsync_") {
			facts = append(facts, fmt.Sprintf("%s{%s} %s", name, strings.Join(labels, ","), strings.ToLower(family.GetType().String())))
		}
	}
	return facts
}
