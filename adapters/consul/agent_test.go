package consul_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

func instance(service, id string) consulbed.Service {
	return consulbed.Service{Name: service, ID: id, Addr: "127.0.0.1:80"}
}

func (b *bed) awaitChecks(t testing.TB, service string, n int) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint("the catalog has ", n, " checks of capsync's"), func() error {
		checks, err := b.Checks(service)
		if err == nil && len(checks) != n {
			err = fmt.Errorf("it has %d", len(checks))
		}
		return err
	})
}

func notLive(in adapters.Instance) bool { return !in.Live }

func TestDaemonsSeeEachOthersRecordsUnderOneStatus(t *testing.T) {
	t.Parallel()
	var daemons []*adaptertest.Daemon
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	for _, a := range agents {
		b := &bed{a, consul.Config{Address: a.Addr}}
		b.add(t, instance("api", "on-"+a.Node))
		daemons = append(daemons, b.start(t))
	}
	// The agents hold back a change of output alone for minutes, which is longer than any wait here.
	for range 3 {
		record := daemons[1].Route(t, "api", "on-n2", guard.Warn)
		daemons[0].Await(t, "api", "on-n2", func(in adapters.Instance) bool {
			return !in.Owned && in.Live && in.Record != nil && in.Record.Seq == record.Seq
		})
	}
	must(t, agents[1].Client.Agent().EnableNodeMaintenance("test"))
	daemons[0].Await(t, "api", "on-n2", notLive)
}

func TestANewCheckIsNeverCritical(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"))
	// Between any two of the write's requests, the instance is still served.
	b.behindProxy(t).intercept(func(http.ResponseWriter, *http.Request) bool {
		if err := b.Serves("api", "127.0.0.1:80")(); err != nil {
			t.Error(err)
		}
		return false
	})
	b.start(t).Route(t, "api", "a", guard.Advertise)
}

func TestOrphansGoAndOtherChecksStay(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"), instance("unguarded", "u"))
	before := b.Registrations(t)
	for id, service := range map[string]string{"capsync:misnamed": "a", "capsync:u": "u"} {
		must(t, b.Client.Agent().CheckRegister(&api.AgentCheckRegistration{
			ID: id, Name: "left behind", ServiceID: service, AgentServiceCheck: api.AgentServiceCheck{TTL: "1h"},
		}))
	}
	adaptertest.Start(t, open(t, b.cfg), func(service string, _ []string) adapters.Mode {
		return map[string]adapters.Mode{"api": adapters.Guard}[service]
	})
	b.awaitChecks(t, "api", 0)
	b.awaitChecks(t, "unguarded", 0)
	if after := b.Registrations(t); after != before {
		t.Errorf("the registrations went from\n%s\nto\n%s", before, after)
	}
}

func TestAPoolOutOfSightCountsOnNobodyElse(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "mine"))
	must(t, b.RegisterExternal(instance("api", "other")))
	p := b.behindProxy(t)
	d := b.start(t)
	d.Route(t, "api", "mine", guard.Withhold)

	p.refuse("/v1/health/", http.StatusTooManyRequests, "rate limit exceeded")
	must(t, b.RegisterExternal(instance("api", "unseen")))
	d.AwaitProblem(t, "429")
	d.Await(t, "api", "other", notLive)
	mine := d.Await(t, "api", "mine", func(in adapters.Instance) bool { return in.Live && in.Owned })
	d.Publish(adaptertest.NextRecord("api", mine, guard.Warn))
	testbed.Eventually(t, "it is back", func() error {
		if served := b.Served(t, "api"); !slices.Contains(served, "mine") {
			return fmt.Errorf("clients get %q", served)
		}
		return nil
	})

	p.before.Store(nil)
	d.Await(t, "api", "other", func(in adapters.Instance) bool { return in.Live })
	d.AwaitReady(t)
}

