package granting

import (
	"maps"
	"net/http"

	"github.com/capsync/capsync/guard"
)

// statusCallerLeft is nginx's status for a caller that hung up.
const statusCallerLeft = 499

// Health is what one call says of its instance.
type Health uint8

// What a call can say. A refusal is for want of quota, and a rejection may be the caller's own fault.
const (
	Inconclusive Health = iota
	Served
	Refused
	Rejected
	Failed
)

// Call is how one real request went.
type Call struct {
	// Status is 0 if no answer came.
	Status  int
	Reading guard.Reading
	Used    guard.Amounts
	// Unsent is true if it never left, and Inconclusive if its outcome says nothing of the instance.
	Unsent, Inconclusive bool
	// Open is true if the call goes on.
	Open bool
}

// Health is what the call says of its instance.
func (c Call) Health() Health {
	switch {
	case c.Inconclusive || c.Status == statusCallerLeft:
		return Inconclusive
	case c.Reading.State == guard.Throttled:
		return Refused
	case c.Status == 0 || c.Status == http.StatusUnauthorized || c.Status >= http.StatusInternalServerError:
		return Failed
	case c.Status >= http.StatusBadRequest:
		return Rejected
	}
	return Served
}

// Cost is what a call is charged by its first report: in each unit what it used, else its estimate.
// A call that can't have been billed costs one request, and one that never left costs nothing.
// answered is true if it began well, as a stream does before it breaks.
func (c Call) Cost(estimate guard.Amounts, answered bool) guard.Amounts {
	if c.Unsent {
		return guard.Amounts{}
	}
	cost := guard.Amounts{guard.UnitRequests: 1}
	// One failure says nothing of the other calls of a larger task.
	if answered || c.mayBeBilled() || estimate[guard.UnitRequests] > 1 {
		maps.Copy(cost, estimate)
	} else {
		cost[guard.UnitUSD] = 0 // even where a request has a price
	}
	return c.corrects(cost)
}

// corrects gives a cost with what the call says that it used. Its parts replace a sum of tokens,
// and its sum is parted as the cost was.
func (c Call) corrects(cost guard.Amounts) guard.Amounts {
	if _, parts := c.Used[guard.UnitInput]; parts {
		delete(cost, guard.UnitTokens)
	} else if sum, named := c.Used[guard.UnitTokens]; named && cost[guard.UnitInput] > 0 {
		cost[guard.UnitOutput] *= sum / (cost[guard.UnitInput] + cost[guard.UnitOutput])
		delete(cost, guard.UnitInput)
	}
	maps.Copy(cost, c.Used)
	return cost
}

func (c Call) mayBeBilled() bool {
	for unit, n := range c.Used {
		if unit != guard.UnitRequests && n > 0 {
			return true
		}
	}
	// A gateway that gave up doesn't know what the server behind it went on to do.
	return c.Status < http.StatusBadRequest || c.Status == http.StatusBadGateway || c.Status == http.StatusGatewayTimeout
}
