package api

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
)

// gauges reads the daemon's status at each scrape, so that a series lasts just
// as long as the thing it describes.
type gauges struct {
	daemon      Daemon
	perInstance bool
}

// Describe implements prometheus.Collector. Each metric is described where it is collected.
func (gauges) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (g gauges) Collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	status, err := g.daemon.Status(ctx, client.Query{})
	out := scrape(ch)
	out.gauge("capsync_loop_responsive", "1 if the reconcile loop answered this scrape, else 0.").set(oneIf(err == nil))
	out.reports(status)
	out.summary(g.daemon.Summary(), status.Instances)
	out.registries(status.Registries)
	if err != nil {
		return
	}
	now := time.Now()
	out.gauge("capsync_overrides", "Overrides in force.").set(float64(len(status.Overrides)))
	out.queues(status.Queues, now)
	out.budgets(status.Budgets, g.perInstance)
	out.pools(status.Instances, now)
	if g.perInstance {
		out.instances(status.Instances, now)
	}
}

func (out scrape) registries(all []client.Registry) {
	ready := out.gauge("capsync_registry_ready", "1 while watching and writing work, else 0.", "registry")
	members := out.gauge("capsync_registry_members", "Daemons that share out the registry's services.", "registry")
	services := out.gauge("capsync_registry_services", "Services that are shared out.", "registry")
	owned := out.gauge("capsync_registry_owned_services", "Shared-out services that this daemon owns.", "registry")
	for _, r := range all {
		ready.set(oneIf(r.Ready), r.Name)
		if r.Member != "" {
			members.set(float64(len(r.Members)), r.Name)
			services.set(float64(len(r.Owners)), r.Name)
			owned.set(float64(len(servicesByOwner(r)[r.Member])), r.Name)
		}
	}
}

func (out scrape) pools(all []client.Instance, now time.Time) {
	instances := out.gauge("capsync_service_instances", "Instances that this daemon owns.", "service", "verdict", "routing", "reason")
	leastHeadroom := out.gauge("capsync_service_min_headroom_ratio", "The least known headroom of a service's instances.", "service")
	greatestAge := out.gauge("capsync_service_max_evidence_age_seconds", "The age of the oldest last reading of a service's instances.", "service")
	slowlyProbed := out.gauge("capsync_service_stretched_instances", "Instances whose probe interval is stretched to fit the budget.", "service")
	unheardOf := out.gauge("capsync_service_unreported_instances", "Instances with no probe, whose capacity is unknown for want of a recent report.", "service")
	type class struct {
		verdict guard.Verdict
		routing guard.Routing
		reason  guard.Reason
	}
	for _, pool := range pools(all) {
		var (
			counts                = map[class]float64{}
			least                 *float64
			oldest                time.Time
			stretched, unreported float64
		)
		for i := range pool {
			in := &pool[i]
			counts[class{in.Verdict, in.Routing, in.Reason}]++
			stretched += oneIf(in.IntervalStretched)
			unreported += oneIf(in.UnknownReason == guard.ReasonNoReports)
			if in.HeadroomPct != nil && (least == nil || *in.HeadroomPct < *least) {
				least = in.HeadroomPct
			}
			if !in.ObservedAt.IsZero() && (oldest.IsZero() || in.ObservedAt.Before(oldest)) {
				oldest = in.ObservedAt
			}
		}
		service := pool[0].Service
		for c, n := range counts {
			instances.set(n, service, string(c.verdict), string(c.routing), string(c.reason))
		}
		slowlyProbed.set(stretched, service)
		unheardOf.set(unreported, service)
		if least != nil {
			leastHeadroom.set(*least/100, service)
		}
		if !oldest.IsZero() {
			greatestAge.set(now.Sub(oldest).Seconds(), service)
		}
	}
}

func (out scrape) instances(all []client.Instance, now time.Time) {
	names := []string{"registry", "service", "node", "resource_id"}
	info := out.gauge("capsync_instance_info", "Always 1: the labels give an instance's verdict and routing.", append(names, "verdict", "routing", "reason")...)
	headroom := out.gauge("capsync_instance_headroom_ratio", "An instance's headroom, absent when unknown.", names...)
	threshold := out.gauge("capsync_instance_threshold_ratio", "The headroom below which an instance is short.", names...)
	age := out.gauge("capsync_instance_evidence_age_seconds", "The age of an instance's last reading.", names...)
	weight := out.gauge("capsync_instance_weight", "The requests a second that an instance can sustain, absent without weights.", names...)
	for i := range all {
		in := &all[i]
		info.set(1, in.Registry, in.Service, in.Node, in.ResourceID, string(in.Verdict), string(in.Routing), string(in.Reason))
		// Labels are most of the memory that a scrape of a large fleet takes, so these share theirs.
		labels := threshold.labels(in.Registry, in.Service, in.Node, in.ResourceID)
		threshold.send(in.ThresholdPct/100, labels)
		if in.HeadroomPct != nil {
			headroom.send(*in.HeadroomPct/100, labels)
		}
		if !in.ObservedAt.IsZero() {
			age.send(now.Sub(in.ObservedAt).Seconds(), labels)
		}
		if in.Weight > 0 {
			weight.send(in.Weight, labels)
		}
	}
}

