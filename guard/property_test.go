package guard_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/capsync/capsync/guard"
)

func TestMain(m *testing.M) {
	// The same cases on every run, unless the command line asks for others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// world is a pool under random policy, readings, health and time.
type world struct {
	policy guard.Policy
	pool   *guard.Pool
	view   []guard.Instance
	now    time.Time
	// readings holds the measured and throttled ones of each account, oldest first.
	readings  map[string][]guard.Reading
	overrides []guard.Override
	holds     []hold
}

// hold is a grant that has not ended.
type hold struct {
	guard.Hold
	account string
	amount  guard.Amounts
}

func account(in guard.Instance) string { return cmp.Or(in.SharedQuota, in.ID) }

// figure is the latest of one quota, with its reading.
func (w *world) figure(in guard.Instance, unit string) (guard.Quota, guard.Reading, bool) {
	for _, r := range slices.Backward(w.readings[account(in)]) {
		if i := slices.IndexFunc(r.Quotas, func(q guard.Quota) bool { return q.Unit == unit }); i >= 0 {
			return r.Quotas[i], r, true
		}
	}
	return guard.Quota{}, guard.Reading{}, false
}

func drawWorld(t *rapid.T) *world {
	w := &world{policy: guard.DefaultPolicy(), pool: guard.NewPool("api"), now: epoch, readings: map[string][]guard.Reading{}}
	serving := rapid.SampledFrom([]guard.Routing{guard.Advertise, guard.Warn})
	p := &w.policy
	p.MinHeadroomPct = rapid.SampledFrom([]float64{0, 10, 50, 100}).Draw(t, "min")
	p.RecoverMarginPct = rapid.SampledFrom([]float64{0, 5, 100}).Draw(t, "margin")
	p.Hold = rapid.SampledFrom([]time.Duration{0, 2 * time.Second}).Draw(t, "hold")
	p.ClientLag = rapid.SampledFrom([]time.Duration{0, 5 * time.Second}).Draw(t, "lag")
	p.MaxQuotaPct = rapid.SampledFrom([]float64{5, 100}).Draw(t, "budget")
	p.MinAvailable.Count = rapid.IntRange(0, 3).Draw(t, "min_available")
	p.Weights = rapid.Bool().Draw(t, "weights")
	p.OnUnknown, p.WhenExhausted = serving.Draw(t, "on_unknown"), serving.Draw(t, "when_exhausted")
	p.Tiers[guard.TierPremium] = guard.Tier{Cost: 2, Standby: rapid.Bool().Draw(t, "standby")}
	for i := range rapid.IntRange(1, 5).Draw(t, "instances") {
		w.view = append(w.view, guard.Instance{
			Key: guard.Key{ID: fmt.Sprint(i)}, Live: true, Owned: true, Policy: p,
			Tier:        rapid.SampledFrom([]string{guard.TierFree, "", guard.TierPremium}).Draw(t, "tier"),
			SharedQuota: rapid.SampledFrom([]string{"", "", "org", "team"}).Draw(t, "quota"),
		})
	}
	w.pool.Sync(w.view, w.now)
	return w
}

func drawReading(t *rapid.T, at time.Time) guard.Reading {
	maybeSeconds := rapid.Ptr(rapid.SampledFrom([]float64{0, 0.5, 3, 60, 3e8}), true)
	r := guard.Reading{
		State: rapid.SampledFrom([]guard.State{guard.Measured, guard.Measured, guard.Measured, guard.Throttled, guard.Unknown}).Draw(t, "state"),
		At:    at, Answered: rapid.Bool().Draw(t, "answered"), ResetS: maybeSeconds.Draw(t, "retry"),
	}
	for _, unit := range []string{guard.UnitRequests, guard.UnitTokens} {
		if r.State == guard.Unknown || rapid.IntRange(0, 4).Draw(t, "omit") == 4 {
			continue
		}
		limit := rapid.SampledFrom([]float64{100, 100, 100, 1, 1e-9, 1e308}).Draw(t, "limit")
		r.Quotas = append(r.Quotas, guard.Quota{
			Name: unit, Unit: unit, Limit: limit, Remaining: limit * rapid.SampledFrom([]float64{0, 0.02, 0.12, 0.5, 0.9, 1, 1.5}).Draw(t, "left"),
			ResetS: maybeSeconds.Draw(t, "reset"), WindowS: maybeSeconds.Draw(t, "window"),
		})
	}
	return r
}

// actions changes the world in every way, and calls check after each change has settled.
func (w *world) actions(check func(t *rapid.T, changes []guard.Change)) map[string]func(*rapid.T) {
	pick := func(t *rapid.T) *guard.Instance { return &w.view[rapid.IntRange(0, len(w.view)-1).Draw(t, "instance")] }
	read := func(t *rapid.T) {
		w.now = w.now.Add(time.Microsecond)
		in, r := pick(t), drawReading(t, w.now)
		if r.Reported = rapid.Bool().Draw(t, "reported"); r.Reported {
			r.SentAt = r.At
		}
		if r.State != guard.Unknown && r.Validate() == nil {
			w.readings[account(*in)] = append(w.readings[account(*in)], r)
		}
		w.pool.Observe(in.Key, r)
	}
	return map[string]func(*rapid.T){
		"read": read, "read again": read,
		"override": func(t *rapid.T) {
			w.overrides = append([]guard.Override{{
				Instance: rapid.SampledFrom([]string{"", pick(t).ID}).Draw(t, "target"),
				Routing:  rapid.SampledFrom([]guard.Routing{guard.Advertise, guard.Withhold}).Draw(t, "routing"),
				Until:    w.now.Add(rapid.SampledFrom([]time.Duration{time.Second, time.Minute}).Draw(t, "for")),
			}}, w.overrides...)
			w.pool.SetOverrides(w.overrides)
		},
		"grant": func(*rapid.T) {
			for _, g := range w.pool.Place(guard.Task{Need: guard.Amounts{guard.UnitRequests: 20}, Split: true}, nil, w.now).Grants {
				w.holds = append(w.holds, hold{w.pool.Reserve(g, w.now, w.now.Add(time.Hour)), account(w.view[must(strconv.Atoi(g.ResourceID))]), g.Amount})
			}
		},
		"give back": func(*rapid.T) {
			if len(w.holds) > 0 {
				w.holds[0].End(w.now)
				w.holds = w.holds[1:]
			}
		},
		"wait": func(t *rapid.T) {
			w.now = w.now.Add(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 5 * time.Second, time.Hour}).Draw(t, "wait"))
		},
		"health": func(t *rapid.T) {
			in := pick(t)
			in.Live = !in.Live
			w.pool.Sync(w.view, w.now)
		},
		"": func(t *rapid.T) { check(t, settle(w.pool, w.view, w.now)) },
	}
}

