package guard_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"testing"

	"github.com/capsync/capsync/guard"
)

func TestEvaluateIsRightOnEveryVector(t *testing.T) {
	data, err := os.ReadFile("testdata/guard-vectors.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	n := 0
	for line := range bytes.Lines(data) {
		var v struct {
			ID       string   `json:"resource_id"`
			Healthy  bool     `json:"health_check_passed"`
			Aware    bool     `json:"capacity_aware_check"`
			Headroom *float64 `json:"headroom_pct"`
			Min      float64  `json:"min_headroom_pct"`
			guard.Manifest
		}
		if err := json.Unmarshal(line, &v); err != nil {
			t.Fatal(err)
		}
		n++
		got, err := guard.Evaluate(
			guard.Resource{ID: v.ID, HealthCheckPassed: v.Healthy, CapacityAwareCheck: v.Aware, HeadroomPct: v.Headroom},
			guard.Policy{MinHeadroomPct: v.Min})
		if err != nil || got != v.Manifest {
			t.Errorf("line %d: got %+v, %v; want %+v", n, got, err, v.Manifest)
		}
	}
	if n != 32 {
		t.Errorf("read %d vectors, want 32", n)
	}
}

func TestFiguresOutOfRangeAreRefusedWhereTheyEnter(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -0.001, 100.001} {
		resource := guard.Resource{ID: "a", HealthCheckPassed: true, CapacityAwareCheck: true, HeadroomPct: &bad}
		if _, err := guard.Evaluate(resource, guard.DefaultPolicy()); !errors.Is(err, guard.ErrOutOfRange) {
			t.Errorf("headroom %v: got %v", bad, err)
		}
		policy := guard.DefaultPolicy()
		policy.MinHeadroomPct = bad
		if _, err := guard.Evaluate(guard.Resource{}, policy); !errors.Is(err, guard.ErrOutOfRange) {
			t.Errorf("threshold %v: got %v", bad, err)
		}
		if policy.Validate() == nil {
			t.Errorf("a policy with min_headroom_pct %v is valid", bad)
		}
	}
	for _, bad := range []float64{math.NaN(), math.Inf(1), -1} {
		for _, q := range []guard.Quota{
			{Limit: bad, Remaining: 1}, {Limit: 1, Remaining: bad}, {Limit: 1, ResetS: &bad}, {Limit: 1, WindowS: &bad},
		} {
			if q.Validate() == nil {
				t.Errorf("%+v is valid", q)
			}
		}
	}
}

func BenchmarkEvaluate(b *testing.B) {
	resource := guard.Resource{ID: "api-1", HealthCheckPassed: true, CapacityAwareCheck: true, HeadroomPct: new(80.0)}
	policy := guard.DefaultPolicy()
	for b.Loop() {
		if _, err := guard.Evaluate(resource, policy); err != nil {
			b.Fatal(err)
		}
	}
}
