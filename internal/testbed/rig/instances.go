package rig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// Instance is a registered server.
type Instance struct {
	*limited.Server
	consulbed.Service
}

// Addr is its host:port.
func (in Instance) Addr() string { return in.Server.Addr() }

// Add starts a server, and registers it.
func (r *Rig) Add(service, id string, cfg limited.Config) Instance {
	r.Helper()
	return r.AddAs(consulbed.Service{Name: service, ID: id}, cfg)
}

// AddAs is Add for a registration that says more, such as its tags.
func (r *Rig) AddAs(s consulbed.Service, cfg limited.Config) Instance {
	r.Helper()
	server := limited.Start(r, cfg)
	r.Servers[s.ID], s.Addr = server, server.Addr()
	r.Register(s)
	return Instance{server, s}
}

// Register registers instances as their owner would. In etcd they have an address and metadata, in gRPC's format.
func (r *Rig) Register(services ...consulbed.Service) {
	r.Helper()
	for _, s := range services {
		r.registered[s.ID] = s
	}
	switch r.Kind {
	case Agent:
		r.Must(r.Consul.Register(services...))
	case Catalog:
		r.Must(r.Consul.RegisterExternal(services...))
	case Etcd:
		for batch := range slices.Chunk(services, 100) {
			var puts []clientv3.Op
			for _, s := range batch {
				puts = append(puts, clientv3.OpPut(sourceKey(s), fmt.Sprintf(`{"Op":0,"Addr":%q,"Metadata":%s}`, s.Addr, testbed.Must(json.Marshal(s.Meta)))))
			}
			r.Etcd.Do(r, clientv3.OpTxn(nil, puts, nil))
		}
	}
}

func sourceKey(s consulbed.Service) string { return Source + s.Name + "/" + s.ID }

func (r *Rig) node(id string) string { return cmp.Or(r.registered[id].Node, "external") }

// Deregister removes what was last registered with an id.
func (r *Rig) Deregister(id string) {
	r.Helper()
	switch r.Kind {
	case Agent:
		r.Must(r.Consul.Client.Agent().ServiceDeregister(id))
	case Catalog:
		r.Must(r.Consul.DeregisterExternal(r.node(id), id))
	case Etcd:
		r.Etcd.Delete(r, sourceKey(r.registered[id]))
	}
}

// SetLive passes or fails an instance's own check in Consul.
func (r *Rig) SetLive(id string, live bool) {
	r.Helper()
	if r.Kind == Catalog {
		r.Must(r.Consul.SetExternalLive(r.node(id), id, live))
	} else {
		r.Must(r.Consul.SetLive(id, live))
	}
}

// Serves is a check that Consul's DNS, or the mirror in etcd, has exactly these instances of a service.
func (r *Rig) Serves(service string, ids ...string) func() error {
	if r.Kind == Etcd {
		return r.Etcd.Holds(r, Mirror+service+"/", ids...)
	}
	var addrs []string
	for _, id := range ids {
		addrs = append(addrs, r.registered[id].Addr)
	}
	return r.Consul.Serves(service, addrs...)
}

// AwaitServing waits until Serves passes.
func (r *Rig) AwaitServing(service string, ids ...string) {
	r.Helper()
	testbed.Eventually(r, fmt.Sprint("clients get ", ids), r.Serves(service, ids...))
}

// NoChecks is a check that Consul has none of capsync's checks for a service.
func (r *Rig) NoChecks(service string) func() error {
	return func() error {
		checks, err := r.Consul.Checks(service)
		if err == nil && len(checks) > 0 {
			err = fmt.Errorf("%s has %d of capsync's checks", service, len(checks))
		}
		return err
	}
}

// Pair is a service of two instances, of which one is short.
type Pair struct{ Fine, Short Instance }

// AddPair adds <service>-1 with room, and <service>-2 at 2% headroom.
func (r *Rig) AddPair(service string) Pair {
	r.Helper()
	p := Pair{r.Add(service, service+"-1", limited.Config{}), r.Add(service, service+"-2", limited.Config{})}
	p.Short.SetHeadroom(2)
	return p
}

// Swap makes the other instance the short one.
func (p *Pair) Swap() {
	p.Short, p.Fine = p.Fine, p.Short
	p.Fine.Refill()
	p.Short.SetHeadroom(2)
}

// Guarded is a check that clients get only the instance with room.
func (r *Rig) Guarded(p Pair) func() error { return r.Serves(p.Fine.Name, p.Fine.ID) }

// Unguarded is a check that clients get both.
func (r *Rig) Unguarded(p Pair) func() error { return r.Serves(p.Fine.Name, p.Fine.ID, p.Short.ID) }
