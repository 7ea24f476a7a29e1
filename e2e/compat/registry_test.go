package compat

import (
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// entry is one thing that capsync stored: a key, or a Consul check with its id as the key and its output as the value.
type entry struct {
	Key, Value                      string
	Instance, Name, Status, Verdict string `json:",omitempty"`
}

// registry is a real server, and the ways to fill and read it without capsync.
type registry struct {
	*rig.Rig
	adapter adapters.Registry
	put     func(entry)
	dump    func() []entry
}

var registries = map[string]func(*testing.T) registry{
	"consul-agent":   func(t *testing.T) registry { return startConsul(t, rig.Agent) },
	"consul-catalog": func(t *testing.T) registry { return startConsul(t, rig.Catalog) },
	"etcd":           startEtcd,
}

func startConsul(t *testing.T, kind rig.Kind) registry {
	r := rig.New(t, kind)
	agent := r.Consul
	return registry{
		Rig:     r,
		adapter: testbed.Must(consul.New(consul.Config{Address: agent.Addr, Mode: consul.Mode(kind)}, hclog.NewNullLogger())),
		put: func(e entry) {
			switch {
			case e.Instance == "":
				testbed.Must(agent.Client.KV().Put(&consulapi.KVPair{Key: e.Key, Value: []byte(e.Value)}, nil))
			case kind == rig.Catalog:
				must(agent.PutCheck(consulbed.Check{Node: "external", CheckID: e.Key, Name: e.Name, ServiceID: e.Instance, Status: e.Status, Output: e.Value}))
			default:
				// An agent syncs a change of status at once, and one of output alone much later.
				other := map[bool]string{true: consulapi.HealthCritical, false: consulapi.HealthPassing}[e.Status == consulapi.HealthPassing]
				must(agent.Client.Agent().CheckRegister(&consulapi.AgentCheckRegistration{
					ID: e.Key, Name: e.Name, ServiceID: e.Instance, Notes: e.Verdict, AgentServiceCheck: consulapi.AgentServiceCheck{TTL: "1h", Status: other},
				}))
				must(agent.Client.Agent().UpdateTTL(e.Key, e.Value, e.Status))
			}
		},
		dump: func() (all []entry) {
			for _, c := range testbed.Must(agent.Checks("api")) {
				all = append(all, entry{Key: c.CheckID, Value: c.Output, Instance: c.ServiceID, Name: c.Name, Status: c.Status, Verdict: c.Notes})
			}
			pairs, _, err := agent.Client.KV().List("", nil)
			must(err)
			for _, pair := range pairs {
				all = append(all, entry{Key: pair.Key, Value: string(pair.Value)})
			}
			return all
		},
	}
}

func startEtcd(t *testing.T) registry {
	r := rig.New(t, rig.Etcd)
	cluster := r.Etcd
	return registry{
		Rig: r,
		adapter: testbed.Must(etcd.New(etcd.Config{Endpoints: cluster.Endpoints()},
			etcd.Catalog{Format: etcd.GRPC, Source: rig.Source, Advertise: rig.Mirror}, hclog.NewNullLogger())),
		put: func(e entry) { cluster.Put(t, e.Key, e.Value) },
		dump: func() (all []entry) {
			for _, kv := range cluster.List(t, "/").Kvs {
				if key := string(kv.Key); !strings.HasPrefix(key, rig.Source) {
					all = append(all, entry{Key: key, Value: string(kv.Value)})
				}
			}
			return all
		},
	}
}
