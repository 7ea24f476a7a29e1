package consul_test

import (
	"fmt"
	"strings"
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

const heartbeatCheck = "capsync:daemon:alive"

func orphaned(in adapters.Instance) bool { return in.Orphaned }

func tended(in adapters.Instance) bool { return in.Record != nil && !in.Orphaned }

// heartbeats is a check that the catalog has so many, all passing.
func (b *bed) heartbeats(n int) func() error {
	return func() error {
		entries, _, err := b.Client.Health().Service(consulbed.Heartbeat, "", false, nil)
		for _, e := range entries {
			if len(e.Checks) != 2 || e.Checks.AggregatedStatus() != api.HealthPassing { // the other is the node's
				return fmt.Errorf("the one of %s has %d checks, and is %s", e.Node.Node, len(e.Checks), e.Checks.AggregatedStatus())
			}
		}
		if err == nil && len(entries) != n {
			err = fmt.Errorf("there are %d heartbeats", len(entries))
		}
		return err
	}
}

func awaitWarning(t *testing.T, d *adaptertest.Daemon, text string) {
	t.Helper()
	testbed.Eventually(t, "the registry is ready, with the warning "+text, func() error {
		if status := d.LastStatus(); !status.Ready || !strings.Contains(status.Problem, text) || text == "" && status.Problem != "" {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
}

func TestOnlyAnExpiredHeartbeatOrphansARecord(t *testing.T) {
	t.Parallel()
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	here, there := &bed{agents[0], consul.Config{Address: agents[0].Addr}}, &bed{agents[1], consul.Config{Address: agents[1].Addr}}
	here.add(t, instance("api", "here"))
	there.add(t, instance("api", "there"))
	must(t, here.RegisterExternal(instance("api", "saas")))
	inCatalog := (&bed{here.Agent, consul.Config{Address: here.Addr, Mode: consul.ModeCatalog}}).start(t)
	watcher, peer := here.start(t), there.start(t)
	peer.Route(t, "api", "there", guard.Advertise)
	watcher.Await(t, "api", "there", tended)
	testbed.Eventually(t, "both have a heartbeat", here.heartbeats(2))

	peer.Stop()
	watcher.Await(t, "api", "there", orphaned)
	inCatalog.Await(t, "api", "there", orphaned)

	peer = there.start(t)
	if in := peer.Await(t, "api", "there", adaptertest.Owned); in.Orphaned {
		t.Error("a new daemon takes its own instance for an orphan")
	}
	watcher.Await(t, "api", "there", tended)

	// A node that is rolled back: the last release removes each check of capsync's that is not an instance's.
	peer.Stop()
	must(t, there.Client.Agent().UpdateTTL(heartbeatCheck, "", api.HealthCritical))
	watcher.Await(t, "api", "there", orphaned)
	must(t, there.Client.Agent().CheckDeregister(heartbeatCheck))
	watcher.Await(t, "api", "there", tended)
}

func TestAHeartbeatCostsNoRaftWriteAndOutlastsItsTTL(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"))
	d := b.start(t)
	testbed.Eventually(t, "there is a heartbeat", b.heartbeats(1))
	before := b.Writes(t)
	testbed.Throughout(t, 17*time.Second, "it passes, and nothing is written", func() error {
		time.Sleep(200 * time.Millisecond) // a gentler poll
		if after := b.Writes(t); after != before {
			return fmt.Errorf("the catalog's index went from %d to %d", before, after)
		}
		return b.heartbeats(1)()
	})
	if got := d.Instances(consulbed.Heartbeat); len(got) > 0 {
		t.Errorf("a selector for every service has selected %+v", got)
	}
}

func TestTheHeartbeatLastsAsLongAsTheGuard(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	token := b.token(t, consulbed.Policy(t, "agent"))
	b.cfg.Token = token.SecretID
	d := b.start(t)
	testbed.Eventually(t, "it comes with the first guarded instance", b.heartbeats(1))
	must(t, b.Client.Agent().ServiceDeregister(consulbed.Heartbeat))
	testbed.Eventually(t, "it is put back", b.heartbeats(1))
	d.Select(func(string, []string) adapters.Mode { return adapters.Observe })
	testbed.Eventually(t, "it goes with the last", b.heartbeats(0))
	d.Select(adaptertest.GuardAll)
	testbed.Eventually(t, "it is back", b.heartbeats(1))

	d.Stop()
	must(t, b.heartbeats(1)())
	_, err := b.Client.ACL().TokenDelete(token.AccessorID, nil)
	must(t, err)
	b.cfg.Token = b.token(t, consulbed.Policy(t, "agent")).SecretID
	must(t, open(t, b.cfg).Cleanup(t.Context(), false))
	testbed.Eventually(t, "a cleanup removes it, though its token is revoked", b.heartbeats(0))
}

func TestChecksThatExpireNeedNoHeartbeat(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("api", "a"))
	first := b.start(t)
	testbed.Eventually(t, "there is a heartbeat", b.heartbeats(1))
	first.Stop()
	b.cfg.OnDaemonLoss = guard.Withhold
	b.start(t)
	testbed.Eventually(t, "it is gone", b.heartbeats(0))
}

func TestATokenThatMayHaveNoHeartbeatWorksWithAWarning(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "a"))
	b.cfg.Token = b.token(t, readOnly+` service "api" { policy = "write" }`).SecretID
	d := b.start(t)
	d.Route(t, "api", "a", guard.Withhold)
	awaitWarning(t, d, `add the rule service "capsync-heartbeat" { policy = "write" }`)
	d.Stop()
	must(t, d.Release(t.Context()))
	b.awaitChecks(t, "api", 0)
}

func TestRecordsOfCatalogModeAreOrphanedWithItsLastDaemon(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{ACL: true})
	b.add(t, instance("api", "local"))
	must(t, b.RegisterExternal(instance("api", "saas")))
	start := func(mode consul.Mode, rules string) *adaptertest.Daemon {
		return (&bed{b.Agent, consul.Config{Address: b.Addr, Mode: mode, Token: b.token(t, rules).SecretID}}).start(t)
	}
	inCatalog := start(consul.ModeCatalog, consulbed.Policy(t, "catalog"))
	inCatalog.Route(t, "api", "saas", guard.Advertise)
	d := start(consul.ModeAgent, consulbed.Policy(t, "agent"))
	d.Await(t, "api", "saas", tended)
	inCatalog.Stop()
	d.Await(t, "api", "saas", orphaned)
	start(consul.ModeCatalog, consulbed.Policy(t, "catalog"))
	d.Await(t, "api", "saas", tended)

	// To the last release's token the list of members is always empty.
	d.Stop()
	d = start(consul.ModeAgent, strings.Replace(consulbed.Policy(t, "agent"), `"capsync/fleet/"`, `"unused/"`, 1))
	awaitWarning(t, d, `add the rule key_prefix "capsync/fleet/" { policy = "read" }`)
	testbed.Throughout(t, time.Second, "the record is counted on", func() error {
		if in, err := d.Instance("api", "saas"); !tended(in) {
			return fmt.Errorf("it is %+v: %w", in, err)
		}
		return nil
	})
}

func TestExternalNodesInAgentModeAreNamed(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	must(t, b.RegisterExternal(instance("ignored", "i"), instance("llm", "eu")))
	onlyLLM := func(service string, _ []string) adapters.Mode {
		return map[string]adapters.Mode{"llm": adapters.Guard}[service]
	}
	d := adaptertest.Start(t, open(t, b.cfg), onlyLLM)
	awaitWarning(t, d, `service "llm" has instances on external nodes, which mode = "agent" does not guard`)

	b.cfg.Mode = consul.ModeCatalog
	b.start(t).Route(t, "llm", "eu", guard.Advertise)
	awaitWarning(t, d, "")
}
