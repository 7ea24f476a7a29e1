package journal_test

import (
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/routing"
)

func TestOnlyWantOfRoomCountsAsTimeWithheld(t *testing.T) {
	for reason, wantS := range map[guard.Reason]float64{
		guard.ReasonLowHeadroom: 10, guard.ReasonThrottled: 10, guard.ReasonUnhealthy: 0, guard.ReasonStandbyIdle: 0,
	} {
		began := time.Now()
		j := journal.New(began)
		in := journal.Instance{Service: j.Service("api", false, hclog.NewNullLogger()), Key: guard.Key{ID: "a"}}
		quotas := &quota.Instance{Pool: &quota.Pool{}, Account: &quota.Account{}}
		in.Adopt(guard.Record{}, began)
		in.Decided(routing.Change{Record: guard.Record{Routing: guard.Withhold, Reason: reason}}, quotas, began)
		in.Decided(routing.Change{Record: guard.Record{Routing: guard.Advertise, Reason: guard.ReasonHeadroomOK}}, quotas, began.Add(10*time.Second))
		if s := j.Summary(began.Add(time.Minute)).Services[0]; s.WithheldS != wantS || s.Changes != 2 {
			t.Errorf("after 10 s out as %s, the summary is %+v", reason, s)
		}
	}
}
