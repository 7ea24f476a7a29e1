package report

import (
	"maps"
	"net/http"

	"github.com/capsync/capsync/guard"
)

// Cost is what a call is charged by its first report: in each unit what it used, else its estimate.
// A call that can't have been billed costs one request, and one that never left costs nothing.
func (r Report) Cost(estimate guard.Amounts) guard.Amounts {
	if r.Unsent {
		return guard.Amounts{}
	}
	cost := guard.Amounts{guard.UnitRequests: 1}
	// One failure says nothing of the other calls of a larger task.
	if r.mayBeBilled() || estimate[guard.UnitRequests] > 1 {
		maps.Copy(cost, estimate)
	}
	maps.Copy(cost, r.Used)
	return cost
}

func (r Report) mayBeBilled() bool {
	for unit, n := range r.Used {
		if unit != guard.UnitRequests && n > 0 {
			return true
		}
	}
	// A gateway that gave up doesn't know what the server behind it went on to do.
	return r.Status < http.StatusBadRequest || r.Status == http.StatusBadGateway || r.Status == http.StatusGatewayTimeout
}
