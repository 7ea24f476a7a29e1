package ops

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func etcdBlock(cluster *etcdbed.Cluster) string {
	return fmt.Sprintf("etcd {\nendpoints = [%q]\ncatalog \"plain\" {\nsource = \"/services/\"\nadvertise = \"/available/\"\n}\n}\n", cluster.Endpoints()[0])
}

func override(d *capsyncbed.Daemon, words string) []string {
	return append([]string{"override", "--config", d.Config}, strings.Fields(words)...)
}

func TestEveryDaemonObeysAnOverride(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	var daemons []*capsyncbed.Daemon
	for i, service := range api.services() {
		if err := agents[i].Register(service); err != nil {
			t.Fatal(err)
		}
		daemons = append(daemons, capsyncbed.StartReady(t, consulBlock(agents[i].Addr)+serviceBlock("api")))
	}
	dns, first := agents[0], daemons[0]
	testbed.Eventually(t, "the short instance leaves", api.guarded(dns))

	// It is given on one node, for an instance of the other.
	wantRun(t, override(first, "api n2/api-2 advertise"), 0, "advertise n2/api-2 of api until")
	testbed.Eventually(t, "the short instance returns", api.unguarded(dns))
	if in := testbed.Must(daemons[1].Instance("api-2")); in.Reason != guard.ReasonOverride || in.Verdict == guard.CapacityVerified {
		t.Errorf("reason %s, verdict %s: the reason must say override, and the verdict stay true", in.Reason, in.Verdict)
	}
	for _, d := range daemons {
		testbed.Eventually(t, "status shows the override", func() error {
			return holds(strings.ToLower(capsyncbed.Run(t, "status", "--config", d.Config).Stdout), "override", "api-2")
		})
	}

	wantRun(t, override(first, "api withhold"), 0, "may empty api")
	testbed.Eventually(t, "the narrower override wins", dns.Serves("api", api.short.Addr()))
	wantRun(t, override(first, "api n2/api-2 clear"), 0, "cleared")
	testbed.Eventually(t, "both daemons withhold", dns.Serves("api"))
	wantRun(t, override(first, "api clear"), 0, "cleared")
	testbed.Eventually(t, "the probes decide again", api.guarded(dns))
}

func TestAnOverrideInEtcd(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	cluster := etcdbed.Start(t, etcdbed.Options{})
	for _, s := range api.services() {
		cluster.Put(t, "/services/api/"+s.ID, s.Addr)
	}
	d := capsyncbed.StartReady(t, etcdBlock(cluster)+serviceBlock("api"))
	guarded, unguarded := cluster.Holds(t, "/available/api/", "api-1"), cluster.Holds(t, "/available/api/", "api-1", "api-2")
	testbed.Eventually(t, "the short instance leaves", guarded)

	wantRun(t, override(d, "apo withhold"), 1, `no service "apo" is registered`)
	wantRun(t, override(d, "api api-3 withhold"), 1, `no instance "api-3"`, "api-1, api-2")
	if stored := cluster.Values(t, "/capsync/overrides/"); len(stored) > 0 {
		t.Fatalf("a refused override was stored: %v", stored)
	}
	wantRun(t, override(d, "api api-3 withhold --force"), 0, "withhold api-3", "warning")

	wantRun(t, override(d, "api api-2 advertise"), 0)
	testbed.Eventually(t, "the short instance returns", unguarded)
	wantRun(t, override(d, "api api-2 advertise --for 1s"), 0)
	testbed.Eventually(t, "the override expires", guarded)

	wantRun(t, []string{"cleanup", "--config", d.Config}, 1, "--force")
	d.Signal(syscall.SIGKILL)
	d.Wait(testbed.Patience)
	wantRun(t, []string{"cleanup", "--config", d.Config, "--force"}, 0, "equals its source")
	testbed.Eventually(t, "the mirror equals the source", unguarded)
}

func TestAPurgeClearsAnOverrideOnlyWithTheLastDaemon(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	agents := consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	var daemons []*capsyncbed.Daemon
	for i, service := range api.services() {
		if err := agents[i].Register(service); err != nil {
			t.Fatal(err)
		}
		daemons = append(daemons, capsyncbed.StartReady(t, consulBlock(agents[i].Addr)+serviceBlock("api")))
	}
	testbed.Eventually(t, "the short instance leaves", api.guarded(agents[0]))
	wantRun(t, override(daemons[0], "api api-2 withhold"), 0)
	wantRun(t, override(daemons[0], "gone withhold --force --for 1ms"), 0)
	purge := func(d *capsyncbed.Daemon, left int, said ...string) {
		d.Kill()
		wantRun(t, []string{"cleanup", "--purge", "--config", d.Config}, 0, said...)
		if keys, _, err := agents[0].Client.KV().Keys("capsync/overrides/", "", nil); err != nil || len(keys) != left {
			t.Fatalf("the overrides are %q, %v; want %d", keys, err, left)
		}
	}
	purge(daemons[0], 1, "cleared the override for gone", "`capsync override api api-2 clear`", "another daemon still guards")
	purge(daemons[1], 0, "cleared the override for api api-2")
}

func TestAPurgeClearsTheOverridesInEtcd(t *testing.T) {
	t.Parallel()
	cluster := etcdbed.Start(t, etcdbed.Options{})
	cluster.Put(t, "/services/api/a", newPool(t, "api").roomy.Addr())
	d := capsyncbed.StartReady(t, etcdBlock(cluster)+serviceBlock("api"))
	wantRun(t, override(d, "api withhold"), 0)
	wantExit(t, d.Stop(syscall.SIGTERM), 0)
	wantRun(t, []string{"cleanup", "--purge", "--config", d.Config}, 0, "cleared the override for api")
	if err := cluster.Holds(t, "/capsync/overrides/")(); err != nil {
		t.Error(err)
	}
}

// BenchmarkOverride times a withholding from the command's start until DNS
// shows it, beside an instance's own check failing. Both include a poll of DNS.
func BenchmarkOverride(b *testing.B) {
	api := newPool(b, "api")
	api.short.Refill()
	agent := startAgent(b, api)
	d := capsyncbed.StartReady(b, consulBlock(agent.Addr)+serviceBlock("api"))
	timed := func(leave, back func()) time.Duration {
		began := time.Now()
		leave()
		testbed.Eventually(b, "the instance leaves", api.guarded(agent))
		took := time.Since(began)
		back()
		testbed.Eventually(b, "the instance returns", api.unguarded(agent))
		return took
	}
	setLive := func(live bool) func() {
		return func() {
			if err := agent.SetLive("api-2", live); err != nil {
				b.Fatal(err)
			}
		}
	}
	command := func(action string) func() {
		return func() { wantRun(b, override(d, "api api-2 "+action), 0) }
	}
	var overrides, checks []time.Duration
	for b.Loop() {
		overrides = append(overrides, timed(command("withhold"), command("clear")))
		checks = append(checks, timed(setLive(false), setLive(true)))
	}
	for name, took := range map[string][]time.Duration{"override": overrides, "own-check": checks} {
		slices.Sort(took)
		b.ReportMetric(took[len(took)/2].Seconds()*1000, name+"-median-ms")
		b.ReportMetric(slices.Max(took).Seconds()*1000, name+"-max-ms")
	}
	if slowest := slices.Max(overrides); slowest > time.Second {
		b.Errorf("an override took %v: the target is a second", slowest)
	}
}
