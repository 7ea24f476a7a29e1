package worlds

import (
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
)

const (
	clientCount = 8
	// frontLag is how far the DNS front's weights may lag the live records.
	frontLag = 100 * time.Millisecond
	// srvSteps is how finely the front's answers give a weight.
	srvSteps = 255
)

// client sends by an answer that it keeps for some time.
type client struct {
	keeps, asksAt time.Duration
	// weights is 0 for an instance that the answer left out. credit is for smooth round robin, as in nginx.
	weights, credit []float64
}

// newClients have their answers from before capsync started, each of its own age.
func (r *run) newClients() []client {
	d, clients := newDice(r.w.Seed, clientStream), make([]client, clientCount)
	for i := range clients {
		c := client{keeps: d.part(r.w.lag, 0.5, 1), weights: make([]float64, len(r.servers)), credit: make([]float64, len(r.servers))}
		c.asksAt = d.part(c.keeps, 0, 1)
		r.plainAnswer(c.weights)
		clients[i] = c
	}
	return clients
}

// choose gives the instance that a call's client sends to, or -1 if its answer is empty.
func (r *run) choose(c call) int {
	if r.w.proxy {
		c.client = 0
	}
	cl := &r.clients[c.client]
	if r.w.clients != askFirst && r.now >= cl.asksAt {
		cl.asksAt = r.now + cl.keeps
		r.lookUp(cl.weights)
	}
	total := 0.0
	for _, weight := range cl.weights {
		total += weight
	}
	chosen, point := -1, c.pick*total
	for i, weight := range cl.weights {
		switch {
		case weight == 0:
		case r.w.proxy:
			cl.credit[i] += weight / total
			if chosen < 0 || cl.credit[i] > cl.credit[chosen]+tiny {
				chosen = i
			}
		case point >= 0:
			chosen, point = i, point-weight
		}
	}
	if r.w.proxy && chosen >= 0 {
		cl.credit[chosen]--
	}
	return chosen
}

// plainAnswer is the answer by liveness alone. Callers that would ask know the registered weights too.
func (r *run) plainAnswer(weights []float64) {
	for i, m := range r.w.pool {
		switch {
		case m.standby && r.withoutStandby:
			weights[i] = 0
		case r.w.clients == srvWeights || r.w.clients == askFirst:
			weights[i] = float64(m.weight)
		default:
			weights[i] = 1
		}
	}
}

// lookUp gives the answer as it is now.
func (r *run) lookUp(weights []float64) {
	r.plainAnswer(weights)
	for i := range weights {
		switch routing := r.routing(i); {
		case routing == guard.Withhold, routing == guard.Warn && r.w.clients == passingOnly:
			weights[i] = 0
		case routing == guard.Warn:
			weights[i] = 1 // Consul's default Weights.Warning
		}
	}
	if r.w.setsWeights && r.subject != nil {
		r.weighAtFront(weights)
	}
}

// weighAtFront replaces an answer's weights as the DNS front does, if any of its instances has a weight in its record.
func (r *run) weighAtFront(weights []float64) {
	if r.now >= r.frontReadsAt {
		r.frontReadsAt = r.now + frontLag
		for i := range r.front {
			r.front[i], _ = r.subject.Record(r.view[i].Key, r.clock())
		}
	}
	known := make([]float64, 0, 12)
	for i, record := range r.front {
		if weights[i] > 0 && record.Weight > 0 {
			known = append(known, record.Weight)
		}
	}
	if len(known) == 0 {
		return
	}
	slices.Sort(known)
	median, even := (known[(len(known)-1)/2]+known[len(known)/2])/2, r.w.evenWeights()
	for i, record := range r.front {
		switch {
		case weights[i] == 0:
		case even && record.Weight > 0:
			weights[i] = record.Weight
		case even:
			weights[i] = median
		case record.Weight > 0:
			weights[i] = float64(r.w.pool[i].weight) * record.Weight / max(record.Weight, record.FullWeight)
		default:
			weights[i] = float64(r.w.pool[i].weight)
		}
	}
	most := slices.Max(weights)
	for i, weight := range weights {
		if weight > 0 {
			weights[i] = max(1, math.Round(srvSteps*weight/most))
		}
	}
}
