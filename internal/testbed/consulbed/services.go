package consulbed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
)

// Service is one instance to register.
type Service struct {
	Name, ID string
	// Addr is host:port. The host may be empty, for the node's address.
	Addr string
	Tags []string
	Meta map[string]string
	// Weight is its Weights.Passing. Like its Weights.Warning, that is 1 by default.
	Weight int
	// Node is the agentless node of an external service: "external" by default.
	Node string
}

// Heartbeat is the service that a daemon in agent mode registers for itself.
const Heartbeat = "capsync-heartbeat"

// OwnCheck is the id of the liveness check that an instance is registered with.
func OwnCheck(id string) string { return fmt.Sprintf("alive:%x", id) }

func (s Service) entry() api.AgentService {
	host, portText, err := net.SplitHostPort(s.Addr)
	if err != nil {
		host = s.Addr
	}
	port, _ := strconv.Atoi(portText)
	return api.AgentService{
		Service: s.Name, ID: cmp.Or(s.ID, s.Name), Address: host, Port: port, Tags: s.Tags, Meta: s.Meta,
		Weights: api.AgentWeights{Passing: cmp.Or(s.Weight, 1), Warning: 1},
	}
}

// Registration is the service as its owner sends it to an agent, with a passing check.
func (s Service) Registration() *api.AgentServiceRegistration {
	e := s.entry()
	return &api.AgentServiceRegistration{
		Name: e.Service, ID: e.ID, Address: e.Address, Port: e.Port, Tags: e.Tags, Meta: e.Meta, Weights: &e.Weights,
		Check: &api.AgentServiceCheck{CheckID: OwnCheck(e.ID), TTL: "24h", Status: api.HealthPassing},
	}
}

// Register adds services to the agent, each with a passing check of its own.
func (a *Agent) Register(services ...Service) error {
	for _, s := range services {
		if err := a.Client.Agent().ServiceRegister(s.Registration()); err != nil {
			return err
		}
		// Only a status that was set by an update outlives a restart.
		if a.opts.Persistent {
			if err := a.SetLive(cmp.Or(s.ID, s.Name), true); err != nil {
				return err
			}
		}
	}
	return nil
}

// SetLive passes or fails the own check of one of the agent's services.
func (a *Agent) SetLive(id string, live bool) error {
	return a.Client.Agent().UpdateTTL(OwnCheck(id), "", liveStatus(live))
}

func liveStatus(live bool) string {
	if live {
		return api.HealthPassing
	}
	return api.HealthCritical
}

// RegisterExternal adds services, without checks, to agentless nodes. It is
// quick for thousands.
func (a *Agent) RegisterExternal(services ...Service) error {
	var ops api.TxnOps
	nodes := map[string]bool{}
	for _, s := range services {
		node := cmp.Or(s.Node, "external")
		if !nodes[node] {
			nodes[node] = true
			_, err := a.Client.Catalog().Register(&api.CatalogRegistration{
				Node: node, Address: "127.0.0.1", NodeMeta: map[string]string{"external-node": "true"},
			}, nil)
			if err != nil {
				return err
			}
		}
		ops = append(ops, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: s.entry()}})
	}
	return a.Transact(ops...)
}

// SetExternalLive passes or fails an external service's own check, as consul-esm would.
func (a *Agent) SetExternalLive(node, id string, live bool) error {
	return a.PutCheck(Check{Node: node, CheckID: OwnCheck(id), Name: "alive", ServiceID: id, Status: liveStatus(live)})
}

// Check is a check in the catalog. The client library's own type has fields that old agents refuse.
type Check struct {
	Node, CheckID, Name, ServiceID, Status, Output string
	// Type is "ttl" for one that is to pass for an agent-mode daemon's.
	Type string `json:",omitempty"`
}

// PutCheck writes a check straight into the catalog.
func (a *Agent) PutCheck(c Check) error {
	_, err := a.Client.Raw().Write("/v1/catalog/register", struct {
		Node           string
		SkipNodeUpdate bool
		Check          Check
	}{c.Node, true, c}, nil, nil)
	return err
}

// Transact applies operations, in as many transactions as they take.
func (a *Agent) Transact(ops ...*api.TxnOp) error {
	for batch := range slices.Chunk(ops, 64) {
		ok, resp, _, err := a.Client.Txn().Txn(batch, nil)
		if err != nil {
			return err
		}
		if !ok {
			return errors.New(resp.Errors[0].What)
		}
	}
	return nil
}

// Checks gives capsync's checks of a service as the catalog holds them, by node/id.
func (a *Agent) Checks(service string) (map[string]*api.HealthCheck, error) {
	all, _, err := a.Client.Health().Checks(service, nil)
	checks := map[string]*api.HealthCheck{}
	for _, c := range all {
		if isCapsyncs(c) {
			checks[c.Node+"/"+c.ServiceID] = c
		}
	}
	return checks, err
}

// Passes is a check for testbed.Eventually: nil when a client that asks for passing instances gets exactly these addresses.
func (a *Agent) Passes(service string, addrs ...string) func() error {
	return func() error {
		entries, _, err := a.Client.Health().Service(service, "", true, nil)
		var got []string
		for _, e := range entries {
			got = append(got, net.JoinHostPort(e.Service.Address, strconv.Itoa(e.Service.Port)))
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, slices.Sorted(slices.Values(addrs))) {
			err = fmt.Errorf("%v pass for %s, want %v", got, service, addrs)
		}
		return err
	}
}

// CatalogIndex rises with each write of a node, a service or a check.
func (a *Agent) CatalogIndex() (uint64, error) {
	none := &api.QueryOptions{Filter: `Node == "-"`}
	_, checks, err1 := a.Client.Health().State(api.HealthCritical, none)
	_, services, err2 := a.Client.Catalog().Services(nil)
	_, nodes, err3 := a.Client.Catalog().Nodes(none)
	if err := errors.Join(err1, err2, err3); err != nil {
		return 0, err
	}
	return max(checks.LastIndex, services.LastIndex, nodes.LastIndex), nil
}

// DeregisterExternal removes a service from an agentless node.
func (a *Agent) DeregisterExternal(node, id string) error {
	_, err := a.Client.Catalog().Deregister(&api.CatalogDeregistration{Node: node, ServiceID: id}, nil)
	return err
}

// Registrations describes every service and its checks, but for Consul's own and capsync's.
// It leaves out indexes, which an agent can move by syncing again.
func (a *Agent) Registrations() (string, error) {
	services, _, err := a.Client.Catalog().Services(nil)
	if err != nil {
		return "", err
	}
	delete(services, "consul")
	delete(services, Heartbeat)
	var all []string
	for _, name := range slices.Sorted(maps.Keys(services)) {
		entries, _, err := a.Client.Health().Service(name, "", false, nil)
		if err != nil {
			return "", err
		}
		for _, e := range entries {
			e.Service.CreateIndex, e.Service.ModifyIndex = 0, 0
			all = append(all, fmt.Sprint(e.Node.Node, e.Node.Address, e.Node.Meta, string(testbed.Must(json.Marshal(e.Service)))))
			for _, c := range slices.DeleteFunc(e.Checks, isCapsyncs) {
				all = append(all, fmt.Sprintf("  %q", []string{c.CheckID, c.Name, c.Notes, c.Status}))
			}
		}
	}
	return strings.Join(all, "\n"), nil
}

func isCapsyncs(c *api.HealthCheck) bool { return strings.HasPrefix(c.CheckID, "capsync:") }
