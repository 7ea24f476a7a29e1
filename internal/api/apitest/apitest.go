// Package apitest serves the real API over a daemon whose answers a test sets.
// It is for states that are slow or impossible to bring a real daemon into.
package apitest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/report"
)

// Daemon is an api.Daemon that answers as it is told.
type Daemon struct {
	mu       sync.Mutex
	status   client.Status
	answer   client.RouteAnswer
	err      error
	routed   client.RouteRequest
	released string
	stuck    error
	hold     <-chan struct{}
	held     int
	routeCtx context.Context
	// unsettled counts the reports since the last Settle.
	unsettled, settled int
}

// SetStatus sets what Status gives.
func (d *Daemon) SetStatus(s client.Status) { d.locked(func() { d.status = s }) }

// SetAnswer sets what Route gives.
func (d *Daemon) SetAnswer(a client.RouteAnswer) { d.locked(func() { d.answer = a }) }

// SetError makes every call fail, or with nil succeed again.
func (d *Daemon) SetError(err error) { d.locked(func() { d.err = err }) }

// SetStuck makes Ping and Status fail, as when the loop doesn't answer.
func (d *Daemon) SetStuck(err error) { d.locked(func() { d.stuck = err }) }

// HoldRoutes makes Route wait until the channel is closed.
func (d *Daemon) HoldRoutes(until <-chan struct{}) { d.locked(func() { d.hold = until }) }

// Held is how many calls of Route have had to wait.
func (d *Daemon) Held() (n int) {
	d.locked(func() { n = d.held })
	return n
}

// Asked gives the last arguments of Route and Unreserve.
func (d *Daemon) Asked() (routed client.RouteRequest, released string) {
	d.locked(func() { routed, released = d.routed, d.released })
	return routed, released
}

// RouteContext is the context of the last call of Route.
func (d *Daemon) RouteContext() (ctx context.Context) {
	d.locked(func() { ctx = d.routeCtx })
	return ctx
}

// Ready implements api.Daemon.
func (d *Daemon) Ready() (err error) {
	d.locked(func() { err = d.err })
	return err
}

// Ping implements api.Daemon.
func (d *Daemon) Ping(context.Context) (err error) {
	d.locked(func() { err = cmp.Or(d.err, d.stuck) })
	return err
}

// Status implements api.Daemon. Where the query leaves nothing out, every caller gets the same slices.
func (d *Daemon) Status(_ context.Context, q client.Query) (s client.Status, err error) {
	if d.locked(func() { s, err = d.status, cmp.Or(d.err, d.stuck) }); err != nil {
		return client.Status{Registries: s.Registries}, err
	}
	if q.Service == "" && (q.History || !slices.ContainsFunc(s.Instances, func(in client.Instance) bool { return in.History != nil })) {
		return s, nil
	}
	s.Instances = only(q, s.Instances, func(in client.Instance) string { return in.Service })
	s.Overrides = only(q, s.Overrides, func(o guard.Override) string { return o.Service })
	s.Budgets = only(q, s.Budgets, func(b client.Budget) string { return b.Service })
	s.Services = only(q, s.Services, func(s client.Service) string { return s.Service })
	s.Queues = only(q, s.Queues, func(q client.Queue) string { return q.Service })
	if !q.History {
		for i := range s.Instances {
			s.Instances[i].History = nil
		}
	}
	return s, nil
}

// only is a copy with what the query asks for.
func only[T any](q client.Query, all []T, serviceOf func(T) string) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return q.Service != "" && serviceOf(item) != q.Service })
}

// Summary implements api.Daemon. It has the services of the status, with nothing counted.
func (d *Daemon) Summary() (s client.Summary) {
	d.locked(func() {
		for _, service := range d.status.Services {
			s.Services = append(s.Services, client.ServiceSummary{Service: service.Service})
		}
	})
	return s
}

// Timeline implements api.Daemon. It has the sparkline of each instance, and no waits.
func (d *Daemon) Timeline(_ context.Context, service string, keys []guard.Key) (t journal.Timeline, err error) {
	now := time.Now()
	part := journal.New(now).Service(service, false, hclog.NewNullLogger())
	var instances []*journal.Instance
	d.locked(func() {
		for _, key := range keys {
			at := slices.IndexFunc(d.status.Instances, func(in client.Instance) bool { return in.Service == service && in.Key() == key })
			if at < 0 {
				continue // the test has set another status since
			}
			shown := d.status.Instances[at]
			in := &journal.Instance{Service: part, Key: key}
			for i, pct := range shown.History {
				in.Sample(float64(pct), shown.ThresholdPct, now.Add(time.Duration(i+1-len(shown.History))*10*time.Second))
			}
			instances = append(instances, in)
		}
	})
	return part.Timeline(instances, now), nil
}

// Route implements api.Daemon.
func (d *Daemon) Route(ctx context.Context, r client.RouteRequest) (a client.RouteAnswer, err error) {
	var hold <-chan struct{}
	d.locked(func() {
		d.routeCtx = ctx
		if d.routed, a, err, hold = r, d.answer, d.err, d.hold; hold != nil {
			d.held++
		}
	})
	if hold != nil {
		select {
		case <-hold:
		case <-ctx.Done():
			return a, ctx.Err()
		}
	}
	return a, err
}

// Unreserve implements api.Daemon.
func (d *Daemon) Unreserve(_ context.Context, id string) (err error) {
	d.locked(func() { d.released, err = id, d.err })
	return err
}

