package daemon_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/testbed"
)

const (
	ok        = guard.ReasonHeadroomOK
	low       = guard.ReasonLowHeadroom
	throttled = guard.ReasonThrottled
	last      = guard.ReasonLastResort
	unknown   = guard.ReasonCapacityUnknown
)

func TestProbesThatHangStarveNoOthers(t *testing.T) {
	var hanging atomic.Int32
	const n = 600 // more than start at once
	instances := serve(t, n, func(_ http.ResponseWriter, r *http.Request) { hanging.Add(1); <-r.Context().Done() })
	answering := serve(t, 1, left(900))
	r := start(t, every("1s"))
	r.register("hanging", instances...)
	r.until("all of them hang", func() bool { return hanging.Load() == n })
	r.register("api", answering...)
	r.await("api", ok)
}

func TestStalledInstancesHaveALaneOfTheirOwn(t *testing.T) {
	var mu sync.Mutex
	asked, again := map[string]bool{}, 0
	const n, lane = 300, 256
	instances := serve(t, n, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		before := asked[r.URL.Path]
		if asked[r.URL.Path] = true; before {
			again++
		}
		mu.Unlock()
		if before {
			<-r.Context().Done()
		}
		time.Sleep(300 * time.Millisecond) // a slow answer is what makes a stall
		w.WriteHeader(http.StatusInternalServerError)
	})
	var probes atomic.Int32
	answering := serve(t, 1, func(w http.ResponseWriter, r *http.Request) { probes.Add(1); left(900)(w, r) })
	r := start(t, every("500ms"))
	r.register("stalling", instances...)
	hanging := func() int { mu.Lock(); defer mu.Unlock(); return again }
	r.until("the lane is full", func() bool { return hanging() >= lane })
	r.register("api", answering...)
	r.until("the others are probed all the same", func() bool { return probes.Load() >= 3 })
	if hanging() != lane {
		t.Errorf("%d stalled instances are being probed, want %d", hanging(), lane)
	}
}

func TestFirstProbesAreSpreadOverTheInterval(t *testing.T) {
	var probes atomic.Int32
	instances := serve(t, 4000, func(http.ResponseWriter, *http.Request) { probes.Add(1) })
	r := start(t, every("1h"))
	began := time.Now()
	r.register("api", instances...)
	r.until("some are probed", func() bool { return probes.Load() >= 100 })
	// They fall at random in up to 100 s, the first ones sooner.
	if n, took := probes.Load(), time.Since(began); float64(n) > 200+400*took.Seconds() || took < 100*time.Millisecond {
		t.Errorf("%d were probed in the first %v", n, took)
	}
}

func TestAStalledLoopHoldsUpNoRegistryAndMissesNoLapse(t *testing.T) {
	first, second := serve(t, 1, left(900)), serve(t, 1, left(900))
	r := start(t, every("1h"))
	r.register("api", first...)
	r.await("api", ok)
	published := func(n int) func() bool {
		return func() bool { return r.publishes() == n }
	}

	r.publishing.Lock()
	r.register("other", second...)
	r.until("the loop stalls", published(2))
	ctx, giveUp := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer giveUp()
	if status, err := r.Status(ctx, client.Query{}); !errors.Is(err, context.DeadlineExceeded) || len(status.Registries) != 1 || r.Ready() != nil {
		t.Errorf("status gives %+v and %v, and readiness is %v", status, err, r.Ready())
	}
	// The adapter forgets the record of an instance that is gone, even if the loop never sees it go.
	r.register("api")
	r.register("api", first...)
	r.publishing.Unlock()
	r.until("the record is published again", published(3))
}

func TestReservationsAreBounded(t *testing.T) {
	instances := serve(t, 1, left(1000))
	r := start(t, every("1h"))
	r.register("api", instances...)
	r.await("api", ok)
	ask := func() (client.RouteAnswer, error) {
		return r.Route(t.Context(), client.RouteRequest{Service: "api", Task: guard.Task{Need: guard.Amounts{"requests": 0.01}}, Reserve: "10m"})
	}
	var answer client.RouteAnswer
	for range granting.MaxReservations {
		if answer, _ = ask(); answer.Reservation == "" {
			t.Fatalf("got %+v", answer)
		}
	}
	if _, err := ask(); !errors.Is(err, granting.ErrTooManyReservations) {
		t.Errorf("one more gives %v", err)
	}
	if err := r.Unreserve(t.Context(), answer.Reservation); err != nil {
		t.Fatal(err)
	}
	if _, err := ask(); err != nil {
		t.Errorf("after one was given back: %v", err)
	}
}

func TestAnEndedReservationCountsAgainstAProbeThatBeganBeforeIt(t *testing.T) {
	t.Parallel()
	asked, answer := make(chan bool), make(chan bool)
	instances := serve(t, 1, func(w http.ResponseWriter, r *http.Request) {
		select {
		case asked <- true:
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		case <-r.Context().Done():
		}
		left(1000)(w, r)
	})
	r := start(t, every("500ms"))
	r.register("api", instances...)
	answer <- <-asked
	r.await("api", ok)
	first, second := r.route("api", 300), r.route("api", 100)
	free := func(want float64) func() bool {
		question := client.RouteRequest{Service: "api", Task: guard.Task{Need: guard.Amounts{"requests": 1000}, Split: true}, Reserve: "0s"}
		return func() bool { return granted(testbed.Must(r.Route(t.Context(), question))) == want }
	}
	testbed.Check(t, r.Unreserve(t.Context(), second.Reservation))
	answer <- <-asked // it may have been under way
	<-asked           // late enough for the second, and too early for the first
	testbed.Check(t, r.Unreserve(t.Context(), first.Reservation))
	answer <- true
	r.until("900 are free, less the 300 that the probe may not have seen", free(600))
	answer <- <-asked
	r.until("the next probe frees them", free(900))
}

