package queue

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// keepWaiting grants for some seconds, ten times a second, and has each caller ask again at once. It gives what each got.
func keepWaiting(q *Queue[float64], from, to int) map[string]float64 {
	got := map[string]float64{}
	for i := 10 * from; i < 10*to; i++ {
		now, e := epoch.Add(time.Duration(i)*100*time.Millisecond), q.First(nil)
		q.Remove(e, e.Value, now)
		got[e.Caller] += e.Value
		_, _ = q.Add(e.Ticket, e.Value, now)
	}
	return got
}

func TestCallersGetEqualSharesHoweverManyOrLargeTheirRequests(t *testing.T) {
	var q Queue[float64]
	for name, sizes := range map[string][]float64{"many": slices.Repeat([]float64{1}, 8), "few": {1, 1}, "large": {5}} {
		for _, size := range sizes {
			_, _ = q.Add(Ticket{Caller: name}, size, epoch)
		}
	}
	got := keepWaiting(&q, 0, 60)
	if total := got["many"] + got["few"] + got["large"]; min(got["many"], got["few"], got["large"]) < 0.32*total {
		t.Errorf("they got %v", got)
	}
	_, _ = q.Add(Ticket{Caller: "new"}, 1, epoch.Add(time.Minute))
	if got = keepWaiting(&q, 60, 65); got["new"] == 0 || got["new"] > 1.5*got["few"] {
		t.Errorf("after a newcomer they got %v", got)
	}
}

func TestPriorityComesFirstThenArrivalAndAClosedLaneIsPassedOver(t *testing.T) {
	var q Queue[string]
	for i, ticket := range []Ticket{{}, {}, {Priority: 90, Lane: "free"}, {Priority: 50}} {
		_, _ = q.Add(ticket, fmt.Sprint(i), epoch.Add(time.Duration(i)))
	}
	var order []string
	for e := q.First(map[string]bool{"free": true}); e != nil; e = q.First(map[string]bool{"free": true}) {
		order = append(order, e.Value)
		q.Remove(e, 1, epoch)
	}
	if !slices.Equal(order, []string{"3", "0", "1"}) || q.First(nil).Value != "2" || q.Len() != 1 {
		t.Errorf("the order is %v, and %d are left", order, q.Len())
	}
}

func TestOnlyCallersThatWaitCountTowardTheLimit(t *testing.T) {
	var q Queue[int]
	for i := range MaxCallers {
		_, _ = q.Add(Ticket{Caller: fmt.Sprint(i)}, i, epoch)
	}
	if _, err := q.Add(Ticket{Caller: "late"}, 0, epoch); !errors.Is(err, errTooManyCallers) {
		t.Errorf("one more gives %v", err)
	}
	q.Remove(q.First(nil), 1, epoch)
	if _, err := q.Add(Ticket{Caller: "late"}, 0, epoch); err != nil || len(q.Callers(epoch)) != MaxCallers {
		t.Errorf("after one was served: %v, with %d callers", err, len(q.Callers(epoch)))
	}
}
