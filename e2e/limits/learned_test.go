package limits

import (
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

const refusesWith503 = `probe "none" { throttled_status = [503] }`

// learned gives the limits that status shows as learned, by instance.
func (t *trial) learned() map[string]guard.Quota {
	status, err := t.daemons[0].Status()
	testbed.Check(t, err)
	limits := map[string]guard.Quota{}
	for _, in := range status.Instances {
		for _, q := range in.Quotas {
			if q.Evidence == guard.EvidenceLearned {
				limits[in.ResourceID] = q
			}
		}
	}
	return limits
}
