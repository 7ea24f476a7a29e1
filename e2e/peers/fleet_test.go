package peers

import (
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// fleet is a registry, and the daemons that use it.
type fleet struct {
	// Its Services, token and ca are those of the daemons that start next.
	*rig.Rig
	token string
	ca    *testbed.CA
	// nodes has one for each daemon in agent mode, and else only the fleet's own rig.
	nodes   []*rig.Rig
	daemons []*daemon
}

// daemon is one of a fleet. It reaches the registry through a relay of its own.
type daemon struct {
	*testbed.Process
	*client.Client
	addr, listen, syslog, dir string
	relay                     *testbed.Relay
	node                      *rig.Rig
}

func inEachMode(t *testing.T, services string, test func(*fleet)) {
	t.Parallel()
	for _, mode := range []rig.Kind{rig.Agent, rig.Catalog, rig.Etcd} {
		t.Run(string(mode), func(t *testing.T) { test(newFleet(t, mode, services)) })
	}
}

// newFleet has ACLs in Consul, so the daemons have only the shipped policy.
func newFleet(t *testing.T, mode rig.Kind, services string) *fleet {
	t.Parallel()
	f := &fleet{token: "the-fleet's-token", ca: testbed.NewCA(t)}
	switch mode {
	case rig.Etcd:
		f.nodes = []*rig.Rig{rig.New(t, mode)}
	case rig.Agent:
		for _, agent := range consulbed.StartCluster(t, 1, 1, consulbed.Options{ACL: true}) {
			f.nodes = append(f.nodes, rig.OnConsul(t, mode, agent))
		}
	default:
		f.nodes = []*rig.Rig{rig.OnConsul(t, mode, consulbed.Start(t, consulbed.Options{ACL: true}))}
	}
	f.Rig = f.nodes[0]
	f.Services = services
	return f
}

// register adds an instance. In agent mode it is on the node of the daemon with that number.
func (f *fleet) register(node int, service, id, addr, sharedQuota string) {
	f.Helper()
	s := consulbed.Service{Name: service, ID: id, Addr: addr}
	if sharedQuota != "" {
		s.Meta = map[string]string{"capsync-quota": sharedQuota}
	}
	if f.nodes[node%len(f.nodes)].Register(s); f.Kind != rig.Agent {
		return
	}
	testbed.Eventually(f, id+" is in the catalog", func() error {
		entries, _, err := f.Consul.Client.Health().Service(service, "", true, nil)
		if !slices.ContainsFunc(entries, func(e *api.ServiceEntry) bool { return e.Service.ID == id }) {
			return fmt.Errorf("it has %d others: %w", len(entries), err)
		}
		return nil
	})
}

// prepare gives a daemon that has yet to be launched.
func (f *fleet) prepare() *daemon {
	ports := testbed.Must(testbed.FreePorts(2))
	d := &daemon{addr: testbed.Addr(ports[0]), listen: testbed.Addr(ports[0]), syslog: testbed.Addr(ports[1]), dir: f.TempDir()}
	d.node = f.nodes[len(f.daemons)%len(f.nodes)]
	d.relay = testbed.StartRelay(f, d.node.Addresses[0])
	d.Client = testbed.Must(client.New(client.Config{Address: d.addr, Token: f.token, TLS: &tls.Config{RootCAs: f.ca.Pool}}))
	f.daemons = append(f.daemons, d)
	return d
}

func (d *daemon) peersBlock() string { return fmt.Sprintf("peers { advertise = %q }\n", d.addr) }

func (d *daemon) config() string { return filepath.Join(d.dir, "capsync.hcl") }

func (d *daemon) tokenFile() string { return filepath.Join(d.dir, "api.token") }

// launch starts a daemon with more lines for its config. Each has a certificate of its own, followed by the authority's.
func (f *fleet) launch(d *daemon, more string) {
	f.Helper()
	cert, key := f.ca.Issue(f, "capsync", "127.0.0.1")
	f.Must(os.WriteFile(cert, append(testbed.Must(os.ReadFile(cert)), testbed.Must(os.ReadFile(f.ca.File))...), 0o600))
	f.Must(os.WriteFile(d.tokenFile(), []byte(f.token), 0o600))
	relayed := *d.node
	relayed.Addresses = []string{d.relay.Addr}
	f.Must(os.WriteFile(d.config(), fmt.Appendf(nil, `listen = %q
data_dir = "data"
syslog { listen = %q }
api {
  token_file = %q
  tls {
    cert_file = %q
    key_file  = %q
  }
}
%s
%s
%s`, d.listen, d.syslog, d.tokenFile(), cert, key, relayed.Block(), f.Services, more), 0o600))
	d.Process = testbed.Run(f, exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--config", d.config()))
	f.await(d, "its registries are ready", func(s client.Status) bool {
		return len(s.Registries) > 0 && !slices.ContainsFunc(s.Registries, func(r client.Registry) bool { return !r.Ready })
	})
}

// start runs two peers in agent mode and else three, and gives the granter and the others.
func (f *fleet) start() (granter *daemon, others []*daemon) {
	f.Helper()
	for len(f.daemons) < 3 && (f.Kind != rig.Agent || len(f.daemons) < len(f.nodes)) {
		d := f.prepare()
		f.launch(d, d.peersBlock())
	}
	for _, d := range f.daemons {
		f.await(d, "it knows all", func(s client.Status) bool {
			return len(s.Peers.Members) == len(f.daemons) && (f.Kind == rig.Agent || len(s.Registries[0].Members) == len(f.daemons))
		})
	}
	granter = f.granterOf(f.daemons...)
	return granter, without(f.daemons, granter)
}

func without(all []*daemon, d *daemon) []*daemon {
	return slices.DeleteFunc(slices.Clone(all), func(other *daemon) bool { return other == d })
}

// granterOf waits until some daemons agree that one of them grants.
func (f *fleet) granterOf(among ...*daemon) (granter *daemon) {
	f.Helper()
	f.await(among[0], "it has a granter", func(s client.Status) bool {
		i := slices.IndexFunc(among, func(d *daemon) bool { return d.addr == s.Peers.Granter })
		granter = among[max(i, 0)]
		return i >= 0
	})
	for _, d := range among {
		f.await(d, "it agrees on the granter", func(s client.Status) bool { return s.Peers.Granter == granter.addr })
	}
	return granter
}

func (f *fleet) await(d *daemon, what string, ok func(client.Status) bool) {
	f.Helper()
	testbed.Eventually(f, what+", at "+d.addr, func() error {
		s, err := d.Status(f.Context(), client.Query{})
		if err == nil && !ok(s) {
			err = fmt.Errorf("its status is %s", s.Raw)
		}
		return err
	})
}

// ownerOf waits until exactly one of some daemons shows an instance, and as ok wants it.
func (f *fleet) ownerOf(id string, ok func(client.Instance) bool, among ...*daemon) (owner *daemon) {
	f.Helper()
	testbed.Eventually(f, "one daemon shows "+id+" as it should be", func() error {
		var shown []client.Instance
		for _, d := range among {
			s, err := d.Status(f.Context(), client.Query{})
			if err != nil {
				return err
			}
			for _, in := range s.Instances {
				if in.ResourceID == id {
					owner, shown = d, append(shown, in)
				}
			}
		}
		if len(shown) != 1 || !ok(shown[0]) {
			return fmt.Errorf("it is shown as %+v", shown)
		}
		return nil
	})
	return owner
}

func request(service, unit string, n float64, wait string) client.RouteRequest {
	return client.RouteRequest{Service: service, Task: guard.Task{Need: guard.Amounts{unit: n}}, Reserve: "10m", Wait: wait}
}

// grant waits for room.
func (f *fleet) grant(d *daemon, service, unit string, n float64) client.RouteAnswer {
	f.Helper()
	answer, err := d.Route(f.Context(), request(service, unit, n, "60s"))
	if err != nil || len(answer.Grants) != 1 {
		f.Fatalf("%v %s of %s through %s: got %s, %v, want a grant", n, unit, service, d.addr, answer.Raw, err)
	}
	return answer
}

func (f *fleet) wantNoRoom(d *daemon, service, unit string, n float64) {
	f.Helper()
	if answer, err := d.Route(f.Context(), request(service, unit, n, "")); err != nil || len(answer.Grants) > 0 {
		f.Fatalf("%v %s of %s through %s: got %s, %v, want no grant", n, unit, service, d.addr, answer.Raw, err)
	}
}

// report sends reports that must not be lost. One that is delayed, as on a stalled machine, still arrives.
func (f *fleet) report(d *daemon, reports ...client.Report) {
	f.Helper()
	answer, err := d.Report(f.Context(), reports...)
	if err != nil || slices.ContainsFunc(answer.Ignored, func(i client.Ignored) bool { return i.Reason != "delayed" }) {
		f.Fatalf("the answer of %s to %+v is %+v, %v", d.addr, reports, answer, err)
	}
}

func (f *fleet) wantIgnored(d *daemon, report client.Report, reason string) {
	f.Helper()
	f.Must(capsyncbed.Ignores(f, d.Client, report, reason))
}

func waiting(n int) func(client.Status) bool {
	return func(s client.Status) bool {
		all := 0
		for _, q := range s.Queues {
			all += q.Waiting
		}
		return all == n
	}
}
