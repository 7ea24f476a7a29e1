package routing

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const service = "api"

// Parts of a service block.
const (
	// defaultProbe is the README's. It costs one request, as Consul's check on the same path does.
	defaultProbe = `probe "headers" { path = "` + limited.ProbePath + `" }` + "\n"
	// spendingProbe is the same every second.
	spendingProbe = `probe "headers" {
		path     = "` + limited.ProbePath + `"
		interval = "1s"
	}`
	premiumStandby = `tier "premium" { standby = true }` + "\n"
)

// member describes one instance of a pool.
type member struct {
	id, tier string
	limited.Config
	// spent is how much of its limit others have already used.
	spent int
	// phase is how much later than the pool's its fixed windows start.
	phase time.Duration
}

// setup is one way to route.
type setup struct {
	name string
	// checksLimit has Consul check a limited path, and answer with passing instances only.
	checksLimit bool
	// fixedWeights registers weights in proportion to the limits.
	fixedWeights bool
	// retries has nginx try the other instances after a 429.
	retries bool
	capsync bool
	// weights turns capsync's on, and has clients ask its DNS front.
	weights bool
}

// passive reports whether DNS stays the same, whatever the load.
func (s setup) passive() bool { return !s.capsync && !s.checksLimit }

var (
	liveness     = setup{name: "Liveness only"}
	consulsBest  = setup{name: "Consul's best", checksLimit: true}
	fixedWeights = setup{name: "Fixed weights", fixedWeights: true}
	retries      = setup{name: "Retries", retries: true}
	fixedRetries = setup{name: "Fixed weights, retries", fixedWeights: true, retries: true}
	inOrOut      = setup{name: "capsync", capsync: true}
	weighted     = setup{name: "capsync, weights", capsync: true, weights: true}
	// reported takes the place of a case's probe with reports.
	reported = setup{name: "capsync, reports", capsync: true}
)

// arena is one pool, registered with a Consul agent and routed by one set-up.
type arena struct {
	// Its Daemon is nil unless the set-up is capsync.
	*rig.Rig
	setup
	// checkEvery is the interval of Consul's HTTP checks. Tests have none, since a stalled machine could fail one.
	checkEvery time.Duration
	// syslog is where the daemon takes reports. It is empty if the daemon probes instead.
	syslog string
	// dns is where clients resolve: Consul, or capsync's front.
	dns string
}

func newArena(t testing.TB, s setup) *arena {
	// Without truncation, nginx learns of three instances only.
	opts := consulbed.Options{Config: fmt.Sprintf("dns_config { enable_truncate = true, only_passing = %t }", s.checksLimit)}
	return &arena{Rig: rig.OnConsul(t, rig.Agent, consulbed.Start(t, opts)), setup: s}
}

// guarded starts a pool under capsync, and waits until every instance has a verdict.
func guarded(t testing.TB, settings string, pool ...member) *arena {
	r := newArena(t, inOrOut)
	r.populate(t, settings, pool...)
	r.awaitReady(t)
	return r
}

// populate starts and registers the instances, and capsync if the set-up has it.
func (r *arena) populate(t testing.TB, settings string, pool ...member) {
	t.Helper()
	r.dns = r.Consul.DNSAddr
	largest := slices.MaxFunc(pool, func(a, b member) int { return cmp.Compare(a.Limit, b.Limit) }).Limit
	for _, m := range pool {
		server := limited.Start(t, m.Config)
		server.Spend(m.spent)
		r.Servers[m.id] = server
		entry := consulbed.Service{Name: service, ID: m.id, Addr: server.Addr()}
		if m.tier != "" {
			entry.Meta = map[string]string{"capsync-tier": m.tier}
		}
		registration := entry.Registration()
		if r.fixedWeights {
			// Near the most that SRV can hold, so that HAProxy's division by 256 keeps the ratios.
			weight := 64_000 * m.Limit / largest
			registration.Weights = &api.AgentWeights{Passing: weight, Warning: weight}
		}
		if r.checkEvery > 0 {
			registration.Check = r.httpCheck(server.URL(limited.HealthPath))
		}
		if r.checksLimit {
			registration.Checks = api.AgentServiceChecks{r.httpCheck(server.URL(limited.ProbePath))}
		}
		testbed.Check(t, r.Consul.Client.Agent().ServiceRegister(registration))
	}
	if !r.capsync {
		return
	}
	config := r.Block()
	if r.weights {
		r.dns, settings = testbed.FreeAddr(), "weights = true\n"+settings
		config += rig.DNSBlock(r.dns, r.Consul.DNSAddr)
	}
	config += rig.Service(service, settings)
	if strings.Contains(settings, rig.NoProbe) {
		r.syslog = testbed.FreeAddr()
		config += fmt.Sprintf("data_dir = %q\nsyslog { listen = %q }\n", t.TempDir(), r.syslog)
	}
	r.Daemon = capsyncbed.Start(t, config)
}

