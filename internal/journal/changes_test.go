package journal

import (
	"fmt"
	"testing"

	"github.com/capsync/capsync/client"
)

func TestAFlappingServicePushesOutOnlyItsOwnChanges(t *testing.T) {
	var log changeLog
	kept := func(service string) (ids []string) {
		for _, e := range log.entries {
			if e.Service == service {
				ids = append(ids, e.ResourceID)
			}
		}
		return ids
	}
	log.add(client.Change{Service: "quiet"})
	for i := range 500 {
		log.add(client.Change{Service: "flapping", ResourceID: fmt.Sprint(i)})
	}
	if ids := kept("flapping"); len(ids) != 100 || ids[0] != "400" || ids[99] != "499" || len(kept("quiet")) != 1 {
		t.Errorf("kept %v of flapping, and %d of quiet", ids, len(kept("quiet")))
	}
	for i := range 5000 {
		log.add(client.Change{Service: fmt.Sprint(i % 50)})
	}
	if len(log.entries) != 1000 || len(kept("quiet")) != 1 || len(kept("7")) < 19 {
		t.Errorf("of 52 services, kept %d in all, %d of quiet and %d of a busy one", len(log.entries), len(kept("quiet")), len(kept("7")))
	}
	for i := range 2000 {
		log.add(client.Change{Service: fmt.Sprint("once-", i)})
	}
	if len(log.entries) != 1000 || len(log.counts) != 1000 || len(kept("once-1000")) != 1 {
		t.Errorf("of 2,000 services, kept %d changes and %d counts", len(log.entries), len(log.counts))
	}
}

func TestAFlappingInstancePushesOutOnlyItsOwnChanges(t *testing.T) {
	var log changeLog
	log.add(client.Change{Service: "api", ResourceID: "quiet"})
	for i := range 500 {
		log.add(client.Change{Service: "api", ResourceID: "flapping", Status: i})
	}
	if e := log.entries; len(e) != 100 || e[0].ResourceID != "quiet" || e[1].Status != 401 || e[99].Status != 499 {
		t.Errorf("kept %d, from %+v and %+v", len(e), e[0].Change, e[1].Change)
	}
}
