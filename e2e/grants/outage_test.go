package grants

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func TestInARegistryOutagePeersGrantRatesFromEqualSharesAndBudgetsPause(t *testing.T) {
	t.Parallel()
	const limit = 100
	relay := testbed.StartRelay(t, etcdbed.Start(t, etcdbed.Options{}).Endpoints()[0])
	granter, other := startPeers(t, inEtcd(relay.Addr)+llm(endpoint("a"), quota("requests", limit, "10m"))+service("paid", endpoint("p"), budget(100)), 0)
	both := []*caller{granter, other}
	for _, c := range both {
		c.await("it knows its peer", func() bool { return len(testbed.Must(c.daemon.Status()).Peers.Members) == 2 })
	}
	paid := client.RouteRequest{Service: "paid", Task: guard.Task{Need: guard.Amounts{"usd": 10}}}

	relay.SetCut(true)
	for _, c := range both {
		c.must(testbed.Await(20*time.Second, func() error {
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
