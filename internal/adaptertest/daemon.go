package adaptertest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// GuardAll is the selector that guards every instance.
func GuardAll(string, []string) adapters.Mode { return adapters.Guard }

// Daemon runs a registry as the daemon does, but leaves the deciding to the test.
type Daemon struct {
	adapters.Registry
	Recorder
	cancel context.CancelFunc
	done   chan struct{}
}

// Start calls Select, then Run in the background until Stop or the end of the
// test. An error from Run fails the test.
func Start(t testing.TB, r adapters.Registry, selector adapters.Selector) *Daemon {
	ctx, cancel := context.WithCancel(context.Background())
	d := &Daemon{Registry: r, cancel: cancel, done: make(chan struct{})}
	r.Select(selector)
	go func() {
		defer close(d.done)
		if err := r.Run(ctx, &d.Recorder); err != nil {
			t.Errorf("run %s: %v", r.Name(), err)
		}
	}()
	t.Cleanup(d.Stop)
	return d
}

// Stop ends Run and waits for it. It doesn't call Release.
func (d *Daemon) Stop() {
	d.cancel()
	<-d.done
}

// AwaitReady waits until the status is ready.
func (d *Daemon) AwaitReady(t testing.TB) {
	t.Helper()
	testbed.Eventually(t, "the registry is ready", func() error {
		if status := d.LastStatus(); !status.Ready {
			return fmt.Errorf("its problem is %q", status.Problem)
		}
		return nil
	})
}

// AwaitProblem waits until the status is not ready, with a problem that holds text.
func (d *Daemon) AwaitProblem(t testing.TB, text string) {
	t.Helper()
	testbed.Eventually(t, "the status names the problem "+text, func() error {
		if status := d.LastStatus(); status.Ready || !strings.Contains(status.Problem, text) {
			return fmt.Errorf("it is %+v", status)
		}
		return nil
	})
}

// Await waits until an instance is reported in a state that ok accepts, and gives it.
func (d *Daemon) Await(t testing.TB, service, id string, ok func(adapters.Instance) bool) adapters.Instance {
	t.Helper()
	var in adapters.Instance
	testbed.Eventually(t, "the instance is reported as expected", func() (err error) {
		if in, err = d.Instance(service, id); err == nil && !ok(in) {
			err = fmt.Errorf("it is %+v with the record %+v; the status is %+v", in, in.Record, d.LastStatus())
		}
		return err
	})
	return in
}

// AwaitGone waits until a pool is reported without the instance.
func (d *Daemon) AwaitGone(t testing.TB, service, id string) {
	t.Helper()
	testbed.Eventually(t, "the instance is reported gone", func() error {
		if in, err := d.Instance(service, id); err == nil {
			return fmt.Errorf("it is still %+v", in)
		}
		return nil
	})
}

// Route waits until an instance is owned, publishes its next record, and waits
// until that is reported back.
func (d *Daemon) Route(t testing.TB, service, id string, routing guard.Routing) guard.Record {
	t.Helper()
	record := NextRecord(service, d.Await(t, service, id, Owned), routing)
	d.Publish(record)
	d.Await(t, service, id, func(in adapters.Instance) bool { return Routed(routing)(in) && in.Record.Seq == record.Seq })
	return record
}

// Owned accepts an instance that the daemon owns.
func Owned(in adapters.Instance) bool { return in.Owned }

// Routed accepts an instance with this routing in force.
func Routed(routing guard.Routing) func(adapters.Instance) bool {
	return func(in adapters.Instance) bool { return in.Record != nil && in.Record.Routing == routing }
}

// NextRecord is a plausible record with this routing, and the instance's next seq.
func NextRecord(service string, in adapters.Instance, routing guard.Routing) guard.Record {
	r := guard.Record{
		V: guard.RecordVersion, Service: service, ResourceID: in.ID, Node: in.Node, Address: in.Address(),
		Routing: routing, Seq: 1, ThresholdPct: 10, Signature: guard.CapacityProbe, Tier: "standard",
	}
	if in.Record != nil {
		r.Seq = in.Record.Seq + 1
	}
	switch routing {
	case guard.Advertise:
		r.HeadroomPct, r.Reason, r.Rank, r.CapacityDirective.Action = new(80.0), guard.ReasonHeadroomOK, guard.RankPrimary, guard.ActionProceed
	case guard.Warn:
		r.Signature, r.Reason, r.Rank, r.CapacityDirective.Action = guard.LivenessPing, guard.ReasonCapacityUnknown, guard.RankPrimary, guard.ActionVerify
	case guard.Withhold:
		r.HeadroomPct, r.Reason, r.Rank, r.CapacityDirective.Action = new(2.0), guard.ReasonLowHeadroom, guard.RankShort, guard.ActionThrottle
	}
	resource := guard.Resource{ID: in.ID, HealthCheckPassed: true, CapacityAwareCheck: true, HeadroomPct: r.HeadroomPct}
	r.Manifest = testbed.Must(guard.Evaluate(resource, guard.Policy{MinHeadroomPct: r.ThresholdPct}))
	return r
}
