// Package consulbed starts real Consul agents on loopback, for the tests, the
// benchmarks and the demo.
package consulbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
)

// Options shape an agent. The zero value is a lone server that keeps its state
// in memory, as `consul agent -dev` does.
type Options struct {
	// Node is its name: "n1" by default.
	Node string
	// Persistent keeps state on disk, so that it outlives Restart.
	Persistent bool
	// Join is an agent of the cluster to join, as a client unless Server is set.
	Join   *Agent
	Server bool
	// ACL turns on ACLs with a default of deny.
	ACL bool
	// TLS adds an HTTPS listener.
	TLS *TLS
	// Config is more agent configuration, in HCL.
	Config string

	// expect is the number of servers to wait for, where it is more than one.
	expect int
}

// TLS is what an agent serves HTTPS with.
type TLS struct {
	CAFile, CertFile, KeyFile string
	// Mutual makes it refuse a client without a certificate from the CA.
	Mutual bool
}

// Agent is one running Consul agent.
type Agent struct {
	*testbed.Process
	Node string
	// Addr, HTTPSAddr and DNSAddr are host:port.
	Addr, HTTPSAddr, DNSAddr string
	// Token may do anything. It is empty without ACLs.
	Token string
	// Client talks to this agent, with Token.
	Client *api.Client

	opts               Options
	dir                string
	serfAddr, raftAddr string
}

// Launch starts an agent that keeps its files in dir, and waits until its node
// is in the catalog. The caller must Kill it.
func Launch(dir string, opts Options) (*Agent, error) {
	if opts.Node == "" {
		opts.Node = "n1"
	}
	a := &Agent{Node: opts.Node, opts: opts, dir: filepath.Join(dir, "consul-"+opts.Node)}
	if opts.Join != nil {
		a.Token = opts.Join.Token
	} else if opts.ACL {
		a.Token = uuid.NewString()
	}
	var err error
	// Another process can take a free port before the agent binds it.
	for range 3 {
		if err = a.configure(); err != nil {
			return nil, err
		}
		if err = a.start(); err == nil {
			break
		}
	}
	if err == nil && opts.expect == 0 {
		err = a.awaitNode()
	}
	if err != nil {
		return nil, err
	}
	return a, nil
}

// Start is Launch for a test: the agent is killed when the test ends.
func Start(t testing.TB, opts Options) *Agent {
	t.Helper()
	a, err := Launch(t.TempDir(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		a.Kill()
		if t.Failed() {
			t.Logf("log of Consul agent %s:\n%s", a.Node, a.logTail())
		}
	})
	return a
}

// StartCluster starts a cluster whose nodes are n1, n2 and so on, servers first.
func StartCluster(t testing.TB, servers, clients int, opts Options) []*Agent {
	t.Helper()
	var agents []*Agent
	for i := range servers + clients {
		opts.Node, opts.Server, opts.expect = fmt.Sprintf("n%d", i+1), i < servers, 0
		if opts.Server && servers > 1 {
			opts.expect = servers
		}
		agents = append(agents, Start(t, opts))
		opts.Join = agents[0]
	}
	for _, a := range agents {
		if err := a.awaitNode(); err != nil {
			t.Fatal(err)
		}
	}
	return agents
}

// Restart kills the agent if it runs, and starts it on the same ports.
func (a *Agent) Restart() error {
	a.Kill()
	if err := a.start(); err != nil {
		return err
	}
	return a.awaitNode()
}

// IsLeader reports whether this agent leads its cluster.
func (a *Agent) IsLeader() bool {
	leader, err := a.Client.Status().Leader()
	return err == nil && leader == a.raftAddr
}

const baseConfig = `
node_name = %q
data_dir = %q
server = %t
bind_addr = "127.0.0.1"
client_addr = "127.0.0.1"
ports { http = %d, https = %d, dns = %d, serf_lan = %d, server = %d, serf_wan = -1, grpc = -1 }
log_level = "warn"
disable_update_check = true
disable_coordinates = true
disable_host_node_id = true
connect { enabled = false }
performance { raft_multiplier = %d }
check_update_interval = "5m"

`

