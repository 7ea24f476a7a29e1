package worlds

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
)

// The words for what a world is drawn from.
type (
	limiterKind string
	figuresKind string
	probeKind   string
	resetKind   string
	trafficKind string
	clientKind  string
)

const (
	fixed         limiterKind = "fixed"
	sliding       limiterKind = "sliding"
	bucket        limiterKind = "bucket"
	nginx         limiterKind = "nginx"
	refusingSlots limiterKind = "slots that refuse"
	queueingSlots limiterKind = "slots that queue"

	byProbe   figuresKind = "by probe"
	byReport  figuresKind = "by report"
	declared  figuresKind = "declared"
	noFigures figuresKind = "none"
	// hidden figures are those of a roomy quota, while the limiter that binds shows none.
	hidden figuresKind = "hidden limit"

	noProbe       probeKind = "no probe"
	spendingProbe probeKind = "spending probe"
	freeProbe     probeKind = "free probe"

	wholeSeconds resetKind = "reset in seconds"
	untilFull    resetKind = "reset until full"
	noReset      resetKind = "no reset"

	poisson trafficKind = "poisson"
	bursts  trafficKind = "bursts"
	batch   trafficKind = "batch job"

	passingOnly clientKind = "passing only"
	anyAddress  clientKind = "any address"
	srvWeights  clientKind = "SRV weights"
	askFirst    clientKind = "ask first"
)

const (
	day = 24 * time.Hour
	// priceUSD is a call's estimate, where there is a budget.
	priceUSD = 0.01
	unitUSD  = "usd"
)

// World is a pool, its traffic and its clients. It prints as one line.
type World struct {
	Seed   uint64
	length time.Duration

	limiter limiterKind
	window  time.Duration
	burst   float64
	// cost is what a call takes of the limit. Above 1, the limit is one of tokens.
	cost float64
	pool []member

	figures                                     figuresKind
	probe                                       probeKind
	reset                                       resetKind
	reports, statesWindow, retryAfter, bare503s bool

	// call is the mean length of a call.
	call    time.Duration
	load    float64
	traffic trafficKind
	outage  outage

	clients clientKind
	lag     time.Duration
	// proxy is true for one client that goes round robin, and false for several that choose at random.
	proxy         bool
	wait, reserve time.Duration

	// These are in the config.
	namesLimiter, setsLag, setsWeights bool
	budgetUSD                          float64

	// restartAt is 0 for no restart.
	restartAt time.Duration
	crashes   bool
}

// member is the truth about one instance.
type member struct {
	limit           float64
	weight          int
	canary, standby bool
	// used is the share of the limit that is spent at the start, and firstReset is when a fixed window first ends.
	used       float64
	firstReset time.Duration
}

// outage is a time in which an instance answers 500, or nothing, while its registry check passes.
type outage struct {
	instance int
	from, to time.Duration
	silent   bool
}

func (o outage) covers(i int, now time.Duration) bool {
	return i == o.instance && now >= o.from && now < o.to
}

func (w *World) hasSlots() bool   { return w.limiter == refusingSlots || w.limiter == queueingSlots }
func (w *World) longWindow() bool { return w.window >= time.Hour }
func (w *World) hasStandby() bool { return w.pool[len(w.pool)-1].standby }

// showsLimit reports whether figures tell of the limit that binds.
func (w *World) showsLimit() bool { return w.figures == byProbe || w.figures == byReport }

func (w *World) knownLimit() bool { return w.showsLimit() || w.figures == declared }

// knownRate reports whether the config or the figures say how fast calls may go.
// Neither a declared rate nor a reset in whole seconds tells of a small burst.
func (w *World) knownRate() bool {
	switch {
	case w.hasSlots():
		return false
	case w.limiter == nginx:
		return w.showsLimit() && w.reset == untilFull
	}
	return w.figures == declared || w.showsLimit() && (w.statesWindow || w.reset != noReset)
}

// hasBudget is by the promises' meaning: a declared quota in usd, or one with a window over an hour.
func (w *World) hasBudget() bool {
	return w.budgetUSD > 0 || w.figures == declared && w.window > time.Hour
}

func (w *World) evenWeights() bool {
	for _, m := range w.pool {
		if m.weight != w.pool[0].weight {
			return false
		}
	}
	return true
}

func (w *World) unit() string {
	if w.cost > 1 {
		return guard.UnitTokens
	}
	return guard.UnitRequests
}

