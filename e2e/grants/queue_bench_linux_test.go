package grants

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// cpuOf is the time that a process's threads have run for.
func cpuOf(pid int) (total time.Duration) {
	for _, path := range testbed.Must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		if content, err := os.ReadFile(path); err == nil { // or the thread has ended
			total += time.Duration(testbed.Must(strconv.ParseInt(strings.Fields(string(content))[0], 10, 64)))
		}
	}
	return total
}

// BenchmarkWaiters has 3,000 callers queue for 50 full endpoints, and then give up at once. The targets are under 0.3 ms of
// CPU for each arrival, whatever the queue's length, and a delay of under 250 ms for another service. Use -benchtime 1x.
func BenchmarkWaiters(b *testing.B) {
	const endpoints, waiters, step = 50, 3000, 500
	blocks := []string{quota("requests", 100, "1h")}
	var spent []client.Report
	for i := range endpoints {
		blocks = append(blocks, endpoint(fmt.Sprint("e", i)))
		spent = append(spent, client.Report{Service: "llm", ResourceID: fmt.Sprint("e", i), Status: http.StatusOK, Used: guard.Amounts{"requests": 100}})
	}
	for b.Loop() {
		d := capsyncbed.StartReady(b, fmt.Sprintf("data_dir = %q\n", b.TempDir())+llm(blocks...)+rig.Service("other", endpoint("o")))
		api := d.Client()
		testbed.Must(api.Report(b.Context(), spent...))
		ctx, hangUp := context.WithCancel(b.Context())
		var callers sync.WaitGroup
		var worst time.Duration
		// awaitQueue asks for the other service until the queue has a length.
		awaitQueue := func(length int) {
			testbed.Eventually(b, fmt.Sprint(length, " callers wait"), func() error {
				began := time.Now()
				testbed.Must(api.Route(b.Context(), client.RouteRequest{Service: "other", Task: guard.Task{Need: oneRequest}, Reserve: "0s"}))
				worst = max(worst, time.Since(began))
				queued := 0
				for _, q := range testbed.Must(d.Status()).Queues {
					queued += q.Waiting
				}
				if queued != length {
					return fmt.Errorf("%d do", queued)
				}
				return nil
			})
		}
		for length := step; length <= waiters; length += step {
			before := cpuOf(d.Pid())
			for i := range step {
				r := waiting(oneRequest, "10m")
				r.Caller = fmt.Sprint("caller-", i)
				callers.Go(func() { _, _ = api.Route(ctx, r) }) // it ends when the caller hangs up
			}
			if awaitQueue(length); length == step || length == waiters {
				b.ReportMetric((cpuOf(d.Pid())-before).Seconds()*1000/step, fmt.Sprintf("cpu-ms/arrival-at-%d", length))
			}
		}
		hangUp()
		awaitQueue(0)
		callers.Wait()
		b.ReportMetric(worst.Seconds()*1000, "other-service-worst-ms")
		d.Kill()
	}
}
