package api

import (
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/daemon"
)

// Metrics counts what the daemon does, for /metrics. It is a daemon.Meter.
type Metrics struct {
	registry    *prometheus.Registry
	perInstance bool

	probes, quotaSpent, changes   *prometheus.CounterVec
	written, writeErrors, reloads *prometheus.CounterVec
	took                          *prometheus.HistogramVec
	late                          prometheus.Histogram
	reloadOK                      prometheus.Gauge
}

// NewMetrics makes metrics in a registry of their own. Without perInstance, no
// series names an instance.
func NewMetrics(perInstance bool) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	auto := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		registry:    registry,
		perInstance: perInstance,
		probes:      counter("capsync_probes_total", "Probes, by the state of their reading.", "service", "state"),
		quotaSpent:  counter("capsync_probe_quota_spent_total", "Requests that probes took from the quotas they measure.", "service"),
		changes:     counter("capsync_routing_changes_total", "Changes of routing, by the new routing.", "service", "routing"),
		written:     counter("capsync_registry_writes_total", "Records and keys written to a registry.", "registry"),
		writeErrors: counter("capsync_registry_write_errors_total", "Failed attempts to write to a registry.", "registry"),
		reloads:     counter("capsync_config_reloads_total", "Reloads of the configuration.", "result"),
		took: auto.NewHistogramVec(prometheus.HistogramOpts{
			Name: "capsync_probe_duration_seconds", Help: "How long probes ran.",
			Buckets: []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
		}, []string{"kind"}),
		late: auto.NewHistogram(prometheus.HistogramOpts{
			Name: "capsync_probe_lateness_seconds", Help: "How long after their due time probes started.",
			Buckets: []float64{.001, .01, .05, .1, .25, .5, 1, 2.5, 5, 10},
		}),
		reloadOK: auto.NewGauge(prometheus.GaugeOpts{
			Name: "capsync_config_last_reload_successful", Help: "0 if the last reload was refused, else 1.",
		}),
	}
	m.reloadOK.Set(1)
	// A counter that first appears at 1 hides that event from rate().
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	return m
}

// Registerer is where an optional part of the daemon adds its own metrics to /metrics.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }

// Probed counts a probe.
func (m *Metrics) Probed(e daemon.ProbeEvent) {
	service := label(e.Service)
	m.probes.WithLabelValues(service, string(e.State)).Inc()
	m.took.WithLabelValues(e.Kind).Observe(e.Took.Seconds())
	m.late.Observe(max(e.Late, 0).Seconds())
	if e.SpentQuota {
		m.quotaSpent.WithLabelValues(service).Inc()
	}
}

// Wrote counts an attempt to write n records or keys.
func (m *Metrics) Wrote(registry string, n int, err error) {
	written, failed := m.written.WithLabelValues(label(registry)), m.writeErrors.WithLabelValues(label(registry))
	if err != nil {
		failed.Inc()
		return
	}
	written.Add(float64(n))
}

// RoutingChanged counts a change of routing.
func (m *Metrics) RoutingChanged(c client.Change) {
	m.changes.WithLabelValues(label(c.Service), string(c.To)).Inc()
}

// ServiceGone drops a service's series. It names each, since a partial match
// would pass over those of every other service.
func (m *Metrics) ServiceGone(service string) {
	service = label(service)
	m.quotaSpent.DeleteLabelValues(service)
	for _, state := range []guard.State{guard.Measured, guard.Throttled, guard.Unknown} {
		m.probes.DeleteLabelValues(service, string(state))
	}
	for _, routing := range []guard.Routing{guard.Advertise, guard.Warn, guard.Withhold} {
		m.changes.DeleteLabelValues(service, string(routing))
	}
}

// Reloaded counts a reload of the configuration.
func (m *Metrics) Reloaded(ok bool) {
	result := "failure"
	if ok {
		result = "success"
	}
	m.reloads.WithLabelValues(result).Inc()
	m.reloadOK.Set(oneIf(ok))
}

// handler adds the gauges of d, and serves everything. It can be called once.
func (m *Metrics) handler(d Daemon, version string, log hclog.Logger) http.Handler {
	m.registry.MustRegister(gauges{d, m.perInstance})
	promauto.With(m.registry).NewGauge(prometheus.GaugeOpts{
		Name: "capsync_build_info", Help: "Always 1: the labels name the build.",
		ConstLabels: prometheus.Labels{"version": version, "goversion": runtime.Version()},
	}).Set(1)
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	})
}

// label quotes a name that is not UTF-8, which Prometheus refuses. Quoting
// names that begin with a quote too keeps different names different.
func label(name string) string {
	if utf8.ValidString(name) && !strings.HasPrefix(name, `"`) {
		return name
	}
	return strconv.Quote(name)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
