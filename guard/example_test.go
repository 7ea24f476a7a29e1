package guard_test

import (
	"fmt"

	"github.com/capsync/capsync/guard"
)

func ExampleEvaluate() {
	manifest, err := guard.Evaluate(
		guard.Resource{ID: "api-1", HealthCheckPassed: true, CapacityAwareCheck: true, HeadroomPct: new(1.0)},
		guard.Policy{MinHeadroomPct: 20})
	fmt.Println(manifest.Verdict, manifest.Directive, err)
	// Output: INSUFFICIENT_HEADROOM THROTTLE: 1.0% headroom < 20.0%. <nil>
}