// supply is how many calls a member can serve in the run, if it keeps back a share of its limit.
func (w *World) supply(m member, keep float64) float64 {
	kept, windows := math.Floor(m.limit*keep), w.length.Seconds()/w.window.Seconds()
	left := m.limit*(1-m.used) - kept
	switch {
	case w.hasSlots():
		return (m.limit - kept) * w.length.Seconds() / w.call.Seconds()
	case !w.longWindow():
		return math.Floor((m.limit-kept)/w.cost) * windows
	case w.limiter == bucket:
		left += m.limit * windows
	case w.limiter == sliding:
		left += m.limit * m.used * windows
	case m.firstReset < w.length:
		left = max(0, left) + m.limit - kept
	}
	return max(0, left) / w.cost
}

// calls is how many arrive, on average. The load is a share of what the ordinary instances can serve.
func (w *World) calls() (n float64) {
	for _, m := range w.pool {
		if !m.canary && !m.standby {
			n += w.load * w.supply(m, 0)
		}
	}
	return n
}

// policy is the default one, with the little that the world's config sets.
func (w *World) policy(m member) *guard.Policy {
	p := guard.DefaultPolicy()
	p.Weights = w.setsWeights
	if w.setsLag {
		p.ClientLag = w.lag
	}
	switch w.probe {
	case freeProbe:
		p.MaxQuotaPct = 100
	case noProbe:
		p.NoProbe, p.Interval = true, reportsLast/3
	}
	if w.hasStandby() {
		p.Tiers[guard.TierPremium] = guard.Tier{Cost: 2, Standby: true}
	}
	if w.figures == declared {
		q := guard.DeclaredQuota{Name: w.unit(), Unit: w.unit(), Limit: m.limit, Window: w.window}
		if w.namesLimiter {
			q.Limiter = map[limiterKind]guard.LimiterKind{
				fixed: guard.FixedWindow, sliding: guard.SlidingWindow, bucket: guard.TokenBucket, nginx: guard.TokenBucket,
			}[w.limiter]
		}
		p.Quotas = append(p.Quotas, q)
	}
	if w.budgetUSD > 0 {
		p.Quotas = append(p.Quotas, guard.DeclaredQuota{
			Name: unitUSD, Unit: unitUSD, Limit: w.budgetUSD, Window: day, Limiter: guard.FixedWindow, Budget: true,
		})
	}
	return &p
}

func (w *World) String() string {
	var b strings.Builder
	say := func(when bool, text string) {
		if when {
			b.WriteString(text)
		}
	}
	say(true, fmt.Sprintf("seed %d: %s", w.Seed, w.limiter))
	for _, m := range w.pool {
		say(true, fmt.Sprintf(" %g", m.limit))
		say(!w.evenWeights(), fmt.Sprintf("(w%d)", m.weight))
		say(m.standby, "(standby)")
	}
	say(!w.hasSlots(), fmt.Sprintf(" %s per %v", w.unit(), w.window))
	say(w.cost > 1, fmt.Sprintf(", %g a call", w.cost))
	say(w.limiter == nginx, fmt.Sprintf(", burst %g", w.burst))
	say(true, fmt.Sprintf("; figures %s, %s", w.figures, w.probe))
	say(w.reports, ", reports")
	shows := (w.showsLimit() || w.figures == hidden) && !w.hasSlots()
	say(shows, ", "+string(w.reset))
	say(shows && w.statesWindow, ", window stated")
	say(w.figures == declared && w.namesLimiter, ", limiter named")
	say(w.retryAfter, ", Retry-After")
	say(w.bare503s, ", bare 503")
	say(true, fmt.Sprintf("; %.0f%% %s for %v, calls of %v; %s", 100*w.load, w.traffic, w.length, w.call, w.clients))
	say(w.proxy, ", round robin")
	say(w.clients != askFirst, fmt.Sprintf(", lag %v", w.lag))
	say(w.setsLag, " (set)")
	say(w.setsWeights, ", weights on")
	say(w.clients == askFirst, fmt.Sprintf(", wait %v, reserve %v", w.wait, w.reserve))
	say(w.budgetUSD > 0, fmt.Sprintf(", budget $%.2f", w.budgetUSD))
	say(w.outage.to > 0, fmt.Sprintf("; i%d broken %v to %v", w.outage.instance, w.outage.from, w.outage.to))
	say(w.outage.silent, " (silent)")
	say(w.restartAt > 0, fmt.Sprintf("; restart at %v", w.restartAt))
	say(w.crashes, " (crash)")
	return b.String()
}