// Report implements report.Sink. It knows the addresses of its status.
func (d *Daemon) Report(r report.Report, _ time.Time) (outcome report.Outcome) {
	d.locked(func() {
		outcome = report.UnknownInstance
		if slices.ContainsFunc(d.status.Instances, func(in client.Instance) bool { return in.Address == r.Address }) {
			outcome = report.Accepted
			d.unsettled++
		}
	})
	return outcome
}

// Settle implements report.Sink.
func (d *Daemon) Settle(context.Context) (err error) {
	d.locked(func() { d.settled, d.unsettled, err = d.settled+d.unsettled, 0, d.err })
	return err
}

// Settled is how many accepted reports a Settle has followed.
func (d *Daemon) Settled() (n int) {
	d.locked(func() { n = d.settled })
	return n
}

func (d *Daemon) locked(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
}

// Server is the API on a loopback port.
type Server struct {
	Daemon
	Metrics   *api.Metrics
	Addr, URL string
	// Stop ends the server before the test does.
	Stop func()
}

// Start serves until the test ends. Metrics may be nil, for the default ones.
func Start(t testing.TB, cfg api.Config, metrics *api.Metrics) *Server {
	t.Helper()
	s := &Server{Metrics: cmp.Or(metrics, api.NewMetrics(true))}
	cfg.Listen = cmp.Or(cfg.Listen, "127.0.0.1:0")
	cfg.Reports = report.NewIntake(&s.Daemon, hclog.NewNullLogger())
	server, err := api.Listen(cfg, &s.Daemon, s.Metrics, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	s.Addr, s.URL = server.Addr(), "http://"+server.Addr()
	if cfg.TLS != nil {
		s.URL = "https://" + s.Addr
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(ctx) }()
	s.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	t.Cleanup(s.Stop)
	return s
}

// Instance is an instance on node n1, judged against a threshold of 10%. A
// negative headroom means unknown.
func Instance(service, id string, headroom float64) client.Instance {
	in := client.Instance{Registry: "consul", ProbeIntervalS: 2, History: []int8{90, -1, 70, int8(headroom)}, Record: guard.Record{
		V: guard.RecordVersion, Service: service, ResourceID: id, Node: "n1", Address: "127.0.0.1:8080",
		ThresholdPct: 10, Tier: guard.TierStandard, ObservedAt: time.Now(),
	}}
	if headroom < 0 {
		in.Verdict, in.Routing, in.Reason = guard.LivenessOnly, guard.Warn, guard.ReasonCapacityUnknown
		return in
	}
	in.HeadroomPct, in.Quotas = &headroom, []guard.Quota{{Name: "requests", Limit: 2000, Remaining: 20 * headroom}}
	in.Evidence = guard.EvidenceProbe
	in.Verdict, in.Routing, in.Reason = guard.CapacityVerified, guard.Advertise, guard.ReasonHeadroomOK
	if headroom < in.ThresholdPct {
		in.Verdict, in.Routing, in.Reason = guard.InsufficientHeadroom, guard.Withhold, guard.ReasonLowHeadroom
	}
	return in
}

// Fleet is so many services of so many instances. Only the very last is short.
func Fleet(services, each int) client.Status {
	var s client.Status
	total := services * each
	for i := range total {
		headroom := 80.0
		if i == total-1 {
			headroom = 2
		}
		s.Instances = append(s.Instances, Instance(fmt.Sprintf("svc-%04d", i/each), fmt.Sprintf("id-%05d", i), headroom))
	}
	return s
}

// Busy is a small status with something of everything in it.
func Busy() client.Status {
	now := time.Now()
	s := client.Status{
		Instances: []client.Instance{
			Instance("api", "api-1", 80), Instance("api", "api-2", 2), Instance("api", "api-3", -1), Instance("llm", "llm-1", 55),
		},
		Registries: []client.Registry{
			{Name: "consul", Ready: true, Member: "a", Members: []string{"a", "b"}, Owners: map[string]string{"api": "a", "llm": "a", "search": "b"}},
			{Name: "etcd", Problem: "permission denied"},
		},
		Overrides: []guard.Override{{V: 1, Service: "llm", Instance: "llm-1", Routing: guard.Withhold, Until: now.Add(time.Hour), Reason: "key rotation", Author: "ops@n1"}},
		Budgets: []client.Budget{
			{Service: "llm", Name: "usd", Unit: "usd", Limit: 1500, Remaining: 412.504, Reserve: 150, WindowS: 86400, RenewsAt: now.Add(5 * time.Hour)},
		},
		Changes: []client.Change{
			{At: now, Service: "api", Node: "n1", ResourceID: "api-2", From: guard.Advertise, To: guard.Withhold, Reason: guard.ReasonLowHeadroom},
		},
	}
	s.Instances[0].IntervalStretched, s.Instances[0].ProbeIntervalS = true, 12
	s.Instances[2].Observe, s.Instances[2].Detail = true, "no rate-limit headers"
	held := &s.Instances[3]
	s.Instances[1].Evidence, held.Evidence = guard.EvidenceReport, guard.EvidenceCount
	s.Services = []client.Service{{Service: "api", Requests: 1200, Refusals: 3, Bypassed: []string{"n1/api-2"}}, {Service: "llm", Silent: true}}
	s.Queues = []client.Queue{{Service: "llm", Waiting: 8, Callers: []client.Caller{
		{Caller: "batch", Waiting: 8, WaitingSince: now.Add(-time.Minute), SharePct: 75}, {SharePct: 25},
	}}}
	held.Routing, held.Reason, held.OverrideUntil = guard.Withhold, guard.ReasonOverride, s.Overrides[0].Until
	held.Override = &s.Overrides[0]
	return s
}
