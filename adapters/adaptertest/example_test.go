package adaptertest_test

import (
	"fmt"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/adaptertest"
	"github.com/capsync/capsync/guard"
)

func ExampleRecorder() {
	var observer adaptertest.Recorder // what a test passes to Registry.Run
	observer.Pool(adapters.Pool{Service: "api", Instances: []adapters.Instance{{Key: guard.Key{ID: "api-1"}, Host: "10.0.0.5", Port: 80}}})

	in, err := observer.Instance("api", "api-1")
	fmt.Println(in.Address(), err)
	fmt.Println(adaptertest.NextRecord("api", in, guard.Withhold).Directive)
	// Output:
	// 10.0.0.5:80 <nil>
	// THROTTLE: 2.0% headroom < 10.0%.
}
