package compat

import (
	"fmt"
	"strings"
	"testing"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

// entry is one thing that capsync stored: a key, or a Consul check with its id as the key and its output as the value.
type entry struct {
	Key, Value                      string
	Instance, Name, Status, Verdict string `json:",omitempty"`
}

// registry is a real server, and the ways to fill and read it without capsync.
type registry struct {
	config, dnsAddr string
	adapter         adapters.Registry
	register        func(id, address string)
	put             func(entry)
	dump            func() []entry
}

var registries = map[string]func(*testing.T) registry{
	"consul-agent":   func(t *testing.T) registry { return startConsul(t, consul.ModeAgent) },
	"consul-catalog": func(t *testing.T) registry { return startConsul(t, consul.ModeCatalog) },
	"etcd":           startEtcd,
}

func startConsul(t *testing.T, mode consul.Mode) registry {
	agent := consulbed.Start(t, consulbed.Options{})
	register, name := agent.Register, "agent"
	if mode == consul.ModeCatalog {
		register, name = agent.RegisterExternal, "catalog"
	}
	return registry{
		config:   fmt.Sprintf("consul {\naddress = %q\nmode = %q\n}\n", agent.Addr, name),
		dnsAddr:  agent.DNSAddr,
		adapter:  testbed.Must(consul.New(consul.Config{Address: agent.Addr, Mode: mode}, hclog.NewNullLogger())),
		register: func(id, address string) { must(register(consulbed.Service{Name: "api", ID: id, Addr: address})) },
		put: func(e entry) {
			switch {
			case e.Instance == "":
				testbed.Must(agent.Client.KV().Put(&consulapi.KVPair{Key: e.Key, Value: []byte(e.Value)}, nil))
			case mode == consul.ModeCatalog:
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
	const source, advertise = "/services/", "/available/"
	cluster := etcdbed.Start(t, etcdbed.Options{})
	return registry{
		config: fmt.Sprintf("etcd {\nendpoints = %q\ncatalog \"grpc\" {\nsource = %q\nadvertise = %q\n}\n}\n", cluster.Endpoints(), source, advertise),
		adapter: testbed.Must(etcd.New(etcd.Config{Endpoints: cluster.Endpoints()},
			etcd.Catalog{Format: etcd.GRPC, Source: source, Advertise: advertise}, hclog.NewNullLogger())),
		register: func(id, address string) { cluster.Put(t, source+"api/"+id, fmt.Sprintf(`{"Op":0,"Addr":%q}`, address)) },
		put:      func(e entry) { cluster.Put(t, e.Key, e.Value) },
		dump: func() (all []entry) {
			for _, kv := range cluster.List(t, "/").Kvs {
				if key := string(kv.Key); !strings.HasPrefix(key, source) {
					all = append(all, entry{Key: key, Value: string(kv.Value)})
				}
			}
			return all
		},
	}
}
