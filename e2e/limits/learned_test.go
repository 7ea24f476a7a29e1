package limits

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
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

// press has agents call an endpoint through capsync until the test ends.
func press(t *testing.T, settings string, cfg limited.Config, c crew) *fleet {
	f := (&trial{TB: t, setup: defaults}).startFleet(settings, cfg)
	c.until = time.Hour
	agents := f.launch(c)
	t.Cleanup(func() {
		if err := agents.Wait(); err != nil && !errors.Is(err, t.Context().Err()) {
			t.Error(err)
		}
	})
	return f
}

// awaitLearned waits until status shows a limit of a unit.
func (f *fleet) awaitLearned(unit string) (q guard.Quota) {
	f.Helper()
	testbed.Eventually(f, "a limit of "+unit+" is learned", func() error {
		if q = f.learned()[instanceID(0)]; q.Unit != unit {
			return fmt.Errorf("status has %+v", q)
		}
		return nil
	})
	return q
}

// awaitCalm waits for a run of calls with no refusal.
func (f *fleet) awaitCalm(run int) {
	f.Helper()
	from := f.now()
	testbed.Eventually(f, "the refusals stop", func() error {
		all := f.sent(from, f.now())
		if last := all[max(0, len(all)-run):]; len(last.served()) < run {
			return fmt.Errorf("%d of the last %d calls were served", len(last.served()), len(last))
		}
		return nil
	})
}

func tenASecond() limited.Config {
	return limited.Config{Limit: 10, Window: time.Second, NoFigures: true}
}

func TestGrantsKeepToALearnedRateWhichVerifiesNothing(t *testing.T) {
	t.Parallel()
	f := press(t, "", tenASecond(), quick(8, 0))
	if q := f.awaitLearned(guard.UnitRequests); q.Limit <= 0 || q.WindowS == nil {
		t.Errorf("the limit is %+v", q)
	}
	f.awaitCalm(25)
	f.daemons[0].AwaitVerdict(t, instanceID(0), guard.LivenessOnly)
	capsyncbed.Want(t, []string{"status", "--address", f.daemons[0].Addr}, 0, "learned")
}

func TestGrantsKeepToLearnedSlots(t *testing.T) {
	t.Parallel()
	f := press(t, "", slotted(3), crew{agents: 8, shortest: 100 * time.Millisecond, longest: time.Second, stream: true})
	f.awaitLearned("concurrency")
	f.awaitCalm(20)
}

func TestABare503TeachesOnlyWithThrottledStatus(t *testing.T) {
	t.Parallel()
	cfg := tenASecond()
	cfg.RefuseWith = http.StatusServiceUnavailable
	told, untold := press(t, refusesWith503, cfg, quick(8, 0)), press(t, "", cfg, quick(8, 0))
	told.awaitLearned(guard.UnitRequests)
	span, refusals := told.now(), told.servers[0].Counts().Refused
	testbed.Eventually(t, "the other has had as much, and status suggests the setting", func() error {
		if n := untold.servers[0].Counts().Refused; n <= refusals || untold.now() < span {
			return fmt.Errorf("it has had %d refusals", n)
		}
		return testbed.Holds(capsyncbed.Run(t, "status", "--address", untold.daemons[0].Addr).Stdout, "throttled_status")
	})
	if limits := untold.learned(); len(limits) > 0 {
		t.Errorf("it learned %+v", limits)
	}
}

func TestDNSWeightsFollowLearnedLimits(t *testing.T) {
	t.Parallel()
	tr := &trial{TB: t, setup: defaults}
	var pool []member
	var resolve load.Resolver
	tr.prepare(func() {
		pool = uneven(40, 40, 4, func(perS int) string {
			return limited.Start(t, limited.Config{Limit: perS, Window: time.Second, NoFigures: true}).Addr()
		})
		front := tr.guard(pool, weighted(rig.NoProbe))
		resolve = load.SRV(front, dnsName, time.Second/2, seed)
	})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		tr.offer(&load.Client{Shape: load.Steady(45), Duration: time.Hour, Resolve: resolve}, 0, true)
	}()
	t.Cleanup(func() { <-ended })

	// Equal weights would give the small one a third, and a withhold nothing.
	testbed.Eventually(t, "the small instance has a small share", func() error {
		drawn := 0
		for range 1000 {
			if addrs, _ := resolve(t.Context()); len(addrs) > 0 && addrs[0] == pool[2].addr {
				drawn++
			}
		}
		if _, learned := tr.learned()[pool[2].id]; !learned || drawn == 0 || drawn > 150 {
			return fmt.Errorf("it is drawn %d times in 1,000, and the limits are %+v", drawn, tr.learned())
		}
		return nil
	})
}
