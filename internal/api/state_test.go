package api_test

import (
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/api/apitest"
)

func TestWorstPicksByWhatAnOperatorMustSee(t *testing.T) {
	instance := func(id string, headroom float64, routing guard.Routing, reason guard.Reason) client.Instance {
		in := apitest.Instance("api", id, headroom)
		in.Routing, in.Reason = routing, reason
		return in
	}
	idle := instance("idle, without a probe", -1, guard.Advertise, guard.ReasonCapacityUnknown)
	idle.UnknownReason = guard.ReasonNoReports
	observed := instance("observed", 2, guard.Withhold, guard.ReasonLowHeadroom)
	observed.Observe = true
	unpublished := instance("unpublished", 80, guard.Advertise, guard.ReasonHeadroomOK)
	unpublished.Published = guard.Withhold

	// Among equals the first is picked, so each after the healthy ones must outrank all before it.
	instances := []client.Instance{apitest.Instance("api", "healthy", 80), instance("standby", 98, guard.Withhold, guard.ReasonStandbyIdle), idle}
	if got := api.Worst(instances, 1)[0].ResourceID; got != "healthy" {
		t.Errorf("%q counts as trouble", got)
	}
	for _, in := range []client.Instance{
		instance("standby in use", 98, guard.Advertise, guard.ReasonStandbyActive),
		observed,
		instance("last resort", 2, guard.Warn, guard.ReasonLastResort),
		instance("waiting out the hold", 98, guard.Withhold, guard.ReasonRecovering),
		unpublished,
	} {
		instances = append(instances, in)
		if got := api.Worst(instances, 1)[0].ResourceID; got != in.ResourceID {
			t.Errorf("%q is picked before %q", got, in.ResourceID)
		}
	}
}