func (a *Agent) configure() error {
	ports, err := testbed.FreePorts(5)
	if err != nil {
		return err
	}
	o := a.opts
	server := o.Join == nil || o.Server
	a.Addr, a.DNSAddr, a.serfAddr = testbed.Addr(ports[0]), testbed.Addr(ports[2]), testbed.Addr(ports[3])
	a.raftAddr = testbed.Addr(ports[4])
	httpsPort := -1
	if o.TLS != nil {
		httpsPort, a.HTTPSAddr = ports[1], testbed.Addr(ports[1])
	}
	// Servers that share a loaded machine need some slack, or they hold elections all the time.
	multiplier := 1
	if o.expect > 1 {
		multiplier = 2
	}
	config := fmt.Sprintf(baseConfig, a.Node, filepath.Join(a.dir, "data"), server, ports[0], httpsPort, ports[2], ports[3], ports[4], multiplier)
	switch {
	case a.inMemory():
		// Undo the defaults of -dev that matter: gossip that fails a node within a second.
		config += "gossip_lan { probe_interval = \"1s\", probe_timeout = \"500ms\", suspicion_mult = 6 }\n"
	case o.expect > 1:
		config += fmt.Sprintf("bootstrap_expect = %d\n", o.expect)
	case o.Join == nil:
		config += "bootstrap = true\n"
	}
	if o.Join != nil {
		config += fmt.Sprintf("retry_join = [%q]\nretry_interval = \"1s\"\n", o.Join.serfAddr)
	}
	if a.Token != "" {
		config += fmt.Sprintf("primary_datacenter = \"dc1\"\nacl { enabled = true, default_policy = \"deny\", tokens { master = %q, agent = %[1]q } }\n", a.Token)
	}
	if o.TLS != nil {
		config += fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\nverify_incoming_https = %t\n", o.TLS.CAFile, o.TLS.CertFile, o.TLS.KeyFile, o.TLS.Mutual)
	}
	if a.Client, err = api.NewClient(&api.Config{Address: "http://" + a.Addr, Token: a.Token}); err != nil {
		return err
	}
	return errors.Join(
		os.RemoveAll(a.dir),
		os.MkdirAll(a.dir, 0o700),
		os.WriteFile(filepath.Join(a.dir, "1-base.hcl"), []byte(config), 0o600),
		os.WriteFile(filepath.Join(a.dir, "2-extra.hcl"), []byte(o.Config+"\n"), 0o600),
	)
}

func (a *Agent) inMemory() bool {
	return !a.opts.Persistent && a.opts.Join == nil && a.opts.expect == 0
}

// start runs the agent and waits until its HTTP API answers.
func (a *Agent) start() error {
	bin, err := testbed.Tool("consul")
	if err != nil {
		return err
	}
	args := []string{"agent", "-config-dir", a.dir}
	if a.inMemory() {
		args = append(args, "-dev")
	}
	if a.Process, err = testbed.Start(exec.Command(bin, args...)); err != nil {
		return err
	}
	return a.await(func() error {
		self, err := a.Client.Agent().Self()
		if err == nil && self["Config"]["NodeName"] != a.Node {
			return errors.New("another agent has its port")
		}
		if err != nil && a.Token != "" && errors.As(err, new(api.StatusError)) {
			return nil // no token works before there is a leader
		}
		return err
	})
}

func (a *Agent) awaitNode() error {
	return a.await(func() error {
		checks, _, err := a.Client.Health().Node(a.Node, nil)
		if err != nil {
			return err
		}
		for _, c := range checks {
			if c.CheckID == "serfHealth" && c.Status == api.HealthPassing {
				return a.settle()
			}
		}
		return errors.New("its node is not healthy in the catalog")
	})
}

// settle writes the node's entry as the agent would. Its own first sync can
// lose a race with the leader, and the next would change the catalog under a test.
func (a *Agent) settle() error {
	if a.Token != "" {
		// An old server starts out with legacy ACLs, which have no policies.
		if _, _, err := a.Client.ACL().PolicyList(nil); err != nil {
			return err
		}
	}
	var self struct {
		Config      struct{ NodeID string }
		DebugConfig struct{ TaggedAddresses map[string]string }
		Meta        map[string]string
	}
	if _, err := a.Client.Raw().Query("/v1/agent/self", &self, nil); err != nil {
		return err
	}
	_, err := a.Client.Catalog().Register(&api.CatalogRegistration{
		ID: self.Config.NodeID, Node: a.Node, Address: "127.0.0.1", TaggedAddresses: self.DebugConfig.TaggedAddresses, NodeMeta: self.Meta,
	}, nil)
	return err
}

// await waits for check to pass. If it doesn't, or the agent exits, no process is left.
func (a *Agent) await(check func() error) error {
	exited := false
	err := testbed.Await(testbed.Patience, func() error {
		select {
		case <-a.Done():
			exited = true
			return nil
		default:
			return check()
		}
	})
	if exited {
		err = errors.New("it exited")
	}
	if err != nil {
		a.Kill()
		return fmt.Errorf("start Consul agent %s: %w\n%s", a.Node, err, a.logTail())
	}
	return nil
}

func (a *Agent) logTail() string {
	log := a.Output()
	return log[max(0, len(log)-2<<10):]
}
