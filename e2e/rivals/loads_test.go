package rivals

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

const (
	processes = 4
	// tokensPerMinute is the sum of the endpoints' quotas.
	tokensPerMinute = 360_000
	// An answer is half of its max_tokens, so at this pace it takes from 1 to 30 s.
	perToken             = 20 * time.Millisecond
	minAnswer, maxAnswer = 50, 1500
	minPrompt, maxPrompt = 200, 4000
	// A conversation opens with a long message, and then each turn adds the last answer and a question.
	turns, opening, question = 12, 1200, 150
	betweenTurns             = time.Second
)

// call is one chat completion. Times are seconds from the start, and sizes are tokens.
type call struct {
	At        float64 `json:"at"`
	Topic     string  `json:"topic"`
	Messages  []int   `json:"messages"`
	MaxTokens int     `json:"max_tokens"`
	Stream    bool    `json:"stream"`
}

func (c call) prompt() (tokens int) {
	for _, n := range c.Messages {
		tokens += n
	}
	return tokens
}

func (c call) answer() int { return c.MaxTokens / 2 }

func (c call) charge() int { return max(c.prompt(), c.MaxTokens) }

// chain is calls that are made one after another.
type chain []call

// plan has the chains of each process. None begins a call after the length.
type plan struct {
	chains [][]chain
	length time.Duration
}

// drawer draws the same calls in every run.
type drawer struct{ *rand.Rand }

func newDrawer() drawer { return drawer{rand.New(rand.NewPCG(1, 1))} }

// size is spread evenly over the logarithm, so most are small and a few are large.
func (d drawer) size(least, most float64) int { return int(least * math.Pow(most/least, d.Float64())) }

func (d drawer) call(at float64) call {
	return call{
		At:        at,
		Topic:     fmt.Sprintf("%016x", d.Uint64()),
		Messages:  []int{d.size(minPrompt, maxPrompt)},
		MaxTokens: 2 * d.size(minAnswer, maxAnswer),
		Stream:    d.IntN(2) == 0,
	}
}

// offer deals chains to the processes until they would be charged a percentage of the quotas.
func offer(pct float64, length time.Duration, draw func(drawer) chain) plan {
	p, d := plan{make([][]chain, processes), length}, newDrawer()
	for n, left := 0, pct/100*tokensPerMinute*length.Minutes(); left > 0; {
		drawn := draw(d)
		if len(drawn) == 0 {
			continue
		}
		p.chains[n%processes] = append(p.chains[n%processes], drawn)
		n++
		for _, c := range drawn {
			left -= float64(c.charge())
		}
	}
	return p
}

// singleCalls arrive at random, whatever became of those before.
func singleCalls(pct float64, length time.Duration) plan {
	return offer(pct, length, func(d drawer) chain { return chain{d.call(d.Float64() * length.Seconds())} })
}

// conversations begin at random, some of them before the start, so that the load is level from the start.
func conversations(pct float64, length time.Duration) plan {
	longest := turns * (maxAnswer*perToken + betweenTurns)
	return offer(pct, length, func(d drawer) (kept chain) {
		turn := d.call(d.Float64()*(longest+length).Seconds() - longest.Seconds())
		turn.Messages = []int{opening}
		for range turns {
			if 0 <= turn.At && turn.At < length.Seconds() {
				kept = append(kept, turn)
			}
			next := d.call(turn.At + (time.Duration(turn.answer())*perToken + betweenTurns).Seconds())
			next.Topic = turn.Topic
			next.Messages = slices.Concat(turn.Messages, []int{turn.answer(), question})
			turn = next
		}
		return kept
	})
}

// greedy has a process for each of atOnce, which keeps that many calls going.
func greedy(length time.Duration, atOnce ...int) plan {
	const spacing = 0.1 // so that calls that fail at once don't spin
	p, d := plan{make([][]chain, len(atOnce)), length}, newDrawer()
	for i, n := range atOnce {
		p.chains[i] = make([]chain, n)
		for worker := range n {
			for at := 0.0; at < length.Seconds(); at += spacing {
				p.chains[i][worker] = append(p.chains[i][worker], d.call(at))
			}
		}
	}
	return p
}

// evenCalls come one at a time from one process.
func evenCalls(n int, apart time.Duration) plan {
	calls, d := make(chain, n), newDrawer()
	for i := range calls {
		calls[i] = d.call(float64(i) * apart.Seconds())
	}
	return plan{[][]chain{{calls}}, time.Duration(n) * apart}
}

func TestALoadOffersItsShareOfTheQuotasInBothHalvesOfTheRun(t *testing.T) {
	for name, p := range map[string]plan{"single calls": singleCalls(120, 2*time.Hour), "conversations": conversations(120, 2*time.Hour)} {
		var halves [2]float64
		for _, process := range p.chains {
			for _, calls := range process {
				for _, c := range calls {
					halves[int(c.At/3600)] += 100 * float64(c.charge()) / (60 * tokensPerMinute)
				}
			}
		}
		if math.Abs(halves[0]+halves[1]-240) > 1 || math.Abs(halves[0]-halves[1]) > 20 {
			t.Errorf("%s: the halves offer %.1f%%", name, halves)
		}
	}
}
