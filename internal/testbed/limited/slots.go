package limited

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// slots limits the calls at once. Those that wait are served in order.
type slots struct {
	taken   chan struct{}
	waiting atomic.Int64
}

func (s *slots) take(ctx context.Context, queue bool) bool {
	select {
	case s.taken <- struct{}{}:
		return true
	default:
		if !queue {
			return false
		}
	}
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	select {
	case s.taken <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *slots) free() { <-s.taken }

// writeMetrics has a cache that is half full when every slot is taken.
func (s *slots) writeMetrics(w http.ResponseWriter) {
	gauge := func(name string, value float64) {
		fmt.Fprintf(w, "# TYPE vllm:%[1]s gauge\nvllm:%[1]s{engine=\"0\",model_name=\"org/model\"} %[2]g\n", name, value)
	}
	running := float64(len(s.taken))
	gauge("num_requests_running", running)
	gauge("num_requests_waiting", float64(s.waiting.Load()))
	gauge("kv_cache_usage_perc", running/float64(cap(s.taken))/2)
}

// work lasts as long as the request says, or until its caller leaves.
func work(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	lasts, err := time.ParseDuration(query.Get("lasts"))
	if err != nil {
		return // it takes no time by default
	}
	if query.Has("stream") {
		_ = http.NewResponseController(w).Flush() // a caller that has left is seen below
	}
	select {
	case <-time.After(lasts):
	case <-r.Context().Done():
	}
}