func TestVerifiedMeansVerified(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		t.Repeat(w.actions(func(t *rapid.T, _ []guard.Change) {
			for _, in := range w.view {
				r, _ := w.pool.Record(in.Key, w.now)
				if in.Record != nil && in.Record.Verdict != r.Verdict {
					t.Fatalf("the registry says %s, the evidence %s", in.Record.Verdict, r.Verdict)
				}
				if r.Verdict != guard.CapacityVerified {
					continue
				}
				all := w.readings[account(in)]
				if len(all) == 0 || !in.Live {
					t.Fatalf("%s is verified with no reading, or not live", in.Key)
				}
				if e := all[len(all)-1]; e.State != guard.Measured ||
					*e.HeadroomPct() < min(99, w.policy.MinHeadroomPct) || *e.HeadroomPct() > 0 && w.now.Sub(e.At) > 3*24*time.Hour ||
					w.policy.MaxQuotaPct == 100 && w.policy.MinHeadroomPct > 0 && w.now.Sub(e.At) >= 3*w.policy.Interval {
					t.Fatalf("verified at %v on %+v", w.now, e)
				}
			}
		}))
	})
}

func TestEveryManifestCanBeRecomputedFromItsRecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		t.Repeat(drawWorld(t).actions(func(t *rapid.T, changes []guard.Change) {
			for _, c := range changes {
				r, err := guard.ParseRecord(must(json.Marshal(c.Record)))
				if err != nil {
					t.Fatal(err)
				}
				again, err := guard.Evaluate(guard.Resource{
					ID: r.ResourceID, HealthCheckPassed: r.Reason != guard.ReasonUnhealthy,
					CapacityAwareCheck: r.Signature == guard.CapacityProbe, HeadroomPct: r.HeadroomPct,
				}, guard.Policy{MinHeadroomPct: r.ThresholdPct})
				if err != nil || again != r.Manifest {
					t.Fatalf("recomputed %+v, %v from %+v", again, err, r)
				}
			}
		}))
	})
}

