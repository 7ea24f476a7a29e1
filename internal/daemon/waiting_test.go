package daemon_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/queue"
	"github.com/capsync/capsync/internal/report"
)

// counted has one instance with 100 requests an hour, of which 90 can be granted.
func counted(t *testing.T) *rig {
	hcl := "data_dir = \"" + t.TempDir() + `"
		service "api" {
			probe "none" {}
			quota "requests" {
				limit  = 100
				window = "1h"
			}
		}`
	instances := serve(t, 1, left(0))
	r := start(t, hcl)
	r.register("api", instances...)
	r.await("api", unknown)
	return r
}

func need(requests float64) client.RouteRequest {
	return client.RouteRequest{Service: "api", Task: guard.Task{Need: guard.Amounts{"requests": requests}}, Wait: "10m", Reserve: "10m"}
}

// ask sends a request that has to wait, and gives its answer to come.
func (r *rig) ask(ctx context.Context, request client.RouteRequest) <-chan client.RouteAnswer {
	before, answered := r.waiting(), make(chan client.RouteAnswer, 1)
	go func() { answer, _ := r.Route(ctx, request); answered <- answer }()
	r.until("it waits", func() bool { return r.waiting() == before+1 })
	return answered
}

func (r *rig) waiting() (n int) {
	for _, q := range r.status("").Queues {
		n += q.Waiting
	}
	return n
}

// used reports what a grant took.
func (r *rig) used(answer client.RouteAnswer, requests float64) {
	r.t.Helper()
	outcome := r.Report(report.Report{Reservation: answer.Reservation, Status: http.StatusOK, Used: guard.Amounts{"requests": requests}}, time.Now())
	if err := r.Settle(r.t.Context()); outcome != report.Accepted || err != nil {
		r.t.Fatalf("the report is %s: %v", outcome, err)
	}
}

func TestALargeNeedIsNotPassedBySmallOnesButByAHigherPriority(t *testing.T) {
	r := counted(t)
	first := r.route("api", 80)
	large, small := r.ask(t.Context(), need(50)), r.ask(t.Context(), need(5))
	if answer := r.route("api", 1); answer.Directive.Action != guard.ActionDefer || granted(answer) > 0 {
		t.Errorf("one that doesn't wait got %+v", answer)
	}
	urgent := need(15)
	urgent.Priority = 80
	if answer, err := r.Route(t.Context(), urgent); granted(answer) != 15 {
		t.Errorf("one that may draw on the reserve got %+v, %v", answer, err)
	}
	r.used(first, 20)
	if a, b := granted(<-large), granted(<-small); a != 50 || b != 5 {
		t.Errorf("granted %v and %v", a, b)
	}
}

func TestAWaitEndsWithDeferAtItsDeadlineOrAStop(t *testing.T) {
	r := counted(t)
	r.route("api", 90)
	brief := need(1)
	brief.Wait = "20ms"
	atDeadline, _ := r.Route(t.Context(), brief)
	r.until("it has left", func() bool { return r.waiting() == 0 })
	waiting := r.ask(t.Context(), need(1))
	r.stop()
	for _, answer := range []client.RouteAnswer{atDeadline, <-waiting} {
		if answer.Directive.Action != guard.ActionDefer || answer.Unplaced["requests"] != 1 || answer.Directive.Until.IsZero() {
			t.Errorf("got %+v", answer)
		}
	}
}

func TestCallersThatHangUpHoldNothing(t *testing.T) {
	answer := make(chan bool)
	var asked atomic.Bool
	instances := serve(t, 1, func(w http.ResponseWriter, r *http.Request) { asked.Store(true); <-answer; left(1000)(w, r) })
	r := start(t, every("1h"))
	r.register("api", instances...)
	ctx, hangUp := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	var answered atomic.Int32
	for range 100 {
		callers.Go(func() {
			if answer, err := r.Route(ctx, need(5)); err == nil {
				answered.Add(int32(granted(answer)))
			}
		})
	}
	r.until("they wait for the probe", asked.Load)
	close(answer)
	hangUp()
	callers.Wait()
	r.await("api", ok)
	if got, want := granted(r.route("api", 1000)), 900-float64(answered.Load()); got != want {
		t.Errorf("%v are left, want %v", got, want)
	}
}

func TestReleasesBringNoProbeForwardThatCosts(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"billed": "method = \"POST\"\nmax_quota_pct = 100", "limited": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var probes atomic.Int32
			instances := serve(t, 1, func(w http.ResponseWriter, r *http.Request) { probes.Add(1); left(1000)(w, r) })
			r := start(t, strings.Replace(every("4s"), "max_quota_pct = 100", settings, 1))
			began := time.Now()
			r.register("api", instances...)
			r.until("callers have come and gone for longer than the soonest probe", func() bool {
				_ = r.Unreserve(t.Context(), r.route("api", 1).Reservation)
				return time.Since(began) > 2500*time.Millisecond
			})
			if most := 1 + int32(time.Since(began)/(4*time.Second)); probes.Load() > most {
				t.Errorf("%d probes, want %d", probes.Load(), most)
			}
		})
	}
}

func TestALateReportSettlesAGrantThatHasEnded(t *testing.T) {
	r := counted(t)
	answer := r.route("api", 60)
	if err := r.Unreserve(t.Context(), answer.Reservation); err != nil {
		t.Fatal(err)
	}
	if err := r.Unreserve(t.Context(), answer.Reservation); !errors.Is(err, daemon.ErrUnknownReservation) {
		t.Errorf("giving it back again gives %v", err)
	}
	r.used(answer, 10)
	if again := r.Report(report.Report{Reservation: answer.Reservation, Status: http.StatusOK}, time.Now()); again != report.UnknownReservation {
		t.Errorf("a second report is %s", again)
	}
	if got := granted(r.route("api", 100)); got != 80 {
		t.Errorf("granted %v, want 80", got)
	}
}

func TestWaitersAreBounded(t *testing.T) {
	r := counted(t)
	r.route("api", 90)
	ctx, hangUp := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range queue.MaxCallers {
		request := need(1)
		request.Caller = strings.Repeat("x", i%50) + string(rune('A'+i/50))
		callers.Go(func() { _, _ = r.Route(ctx, request) })
	}
	r.until("all wait", func() bool { return r.waiting() == queue.MaxCallers })
	late, long, slow, high := need(1), need(1), need(1), need(1)
	late.Caller, long.Caller, slow.Wait, high.Priority = "late", strings.Repeat("x", 65), "11m", 101
	for request, want := range map[*client.RouteRequest]error{
		&late: granting.ErrTooManyWaiters, &long: daemon.ErrBadRequest, &slow: daemon.ErrBadRequest, &high: daemon.ErrBadRequest,
	} {
		if _, err := r.Route(t.Context(), *request); !errors.Is(err, want) {
			t.Errorf("%+v gives %v, want %v", request, err, want)
		}
	}
	hangUp()
	callers.Wait()
	r.until("none waits", func() bool { return r.waiting() == 0 })
}
