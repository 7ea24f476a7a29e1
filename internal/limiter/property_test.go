package limiter

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

const (
	seeds = 300
	// slack is for floating point alone.
	slack = 1e-6
)

// trial is a server that has had random use, and the limiter that follows from its last figure.
type trial struct {
	*rand.Rand
	size
	server
	limiter Limiter
	now     time.Time
}

// use takes a random part of what the server has.
func (tr *trial) use() int {
	n := tr.IntN(1 + max(0, int(tr.left(tr.now)))/2)
	if n > 0 {
		tr.take(n, tr.now)
	}
	return n
}

func (tr *trial) wait() { tr.now = tr.now.Add(time.Duration(tr.Int64N(int64(tr.window / 4)))) }

// setting is what the gauge is told of a server, and whether more is spent after its figure.
type setting struct {
	model
	declared             Kind
	statesWindow, spends bool
}

func (s setting) String() string {
	return fmt.Sprintf("%s/kind=%d/window=%v/spends=%v", s.name, s.declared, s.statesWindow, s.spends)
}

func settings() (all []setting) {
	for _, m := range models {
		for _, declared := range []Kind{m.kind, Assumed} {
			for _, statesWindow := range []bool{true, false} {
				all = append(all, setting{m, declared, statesWindow, false}, setting{m, declared, statesWindow, true})
			}
		}
	}
	return all
}

// try checks each seed's trial at random times, for some windows after its figure.
func (s setting) try(check func(*trial) error) error {
	for seed := range uint64(seeds) {
		tr := &trial{Rand: rand.New(rand.NewPCG(seed, 0)), now: start}
		tr.size = size{limit: float64(20 + tr.IntN(2000)), window: time.Duration(5+tr.IntN(120)) * time.Second}
		tr.server = s.start(tr.size)
		g := Gauge{Declared: s.declared}
		for range 1 + tr.IntN(20) {
			tr.wait()
			tr.use()
			f := tr.figure(tr.server, tr.now, s.statesWindow)
			g.Observe(f, time.Second)
			tr.limiter.Correct(g.Shape(f), f.used(), 0, f.At)
		}
		for range 20 {
			if err := check(tr); err != nil {
				return fmt.Errorf("seed %d, %v in %v, taken for kind %d, at %v: %w", seed, tr.limit, tr.window, g.Kind(), tr.now.Sub(start), err)
			}
			if tr.wait(); s.spends {
				tr.limiter.Spend(float64(tr.use()), tr.now)
			}
		}
	}
	return nil
}

func promisesNoMore(tr *trial) error {
	if promised, there := tr.limiter.Remaining(tr.now), tr.left(tr.now); promised > there+slack {
		return fmt.Errorf("%.2f are promised, and %.2f are there", promised, there)
	}
	return nil
}

func fitsAgrees(tr *trial) error {
	amount := 1.1 * tr.limit * tr.Float64()
	fits := tr.limiter.Fits(amount, tr.now)
	if fits.IsZero() {
		if left := tr.limiter.Remaining(tr.now.Add(10 * tr.window)); left >= amount {
			return fmt.Errorf("%.2f never fit, but %.2f will remain", amount, left)
		}
		return nil
	}
	if left := tr.limiter.Remaining(fits); left < amount-slack {
		return fmt.Errorf("%.2f fit at %v, when %.2f remain", amount, fits.Sub(start), left)
	}
	if sooner := fits.Add(-time.Millisecond); sooner.After(tr.now) && tr.limiter.Remaining(sooner) >= amount {
		return fmt.Errorf("%.2f fit at %v, but remain before that", amount, fits.Sub(start))
	}
	return nil
}

func TestRemainingNeverPromisesMoreThanIsThere(t *testing.T) {
	for _, s := range settings() {
		t.Run(s.String(), func(t *testing.T) { holds(t, s.try(promisesNoMore), s.remainingFault()) })
	}
}

func TestFitsAgreesWithRemaining(t *testing.T) {
	for _, s := range settings() {
		t.Run(s.String(), func(t *testing.T) { holds(t, s.try(fitsAgrees), "") })
	}
}

func TestTheGaugeTellsTheKindsApart(t *testing.T) {
	for _, m := range models {
		for _, spacing := range []time.Duration{time.Second, time.Millisecond} {
			t.Run(fmt.Sprint(m.name, "/", spacing), func(t *testing.T) { holds(t, m.isTold(spacing), m.gaugeFault()) })
		}
	}
}

// isTold tries demands of 60% to 200% of the limit. A bucket needs more: within its rate it stays full, and shows nothing.
func (m model) isTold(spacing time.Duration) error {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := size{limit: float64(100 + random.IntN(400)), window: time.Duration(8+random.IntN(8)) * time.Second}
		load := 0.6 + 1.4*random.Float64()
		if m.kind == Bucket {
			load = 1.3 + 0.7*random.Float64()
		}
		first := start.Add(time.Duration(random.Int64N(int64(s.window))))
		if got := kindShown(s, m.start(s), load, first, spacing); got != m.kind {
			return fmt.Errorf("seed %d, %v in %v at %.0f%%: taken for kind %d, want %d", seed, s.limit, s.window, 100*load, got, m.kind)
		}
	}
	return nil
}

// kindShown sends even traffic for three windows, and shows a gauge the figures as the guard does.
func kindShown(s size, to server, load float64, first time.Time, spacing time.Duration) Kind {
	const span = 200 * time.Millisecond
	var g Gauge
	request, gap := first, Seconds(s.window.Seconds()/s.limit/load)
	for at := first; at.Sub(first) < 3*s.window; at = at.Add(spacing) {
		for ; !request.After(at); request = request.Add(gap) {
			if to.left(request) >= 1 {
				to.take(1, request)
			}
		}
		g.Observe(s.figure(to, at, false), span)
	}
	return g.Kind()
}
