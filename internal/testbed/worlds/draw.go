package worlds

import (
	"math"
	"math/rand/v2"
	"time"
)

// These bound the cost of a world.
const (
	maxCalls, enoughCalls = 4000, 1500
	shortest, longest     = 40 * time.Second, 10 * time.Minute
)

// Each use of chance has its own stream, so that a change to one leaves the others as they were.
const (
	worldStream = iota + 1
	arrivalStream
	clientStream
	trialStream
)

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice {
	return dice{rand.New(rand.NewPCG(seed*0x9e3779b97f4a7c15, stream))}
}

func (d dice) chance(p float64) bool          { return d.Float64() < p }
func (d dice) between(lo, hi float64) float64 { return lo + d.Float64()*(hi-lo) }

// scale gives each order of magnitude the same chance.
func (d dice) scale(lo, hi float64) float64 { return lo * math.Pow(max(hi, lo)/lo, d.Float64()) }

func (d dice) part(of time.Duration, lo, hi float64) time.Duration {
	return seconds(of.Seconds() * d.between(lo, hi))
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func seconds(s float64) time.Duration { return time.Duration(math.Ceil(s * float64(time.Second))) }

// Draw gives the world of a seed.
func Draw(seed uint64) *World {
	d := newDice(seed, worldStream)
	w := &World{
		Seed:    seed,
		limiter: oneOf(d, fixed, sliding, bucket, fixed, sliding, bucket, nginx, refusingSlots, queueingSlots),
		window:  oneOf(d, time.Second, 10*time.Second, time.Minute, time.Hour, day),
		call:    seconds(d.scale(0.02, 180)),
		load:    d.between(0.2, 1.3),
		traffic: oneOf(d, poisson, poisson, bursts, batch),
		clients: oneOf(d, passingOnly, anyAddress, srvWeights, askFirst),
		cost:    1,
	}
	if w.hasSlots() {
		w.window = time.Second // it bears on nothing
	} else if w.limiter == nginx {
		w.window, w.burst = oneOf(d, time.Second, time.Second, time.Minute), float64(1+d.IntN(5))
	}
	w.drawFigures(d)
	w.drawPool(d)
	w.drawClients(d)
	if d.chance(0.15) {
		from := d.part(w.length, 0.1, 0.5).Round(time.Second)
		w.outage = outage{d.IntN(len(w.pool)), from, from + d.part(w.length, 0.1, 0.4).Round(time.Second), d.chance(0.4)}
	}
	if d.chance(0.1) || w.budgetUSD > 0 && d.chance(0.5) {
		w.restartAt, w.crashes = d.part(w.length, 0.2, 0.8).Round(time.Second), d.chance(0.5)
	}
	return w
}

func (w *World) drawFigures(d dice) {
	w.figures = oneOf(d, byProbe, byProbe, byReport, byReport, declared, declared, noFigures, hidden)
	if w.hasSlots() && (w.figures == byReport || w.figures == declared) {
		w.figures = oneOf(d, byProbe, noFigures)
	}
	switch w.figures {
	case byProbe:
		w.probe = oneOf(d, spendingProbe, freeProbe)
		if w.hasSlots() {
			w.probe = freeProbe
		}
	case byReport:
		w.probe, w.reports = oneOf(d, noProbe, noProbe, spendingProbe), true
	case declared:
		w.probe, w.reports = noProbe, true
	default:
		w.probe = oneOf(d, noProbe, spendingProbe)
		w.reports = w.probe == noProbe || d.chance(0.3)
	}
	if w.clients == askFirst {
		// The clients report every call, and nobody gives an endpoint a probe that reads nothing.
		w.reports = true
		if w.figures == noFigures {
			w.probe = noProbe
		}
	}
	w.reset = oneOf(d, wholeSeconds, wholeSeconds, wholeSeconds, untilFull, untilFull, noReset)
	w.statesWindow, w.namesLimiter = d.chance(0.4), d.chance(0.5)
	w.bare503s = w.limiter == nginx && !w.showsLimit() && d.chance(0.5)
	w.retryAfter = !w.bare503s && d.chance(0.5)
}

// drawPool draws the instances, with limits that let a run of some windows and some calls fit in maxCalls.
func (w *World) drawPool(d dice) {
	n := oneOf(d, 1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7+d.IntN(3), 10+d.IntN(3))
	w.length = max(shortest, 3*w.call, min(3*w.window, longest/2))
	most := maxCalls / w.load / float64(n)
	switch {
	case w.hasSlots():
		most = min(256, most*w.call.Seconds()/w.length.Seconds())
	case !w.longWindow():
		most *= w.window.Seconds() / w.length.Seconds()
	}
	size := d.scale(2, most)
	if d.chance(0.5) {
		size = max(size, d.scale(2, most)) // tiny limits are the rarer ones
	}
	if !w.hasSlots() && w.limiter != nginx && d.chance(0.25) {
		w.cost = max(1, math.Floor(d.scale(1000, 100_000)/size))
	}
	uneven, weighted := d.chance(0.5), d.chance(0.4)
	for range n {
		m := member{limit: math.Round(size), weight: 1, firstReset: d.part(w.window, 0, 1)}
		if uneven {
			m.limit = max(2, math.Round(size*d.scale(0.15, 1)))
		}
		if weighted {
			m.weight = int(math.Ceil(100 * m.limit / math.Round(size)))
		}
		// A declared quota has been counted from its start, so it has no use that capsync never saw.
		if w.figures != declared && !w.hasSlots() {
			m.used = d.between(0, min(1, w.load))
			if w.longWindow() {
				m.used = d.between(0, 0.95)
			}
		}
		if w.longWindow() && d.chance(0.3) {
			m.firstReset = d.part(w.length, 0, 1)
		}
		m.limit *= w.cost
		w.pool = append(w.pool, m)
	}
	switch last := &w.pool[n-1]; {
	case n > 1 && d.chance(0.15):
		last.standby = true
	case n > 2 && weighted && d.chance(0.4):
		last.canary, last.weight = true, 1
	}
	w.fitLength()
}

// fitLength lengthens a run that has few calls, and shortens one that has too many.
func (w *World) fitLength() {
	if w.hasSlots() {
		w.call = max(w.call, seconds(w.call.Seconds()*w.calls()/w.length.Seconds()*shortest.Seconds()/maxCalls))
	}
	if !w.longWindow() {
		timeFor := func(calls float64) time.Duration { return seconds(w.length.Seconds() * calls / w.calls()) }
		w.length = max(shortest, min(max(w.length, timeFor(enoughCalls)), timeFor(maxCalls), longest))
	}
	w.length = w.length.Round(time.Second)
	w.call = min(w.call, w.length/3).Round(time.Millisecond)
}

func (w *World) drawClients(d dice) {
	w.proxy = d.chance(0.3)
	if w.clients != askFirst {
		w.lag = seconds(oneOf(d, 0.0, 1, 2, 5, 10, 15))
		w.setsLag = w.lag > 0 && d.chance(0.2)
		w.setsWeights = w.clients == srvWeights && d.chance(0.7)
		return
	}
	w.wait = seconds(oneOf(d, 0.0, 2, 20, 20, 60))
	w.reserve = 30 * time.Second
	if d.chance(0.7) {
		w.reserve = max(w.reserve, (2 * w.call).Round(time.Second))
	}
	if d.chance(0.15) {
		w.budgetUSD = priceUSD * math.Ceil(10+w.calls()*d.between(0.3, 1.2))
	}
}