func TestAnAgentThatDropsOutputIsNamed(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{Config: "discard_check_output = true"})
	b.add(t, instance("api", "a"))
	d := b.start(t)
	d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Warn))
	d.AwaitProblem(t, "discard_check_output")
	d.Await(t, "api", "a", adaptertest.Routed(guard.Warn))
}

func TestAnotherDatacenterIsNamed(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.cfg.Datacenter = "dc2"
	adaptertest.Start(t, open(t, b.cfg), adaptertest.GuardAll).AwaitProblem(t, `the agent is in "dc1"`)
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "sock") // t.TempDir can be too long for a socket's path
	must(t, err)
	defer os.RemoveAll(dir)
	address := "unix://" + filepath.Join(dir, "s")
	b := newBed(t, consul.ModeAgent, consulbed.Options{Config: fmt.Sprintf(`addresses { http = "127.0.0.1 %s" }`, address)})
	b.cfg.Address = address
	b.add(t, instance("api", "a"))
	b.start(t).Route(t, "api", "a", guard.Withhold)
}

func TestAnIndexOfZeroDoesNotSpin(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"))
	p := b.behindProxy(t)
	p.index.Store(new("0"))
	began := time.Now()
	b.start(t).Route(t, "api", "a", guard.Withhold)
	testbed.Throughout(t, time.Second, "the watch is paced", func() error {
		if n := p.count("/v1/catalog/node-services/"); n == 0 || float64(n) > 21+5*time.Since(began).Seconds() {
			return fmt.Errorf("it has asked %d times in %v", n, time.Since(began))
		}
		return nil
	})
}

func TestServersAndSidecarsAreNeverOwned(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	must(t, b.Client.Agent().ServiceRegister(&api.AgentServiceRegistration{
		Kind: api.ServiceKindConnectProxy, Name: "api-sidecar-proxy", Port: 21000,
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "api"},
	}))
	d := b.start(t)
	if got := append(d.Instances("consul"), d.Instances("api-sidecar-proxy")...); len(got) > 0 {
		t.Errorf("they are reported as %+v", got)
	}
}

func TestAVerdictOutlivesTheDaemonAndTheAgent(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{Persistent: true})
	b.add(t, instance("api", "a"))
	first := b.start(t)
	record := first.Route(t, "api", "a", guard.Warn)
	first.Stop()
	must(t, b.Client.Agent().Reload())
	must(t, b.Restart())
	checks, err := b.Client.Agent().Checks()
	if c := checks["capsync:a"]; c == nil || c.Status != api.HealthWarning {
		t.Fatalf("the agent has %+v, %v", c, err)
	}
	b.start(t).Await(t, "api", "a", func(in adapters.Instance) bool { return in.Live && in.Record != nil && in.Record.Seq == record.Seq })
}

func TestWithoutALeaderTheAgentStillTakesRecords(t *testing.T) {
	t.Parallel()
	servers := consulbed.StartCluster(t, 2, 0, consulbed.Options{Config: `performance { rpc_hold_timeout = "2s" }`})
	b := &bed{servers[0], consul.Config{Address: servers[0].Addr}}
	b.add(t, instance("api", "a"))
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)

	servers[1].Kill()
	d.Publish(adaptertest.NextRecord("api", d.Await(t, "api", "a", adaptertest.Owned), guard.Warn))
	d.AwaitProblem(t, "has no leader")
	testbed.Eventually(t, "the agent has the record, and a look-up works", func() error {
		checks, err := b.Client.Agent().Checks()
		if c := checks["capsync:a"]; c == nil || c.Status != api.HealthWarning {
			return fmt.Errorf("its check is %+v: %w", c, err)
		}
		pool, err := d.Lookup(t.Context(), "api")
		if len(pool.Instances) != 1 {
			return fmt.Errorf("the pool is %+v: %w", pool, err)
		}
		return nil
	})
	must(t, servers[1].Restart())
	d.Await(t, "api", "a", adaptertest.Routed(guard.Warn))
	d.AwaitReady(t)
}
