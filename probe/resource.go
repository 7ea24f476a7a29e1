package probe

import (
	"cmp"

	"github.com/capsync/capsync/guard"
)

// ofResource sets apart the figures of a report that are not those of the whole service. GitHub names their
// resource in X-RateLimit-Resource. A probe needs none of this: whoever chose its path chose its resource.
func ofResource(header string, r guard.Reading) guard.Reading {
	resource := slug(header)
	if resource == "" || resource == "core" || resource == "default" || resource == guard.UnitRequests || len(r.Quotas) != 1 {
		return r
	}
	q := &r.Quotas[0]
	q.Name, q.Unit, q.OtherResource = resource, resource, true
	// A refusal that this quota doesn't explain, such as a secondary limit's, is for all resources.
	if r.State == guard.Throttled && q.Remaining == 0 {
		q.ResetS = cmp.Or(r.ResetS, q.ResetS)
		return guard.Reading{State: guard.Measured, Quotas: r.Quotas}
	}
	return r
}