func TestEvidenceFollowsTheQuotaNotTheAddress(t *testing.T) {
	instances := named(serve(t, 2, refuse(http.StatusTooManyRequests), "capsync-quota", "org")...)
	roomy := serve(t, 1, left(900))[0]
	r := start(t, every("1s"))
	r.register("api", instances...)
	r.await("api", last, last)

	instances[0].Port = roomy.Port
	r.register("api", instances...)
	r.until("it has moved", func() bool { return r.status("api").Instances[0].Address == roomy.Address() })
	r.await("api", last, last)

	instances[0].Meta = nil
	r.register("api", instances...)
	r.await("api", ok, throttled)

	// On a quota of its own, a move ends even a ten-minute rest.
	instances[1].Meta = nil
	r.register("api", instances...)
	r.await("api", ok, throttled)
	instances[1].Port, instances[1].Meta = roomy.Port, map[string]string{"capsync-path": "/b"}
	r.register("api", instances...)
	r.await("api", ok, ok)
}

func TestOneUnavailableMemberDoesNotCondemnASharedQuota(t *testing.T) {
	instances := named(append(serve(t, 1, refuse(http.StatusServiceUnavailable), "capsync-quota", "org"),
		serve(t, 3, left(900), "capsync-quota", "org")...)...)
	r := start(t, every("1s"))
	r.register("api", instances[:3]...)
	r.await("api", throttled, ok, ok)
	r.register("api", instances[1:]...)
	r.await("api", ok, ok, ok)
}

func TestServicesShareAQuotaItsProbeAndItsGrants(t *testing.T) {
	var probes atomic.Int32
	instances := serve(t, 5001, func(w http.ResponseWriter, r *http.Request) { probes.Add(1); left(900)(w, r) }, "capsync-quota", "org")
	r := start(t, every("1h"))
	r.register("large", instances[1:]...)
	r.register("small", instances[0])
	r.await("large", slices.Repeat([]guard.Reason{ok}, 5000)...)
	r.await("small", ok)
	if first, second := granted(r.route("large", 500)), granted(r.route("small", 500)); first != 500 || second != 300 || probes.Load() != 1 {
		t.Errorf("granted %v and %v after %d probes, want 500 and 300 after one", first, second, probes.Load())
	}
}

func TestCopiesAreOneInstance(t *testing.T) {
	var probes atomic.Int32
	copies := serve(t, 20, func(w http.ResponseWriter, r *http.Request) { probes.Add(1); left(20)(w, r) }, "capsync-path", "/")
	instances := named(append(serve(t, 1, left(900)), copies...)...)
	r := start(t, every("1h"))
	r.register("api", instances...)
	r.await("api", append([]guard.Reason{ok}, slices.Repeat([]guard.Reason{low}, 20)...)...)

	// The first of them leaves, and the rest keep their evidence.
	r.register("api", slices.Delete(instances, 1, 2)...)
	r.await("api", append([]guard.Reason{ok}, slices.Repeat([]guard.Reason{low}, 19)...)...)
	if probes.Load() != 1 {
		t.Errorf("they got %d probes, want one", probes.Load())
	}
}

func TestNamesMatchInAnyCaseWhereTheRegistryIgnoresIt(t *testing.T) {
	instances := serve(t, 1, left(900))
	r := start(t, strings.Replace(every("1h"), "*", "billingapi", 1))
	r.register("BillingApi", instances...)
	r.await("BILLINGAPI", ok)
	if got := granted(r.route("billingAPI", 5)); got != 5 {
		t.Errorf("granted %v, want 5", got)
	}
	r.observer.Overrides([]guard.Override{{V: 1, Service: "billingapi", Routing: guard.Withhold, Until: time.Now().Add(time.Hour)}})
	r.await("BillingApi", guard.ReasonOverride)
}

func TestWhatHasNoEffectIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	instances := serve(t, 2, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-RateLimit-Remaining", "40") })
	r := start(t, `
		service "api" {
			probe "headers" { limit = { requests = 50, tokns = 9000 } }
		}
		service "apo" {}`)
	r.register("api", instances...)
	r.await("api", ok, ok)
	r.awaitLog("matches nothing")
	if r.logged("matches nothing") != 1 || r.logged("service=apo") != 1 || r.logged("no quota uses") != 1 || r.logged("limit=tokns") != 1 {
		t.Errorf("the log has:\n%s", &r.log)
	}
}

func TestBadMetadataIsDefaultedAndWarnedOf(t *testing.T) {
	instances := named(slices.Concat(
		serve(t, 1, left(900), "capsync-tier", " Premium", "capsync-priority", "80 "),
		serve(t, 1, left(900), "capsync-tier", "gold", "capsync-priority", "101"),
		serve(t, 1, func(http.ResponseWriter, *http.Request) {}, "capsync-priority", "NaN", "capsync-teir", "free"))...)
	r := start(t, every("1h"))
	r.register("api", instances...)
	r.await("api", ok, ok, unknown)
	for i, in := range r.status("api").Instances {
		if tier, priority := []string{"premium", "standard", "standard"}[i], []int{80, 0, 0}[i]; in.Tier != tier || in.Priority != priority {
			t.Errorf("%s has tier %s and priority %d", in.ResourceID, in.Tier, in.Priority)
		}
	}
	if n := r.logged("bad metadata"); n != 4 {
		t.Errorf("%d warnings, want 4", n)
	}
}
