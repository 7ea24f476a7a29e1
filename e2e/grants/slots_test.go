package grants

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
)

// streamReserve is short, so that a test outlasts it, and long enough for a loaded machine to renew in time.
const streamReserve = 3 * time.Second

func slots(n int) string { return fmt.Sprintf(`quota "concurrency" { limit = %d }`, n) }

// stream takes a slot, and renews it until its caller vanishes.
func (c *caller) stream() (granted client.RouteAnswer, vanish func()) {
	c.Helper()
	ask := waiting(oneRequest, "45s")
	ask.Reserve = streamReserve.String()
	if granted = c.route(ask); len(granted.Grants) != 1 {
		c.Fatalf("a stream got %s", granted.Raw)
	}
	ctx, cancel := context.WithCancel(c.Context())
	var renewals sync.WaitGroup
	api := c.api
	renewals.Go(func() {
		for pace := time.Tick(streamReserve / 10); ctx.Err() == nil; <-pace {
			_, _ = api.Report(c.Context(), client.Report{Reservation: granted.Reservation, Status: http.StatusOK, Open: true}) // one that is lost shows as a free slot
		}
	})
	vanish = func() {
		cancel()
		renewals.Wait()
	}
	c.Cleanup(vanish)
	return granted, vanish
}

func (c *caller) wantSlotsFull(d time.Duration) {
	c.Helper()
	if answer := c.route(waiting(oneRequest, d.String())); len(answer.Grants) > 0 {
		c.Fatalf("a slot that is in use was granted: %s", answer.Raw)
	}
}

// wantTwoStreamsToHoldTwoSlots has something happen while they run.
func (c *caller) wantTwoStreamsToHoldTwoSlots(meanwhile func()) {
	c.Helper()
	first, stop := c.stream()
	_, vanish := c.stream()
	c.wantSlotsFull(streamReserve * 3 / 2)
	meanwhile()

	stop()
	c.done(first, served)
	if answer := c.route(waiting(oneRequest, "1s")); len(answer.Grants) != 1 {
		c.Fatalf("the slot of a call that has ended is not free: %s", answer.Raw)
	}
	c.wantNoGrant(oneRequest)
	vanish()
	c.grant(oneRequest)
	c.wantNoGrant(oneRequest)
}

func TestAStreamKeepsItsSlotUntilItEndsOrItsCallerVanishes(t *testing.T) {
	t.Parallel()
	config := llm(endpoint("a", slots(2)))
	t.Run("alone", func(t *testing.T) {
		t.Parallel()
		c := start(t, config)
		c.wantTwoStreamsToHoldTwoSlots(func() {
			c.reload(config)
			c.wantNoGrant(oneRequest)
		})
		if got := testbed.Must(c.Daemon.Status()).Services[0].Requests; got != 1 {
			t.Errorf("one call has ended, and %d requests were counted", got)
		}
	})
	for name, lose := range map[string]func(*caller){"its granter stops": (*caller).stop, "its granter crashes": func(c *caller) { c.Daemon.Kill() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			granter, other := startPeers(t, onEtcd(t)+config, 0)
			other.wantTwoStreamsToHoldTwoSlots(func() {
				granter.wantNoGrant(oneRequest)
				ctx, giveUp := context.WithCancel(t.Context())
				var third sync.WaitGroup
				third.Go(func() {
					if answer, err := other.api.Route(ctx, waiting(oneRequest, "5m")); ctx.Err() == nil {
						t.Errorf("while both streams ran, a third call got %s, %v", answer.Raw, err)
					}
				})
				granter.awaitWaiters(1)
				lose(granter)
				other.awaitWaiters(1)
				other.wantSlotsFull(streamReserve * 3 / 2)
				giveUp()
				third.Wait()
				other.await("the third call is gone", func() bool {
					return !slices.ContainsFunc(testbed.Must(other.Daemon.Status()).Queues, func(q client.Queue) bool { return q.Waiting > 0 })
				})
			})
		})
	}
}

func TestSlotsInUseOutlastARestart(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*caller){"a stop": (*caller).stop, "a crash": func(c *caller) { c.Daemon.Kill() }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := llm(endpoint("a", slots(2)))
			c := start(t, config)
			first, second := c.grant(oneRequest), c.grant(oneRequest)
			stop(c)
			c.launch(config)
			c.wantNoGrant(oneRequest)
			c.done(second, client.Report{Open: true})
			c.wantNoGrant(oneRequest)
			c.done(first, served)
			c.grant(oneRequest)
			c.wantNoGrant(oneRequest)
		})
	}
}
