package routing

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const (
	// roomyLimit is so large that probes hardly move the headroom.
	roomyLimit = 1_000_000
	// A hovering headroom is on either side of the default threshold.
	hoverLow, hoverHigh = 9, 12
)

func hoveringPool() []member {
	return []member{
		{id: "hovering", Config: limited.Config{Limit: roomyLimit}, spent: roomyLimit * (100 - hoverHigh) / 100},
		{id: "steady", Config: limited.Config{Limit: roomyLimit}},
	}
}

func (r *arena) setHeadroom(t *testing.T, id string, pct float64) {
	t.Helper()
	r.Servers[id].SetHeadroom(pct)
	r.Daemon.Await(t, id, fmt.Sprintf("has %v%%", pct), capsyncbed.HeadroomIs(pct))
}

func TestHoveringHeadroomChangesRoutingOnce(t *testing.T) {
	t.Parallel()
	// Without a hold, only the recovery margin can keep routing still.
	r := guarded(t, "hold = \"0s\"\n"+rig.FreeProbe("2s"), hoveringPool()...)
	start := time.Now()
	for range 3 {
		r.setHeadroom(t, "hovering", hoverLow)
		r.setHeadroom(t, "hovering", hoverHigh)
	}
	testbed.Eventually(t, "it is out of DNS", r.serves("steady"))
	if changes := r.changesSince(t, start); len(changes) != 1 || changes[0].To != guard.Withhold {
		t.Errorf("routing changed as %+v, want one change to withhold", changes)
	}
}

func TestOnlyAStandbyWithRoomIsBroughtIn(t *testing.T) {
	t.Parallel()
	r := guarded(t, premiumStandby+rig.FreeProbe("1s"),
		member{id: "primary"},
		member{id: "backup-a", tier: guard.TierPremium, spent: 950},
		member{id: "backup-b", tier: guard.TierPremium, Config: limited.Config{Limit: roomyLimit}})
	testbed.Eventually(t, "the standbys are idle", r.serves("primary"))

	r.setHeadroom(t, "primary", 2)
	testbed.Eventually(t, "the standby with room takes over", r.serves("backup-b"))

	r.setHeadroom(t, "backup-b", 3)
	testbed.Eventually(t, "the short primary is preferred to standbys near their limit", r.serves("primary"))

	r.Servers["backup-b"].Refill()
	r.setHeadroom(t, "primary", 100)
	testbed.Eventually(t, "the primary is verified again", r.hasVerdict("primary", guard.CapacityVerified))
	testbed.Eventually(t, "the standbys are idle again", r.serves("primary"))
}

// hasVerdict is a check that an instance has a verdict, and has decided what to do about it.
func (r *arena) hasVerdict(id string, want guard.Verdict) func() error {
	return func() error {
		in, err := r.Daemon.Instance(id)
		if err == nil && (in.Verdict != want || in.Leaving) {
			err = fmt.Errorf("%s on %s: %s, leaving %t", id, in.Node, in.Directive, in.Leaving)
		}
		return err
	}
}

func TestThreeAgentsRunningShortTogetherNeverEmptyDNS(t *testing.T) {
	t.Parallel()
	const rounds, id = 10, "same-id"
	var arenas []*arena
	var addrs []string
	for _, agent := range consulbed.StartCluster(t, 1, 2, consulbed.Options{}) {
		r := &arena{Rig: rig.OnConsul(t, rig.Agent, agent), setup: inOrOut}
		r.populate(t, "hold = \"0s\"\n"+rig.FreeProbe("500ms"), member{id: id})
		arenas, addrs = append(arenas, r), append(addrs, r.addrs()...)
	}
	awaitAll := func(want guard.Verdict) {
		for _, r := range arenas {
			testbed.Eventually(t, "each daemon has decided", r.hasVerdict(id, want))
		}
	}
	awaitRecovery := func() {
		awaitAll(guard.CapacityVerified)
		testbed.Eventually(t, "all are advertised", arenas[0].published(guard.ReasonHeadroomOK))
	}
	testbed.Eventually(t, "all are in DNS", arenas[0].Consul.Serves(service, addrs...))
	awaitRecovery()

	// One that runs short alone does leave, so staying is not all that these daemons can do.
	arenas[2].Servers[id].SetHeadroom(2)
	testbed.Eventually(t, "the short one has left", arenas[0].Consul.Serves(service, addrs[:2]...))
	arenas[2].Servers[id].Refill()
	awaitRecovery()

	ctx, stop := context.WithCancel(t.Context())
	var watchers sync.WaitGroup
	var answers, empty atomic.Int64
	for _, r := range arenas {
		watchers.Go(func() {
			for load.SleepUntil(ctx, time.Now().Add(2*time.Millisecond)) {
				if found, err := r.resolve(ctx); err == nil {
					answers.Add(1)
					if len(found) == 0 {
						empty.Add(1)
					}
				}
			}
		})
	}
	defer watchers.Wait()
	defer stop()

	for range rounds {
		runShortTogether(arenas, id)
		awaitAll(guard.InsufficientHeadroom)
		testbed.Eventually(t, "all serve as the last resort", arenas[0].published(guard.ReasonLastResort))
		for _, r := range arenas {
			r.Servers[id].Refill()
		}
		awaitRecovery()
	}
	if empty.Load() > 0 || answers.Load() < rounds {
		t.Errorf("%d of %d DNS answers were empty", empty.Load(), answers.Load())
	}
}

// published is a check that every record in the catalog has this reason, and that none is leaving.
func (r *arena) published(want guard.Reason) func() error {
	return func() error {
		checks, err := r.Consul.Checks(service)
		for key, check := range checks {
			_, line, _ := strings.Cut(check.Output, "\n")
			if record, err := guard.ParseRecord([]byte(line)); err != nil || record.Reason != want || record.Leaving {
				return fmt.Errorf("%s has %s", key, check.Output)
			}
		}
		return err
	}
}

// runShortTogether drains an instance of each arena, and holds the probes' answers
// back so that the daemons learn of it at the same moment.
func runShortTogether(arenas []*arena, id string) {
	together, release := context.WithTimeout(context.Background(), time.Second)
	defer release()
	var waiting atomic.Int64
	for _, r := range arenas {
		server := r.Servers[id]
		server.SetHeadroom(2)
		server.OnProbe(func(int) {
			if waiting.Add(1) == int64(len(arenas)) {
				release()
			}
			<-together.Done()
		})
	}
	<-together.Done()
}