func (out scrape) reports(status client.Status) {
	outcomes := out.counter("capsync_reports_total", "Reports, by what became of them.", "outcome")
	dropped := out.counter("capsync_report_datagrams_dropped_total", "Syslog datagrams that the kernel dropped before they were read.")
	requests := out.counter("capsync_reported_requests_total", "Requests that reports told of.", "service")
	refusals := out.counter("capsync_reported_refusals_total", "Reported requests that were refused.", "service")
	silent := out.gauge("capsync_service_reports_silent", "1 if a service expects reports and has had none for a while, else 0.", "service")
	bypassed := out.gauge("capsync_service_bypassed_instances", "Instances that traffic still reaches long after they were withheld.", "service")
	// Every outcome is there from the start: a counter that first appears at 1 hides that event from rate().
	for _, outcome := range report.Outcomes() {
		outcomes.set(float64(status.Reports.Outcomes[string(outcome)]), string(outcome))
	}
	dropped.set(float64(status.Reports.DatagramsDropped))
	for _, s := range status.Services {
		requests.set(float64(s.Requests), s.Service)
		refusals.set(float64(s.Refusals), s.Service)
		silent.set(oneIf(s.Silent), s.Service)
		bypassed.set(float64(len(s.Bypassed)), s.Service)
	}
}

// summary leaves out the services of which this daemon owns no instance.
func (out scrape) summary(summary client.Summary, instances []client.Instance) {
	observed := out.gauge("capsync_service_observed", "1 if a service's routing is only reported, else 0.", "service")
	withheld := out.counter("capsync_withheld_seconds_total", "Instance-seconds out of rotation, less idle standbys and failed health checks.", "service")
	requests := out.counter("capsync_reported_requests_while_withheld_total", "Reported requests to an instance that was withheld, or would have been.", "service")
	refusals := out.counter("capsync_reported_refusals_while_withheld_total", "Those of them that were refused.", "service")
	for _, s := range summary.Services {
		if _, present := slices.BinarySearchFunc(instances, s.Service, func(in client.Instance, name string) int { return cmp.Compare(in.Service, name) }); !present {
			continue
		}
		observed.set(oneIf(s.Observe), s.Service)
		withheld.set(s.WithheldS, s.Service)
		requests.set(float64(s.RequestsWhileWithheld), s.Service)
		refusals.set(float64(s.RefusalsWhileWithheld), s.Service)
	}
}

// scrape takes the series of one scrape.
type scrape chan<- prometheus.Metric

// family is one metric of a scrape.
type family struct {
	out    scrape
	desc   *prometheus.Desc
	counts bool
}

func (out scrape) gauge(name, help string, labels ...string) *family {
	return &family{out: out, desc: prometheus.NewDesc(name, help, labels, nil)}
}

func (out scrape) counter(name, help string, labels ...string) *family {
	return &family{out: out, desc: prometheus.NewDesc(name, help, labels, nil), counts: true}
}

func (f *family) labels(values ...string) []*dto.LabelPair {
	for i := range values {
		values[i] = label(values[i])
	}
	return prometheus.MakeLabelPairs(f.desc, values)
}

func (f *family) set(value float64, labels ...string) { f.send(value, f.labels(labels...)) }

func (f *family) send(value float64, labels []*dto.LabelPair) { f.out <- &series{f, labels, value} }

// series is a prometheus.Metric that can share its labels with others.
type series struct {
	of     *family
	labels []*dto.LabelPair
	value  float64
}

func (s *series) Desc() *prometheus.Desc { return s.of.desc }

func (s *series) Write(m *dto.Metric) error {
	m.Label = s.labels
	if s.of.counts {
		m.Counter = &dto.Counter{Value: &s.value}
	} else {
		m.Gauge = &dto.Gauge{Value: &s.value}
	}
	return nil
}
