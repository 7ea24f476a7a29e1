package worlds

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A burst has burstFactor times the mean rate, for a quarter of the time.
	burstFactor, lullFactor = 2.5, 0.5
	// A batch job sends batchShare of the first instance's load straight to it, in the middle third of the run.
	batchShare = 0.3
)

// call is one arrival, with every choice that chance makes for it, so that a world and its twin make the same.
type call struct {
	at, lasts time.Duration
	client    int
	// pick, from 0 to 1, chooses among the instances.
	pick float64
	// usd is what it costs, if it is served.
	usd   float64
	batch bool
}

func (w *World) newCall(d dice, at time.Duration) call {
	return call{at: at, lasts: d.part(w.call, 0.5, 1.5), client: d.IntN(clientCount), pick: d.Float64(), usd: priceUSD * d.between(0.5, 1.5)}
}

// arrivals gives the world's calls in their order.
func (w *World) arrivals() []call {
	d, total := newDice(w.Seed, arrivalStream), w.calls()
	calls := make([]call, 0, int(1.2*total))
	arrive := func(from, to time.Duration, perS float64, batch bool) {
		gap := func() time.Duration { return seconds(min(d.ExpFloat64()/perS, day.Seconds())) }
		for at := from + gap(); at < min(to, w.length); at += gap() {
			c := w.newCall(d, at)
			c.batch = batch
			calls = append(calls, c)
		}
	}
	switch perS := total / w.length.Seconds(); w.traffic {
	case poisson:
		arrive(0, w.length, perS, false)
	case bursts:
		period := seconds(d.scale(2, w.length.Seconds()/3))
		for at := time.Duration(0); at < w.length; {
			lull, burst := d.part(period*3/4, 0.5, 1.5), d.part(period/4, 0.5, 1.5)
			arrive(at, at+lull, perS*lullFactor, false)
			arrive(at+lull, at+lull+burst, perS*burstFactor, false)
			at += lull + burst
		}
	case batch:
		batchPerS := batchShare * w.load * w.supply(w.pool[0], 0) / w.length.Seconds()
		arrive(0, w.length, perS-batchPerS, false)
		arrive(w.length/3, 2*w.length/3, 3*batchPerS, true)
		slices.SortStableFunc(calls, func(a, b call) int { return cmp.Compare(a.at, b.at) })
	}
	return calls
}
