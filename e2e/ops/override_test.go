package ops

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func override(d *capsyncbed.Daemon, words string) []string {
	return append([]string{"override", "--config", d.Config}, strings.Fields(words)...)
}

// guardOnTwoNodes has api-1 on one node and api-2 on another, and waits until the second is withheld.
func guardOnTwoNodes(t *testing.T) (agents []*consulbed.Agent, daemons []*capsyncbed.Daemon, api rig.Pair) {
	agents = consulbed.StartCluster(t, 1, 1, consulbed.Options{})
	one, two := rig.OnConsul(t, rig.Agent, agents[0]), rig.OnConsul(t, rig.Agent, agents[1])
	api = rig.Pair{Fine: one.Add("api", "api-1", limited.Config{}), Short: two.Add("api", "api-2", limited.Config{})}
	api.Short.SetHeadroom(2)
	daemons = []*capsyncbed.Daemon{one.Guard(serviceBlock("api")), two.Guard(serviceBlock("api"))}
	testbed.Eventually(t, "the short instance leaves", one.Guarded(api))
	return agents, daemons, api
}

func TestEveryDaemonObeysAnOverride(t *testing.T) {
	t.Parallel()
	agents, daemons, api := guardOnTwoNodes(t)
	dns, first := agents[0], daemons[0]

	// It is given on one node, for an instance of the other.
	capsyncbed.Want(t, override(first, "api n2/api-2 advertise"), 0, "advertise n2/api-2 of api until")
	testbed.Eventually(t, "the short instance returns", dns.Serves("api", api.Fine.Addr(), api.Short.Addr()))
	if in := testbed.Must(daemons[1].Instance("api-2")); in.Reason != guard.ReasonOverride || in.Verdict == guard.CapacityVerified {
		t.Errorf("reason %s, verdict %s: the reason must say override, and the verdict stay true", in.Reason, in.Verdict)
	}
	for _, d := range daemons {
		testbed.Eventually(t, "status shows the override", func() error {
			return testbed.Holds(strings.ToLower(capsyncbed.Run(t, "status", "--config", d.Config).Stdout), "override", "api-2")
		})
	}

	capsyncbed.Want(t, override(first, "api withhold"), 0, "may empty api")
	testbed.Eventually(t, "the narrower override wins", dns.Serves("api", api.Short.Addr()))
	capsyncbed.Want(t, override(first, "api n2/api-2 clear"), 0, "cleared")
	testbed.Eventually(t, "both daemons withhold", dns.Serves("api"))
	capsyncbed.Want(t, override(first, "api clear"), 0, "cleared")
	testbed.Eventually(t, "the probes decide again", dns.Serves("api", api.Fine.Addr()))
}

func TestAnOverrideInEtcd(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Etcd)
	api := r.AddPair("api")
	d := r.Guard(serviceBlock("api"))
	guarded, unguarded := r.Guarded(api), r.Unguarded(api)
	testbed.Eventually(t, "the short instance leaves", guarded)

	capsyncbed.Want(t, override(d, "apo withhold"), 1, `no service "apo" is registered`)
	capsyncbed.Want(t, override(d, "api api-3 withhold"), 1, `no instance "api-3"`, "api-1, api-2")
	if stored := r.Etcd.Values(t, "/capsync/overrides/"); len(stored) > 0 {
		t.Fatalf("a refused override was stored: %v", stored)
	}
	capsyncbed.Want(t, override(d, "api api-3 withhold --force"), 0, "withhold api-3", "warning")

	capsyncbed.Want(t, override(d, "api api-2 advertise"), 0)
	testbed.Eventually(t, "the short instance returns", unguarded)
	capsyncbed.Want(t, override(d, "api api-2 advertise --for 1s"), 0)
	testbed.Eventually(t, "the override expires", guarded)

	capsyncbed.Want(t, []string{"cleanup", "--config", d.Config}, 1, "--force")
	d.Signal(syscall.SIGKILL)
	d.Wait(testbed.Patience)
	capsyncbed.Want(t, []string{"cleanup", "--config", d.Config, "--force"}, 0, "equals its source")
	testbed.Eventually(t, "the mirror equals the source", unguarded)
}

func TestAPurgeClearsAnOverrideOnlyWithTheLastDaemon(t *testing.T) {
	t.Parallel()
	agents, daemons, _ := guardOnTwoNodes(t)
	capsyncbed.Want(t, override(daemons[0], "api api-2 withhold"), 0)
	capsyncbed.Want(t, override(daemons[0], "gone withhold --force --for 1ms"), 0)
	purge := func(d *capsyncbed.Daemon, left int, said ...string) {
		d.Kill()
		capsyncbed.Want(t, []string{"cleanup", "--purge", "--config", d.Config}, 0, said...)
		if keys, _, err := agents[0].Client.KV().Keys("capsync/overrides/", "", nil); err != nil || len(keys) != left {
			t.Fatalf("the overrides are %q, %v; want %d", keys, err, left)
		}
	}
	purge(daemons[0], 1, "cleared the override for gone", "`capsync override api api-2 clear`", "another daemon still guards")
	purge(daemons[1], 0, "cleared the override for api api-2")
}

func TestAPurgeClearsTheOverridesInEtcd(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Etcd)
	r.Add("api", "a", limited.Config{})
	d := r.Guard(serviceBlock("api"))
	capsyncbed.Want(t, override(d, "api withhold"), 0)
	wantExit(t, d.Stop(syscall.SIGTERM), 0)
	capsyncbed.Want(t, []string{"cleanup", "--purge", "--config", d.Config}, 0, "cleared the override for api")
	if err := r.Etcd.Holds(t, "/capsync/overrides/")(); err != nil {
		t.Error(err)
	}
}

// BenchmarkOverride times a withholding from the command's start until DNS
// shows it, beside an instance's own check failing. Both include a poll of DNS.
func BenchmarkOverride(b *testing.B) {
	r := rig.New(b, rig.Agent)
	api := addPair(r, "api")
	api.Short.Refill()
	d := r.Guard(serviceBlock("api"))
	timed := func(leave, back func()) time.Duration {
		began := time.Now()
		leave()
		testbed.Eventually(b, "the instance leaves", r.Guarded(api))
		took := time.Since(began)
		back()
		testbed.Eventually(b, "the instance returns", r.Unguarded(api))
		return took
	}
	setLive := func(live bool) func() { return func() { r.SetLive("api-2", live) } }
	command := func(action string) func() {
		return func() { capsyncbed.Want(b, override(d, "api api-2 "+action), 0) }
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
