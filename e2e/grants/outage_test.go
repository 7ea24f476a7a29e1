package grants

import (
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const outageLimit = 100

var (
	rated = []string{"llm", "registered"}
	paid  = client.RouteRequest{Service: "paid", Task: guard.Task{Need: guard.Amounts{"usd": 10}}}
)

// beforeOutage gives a config with a rate on an endpoint, a rate on a registered instance and a budget, and the way to its registry.
func beforeOutage(t *testing.T) (config string, registry *testbed.Relay) {
	t.Helper()
	r := rig.New(t, rig.Etcd)
	r.Register(consulbed.Service{Name: "registered", ID: "r", Addr: "127.0.0.1:9"})
	registry = testbed.StartRelay(t, r.Addresses[0])
	r.Addresses = []string{registry.Addr}
	rate := quota("requests", outageLimit, "30m")
	return r.Block() + llm(endpoint("a"), rate) + rig.Service("registered", rig.NoProbe, rate) + rig.Service("paid", endpoint("p"), budget(100)), registry
}

// wantAloneInOutage checks that each of some peers grants its share of every rate and no budget, until the registry is back.
func wantAloneInOutage(registry *testbed.Relay, peers ...*caller) {
	for _, c := range peers {
		c.await("it knows its peers", func() bool { return len(testbed.Must(c.Daemon.Status()).Peers.Members) == len(peers) })
		for _, service := range rated {
			c.route(client.RouteRequest{Service: service, Task: guard.Task{Need: oneRequest}, Reserve: "0s", Wait: "45s"})
		}
	}
	// What it was asked for, it reads in the background.
	<-time.After(time.Second)
	registry.SetCut(true)
	for _, c := range peers {
		c.awaitLog("WARN", "grants from its own share")
	}
	for _, c := range peers {
		if answer := c.route(paid); len(answer.Grants) > 0 || answer.Directive.Action != guard.ActionDefer {
			c.Errorf("a budget got %s", answer.Raw)
		}
		for _, service := range rated {
			if granted, share := c.spendUnverified(service), outageLimit/len(peers); granted < share*8/10 || granted > share {
				c.Errorf("one of %d peers granted %d of %s's %d, want its share less the reserve", len(peers), granted, service, outageLimit)
			}
		}
	}
	registry.SetCut(false)
	patient := paid
	patient.Wait = "45s"
	for _, c := range peers {
		if answer := c.route(patient); len(answer.Grants) != 1 {
			c.Errorf("after the outage a budget got %s", answer.Raw)
		}
	}
}

// spendUnverified makes calls until it gets no grant.
func (c *caller) spendUnverified(service string) (granted int) {
	c.Helper()
	for ; granted <= outageLimit; granted++ {
		answer := c.route(client.RouteRequest{Service: service, Task: guard.Task{Need: oneRequest}})
		if len(answer.Grants) == 0 {
			break
		} else if !answer.Grants[0].Unverified {
			c.Fatalf("a grant from a share is not marked unverified: %s", answer.Raw)
		}
		c.done(answer, served)
	}
	return granted
}

func TestInARegistryOutagePeersGrantRatesFromEqualSharesAndBudgetsPause(t *testing.T) {
	t.Parallel()
	config, registry := beforeOutage(t)
	granter, other := startPeers(t, config, 0)
	wantAloneInOutage(registry, granter, other)
}

func TestInARegistryOutageEvenAnOnlyPeerGrantsNoBudget(t *testing.T) {
	t.Parallel()
	config, registry := beforeOutage(t)
	c := start(t, config)
	c.stop()
	c.join(config)
	wantAloneInOutage(registry, c)
}
