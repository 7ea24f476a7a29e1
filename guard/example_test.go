package guard_test

import (
	"fmt"
	"time"

	"github.com/capsync/capsync/guard"
)

func ExampleEvaluate() {
	manifest, err := guard.Evaluate(
		guard.Resource{ID: "api-1", HealthCheckPassed: true, CapacityAwareCheck: true, HeadroomPct: new(1.0)},
		guard.Policy{MinHeadroomPct: 20})
	fmt.Println(manifest.Verdict, manifest.Directive, err)
	// Output: INSUFFICIENT_HEADROOM THROTTLE: 1.0% headroom < 20.0%. <nil>
}

func ExamplePool() {
	now, policy := time.Now(), guard.DefaultPolicy()
	a, b := guard.Key{ID: "api-1"}, guard.Key{ID: "api-2"}
	pool := guard.NewPool("api")
	pool.Sync([]guard.Instance{
		{Key: a, Live: true, Owned: true, Policy: &policy},
		{Key: b, Live: true, Owned: true, Policy: &policy},
	}, now)
	for key, remaining := range map[guard.Key]float64{a: 2, b: 80} {
		pool.Observe(key, guard.Reading{State: guard.Measured, At: now, Quotas: []guard.Quota{
			{Name: "requests", Unit: guard.UnitRequests, Limit: 100, Remaining: remaining},
		}})
	}
	for _, change := range pool.Decide(now) {
		fmt.Println(change.Record.ResourceID, change.Record.Routing, change.Record.Reason)
	}
	// Output:
	// api-2 advertise headroom_ok
	// api-1 withhold low_headroom
}
