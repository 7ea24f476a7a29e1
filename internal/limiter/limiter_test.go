package limiter

import (
	"math"
	"testing"
	"time"
)

// Each case starts from 20 left of 100 in 10 s, with a reset in 8 s.
func TestEachKindRefillsInItsOwnWay(t *testing.T) {
	const never = -1
	for _, c := range []struct {
		name string
		kind Kind
		// spent is taken after 1 s. left is what remains after 4 s and after 30 s.
		spent        float64
		left         [2]float64
		amount, fits float64
	}{
		{"a fixed window is full at its reset", Fixed, 0, [2]float64{20, 100}, 60, 8},
		{"a fixed window can be overdrawn", Fixed, 30, [2]float64{-10, 100}, 1, 8},
		{"what remains fits now", Fixed, 0, [2]float64{20, 100}, 20, 1},
		{"more than the limit never fits", Fixed, 0, [2]float64{20, 100}, 101, never},
		{"a sliding window gives an amount back a window later", Sliding, 20, [2]float64{0, 100}, 50, 11},
		{"a bucket refills all the time", Bucket, 0, [2]float64{60, 100}, 70, 5},
		{"a bucket refills what was spent", Bucket, 30, [2]float64{30, 100}, 70, 8},
		{"a level neither refills nor is spent", Level, 10, [2]float64{20, 20}, 21, never},
	} {
		t.Run(c.name, func(t *testing.T) {
			g, f := Gauge{Declared: c.kind}, Figure{At: start, Limit: 100, Remaining: 20, ResetS: new(8.0), WindowS: new(10.0)}
			g.Observe(f, time.Second)
			var l Limiter
			l.Correct(g.Shape(f), f.used(), 0, f.At)
			if c.spent > 0 {
				l.Spend(c.spent, after(1))
			}
			if left := [2]float64{l.Remaining(after(4)), l.Remaining(after(30))}; left != c.left {
				t.Errorf("%v remain, want %v", left, c.left)
			}
			fits := float64(never)
			if at := l.Fits(c.amount, after(1)); !at.IsZero() {
				fits = math.Round(at.Sub(start).Seconds())
			}
			if fits != c.fits {
				t.Errorf("%v fit after %v s, want %v", c.amount, fits, c.fits)
			}
		})
	}
}

func TestFiguresShowTheKind(t *testing.T) {
	type figure struct{ atS, remaining, resetS float64 }
	for _, c := range []struct {
		name    string
		figures []figure
		want    Kind
	}{
		{"use alone shows nothing", []figure{{0, 90, 10}, {1, 80, 9}}, Assumed},
		{"a reset that restores", []figure{{0, 90, 10}, {9, 20, 1}, {11, 95, 9}}, Fixed},
		{"a reset that doesn't", []figure{{0, 90, 10}, {9, 20, 1}, {11, 25, 9}}, Sliding},
		{"a reset with little to give back", []figure{{0, 99, 10}, {9, 90, 1}, {11, 99, 9}}, Assumed},
		{"a reset that is read too late", []figure{{0, 90, 10}, {9, 20, 1}, {18, 25, 2}}, Assumed},
		{"a rise before the reset", []figure{{0, 20, 10}, {1, 30, 9}}, Sliding},
		{"a reset that grows with use", []figure{{0, 70, 3}, {1, 40, 6}}, Bucket},
	} {
		t.Run(c.name, func(t *testing.T) {
			var g Gauge
			for _, f := range c.figures {
				g.Observe(Figure{At: after(f.atS), Limit: 100, Remaining: f.remaining, ResetS: &f.resetS}, time.Second)
			}
			if g.Kind() != c.want {
				t.Errorf("taken for kind %d, want %d", g.Kind(), c.want)
			}
		})
	}
}

func TestAMinuteIsTheWindowOnlyWhileEveryFigureFitsIt(t *testing.T) {
	type figure struct{ remaining, resetS float64 }
	for _, c := range []struct {
		name    string
		figures []figure
		want    bool
	}{
		{"a bucket that is nearly full", []figure{{99, 0.6}}, true},
		{"and then used, with a part of a unit left", []figure{{99, 0.6}, {97, 1.3}}, true},
		{"a second's window, first seen at just that time", []figure{{99, 0.6}, {50, 0.6}}, false},
		{"a slower bucket", []figure{{98, 1.21}, {99, 1.2}}, false},
		{"a faster one", []figure{{99, 0.1}}, false},
	} {
		var g Gauge
		for i, f := range c.figures {
			g.Observe(Figure{At: after(float64(i)), Limit: 100, Remaining: f.remaining, ResetS: &f.resetS}, time.Second)
		}
		if got := g.WindowS() == 60; got != c.want {
			t.Errorf("%s: the window is %v s", c.name, g.WindowS())
		}
	}
}