func (r *arena) httpCheck(url string) *api.AgentServiceCheck {
	return &api.AgentServiceCheck{HTTP: url, Interval: r.checkEvery.String(), Status: api.HealthPassing}
}

// awaitReady waits until every instance is in the catalog and, under capsync, has a record: a probed one, if there is a probe.
func (r *arena) awaitReady(t testing.TB) {
	t.Helper()
	testbed.Eventually(t, "the pool is ready", func() error {
		if r.Daemon == nil {
			return r.Consul.Serves(service, r.addrs()...)()
		}
		checks, err := r.Consul.Checks(service)
		if err != nil {
			return err
		}
		for id := range r.Servers {
			in, err := r.Daemon.Instance(id)
			if err != nil {
				return err
			}
			check := checks[in.Key().String()]
			if check == nil || r.syslog == "" && in.Signature == guard.LivenessPing || check.Notes != string(in.Verdict) {
				return fmt.Errorf("%s has no published reading", id)
			}
		}
		return nil
	})
}

func (r *arena) addrs() (addrs []string) {
	for _, server := range r.Servers {
		addrs = append(addrs, server.Addr())
	}
	return addrs
}

// resolve is a load.Resolver that asks Consul DNS each time.
func (r *arena) resolve(context.Context) ([]string, error) { return r.Consul.LookupSRV(service) }

// serves is a check that DNS has exactly these instances.
func (r *arena) serves(ids ...string) func() error {
	var addrs []string
	for _, id := range ids {
		addrs = append(addrs, r.Servers[id].Addr())
	}
	return r.Consul.Serves(service, addrs...)
}

// counts sums what the instances have answered.
func (r *arena) counts() (sum limited.Counts) {
	for _, server := range r.Servers {
		c := server.Counts()
		sum.Served += c.Served
		sum.Refused += c.Refused
		sum.Probes += c.Probes
		sum.ProbesServed += c.ProbesServed
	}
	return sum
}

// reached is how many client requests these instances have had.
func (r *arena) reached(ids ...string) (n int) {
	for _, id := range ids {
		c := r.Servers[id].Counts()
		n += c.Served + c.Refused
	}
	return n
}

// changesSince gives capsync's changes of routing after a moment.
func (r *arena) changesSince(t testing.TB, moment time.Time) (changes []client.Change) {
	t.Helper()
	status, err := r.Daemon.Status()
	if err != nil {
		t.Fatal(err)
	}
	for _, change := range status.Changes {
		if change.At.After(moment) {
			changes = append(changes, change)
		}
	}
	return changes
}

// call sends a request to capsync's API, and gives the status and the body of the answer.
func (r *arena) call(method, path string, body []byte) (int, []byte, error) {
	req := testbed.Must(http.NewRequest(method, "http://"+r.Daemon.Addr+path, bytes.NewReader(body)))
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Timeout: testbed.Patience}).Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(resp.Body)
	return resp.StatusCode, body, err
}

// route asks where a task can go. Any goroutine may call it.
func (r *arena) route(t testing.TB, task guard.Task) (answer client.RouteAnswer) {
	t.Helper()
	request := client.RouteRequest{Service: service, Task: task, Reserve: client.MaxReserve.String()}
	status, body, err := r.call(http.MethodPost, "/v1/route", testbed.Must(json.Marshal(request)))
	if err != nil || status != http.StatusOK || json.Unmarshal(body, &answer) != nil {
		t.Errorf("route: status %d, body %s, error %v", status, body, err)
	}
	return answer
}

func requests(n float64) guard.Amounts { return guard.Amounts{guard.UnitRequests: n} }

// buildRouteClient builds examples/route-client.
func buildRouteClient(t testing.TB) string {
	t.Helper()
	bin := filepath.Join(t.TempDir(), "route-client")
	if out, err := exec.Command("go", "build", "-o", bin, "../../examples/route-client").CombinedOutput(); err != nil {
		t.Fatalf("build the example client: %v\n%s", err, out)
	}
	return bin
}

// runRouteClient has the example client send a batch, and gives what it printed.
func (r *arena) runRouteClient(t testing.TB, bin string, batch int) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*testbed.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, bin, "-capsync", "http://"+r.Daemon.Addr, "-service", service, "-requests", fmt.Sprint(batch)).CombinedOutput()
	return string(out), err
}
