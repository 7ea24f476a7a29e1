package journal

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/guard"
)

func TestTheTimelineHasTheWorstOfEachStepForFifteenMinutes(t *testing.T) {
	began := time.Unix(1_800_000_000, 0)
	at := func(s int) time.Time { return began.Add(time.Duration(s) * time.Second) }
	s := New(began).Service("api", true, hclog.NewNullLogger())
	in := &Instance{Service: s}
	in.Sample(80, 10, at(0))
	in.Adopt(guard.Record{Routing: guard.Withhold, Reason: guard.ReasonLowHeadroom}, at(2))
	in.Sample(2.5, 12, at(2))
	in.Adopt(guard.Record{Routing: guard.Withhold, Reason: guard.ReasonStandbyIdle}, at(4))
	in.Sample(100, 10, at(4))
	in.Sample(-1, 10, at(10))
	in.Sample(0, 10, at(30))
	s.Waited(1500*time.Millisecond, at(20))
	s.Waited(time.Second, at(21))
	s.Used(guard.Quota{Name: "tokens", Limit: 200, Remaining: 50}, at(20))

	got := s.Timeline([]*Instance{in}, at(39))
	for name, c := range map[string][2][]float64{
		"headroom":  {got.Instances[0].Headroom, {2.5, -0.5, -0.5, 0}},
		"threshold": {got.Instances[0].Threshold, {12, -0.5, -0.5, 10}},
		"out":       {got.Instances[0].Out, {1, 0, 0, 0}},
		"wait":      {got.WaitS, {-0.01, -0.01, 1.5, -0.01}},
		"use":       {got.Quotas[0].Used, {-0.5, -0.5, 75, -0.5}},
	} {
		if len(c[0])*got.StepS != 15*60 || !slices.Equal(c[0][steps-4:], c[1]) || !got.End.Equal(at(40)) {
			t.Errorf("%s is %v until %v, and should end in %v", name, c[0], got.End, c[1])
		}
	}
	if history := in.History(); !slices.Equal(history, []int8{3, -1, -1, 0}) {
		t.Errorf("the sparkline has %v", history)
	}
	if oldest := s.Timeline([]*Instance{in}, at(899)).Instances[0].Headroom[0]; oldest != 2.5 {
		t.Errorf("just within 15 minutes, the oldest is %v", oldest)
	}
	in.Sample(50, 10, at(900))
	if later := s.Timeline([]*Instance{in}, at(900)).Instances[0]; later.Headroom[steps-1] != 50 || slices.Contains(later.Out, 1) {
		t.Errorf("after 15 minutes, the first step still shows: %+v", later)
	}
}

// The worst case is a service of one instance, with callers, and more quotas than are charted.
func TestTheChartsKeepUnderOneKiBForEachInstance(t *testing.T) {
	const services = 2000
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	now, all := time.Now(), make([]Service, services)
	before := heap()
	for i := range all {
		for step := range 2 * steps {
			at := now.Add(time.Duration(step) * stepS * time.Second)
			all[i].Waited(time.Second, at)
			for _, name := range []string{"requests", "input_tokens", "output_tokens", "usd", "concurrency", "tokens"} {
				all[i].Used(guard.Quota{Name: name, Limit: 1}, at)
			}
		}
	}
	ofService, ofInstance := (heap()-before)/services, int64(unsafe.Sizeof(Instance{}.samples))
	runtime.KeepAlive(all)
	figures := fmt.Sprintf("%d bytes for an instance, and %d for its service", ofInstance, ofService)
	if t.Log(figures); ofInstance+ofService > 1024 {
		t.Error(figures)
	}
}
