package consul

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// plainPool is the service api on an agent of its own, under a daemon that has only defaults.
type plainPool struct {
	*scene
	instances []rig.Instance
}

// registered is an instance's weight, and its headroom in percent.
type registered struct {
	weight   int
	headroom float64
}

// noFigures stands for the headroom of an instance that sends no rate-limit headers.
const noFigures = -1

func guardByDefault(t *testing.T, pool ...registered) plainPool {
	t.Parallel()
	p := plainPool{scene: sceneOn(t, rig.Agent, consulbed.Start(t, consulbed.Options{}))}
	for i, r := range pool {
		// The quota is so large that probes move no headroom.
		in := p.AddAs(consulbed.Service{Name: "api", ID: fmt.Sprint("api-", i), Weight: r.weight}, limited.Config{Limit: 1e6, NoFigures: r.headroom == noFigures})
		if r.headroom != noFigures {
			in.SetHeadroom(r.headroom)
		}
		p.instances = append(p.instances, in)
	}
	p.Guard(`service "api" {}`)
	return p
}

// awaitPassing waits until these instances pass with a verdict.
func (p plainPool) awaitPassing(verdict guard.Verdict, instances ...rig.Instance) {
	p.Helper()
	for _, in := range instances {
		testbed.Eventually(p, in.ID+" passes", p.says(in, api.HealthPassing, verdict, ""))
	}
}

// unharmed is a check that clients get what they would without capsync: every instance, with its registered weight.
func (p plainPool) unharmed() error {
	var addrs []string
	want := map[int]int{}
	for _, in := range p.instances {
		addrs, want[in.Port] = append(addrs, in.Addr()), in.Weight
	}
	got, err := p.Consul.SRVWeights("api")
	if err == nil && !maps.Equal(got, want) {
		err = fmt.Errorf("the SRV weights are %v, want %v", got, want)
	}
	return errors.Join(err, p.Consul.Passes("api", addrs...)())
}

// wantAlert runs the shipped rules on the daemon's metrics, as if they stayed as they are now.
func (p plainPool) wantAlert(name string) {
	p.Helper()
	var series strings.Builder
	metrics := string(testbed.Must(p.Daemon.Get("/metrics")))
	for _, m := range regexp.MustCompile(`(?m)^(capsync_service_.*) (\d+)$`).FindAllStringSubmatch(metrics, -1) {
		fmt.Fprintf(&series, "{series: '%s', values: %sx20}, ", m[1], m[2])
	}
	test := testbed.TempFile(p, "test.yml", fmt.Sprintf(`rule_files: [%q]
tests:
  - interval: 1m
    input_series: [%s]
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing", service="api"})
        eval_time: 16m
        exp_samples: [{labels: '{alertname=%q}', value: 1}]
`, testbed.Must(testbed.Root())+"/packaging/prometheus/alerts.yml", &series, name))
	if out, err := exec.Command(testbed.Must(testbed.Tool("promtool")), "test", "rules", test).CombinedOutput(); err != nil {
		p.Errorf("%s doesn't fire alone: %v\n%s", name, err, out)
	}
}

// wantShown checks what status prints, and what the page is given.
func (p plainPool) wantShown(inStatus, onPage string) {
	p.Helper()
	testbed.WantText(p, capsyncbed.Run(p, "status", "--address", p.Daemon.Addr).Stdout, inStatus)
	testbed.WantText(p, string(testbed.Must(p.Daemon.Get("/page/view"))), onPage)
}

func TestAPoolWithNoFiguresIsLeftAsItIsAndRaisesAnAlert(t *testing.T) {
	p := guardByDefault(t, registered{20, noFigures}, registered{8, noFigures}, registered{4, noFigures})
	p.awaitPassing(guard.LivenessOnly, p.instances...)
	p.Must(p.unharmed())
	p.wantAlert("CapsyncCapacityUnknown")
	p.wantShown("LIVENESS_ONLY", `"attention":3`)
}

func TestOneInstanceWithFiguresDoesNotGetAllTheTraffic(t *testing.T) {
	p := guardByDefault(t, registered{5, 90}, registered{5, noFigures}, registered{5, noFigures}, registered{5, noFigures})
	p.awaitPassing(guard.CapacityVerified, p.instances[0])
	p.awaitPassing(guard.LivenessOnly, p.instances[1:]...)
	p.Must(p.unharmed())
}

func TestAPoolThatIsAllShortIsLeftAsItIsAndRaisesAnAlert(t *testing.T) {
	p := guardByDefault(t, registered{20, 5}, registered{8, 5}, registered{4, 5})
	p.awaitPassing(guard.InsufficientHeadroom, p.instances...)
	p.Must(p.unharmed())
	p.wantAlert("CapsyncPoolExhausted")
	p.wantShown("short, but too few others can serve", "too few instances have room in api")
}

func TestAnInstanceThatIsSpentForLongDoesNotPass(t *testing.T) {
	p := guardByDefault(t, registered{1, 0}, registered{1, 0})
	for _, in := range p.instances {
		testbed.Eventually(p, in.ID+" gets a warning", p.says(in, api.HealthWarning, guard.InsufficientHeadroom, "THROTTLE"))
	}
	p.Must(p.Consul.Passes("api")())
	p.Must(p.Consul.Serves("api", p.instances[0].Addr(), p.instances[1].Addr())())
	p.wantAlert("CapsyncPoolExhausted")
}

func TestAnInstanceThatRefusesOnlyForAMomentPasses(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, rig.Agent, consulbed.Start(t, consulbed.Options{}))
	in := s.Add("api", "a", limited.Config{Limit: 100, Window: 2 * time.Second})
	in.OnProbe(func(int) { in.Spend(100) })
	in.Spend(100)
	s.Guard(`service "api" {}`)
	testbed.Eventually(t, "it is short, and passes", func() error {
		in.Spend(100)
		return s.says(in, api.HealthPassing, guard.InsufficientHeadroom, "THROTTLE")()
	})
	testbed.Throughout(t, 6*time.Second, "it passes", func() error {
		in.Spend(100)
		return s.Consul.Passes("api", in.Addr())()
	})
}

func TestACanaryIsNeverLeftToServeAlone(t *testing.T) {
	p := guardByDefault(t, registered{100, 5}, registered{100, 5}, registered{1, 90})
	p.awaitPassing(guard.CapacityVerified, p.instances[2])
	p.awaitPassing(guard.InsufficientHeadroom, p.instances[:2]...)
	p.Must(p.unharmed())

	p.instances[0].Refill()
	testbed.Eventually(p, "one of full weight relieves the other", p.Consul.Serves("api", p.instances[0].Addr(), p.instances[2].Addr()))
}
