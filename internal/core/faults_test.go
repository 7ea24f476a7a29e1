package core_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
)

// workers has so many callers ask, call and report for a minute. It gives the times of their grants, and how often they got none.
func (r *rig) workers(n int, callLasts, wait time.Duration, figures func() []guard.Quota) (grants []time.Time, refused int) {
	type call struct {
		reservation string
		sentAt      time.Time
		figures     []guard.Quota
	}
	var open []call
	for idle, end := n, r.now.Add(time.Minute); r.now.Before(end); r.wait(10 * time.Millisecond) {
		for ; len(open) > 0 && r.now.Sub(open[0].sentAt) >= callLasts; open, idle = open[1:], idle+1 {
			r.settle(open[0].reservation, r.call(200, open[0].sentAt, open[0].figures...))
		}
		for ; idle > 0; idle-- {
			r.ask(granting.Request{Task: guard.Task{Need: guard.Amounts{"requests": 1}}, Deadline: r.now.Add(wait), Reserve: 2 * callLasts})
		}
		for _, request := range r.answered {
			if len(request.Answer.Grants) == 0 {
				refused, idle = refused+1, idle+1
			} else {
				open, grants = append(open, call{request.Answer.Reservation, r.now, figures()}), append(grants, request.Answer.ExpiresAt.Add(-request.Reserve))
			}
		}
		r.answered = nil
	}
	return grants, refused
}

// turns counts the changes of routing among some records.
func turns(records []guard.Record) (n int) {
	out := map[string]bool{}
	for _, r := range records {
		if withheld := r.Routing == guard.Withhold; withheld != out[r.ResourceID] {
			out[r.ResourceID], n = withheld, n+1
		}
	}
	return n
}

func TestSlowCallsRunSideBySide(t *testing.T) {
	for name, lines := range map[string]string{
		"after a long call": "ask requests=1 as=x; wait 16s; settle x 4999/5000,reset=60",
		"after a rest":      "ask requests=1 as=x; settle x 4999/5000,reset=60; wait 20s",
	} {
		t.Run(name, func(t *testing.T) {
			script(t, "unprobed; add a;"+lines+strings.Repeat("; ask requests=1 as=x -> a:1 grants.0.unverified=true", 10))
		})
	}
	t.Run("from the start", func(t *testing.T) {
		s := script(t, "unprobed; add a")
		grants, refused := s.workers(10, 25*time.Second, 10*time.Second, func() []guard.Quota { return []guard.Quota{requests(4990, 5000, 60)} })
		if len(grants) != 30 || refused > 0 {
			t.Errorf("ten workers began %d calls of 25 s in a minute, and were refused %d times; want 30 and 0", len(grants), refused)
		}
	})
}

func TestSlowCallsGetAllOfADeclaredRate(t *testing.T) {
	for _, callLasts := range []time.Duration{50 * time.Millisecond, 5 * time.Second, 20 * time.Second} {
		s := script(t, "unprobed; quota requests limit=10 window=1s; add a")
		grants, _ := s.workers(250, callLasts, time.Minute, func() []guard.Quota { return nil })
		if len(grants) < 9*60*95/100 {
			t.Errorf("calls of %v got %d grants in a minute, want 95%% of the 9 a second above the reserve", callLasts, len(grants))
		}
		for i := 10; i < len(grants); i++ {
			if grants[i].Sub(grants[i-10]) < time.Second {
				t.Fatalf("calls of %v got 11 grants within a second, at %v", callLasts, grants[i].Sub(epoch))
			}
		}
	}
}

func TestAStandbyRelievesPrimariesThatDropBetweenProbes(t *testing.T) {
	s := script(t, "policy interval=2s; tier premium standby; add a b; add s tier=premium")
	steady := func(rounds int, a, b string) {
		s.script(t, strings.Repeat("wait 2s; read a "+a+"/100,reset=1; read b "+b+"/100,reset=1; read s 98/100,reset=1;", rounds))
	}
	steady(10, "70", "70")
	s.script(t, "want s withhold")
	steady(3, "5", "5")
	s.script(t, "want s advertise")
	steady(10, "70", "5")
	s.script(t, "want a advertise; writes any")
	steady(30, "70", "5")
	if len(s.written) > 0 {
		t.Errorf("the same figures again led to %d writes, the first %+v", len(s.written), s.written[0])
	}
}

func TestAHighReserveHoldsWithNoTraffic(t *testing.T) {
	s := script(t, "policy min=50; add a b")
	s.script(t, strings.Repeat("read a 30/100,reset=60; read b 90/100,reset=60; want a withhold reason=low_headroom; wait 1s;", 10))
	s.script(t, "read a b 30/100; want a b advertise reason=last_resort; wait 1s; read a 100/100; want a advertise verdict=CAPACITY_VERIFIED")
	if reason := s.record("a").Reason; strings.Contains(reason.Text(), "short") {
		t.Errorf("a full instance is %q", reason.Text())
	}
}

