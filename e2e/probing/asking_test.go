package probing

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// Each request for room brings a probe forward, and the traffic comes in bursts that such a probe can fall right behind.
func TestAskingForRoomLeavesTheProbesEstimateOfTraffic(t *testing.T) {
	t.Parallel()
	const perS, limit, burstEvery = 184, 40_000, 500 * time.Millisecond
	r, began := scene{rig.New(t, rig.Agent)}, time.Now()
	busy := func(w http.ResponseWriter, _ *http.Request) {
		elapsed := time.Since(began)
		used := perS * elapsed.Truncate(burstEvery).Seconds()
		w.Header().Set("RateLimit", fmt.Sprintf("limit=%d, remaining=%.0f, reset=%.0f", limit, limit-used, (3*time.Minute-elapsed).Seconds()))
	}
	r.Register(instance("a", serve(t, busy)), instance("b", serve(t, busy)))
	api := r.Guard(rig.Service("api", `probe "headers" { max_quota_pct = 100 }`)).Client()
	r.Await("a", "has an estimate", func(in client.Instance) bool { return len(in.Quotas) > 0 && in.Quotas[0].BurnPerS != nil })

	probes := func() uint64 { return testbed.Must(api.Summary(t.Context())).Services[0].Probes }
	enough := probes() + 20
	testbed.Eventually(t, "callers have had ten probes of each", func() error {
		answer := testbed.Must(api.Route(t.Context(), client.RouteRequest{Service: "api", Task: guard.Task{Need: guard.Amounts{"requests": 2000}}}))
		if answer.Reservation != "" {
			r.Must(api.Release(t.Context(), answer.Reservation))
		}
		for _, in := range testbed.Must(r.Daemon.Status()).Instances {
			if q := in.Quotas; in.Routing != guard.Advertise || len(q) > 0 && q[0].BurnPerS != nil && *q[0].BurnPerS > 1.5*perS {
				t.Fatalf("with %d requests a second, %s is %s, and has %s", perS, in.ResourceID, in.Routing, testbed.Must(json.Marshal(q)))
			}
		}
		if n := probes(); n < enough {
			return fmt.Errorf("%d of %d", n, enough)
		}
		return nil
	})
}
