package consul_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

func TestCatalogModeLeavesAgentsAndOtherCheckersAlone(t *testing.T) {
	t.Parallel()
	// Even an agent's node that wrongly bears the mark.
	b := newBed(t, consul.ModeAgent, consulbed.Options{Config: `node_meta { "external-node" = "true" }`})
	b.add(t, instance("api", "on-agent"))
	b.start(t).Route(t, "api", "on-agent", guard.Warn)
	b.cfg.Mode = consul.ModeCatalog
	b.add(t, consulbed.Service{Name: "api", ID: "saas", Addr: "api.example.test:443"})
	must(t, b.SetExternalLive("external", "saas", true))
	must(t, b.PutCheck(consulbed.Check{Node: "external", CheckID: "capsync:misnamed", ServiceID: "saas", Status: api.HealthCritical}))
	before := b.Registrations(t)

	d := b.start(t)
	d.Await(t, "api", "saas", func(in adapters.Instance) bool { return in.Owned && in.Live && in.Host == "api.example.test" })
	b.awaitChecks(t, "api", 1)
	onAgent := d.Await(t, "api", "on-agent", func(in adapters.Instance) bool { return !in.Owned && adaptertest.Routed(guard.Warn)(in) })
	d.Publish(adaptertest.NextRecord("api", onAgent, guard.Withhold))
	d.Route(t, "api", "saas", guard.Withhold)
	d.Stop()
	must(t, d.Release(t.Context()))

	checks, err := b.Checks("api")
	must(t, err)
	if c := checks["n1/on-agent"]; len(checks) != 1 || c == nil || c.Status != api.HealthWarning {
		t.Errorf("the checks left are %v, want only the agent's warning", checks)
	}
	if after := b.Registrations(t); after != before {
		t.Errorf("the registrations went from\n%s\nto\n%s", before, after)
	}
}

func TestABatchOutlivesWhatVanishesAndRevivesNothing(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	const n = 200
	var services []consulbed.Service
	for i := range n {
		services = append(services, consulbed.Service{Name: "api", ID: "same-id", Node: fmt.Sprint("node", i), Addr: "127.0.0.1:80"})
	}
	b.add(t, services...)
	p := b.behindProxy(t)
	d := b.start(t)
	d.Await(t, "api", "same-id", adaptertest.Owned)
	published, before := make(chan struct{}), p.count("/v1/txn")
	p.beforeNextTxn(func() { <-published })
	instances := d.Instances("api")
	for i, in := range instances {
		record := adaptertest.NextRecord("api", in, guard.Withhold)
		record.Detail = strings.Repeat("<", i/130*3500) // enough of these would pass the limit on a transaction's size
		d.Publish(record)
	}
	vanished := p.beforeNextTxn(func() {
		_, err := b.Client.Catalog().Deregister(&api.CatalogDeregistration{Node: instances[n-1].Node}, nil)
		if err := errors.Join(err, b.DeregisterExternal(instances[n-2].Node, "same-id")); err != nil {
			t.Error(err)
		}
	})
	close(published)
	<-vanished
	b.awaitChecks(t, "api", n-2)
	entries, _, err := b.Client.Health().Service("api", "", false, nil)
	must(t, err)
	if txns := p.count("/v1/txn") - before; len(entries) != n-2 || txns > n/4 {
		t.Errorf("%d instances are left after %d transactions", len(entries), txns)
	}
	d.AwaitReady(t)
}

func TestAWriteOnItsWayFailsOnceTheLockIsLost(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.add(t, instance("api", "a"))
	p := b.behindProxy(t)
	d := b.start(t)
	stands := d.Route(t, "api", "a", guard.Withhold)
	member, reports := d.LastStatus().Member, d.Reports("api")
	deposed := p.beforeNextTxn(func() {
		sessions, _, err := b.Client.Session().List(nil)
		if err == nil {
			_, err = b.Client.Session().Destroy(sessions[0].ID, nil)
		}
		if err != nil {
			t.Error(err)
		}
	})
	d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Advertise))
	<-deposed
	testbed.Eventually(t, "the daemon has joined again", func() error {
		must(t, b.Serves("api")())
		if status := d.LastStatus(); !status.Ready || status.Member == member || status.Member == "" || d.Reports("api") < reports+2 {
			return fmt.Errorf("it has not reported the pool gone and back, or its status is %+v", status)
		}
		return nil
	})
	if got := d.Await(t, "api", "a", adaptertest.Owned).Record; got.Seq != stands.Seq {
		t.Errorf("the record is %+v, want %+v", got, stands)
	}
	d.Route(t, "api", "a", guard.Warn)
}

func TestTheSessionDependsOnNoCheck(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.start(t)
	must(t, b.Client.Agent().EnableNodeMaintenance("test"))
	sessions, _, err := b.Client.Session().List(nil)
	must(t, err)
	if len(sessions) != 1 || len(sessions[0].Checks)+len(sessions[0].NodeChecks) > 0 || sessions[0].LockDelay.Milliseconds() > 1 {
		t.Errorf("want one session with no check and no lock-delay, got %d: %+v", len(sessions), sessions)
	}
}

func TestANodeThatLosesItsMarkLosesItsChecks(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.add(t, instance("api", "a"))
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	_, err := b.Client.Catalog().Register(&api.CatalogRegistration{Node: "external", Address: "127.0.0.1"}, nil)
	must(t, err)
	b.awaitChecks(t, "api", 0)
	d.AwaitGone(t, "api", "a")
	testbed.Eventually(t, "the lock is given up", func() error {
		keys, _, err := b.Client.KV().Keys("capsync/fleet/locks/", "", nil)
		if len(keys) > 0 {
			return fmt.Errorf("%q are held", keys)
		}
		return err
	})
}

func TestAServiceDroppedFromTheConfigBetweenRunsIsReleased(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.add(t, instance("api", "a"))
	first := b.start(t)
	first.Route(t, "api", "a", guard.Withhold)
	first.Stop()
	adaptertest.Start(t, open(t, b.cfg), func(string, []string) adapters.Mode { return adapters.Ignore })
	b.awaitChecks(t, "api", 0)
}

func TestTheLastDaemonIsNotKeptFromCleaningUpByItsOwnSession(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	b.add(t, instance("api", "a"))
	p := b.behindProxy(t)
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	p.refuse("/v1/session/destroy/", http.StatusInternalServerError, "No cluster leader")
	d.Stop()
	if err := d.Release(t.Context()); err == nil {
		t.Error("Release reported success while its session could not be ended")
	}
	p.before.Store(nil)
	must(t, d.Release(t.Context()))
	must(t, b.Serves("api", "127.0.0.1:80")())
}