func TestAServiceWithALiveInstanceIsNeverEmpty(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		t.Repeat(w.actions(func(t *rapid.T, _ []guard.Change) {
			live, serving := false, false
			for _, in := range w.view {
				withheld := in.Record != nil && in.Record.Routing == guard.Withhold
				o := guard.OverrideFor(w.overrides, in.Key, w.now)
				if o != nil && in.Live && in.Record.Routing != o.Routing {
					t.Fatalf("%s is %s against %+v", in.Key, in.Record.Routing, o)
				}
				live, serving = live || in.Live && o == nil, serving || in.Live && !withheld
				if !in.Live && !withheld {
					t.Fatalf("%s is down and not withheld", in.Key)
				}
			}
			if live && !serving {
				t.Fatal("every live instance is withheld")
			}
		}))
	})
}

func TestNoRecordWithoutAChange(t *testing.T) {
	near := func(a, b float64) bool { return max(a, b) <= 1.2*min(a, b) }
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		last := map[guard.Key]guard.Record{}
		t.Repeat(w.actions(func(t *rapid.T, changes []guard.Change) {
			for _, c := range changes {
				was, r := last[c.Record.Key()], c.Record
				if r.Seq != was.Seq+1 || was.Verdict == r.Verdict && was.Rank == r.Rank && was.Routing == r.Routing && was.Reason == r.Reason &&
					was.OverrideUntil.Equal(r.OverrideUntil) && near(was.Weight, r.Weight) && near(was.FullWeight, r.FullWeight) {
					t.Fatalf("%+v follows %+v", r, was)
				}
				last[r.Key()] = r
			}
			w.pool.Sync(w.view, w.now)
			if again := w.pool.Decide(w.now); len(again) > 0 {
				t.Fatalf("the same view again gives %+v", again)
			}
		}))
	})
}

func TestAWeightIsBetweenATwentiethOfTheFullOneAndAll(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		t.Repeat(w.actions(func(t *rapid.T, _ []guard.Change) {
			for _, in := range w.view {
				r, _ := w.pool.Record(in.Key, w.now)
				if !(r.Weight <= r.FullWeight && r.Weight >= r.FullWeight/21) || (r.Weight > 0) != w.policy.Weights && len(r.Quotas) > 0 {
					t.Fatalf("the weight is %v of %v, in %+v", r.Weight, r.FullWeight, r)
				}
			}
		}))
	})
}

// mostLeft is what a quota can hold some time after a figure: no more than a bucket would.
func mostLeft(q guard.Quota, after time.Duration) float64 {
	left := q.Remaining
	if q.ResetS != nil && after > 0 {
		left += (q.Limit - q.Remaining) * min(1, after.Seconds()/max(0, *q.ResetS-1))
	}
	if q.WindowS != nil && after > 0 {
		left = max(left, q.Remaining+q.Limit*min(1, after.Seconds() / *q.WindowS))
	}
	return min(left, q.Limit)
}

func TestReportsMoveNoProbeForward(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		t.Repeat(w.actions(func(t *rapid.T, _ []guard.Change) {
			key, r := w.view[0].Key, drawReading(t, w.now)
			before := w.pool.Schedule(key)
			r.Reported = true
			w.pool.Observe(key, r)
			if after := w.pool.Schedule(key); after.Earliest != before.Earliest || after.Interval != before.Interval {
				t.Fatalf("%+v turns %+v into %+v", r, before, after)
			}
		}))
	})
}

func TestGrantsFitAndAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		t.Repeat(w.actions(func(t *rapid.T, _ []guard.Change) {
			task := guard.Task{
				Need: guard.Amounts{
					guard.UnitRequests: float64(rapid.IntRange(1, 300).Draw(t, "requests")),
					guard.UnitTokens:   float64(rapid.IntRange(0, 300).Draw(t, "tokens")),
				},
				MaxTier: rapid.SampledFrom([]string{"", guard.TierFree, guard.TierStandard}).Draw(t, "max_tier"),
				Split:   rapid.Bool().Draw(t, "split"),
			}
			reserved := guard.Amounts{guard.UnitRequests: float64(rapid.IntRange(0, 20).Draw(t, "reserved"))}
			placed := w.pool.Place(task, func(guard.Key) guard.Amounts { return reserved }, w.now)
			must(json.Marshal(placed))
			sum, drawn := guard.Amounts{}, map[string]bool{}
			for _, g := range placed.Grants {
				if task.MaxTier != "" && w.policy.Tiers[g.Tier].Cost > w.policy.Tiers[task.MaxTier].Cost {
					t.Fatalf("%+v exceeds max_tier %s", g, task.MaxTier)
				}
				in := w.view[must(strconv.Atoi(g.ResourceID))]
				if o := guard.OverrideFor(w.overrides, in.Key, w.now); drawn[account(in)] || o != nil && o.Routing == guard.Withhold {
					t.Fatalf("%+v draws twice on a quota, or goes against %+v", placed, o)
				}
				drawn[account(in)] = true
				for unit, n := range g.Amount {
					q, r, ok := w.figure(in, unit)
					promised := reserved[unit]
					for _, h := range w.holds {
						if h.account == account(in) {
							promised += h.amount[unit]
						}
					}
					if sum[unit] += n; !ok || n+promised > mostLeft(q, w.now.Sub(r.At))-q.Limit*(w.policy.MinHeadroomPct/100) {
						t.Fatalf("%+v does not fit %+v", g, q)
					}
				}
			}
			for unit, n := range task.Need {
				if sum[unit]+placed.Unplaced[unit] != n {
					t.Fatalf("%+v does not add up to %+v", placed, task)
				}
			}
			done := placed.Directive.Action == guard.ActionProceed || placed.Directive.Action == guard.ActionUseBackup
			if done != (len(placed.Unplaced) == 0) || !task.Split && len(placed.Grants) > 0 && !done {
				t.Fatalf("%+v answers %+v", placed, task)
			}
		}))
	})
}

// Whatever is granted, given back, reported and lost in crashes, no window holds more than the limit.
func TestACountIsGrantedOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 100
		policy, now := guard.DefaultPolicy(), epoch
		window := rapid.SampledFrom([]time.Duration{10 * time.Second, time.Hour}).Draw(t, "window")
		policy.NoProbe, policy.MinHeadroomPct = true, 0
		policy.Quotas = []guard.DeclaredQuota{{Name: "usd", Unit: "usd", Limit: limit, Window: window, Budget: rapid.Bool().Draw(t, "budget")}}
		view := []guard.Instance{
			{Key: guard.Key{ID: "a"}, Live: true, Owned: true, Policy: &policy, SharedQuota: "org"},
			{Key: guard.Key{ID: "b"}, Live: true, Owned: true, Policy: &policy, SharedQuota: "org"},
		}
		var accounts *guard.Accounts
		var pool *guard.Pool
		var stored map[string]guard.Count
		var holds []guard.Hold
		var granted []guard.Spend
		crash := func(*rapid.T) {
			accounts, holds = &guard.Accounts{}, nil
			accounts.Restore(maps.Clone(stored))
			pool = accounts.NewPool("", "api")
			pool.Sync(view, now)
		}
		crash(t)
		t.Repeat(map[string]func(*rapid.T){
			"crash": crash,
			"wait":  func(t *rapid.T) { now = now.Add(window / time.Duration(rapid.IntRange(1, 50).Draw(t, "part"))) },
			"grant": func(t *rapid.T) {
				task := guard.Task{Need: guard.Amounts{"usd": float64(rapid.IntRange(1, 70).Draw(t, "usd"))}, Split: true}
				for _, g := range pool.Place(task, nil, now).Grants {
					holds, granted = append(holds, pool.Reserve(g, now, now.Add(time.Hour))), append(granted, guard.Spend{At: now, Amount: g.Amount["usd"]})
				}
			},
			"report": func(*rapid.T) {
				if len(holds) > 0 {
					holds[0].Settle(guard.Amounts{"usd": granted[len(granted)-len(holds)].Amount}, guard.Reading{At: now})
					holds = holds[1:]
				}
			},
			"": func(t *rapid.T) {
				if accounts.Unsaved() {
					stored = accounts.Counts(now, false)
				}
				sum := 0.0
				for _, g := range granted {
					if now.Sub(g.At) < window {
						sum += g.Amount
					}
				}
				if sum > limit {
					t.Fatalf("%v granted in one window: %v", sum, granted)
				}
			},
		})
	})
}
