package page_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
)

// serve opens the page, at a query or fragment, on a daemon that has this status. The test runs beside others.
func serve(t *testing.T, status client.Status, at string) (*apitest.Server, tab) {
	t.Helper()
	t.Parallel()
	s := apitest.Start(t, api.Config{}, nil)
	s.SetStatus(status)
	return s, open(t, s.URL+"/"+at)
}

// routed is an instance with plenty of headroom, routed for another reason.
func routed(service, id string, routing guard.Routing, reason guard.Reason) client.Instance {
	in := apitest.Instance(service, id, 98)
	in.Routing, in.Reason = routing, reason
	return in
}

func idleStandby(service, id string) client.Instance {
	return routed(service, id, guard.Withhold, guard.ReasonStandbyIdle)
}

// calm is 30 healthy services of 5.
func calm() client.Status {
	s := client.Status{Registries: []client.Registry{{Name: "consul", Ready: true}}}
	for i := range 150 {
		s.Instances = append(s.Instances, apitest.Instance(fmt.Sprintf("svc-%02d", i/5), fmt.Sprintf("id-%03d", i), float64(60+i%37)))
	}
	return s
}

// incident is calm, and a service of 20 whose name sorts last. Its last 12 are withheld, for this reason.
func incident(reason guard.Reason) client.Status {
	s := calm()
	for i := range 20 {
		in := apitest.Instance("zeta", fmt.Sprintf("zeta-%02d", i), 70)
		if i >= 8 && reason == guard.ReasonLowHeadroom {
			in = apitest.Instance("zeta", in.ResourceID, 2)
		} else if i >= 8 {
			in.Routing, in.Reason = guard.Withhold, reason
		}
		s.Instances = append(s.Instances, in)
	}
	return s
}

// wordy has every state and card, with the longest words that the page has.
func wordy() client.Status {
	s, now := apitest.Busy(), time.Now()
	s.Instances[0].Weight, s.Instances[0].ThresholdCapped = 33.3, true
	s.Instances[1].Published = guard.Advertise
	s.Instances[2].Detail = "the answer has no rate-limit header with a remainder"
	lastResort := apitest.Instance("payments", "payments-eu-west-1a", 4)
	lastResort.Routing, lastResort.Reason, lastResort.Weight, lastResort.FullWeight = guard.Warn, guard.ReasonLastResort, 0.25, 16.7
	s.Instances = append(s.Instances, idleStandby("llm", "llm-spare"), lastResort, apitest.Instance("users", "users-1", 91), apitest.Instance("web", "web-1", 64))
	for i := range s.Instances {
		s.Instances[i].Since = now.Add(-time.Duration(i*i) * 10 * time.Hour)
	}
	s.Changes[0].Why = "2.0% headroom, needs 10.0%; 40 of 2,000 requests left, reset in 12s; by report"
	s.Peers = &client.Peers{Self: "10.0.0.1:9585", Granter: "10.0.0.2:9585", Members: []string{"10.0.0.1:9585", "10.0.0.2:9585"}}
	return s
}
