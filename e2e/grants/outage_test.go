package grants

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// behindRelay gives the block of a registry that the test can cut off.
func behindRelay(t *testing.T) (string, *testbed.Relay) {
	t.Helper()
	r := rig.New(t, rig.Etcd)
	relay := testbed.StartRelay(t, r.Addresses[0])
	r.Addresses = []string{relay.Addr}
	return r.Block(), relay
}

func TestInARegistryOutagePeersGrantRatesFromEqualSharesAndBudgetsPause(t *testing.T) {
	t.Parallel()
	const limit = 100
	registry, relay := behindRelay(t)
	granter, other := startPeers(t, registry+llm(endpoint("a"), quota("requests", limit, "10m"))+rig.Service("paid", endpoint("p"), budget(100)), 0)
	both := []*caller{granter, other}
	for _, c := range both {
		c.await("it knows its peer", func() bool { return len(testbed.Must(c.Daemon.Status()).Peers.Members) == 2 })
	}
	paid := client.RouteRequest{Service: "paid", Task: guard.Task{Need: guard.Amounts{"usd": 10}}}

	relay.SetCut(true)
	for _, c := range both {
		c.Must(testbed.Await(20*time.Second, func() error {
			answer, err := c.api.Route(t.Context(), client.RouteRequest{Service: "llm", Task: guard.Task{Need: oneRequest}, Reserve: "0s"})
			if err == nil && (len(answer.Grants) == 0 || !answer.Grants[0].Unverified) {
				err = fmt.Errorf("want an unverified grant, got %s", answer.Raw)
			}
			return err
		}))
	}
	for _, c := range both {
		granted := 0
		for ; granted <= limit; granted++ {
			answer := c.route(request(oneRequest))
			if len(answer.Grants) == 0 {
				break
			} else if !answer.Grants[0].Unverified {
				t.Fatalf("a grant from a share is not marked unverified: %s", answer.Raw)
			}
			c.done(answer, served)
		}
		if granted < 40 || granted > limit/2 {
			t.Errorf("one of two peers granted %d of %d, want half less the reserve", granted, limit)
		}
		if answer := c.route(paid); len(answer.Grants) > 0 || answer.Directive.Action != guard.ActionDefer {
			t.Errorf("a budget got %s", answer.Raw)
		}
	}

	relay.SetCut(false)
	paid.Wait = "45s"
	if answer := other.route(paid); len(answer.Grants) != 1 {
		t.Errorf("after the outage a budget got %s", answer.Raw)
	}
}
