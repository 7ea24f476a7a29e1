package core_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// callFor has one caller make calls of a second, one after another, and counts them by instance.
func (s *scenario) callFor(t *testing.T, d time.Duration) map[string]int {
	got := map[string]int{}
	for until := s.now.Add(d); s.now.Before(until); {
		s.answered = nil
		for s.script(t, "ask requests=1 wait=20s as=x"); len(s.answered) == 0; {
			s.wait(250 * time.Millisecond)
		}
		if grants := s.named["x"].Answer.Grants; len(grants) > 0 {
			got[grants[0].ResourceID]++
			s.script(t, "wait 1s; settle x")
		}
	}
	return got
}

func TestAnOutageInWhichAFewCallsAreServedLeavesNoLimit(t *testing.T) {
	t.Parallel()
	for _, resetS := range []int{5, 80, 3600} {
		s := script(t, "unprobed; add a")
		for range 3 {
			s.callFor(t, time.Second)
			s.script(t, fmt.Sprintf("ask requests=1 as=x; settle x status=429 reset=%d; wait %ds", resetS, resetS))
		}
		s.callFor(t, 6*time.Minute)
		if got := s.callFor(t, time.Minute); got["a"] != 60 {
			t.Errorf("six minutes after waits of %d s, a minute has %d calls of a second", resetS, got["a"])
		}
	}
}

func TestAFalseRateIsOutgrownByTrafficThatFollowsTheWeights(t *testing.T) {
	t.Parallel()
	s := script(t, "unprobed; policy weights=on; add a b")
	for range 2 {
		for range 20 {
			s.script(t, "report a b; wait 1s")
		}
		s.script(t, "report a status=429; wait 1s")
	}
	s.script(t, "want a advertise quotas.0.evidence=learned")
	for owed, until := 0.0, s.now.Add(30*time.Minute); s.now.Before(until); {
		a, b := s.record("a"), s.record("b")
		if len(a.Quotas) == 0 {
			s.script(t, "wait 10s; want a b advertise weight=; writes any; wait 1h; writes 0")
			return
		}
		var n float64
		n, owed = math.Modf(owed + 20*a.Weight/(a.Weight+b.Weight))
		s.script(t, fmt.Sprintf("report a times=%g; report b times=%g; wait 1s", n, 20-n))
	}
	t.Errorf("after half an hour it still has %+v", s.record("a").Quotas)
}

func TestNoOrderOfLateAnswersLeavesAnInstanceUnused(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		r, s := rand.New(rand.NewPCG(seed, 1)), script(t, "unprobed; add a; report a")
		var open []string
		for phase := range 6 {
			refusing := []float64{0, 0.05, 0.3, 1}[r.IntN(4)]
			for i := range 150 {
				if name := fmt.Sprint("x", phase, "-", i); r.IntN(100) < []int{70, 30}[phase%2] {
					if s.script(t, fmt.Sprintf("ask requests=1 tokens=%d as=%s", 100+r.IntN(4000), name)); len(s.named[name].Answer.Grants) > 0 {
						open = append(open, name)
					}
				} else if len(open) > 0 {
					j, status := r.IntN(min(3, len(open))), 200
					if r.Float64() < refusing {
						status = 429
					}
					s.script(t, fmt.Sprintf("settle %s status=%d", open[j], status))
					open = slices.Delete(open, j, j+1)
				}
				s.wait(time.Duration(r.IntN(200)) * time.Millisecond)
			}
		}
		s.callFor(t, 10*time.Minute)
		if got := s.callFor(t, time.Minute); got["a"] < 55 {
			t.Errorf("seed %d: ten minutes after the last refusal, a minute has %d calls of a second", seed, got["a"])
		}
	}
}

func TestAnOutageOfSlowRefusalsTeachesNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		r, s := rand.New(rand.NewPCG(seed, 1)), script(t, "unprobed; add a")
		s.callFor(t, 20*time.Second)
		// Four callers ask again as soon as they are refused, which takes from 0.5 to 1.3 s.
		var refusedAt [4]time.Time
		for step := range 400 {
			for i := range refusedAt {
				switch name := fmt.Sprint("x", i); {
				case step == 0:
					s.script(t, "ask requests=1 wait=1m as="+name)
				case len(s.named[name].Answer.Grants) == 0:
				case refusedAt[i].IsZero():
					refusedAt[i] = s.now.Add(time.Duration(500+r.IntN(800)) * time.Millisecond)
				case s.now.After(refusedAt[i]):
					refusedAt[i] = time.Time{}
					s.script(t, "settle "+name+" status=429; ask requests=1 wait=1m as="+name)
				}
			}
			if s.wait(50 * time.Millisecond); len(s.record("a").Quotas) > 0 {
				t.Fatalf("seed %d: it has learned %+v", seed, s.record("a").Quotas)
			}
		}
	}
}