// The instances limit as nginx does, and clients keep the weights for a second.
func TestLimitsOfSoManyASecondDoNotFlap(t *testing.T) {
	ids, limits := []string{"a", "b", "c"}, []float64{20, 8, 4}
	run := func(seed uint64, guarded bool) (failedPct float64, changes int) {
		r, random := newRig(), rand.New(rand.NewPCG(seed, 0))
		var servers []*rate.Limiter
		for i, id := range ids {
			r.policy = new(guard.DefaultPolicy())
			r.policy.NoProbe, r.policy.Weights = true, true
			r.policy.Quotas = []guard.DeclaredQuota{{Name: "requests", Unit: "requests", Limit: limits[i], Window: time.Second}}
			r.add(guard.Instance{}, id)
			servers = append(servers, rate.NewLimiter(rate.Limit(limits[i]), int(limits[i])))
		}
		weights, credit := slices.Clone(limits), make([]float64, len(ids))
		var resolvedAt time.Time
		var sent, failed float64
		for ; r.now.Sub(epoch) < time.Minute; sent++ {
			r.wait(time.Duration(random.ExpFloat64() / 24 * float64(time.Second)))
			if guarded && r.now.Sub(resolvedAt) >= time.Second {
				resolvedAt = r.now
				for i, id := range ids {
					if weights[i] = r.record(id).Weight; !r.serves(id) {
						weights[i], credit[i] = 0, 0
					}
				}
			}
			total := 0.0
			for i, w := range weights {
				credit[i], total = credit[i]+w, total+w
			}
			to, status := slices.Index(credit, slices.Max(credit)), 200
			if credit[to] -= total; !servers[to].AllowN(r.now, 1) {
				status, failed = 429, failed+1
			}
			r.report(ids[to], r.call(status, r.now))
		}
		return 100 * failed / sent, turns(r.written)
	}
	for seed := range uint64(5) {
		fixed, _ := run(seed, false)
		if failed, changes := run(seed, true); failed > fixed+0.3 || changes > 6 {
			t.Errorf("seed %d: %.1f%% failed, with %d changes in a minute; with fixed weights %.1f%%", seed, failed, changes, fixed)
		}
	}
}

// Each ask brings a probe forward, as the daemon has it, and the traffic comes in bursts that such a probe falls right behind.
func TestAskingForRoomLeavesTheEstimateOfTraffic(t *testing.T) {
	const perS, limit, step = 184, 20_000, 100 * time.Millisecond
	s := script(t, "policy interval=2s; add a b")
	used := 0.0
	for at := time.Duration(0); at < 40*time.Second; at += step {
		if at%(5*step) == 0 {
			used += perS / 2
		}
		asking := at > 10*time.Second && at%(3*time.Second) < 7*step
		if asking || !s.now.Before(s.pacer("a").Plan().Next) {
			for _, id := range []string{"a", "b"} {
				s.probed(id, s.answer(requests(limit-used, limit, (time.Minute-at).Seconds())))
			}
		}
		if asking {
			s.script(t, "ask requests=2000; ask requests=2000 as=x; release x")
		}
		if r := s.record("a"); at > 8*time.Second && (math.Abs(*r.Quotas[0].BurnPerS-perS) > perS/2 || turns(s.written) > 0) {
			t.Fatalf("at %v, %d a second are taken for %v, after %d changes", at, perS, *r.Quotas[0].BurnPerS, turns(s.written))
		}
		s.wait(step)
	}
}

func TestALargePoolIsGrantedInFullAndByTier(t *testing.T) {
	const n = 100
	s := script(t, "policy min=0 interval=1h; add dear tier=premium; read dear 9/9,window=3600")
	for i := range n {
		s.script(t, fmt.Sprintf("add i%d; read i%d 2/2,window=3600", i, i))
	}
	for i := range 2 * n {
		s.script(t, fmt.Sprintf("ask requests=1 as=r%d", i))
	}
	s.script(t, "ask requests=20 split -> dear:9")
}

func TestOnlySoManySessionsWaitForTheirOwnInstance(t *testing.T) {
	s := script(t, "unprobed; quota concurrency limit=1")
	for i := range 33 {
		s.script(t, fmt.Sprintf("add i%[1]d; ask requests=1 session=s%[1]d as=x -> i%[1]d:1", i))
	}
	s.script(t, "add idle")
	for i := range 32 {
		s.script(t, fmt.Sprintf("ask requests=1 session=s%d wait=1m as=x -> waiting", i))
	}
	s.script(t, "ask requests=1 session=s32 wait=1m as=x -> idle:1")
}
