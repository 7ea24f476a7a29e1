// Package rig is the one set-up of the end-to-end tests: a real registry, rate-limited
// instances in it, and daemons that guard them. A test's own package adds only what it alone checks.
package rig

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// Kind is where a rig's instances are registered. Those of Consul are named as its modes are.
type Kind string

// The kinds. With Endpoints there is no registry, and the config lists the instances.
const (
	Agent     Kind = "agent"
	Catalog   Kind = "catalog"
	Etcd      Kind = "etcd"
	Endpoints Kind = "endpoints"
)

// Where instances are in etcd, and the catalog block that says so.
const (
	Source      = "/services/"
	Mirror      = "/available/"
	GRPCCatalog = "catalog \"grpc\" {\nsource = \"" + Source + "\"\nadvertise = \"" + Mirror + "\"\n}"
)

// Rig is one test's registry and instances. A test may change its fields before it starts a daemon.
type Rig struct {
	testing.TB
	Kind Kind
	// Consul and Etcd are nil unless the kind has them.
	Consul *consulbed.Agent
	Etcd   *etcdbed.Cluster
	// Token is the daemons' own, and is kept in TokenFile. It is nil unless Consul has ACLs.
	Token     *api.ACLToken
	TokenFile string
	// DataDir is empty unless the kind is Endpoints.
	DataDir string

	// Addresses are how daemons reach the registry, and Settings the rest of its block.
	Addresses []string
	Settings  string
	// Services is the rest of the config.
	Services string

	// Servers are those that Add has started, by id.
	Servers map[string]*limited.Server
	// Daemon is the one that Start started last.
	Daemon *capsyncbed.Daemon

	registered map[string]consulbed.Service
}

// New starts a registry of one server, without ACLs.
func New(t testing.TB, kind Kind) *Rig {
	t.Helper()
	switch kind {
	case Etcd:
		return OnEtcd(t, etcdbed.Start(t, etcdbed.Options{}))
	case Endpoints:
		r := newRig(t, kind)
		r.DataDir = t.TempDir()
		return r
	}
	return OnConsul(t, kind, consulbed.Start(t, consulbed.Options{}))
}

// OnConsul uses a running agent. If that has ACLs, the daemons get the policy that is shipped for their mode.
func OnConsul(t testing.TB, kind Kind, agent *consulbed.Agent) *Rig {
	t.Helper()
	r := newRig(t, kind, agent.Addr)
	if r.Consul = agent; agent.Token != "" {
		r.Must(agent.OpenDNS())
		r.TokenFile = filepath.Join(t.TempDir(), "token")
		r.IssueToken()
	}
	return r
}

// OnEtcd uses a running cluster.
func OnEtcd(t testing.TB, cluster *etcdbed.Cluster) *Rig {
	r := newRig(t, Etcd, cluster.Endpoints()...)
	r.Etcd, r.Settings = cluster, GRPCCatalog
	return r
}

func newRig(t testing.TB, kind Kind, addresses ...string) *Rig {
	return &Rig{TB: t, Kind: kind, Addresses: addresses, Servers: map[string]*limited.Server{}, registered: map[string]consulbed.Service{}}
}

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.Helper()
	testbed.Check(r, err)
}

// IssueToken puts a new token in the token file, with more rules than the shipped ones if they are given.
func (r *Rig) IssueToken(moreRules ...string) {
	r.Helper()
	var err error
	r.Token, err = r.Consul.NewToken(append(moreRules, consulbed.Policy(r, string(r.Kind)))...)
	r.Must(err)
	testbed.WriteFile(r, r.TokenFile, r.Token.SecretID+"\n", 0o600)
}

// Block is the part of the config that says where the instances are.
func (r *Rig) Block() string {
	switch {
	case r.Kind == Endpoints:
		return fmt.Sprintf("data_dir = %q\n", r.DataDir)
	case r.Kind == Etcd:
		return fmt.Sprintf("etcd {\nendpoints = [\"%s\"]\n%s\n}\n", strings.Join(r.Addresses, `", "`), r.Settings)
	case r.TokenFile != "":
		return ConsulBlock(r.Addresses[0], fmt.Sprintf("mode = %q\ntoken_file = %q", r.Kind, r.TokenFile), r.Settings)
	}
	return ConsulBlock(r.Addresses[0], fmt.Sprintf("mode = %q", r.Kind), r.Settings)
}

// Config is the whole config, but for the listen address.
func (r *Rig) Config() string { return r.Block() + r.Services }

// Start starts a daemon, and waits until it is ready.
func (r *Rig) Start(args ...string) *capsyncbed.Daemon {
	r.Helper()
	r.Daemon = capsyncbed.StartReady(r, r.Config(), args...)
	return r.Daemon
}

// Guard is Start with these service blocks.
func (r *Rig) Guard(services string, args ...string) *capsyncbed.Daemon {
	r.Helper()
	r.Services = services
	return r.Start(args...)
}

// Await waits until the daemon's record of an instance is as a test wants it, and gives that record.
func (r *Rig) Await(id, what string, ok func(client.Instance) bool) client.Instance {
	r.Helper()
	return r.Daemon.Await(r, id, what, ok)
}
