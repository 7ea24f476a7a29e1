package api_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
	"github.com/capsync/capsync/internal/daemon"
)

func work(m *api.Metrics, service string) {
	m.Probed(daemon.ProbeEvent{Service: service, Kind: "headers", State: guard.Measured, Late: 200 * time.Millisecond, Took: time.Second, SpentQuota: true})
	m.Probed(daemon.ProbeEvent{Service: service, Kind: "headers", State: guard.Unknown})
	m.Probed(daemon.ProbeEvent{Service: service, Kind: "headers", State: guard.Throttled})
	m.RoutingChanged(client.Change{Service: service, To: guard.Withhold})
}

func TestMetricsHaveTheRightValues(t *testing.T) {
	s := apitest.Start(t, api.Config{Version: "1.2.3"}, nil)
	s.SetStatus(apitest.Busy())
	work(s.Metrics, "api")
	s.Metrics.Wrote("consul", 5, nil)
	s.Metrics.Wrote("consul", 2, errors.New("denied"))
	s.Metrics.Reloaded(false)
	scrape := get(t, s.URL+"/metrics")
	for line := range strings.Lines(`capsync_loop_responsive 1
capsync_overrides 1
capsync_service_waiting_requests{service="llm"} 8
capsync_caller_waiting_requests{caller="batch",service="llm"} 8
capsync_caller_share_ratio{caller="batch",service="llm"} 0.75
capsync_caller_longest_wait_seconds{caller="",service="llm"} 0
capsync_probes_total{service="api",state="measured"} 1
capsync_probe_quota_spent_total{service="api"} 1
capsync_probe_duration_seconds_sum{kind="headers"} 1
capsync_probe_lateness_seconds_bucket{le="0.1"} 2
capsync_probe_lateness_seconds_bucket{le="0.25"} 3
capsync_routing_changes_total{routing="withhold",service="api"} 1
capsync_registry_writes_total{registry="consul"} 5
capsync_registry_write_errors_total{registry="consul"} 1
capsync_registry_ready{registry="etcd"} 0
capsync_registry_members{registry="consul"} 2
capsync_registry_services{registry="consul"} 3
capsync_registry_owned_services{registry="consul"} 2
capsync_config_last_reload_successful 0
capsync_config_reloads_total{result="failure"} 1
capsync_service_instances{reason="low_headroom",routing="withhold",service="api",verdict="INSUFFICIENT_HEADROOM"} 1
capsync_service_min_headroom_ratio{service="api"} 0.02
capsync_service_stretched_instances{service="api"} 1
capsync_instance_headroom_ratio{node="n1",registry="consul",resource_id="api-1",service="api"} 0.8
capsync_instance_threshold_ratio{node="n1",registry="consul",resource_id="api-3",service="api"} 0.1
capsync_instance_info{node="n1",reason="override",registry="consul",resource_id="llm-1",routing="withhold",service="llm",verdict="CAPACITY_VERIFIED"} 1
`) {
		scrape.want(t, http.StatusOK, "\n"+line)
	}
	for _, part := range []string{`version="1.2.3"} 1`, "\ngo_goroutines ", "\nprocess_open_fds ", "\ncapsync_instance_evidence_age_seconds{"} {
		scrape.want(t, http.StatusOK, part)
	}
	if strings.Contains(scrape.body, `headroom_ratio{node="n1",registry="consul",resource_id="api-3"`) {
		t.Error("an unknown headroom has a figure")
	}
}

func TestServiceSeriesRemainWithoutInstanceSeries(t *testing.T) {
	s := apitest.Start(t, api.Config{}, api.NewMetrics(false))
	s.SetStatus(apitest.Busy())
	scrape := get(t, s.URL+"/metrics")
	scrape.want(t, http.StatusOK, `capsync_service_max_evidence_age_seconds{service="api"}`)
	if strings.Contains(scrape.body, "resource_id") {
		t.Error("a series names an instance")
	}
}

func TestOddNamesAreScrapedAndLeaveNothingBehind(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	names := []string{"odd\xff", "odd\xfe", `"odd\xff"`, "odd\n\"}"}
	var status client.Status
	for _, name := range names {
		status.Instances = append(status.Instances, apitest.Instance(name, name, 50))
		work(s.Metrics, name)
	}
	s.SetStatus(status)
	body := get(t, s.URL+"/metrics").body
	for _, series := range []string{"capsync_instance_info{", "capsync_service_instances{", "capsync_probe_quota_spent_total{"} {
		if n := strings.Count(body, "\n"+series); n != len(names) {
			t.Errorf("%d series of %s, want %d", n, series, len(names))
		}
	}
	s.SetStatus(client.Status{})
	for _, name := range names {
		s.Metrics.ServiceGone(name)
	}
	if body := get(t, s.URL+"/metrics").body; strings.Contains(body, "service=") {
		t.Errorf("series outlived their service:\n%s", body)
	}
}

func TestCallerLabelsAreBounded(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	queue := client.Queue{Service: "llm", Waiting: 3, Callers: []client.Caller{{Caller: "(others)", Waiting: 1}, {Caller: "odd\xff\n\"}"}}}
	for i := range 818 {
		queue.Callers = append(queue.Callers, client.Caller{Caller: fmt.Sprint("agent-", i), SharePct: 0.0625})
	}
	queue.Callers = append(queue.Callers, client.Caller{Caller: "starved", Waiting: 2, WaitingSince: time.Now().Add(-50_000 * time.Second)})
	s.SetStatus(client.Status{Queues: []client.Queue{queue, {Service: "llm"}}})
	scrape := get(t, s.URL+"/metrics")
	if n := strings.Count(scrape.body, "\ncapsync_caller_share_ratio{"); n != 21 {
		t.Errorf("%d callers have series, want 20 and the others", n)
	}
	for _, line := range []string{
		`capsync_caller_share_ratio{caller="(others)",service="llm"} 0.5` + "\n",
		`capsync_caller_waiting_requests{caller="(others)",service="llm"} 1`,
		`capsync_caller_longest_wait_seconds{caller="starved",service="llm"} 500`,
		`capsync_service_longest_wait_seconds{service="llm"} 500`,
	} {
		scrape.want(t, http.StatusOK, line)
	}
}

func TestAStuckDaemonIsStillScraped(t *testing.T) {
	s := apitest.Start(t, api.Config{}, nil)
	s.SetStatus(apitest.Busy())
	s.SetStuck(errors.New("stuck"))
	scrape := get(t, s.URL+"/metrics")
	scrape.want(t, http.StatusOK, "\ncapsync_loop_responsive 0\n")
	scrape.want(t, http.StatusOK, "\ncapsync_registry_ready{")
	if strings.Contains(scrape.body, "\ncapsync_instance_info{") {
		t.Error("it shows instances, of which it knows nothing")
	}
	get(t, s.URL+"/v1/status").want(t, http.StatusServiceUnavailable, "stuck")
	get(t, s.URL+"/healthz").want(t, http.StatusServiceUnavailable, "stuck")
}

func BenchmarkProbed(b *testing.B) {
	b.Run("baseline of one labelled counter", func(b *testing.B) {
		counter := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "probes_total"}, []string{"service"})
		for b.Loop() {
			counter.WithLabelValues("api").Inc()
		}
	})
	b.Run("meter", func(b *testing.B) {
		m := api.NewMetrics(true)
		b.ReportAllocs()
		for b.Loop() {
			m.Probed(daemon.ProbeEvent{Service: "api", Kind: "headers", State: guard.Measured, Took: time.Millisecond, SpentQuota: true})
		}
	})
}
