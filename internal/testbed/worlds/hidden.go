package worlds

import (
	"cmp"
	"math"
	"net/http"
	"time"
)

// Hidden is a pool whose limits nobody states, with every call reported.
type Hidden struct {
	// Limiter is fixed, sliding, bucket, nginx (with a burst of 5), or slots that refuse.
	Limiter    string
	Limits     []float64
	Window     time.Duration
	RetryAfter bool
	// Call is the mean length of a call.
	Call time.Duration
	// Workers ask for one call after another. With none, calls come at Load of the limits, to a proxy that follows the weights.
	Workers int
	Load    float64
	// At ChangeAt the limits become Factor times as much, unless that is 0.
	ChangeAt time.Duration
	Factor   float64
	// Strays is the share of requests that are refused though there is room. All are, from OutageAt until ChangeAt.
	Strays   float64
	OutageAt time.Duration
	// The calls that are sent from From to To are measured.
	From, To time.Duration
}

// Play gives the share of the measured calls that were refused, and that of the limits which they used.
func (h Hidden) Play(seed uint64, subject Subject) (refused, used float64) {
	d := newDice(seed, trialStream)
	w := &World{
		Seed: seed, length: h.To, limiter: limiterKind(h.Limiter), window: h.Window, burst: 5, cost: 1, call: h.Call,
		figures: noFigures, probe: noProbe, reports: true, retryAfter: h.RetryAfter,
		load: h.Load, traffic: poisson, clients: srvWeights, lag: time.Second, proxy: true, setsWeights: true,
	}
	if h.Workers > 0 {
		w.clients, w.setsWeights, w.wait, w.reserve = askFirst, false, 2*time.Minute, 30*time.Second+2*h.Call
	}
	for _, limit := range h.Limits {
		w.pool = append(w.pool, member{limit: limit, weight: 1, firstReset: d.part(h.Window, 0, 1)})
	}
	r, calls := newRun(w, subject), w.arrivals()
	for i, s := range r.servers {
		s.strays = func(now time.Duration) bool {
			return d.chance(h.Strays) || h.OutageAt > 0 && now >= h.OutageAt && now < h.ChangeAt
		}
		if h.Factor > 0 {
			r.after(h.ChangeAt, func() {
				w.pool[i].limit = math.Round(h.Factor * w.pool[i].limit)
				s.binding = w.newLimiter(w.pool[i])
			})
		}
	}
	var sent, served, supply float64
	again := func() {
		if r.now < h.To && h.Workers > 0 {
			r.arrive(w.newCall(d, r.now))
		}
	}
	r.onAnswer = func(granted bool) {
		if !granted {
			r.after(time.Millisecond, again)
		}
	}
	r.onEnd = func(sentAt time.Duration, status int) {
		if r.after(time.Millisecond, again); sentAt >= h.From && sentAt < h.To {
			if sent++; status == http.StatusOK {
				served++
			}
		}
	}
	for range h.Workers {
		r.after(time.Millisecond, again)
	}
	r.play(calls)
	w.length = h.To - h.From
	for _, m := range w.pool {
		supply += w.supply(m, 0)
	}
	return 1 - served/cmp.Or(sent, 1), served / supply
}
