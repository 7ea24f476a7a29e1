package routing

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const askCallers, askTime = 200, 3 * time.Second

// roomyFigures are those of an instance that never runs short.
var roomyFigures = map[string]string{
	"x-ratelimit-limit-requests": "100000000", "x-ratelimit-remaining-requests": "99999999", "x-ratelimit-reset-requests": "1s",
	"x-ratelimit-limit-tokens": "100000000000", "x-ratelimit-remaining-tokens": "99999999000", "x-ratelimit-reset-tokens": "1s",
}

// BenchmarkAskAndReport is how many times a second 200 callers can ask for room and report on it.
func BenchmarkAskAndReport(b *testing.B) {
	empty := httptest.NewServer(http.HandlerFunc(answerWithoutLooking))
	defer empty.Close()
	baseline := askRate(b, testbed.Must(client.New(client.Config{Address: empty.URL})))
	small, large := poolAskRate(b, 3), poolAskRate(b, 1000)

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(baseline, "empty-handler/s")
	b.ReportMetric(small, "pool-of-3/s")
	b.ReportMetric(large, "pool-of-1000/s")
	if small < baseline/2 {
		b.Errorf("a pool of 3 does %.0f a second, which is less than half of an empty handler's %.0f", small, baseline)
	}
	if large < small/3 {
		b.Errorf("a pool of 1,000 does %.0f a second, which is less than a third of a pool of 3's %.0f", large, small)
	}
}

// answerWithoutLooking gives the least that the client takes for a grant, and for an accepted report.
func answerWithoutLooking(w http.ResponseWriter, r *http.Request) {
	answer := `{"accepted":1,"ignored":[]}`
	if r.URL.Path == "/v1/route" {
		answer = `{"reservation":"r-1","discovery_capacity_directive":{"action":"proceed"}}`
	}
	_, _ = io.WriteString(w, answer)
}

// poolAskRate is askRate on a daemon with so many endpoints. They have no probe, and nothing is sent to them.
func poolAskRate(b *testing.B, size int) float64 {
	var endpoints strings.Builder
	first := make([]client.Report, size)
	for i := range size {
		id := fmt.Sprint("e", i)
		fmt.Fprintf(&endpoints, "endpoint %q { url = \"http://127.0.0.1:%d/v1\" }\n", id, 20000+i)
		first[i] = client.Report{Service: service, ResourceID: id, Status: http.StatusOK, Headers: roomyFigures}
	}
	d := capsyncbed.StartReady(b, fmt.Sprintf("data_dir = %q\nservice %q {\n%s%s}\n", b.TempDir(), service, rig.NoProbe+"\n", &endpoints))
	defer d.Kill()
	c := d.Client()
	testbed.Eventually(b, "every endpoint has figures", func() error {
		answer, err := c.Report(b.Context(), first...)
		if err == nil && answer.Accepted < size {
			err = fmt.Errorf("%d have", answer.Accepted)
		}
		return err
	})
	return askRate(b, c)
}

func askRate(b *testing.B, c *client.Client) float64 {
	var done atomic.Int64
	all, ctx := errgroup.WithContext(b.Context())
	start := time.Now()
	for i := range askCallers {
		request := client.RouteRequest{
			Service: service, Task: guard.Task{Need: guard.Amounts{"requests": 1, "tokens": 1000}}, Wait: "20s", Caller: fmt.Sprint("agent-", i),
		}
		all.Go(func() error {
			for time.Since(start) < askTime {
				granted, err := c.Route(ctx, request)
				if err != nil || granted.Reservation == "" {
					return fmt.Errorf("route gave %s, %w", granted.Raw, err)
				}
				taken, err := c.Report(ctx, client.Report{Reservation: granted.Reservation, Status: http.StatusOK, Headers: roomyFigures})
				if err != nil || taken.Accepted != 1 {
					return fmt.Errorf("a report gave %+v, %w", taken, err)
				}
				done.Add(1)
			}
			return nil
		})
	}
	testbed.Check(b, all.Wait())
	return float64(done.Load()) / time.Since(start).Seconds()
}
