package ops

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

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
	wantRun(t, []string{"cleanup", "--config", d.Config, "--force"}, 0, "plain liveness")
	testbed.Eventually(t, "the mirror equals the source", unguarded)
}
