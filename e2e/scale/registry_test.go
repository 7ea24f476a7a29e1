package scale

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// registry is Consul's catalog or etcd, with counts of what capsync has published there.
type registry struct{ *rig.Rig }

var registries = []struct {
	name  string
	start func(testing.TB) registry
}{{"consul", startConsul}, {"etcd", startEtcd}}

func startConsul(t testing.TB) registry {
	// Coordinates are the one thing that an idle Consul writes by itself.
	return registry{rig.OnConsul(t, rig.Catalog, consulbed.Start(t, consulbed.Options{Config: "disable_coordinates = true"}))}
}

func startEtcd(t testing.TB) registry { return registry{rig.New(t, rig.Etcd)} }

// startEtcdWithAuth gives capsync the user that packaging/etcd/role.sh makes.
func startEtcdWithAuth(t testing.TB) registry {
	r := startEtcd(t)
	r.Etcd.AddCapsyncUser(t, "secret", rig.Source, rig.Mirror)
	r.Etcd.EnableAuth(t)
	r.Settings += "\nusername = \"capsync\"\npassword = \"secret\""
	return r
}

func (r registry) register(instances ...*instance) {
	var services []consulbed.Service
	for _, in := range instances {
		services = append(services, consulbed.Service{Name: in.service, ID: in.id, Node: in.node, Addr: in.addr, Meta: in.meta()})
	}
	r.Register(services...)
}

func (r registry) checks(state string) int {
	checks, _, err := r.Consul.Client.Health().State(state, &api.QueryOptions{Filter: `CheckID != "serfHealth"`})
	r.Must(err)
	return len(checks)
}

func (r registry) keys(prefix string) int {
	return int(r.Etcd.Do(r, clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())).Get().Count)
}

func (r registry) records() int {
	if r.Kind == rig.Etcd {
		return r.keys("/capsync/verdicts/")
	}
	return r.checks(api.HealthAny)
}

func (r registry) withheld() int {
	if r.Kind == rig.Etcd {
		return r.keys(rig.Source) - r.keys(rig.Mirror)
	}
	return r.checks(api.HealthCritical)
}

func (r registry) withheldOf(service string) int {
	if r.Kind == rig.Etcd {
		return r.keys(rig.Source+service+"/") - r.keys(rig.Mirror+service+"/")
	}
	checks, _, err := r.Consul.Client.Health().Checks(service, &api.QueryOptions{Filter: `Status == "critical"`})
	r.Must(err)
	return len(checks)
}

// writes rises with every write that the registry replicates.
func (r registry) writes() int {
	if r.Kind == rig.Etcd {
		return int(r.Etcd.Revision(r))
	}
	stats := testbed.Must(r.Consul.Client.Agent().Self())["Stats"]["raft"].(map[string]any)
	return testbed.Must(strconv.Atoi(stats["last_log_index"].(string)))
}

// is gives a check that a count has reached what is wanted.
func is(count func() int, want int) func() error {
	return func() error {
		if got := count(); got != want {
			return fmt.Errorf("it is %d, want %d", got, want)
		}
		return nil
	}
}

func serviceBlock(probe string) string {
	return "service \"*\" {\n probe \"headers\" {\n" + probe + "\n }\n}\n"
}
