package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

const (
	healthPath = "/v1/health/service/"
	metaPrefix = "capsync-"
	// serfCheck is the check that Consul gives every node that runs an agent.
	serfCheck = "serfHealth"
	// ttlType is the type of the checks that agent mode registers. Those of catalog mode have none.
	ttlType = "ttl"
)

// storedCheck is what capsync reads of a check in the catalog.
type storedCheck struct {
	content
	Node, CheckID, ServiceID, ServiceName, Type string
}

func (c storedCheck) isCapsyncs() bool { return strings.HasPrefix(c.CheckID, checkPrefix) }

// healthEntry is what capsync reads of one instance in a health query.
type healthEntry struct {
	Node struct {
		Node, Address, Datacenter string
		Meta                      struct {
			External string `json:"external-node"`
		}
	}
	Service struct {
		ID, Service, Address string
		Kind                 api.ServiceKind
		Port                 int
		Ports                api.ServicePorts
		Tags                 []string
		Meta                 map[string]string
		Weights              api.AgentWeights
		TaggedAddresses      map[string]api.ServiceAddress
	}
	Checks []storedCheck
}

// sighting is one instance as one read showed it.
type sighting struct {
	adapters.Instance
	// ownable is false for a sidecar, which inherits its service's tags but has no quota.
	ownable bool
	// external is true on a node marked as agentless, and agentRun on one that has an agent.
	external, agentRun bool
	// checks are the ids of capsync's checks on it. Only one of them should exist.
	checks []string
	// sum stands for the content of that one, and is 0 without it.
	sum uint64
}

func (s sighting) agentless() bool { return s.external && !s.agentRun }

// recordCache gives the record that an earlier read parsed from the same content, or nil.
type recordCache func(key guard.Key, sum uint64) *guard.Record

func uncached(guard.Key, uint64) *guard.Record { return nil }

// readPool reads all instances of a service, at one index.
func (c *client) readPool(ctx context.Context, service string, params url.Values, cached recordCache) ([]sighting, uint64, error) {
	var all []sighting
	index, err := c.do(ctx, request{method: http.MethodGet, path: healthPath + service, params: params, read: eachOf(func(e *healthEntry) {
		all = append(all, e.sighting(service, cached))
	})})
	// Consul registers names that it then refuses, or redirects, in a URL.
	if refusal, ok := errors.AsType[api.StatusError](err); ok && (refusal.Code <= http.StatusBadRequest || refusal.Code == http.StatusRequestHeaderFieldsTooLarge) {
		return nil, 0, fmt.Errorf("read service %.100q at %s: Consul answers %d: %w", service, c.endpoint, refusal.Code, errBadName)
	}
	return all, index, c.explain(fmt.Sprintf("read service %q", service), mayRead("service", service), err)
}

func (e *healthEntry) sighting(service string, cached recordCache) sighting {
	// From Consul 1.22, a service may have a list of named ports in place of one.
	e.Service.Port = api.AgentService{Port: e.Service.Port, Ports: e.Service.Ports}.DefaultPort()
	ownable := e.Service.Kind != api.ServiceKindConnectProxy
	s := sighting{ownable: ownable, external: e.Node.Meta.External == "true", Instance: adapters.Instance{
		Key:     guard.Key{Node: e.Node.Node, ID: e.Service.ID},
		Service: e.Service.Service,
		Host:    strings.Trim(cmp.Or(e.Service.Address, e.Node.Address), "[]"),
		Port:    e.Service.Port,
		TLS:     e.saysTLS(),
		Weight:  float64(e.Service.Weights.Passing),
		Live:    true,
	}}
	maps.DeleteFunc(e.Service.Meta, func(key, _ string) bool { return !strings.HasPrefix(key, metaPrefix) })
	if len(e.Service.Tags) > 0 {
		s.Tags = e.Service.Tags
	}
	if len(e.Service.Meta) > 0 {
		s.Meta = e.Service.Meta
	}
	for _, check := range e.Checks {
		s.agentRun = s.agentRun || check.CheckID == serfCheck || check.isCapsyncs() && check.Type == ttlType
		if !check.isCapsyncs() {
			s.Live = s.Live && check.Status != api.HealthCritical
			if check.Status == api.HealthWarning {
				s.Weight = float64(e.Service.Weights.Warning)
			}
			continue
		}
		if check.ServiceID == "" {
			continue
		}
		if s.checks = append(s.checks, check.CheckID); check.CheckID == checkID(s.ID) {
			s.sum = check.sum()
			if s.Record = cached(s.Key, s.sum); s.Record == nil {
				s.Record = check.record(service, s.Key)
			}
		}
	}
	return s
}

// poolIndex asks for a service's index alone: the filter matches no instance,
// so the answer is small however large the pool.
func (c *client) poolIndex(service string, q *api.QueryOptions) (*api.QueryMeta, error) {
	q.Filter = `Node.Node == ""`
	return c.Raw().Query(healthPath+service, new([]struct{}), q)
}
