package guard

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// reportLag is the least time that a forecast covers, however fast the reports come.
const reportLag = 500 * time.Millisecond

// undatedWithin is how late a report may be taken to be, if it doesn't say when its request was sent.
const undatedWithin = 5 * time.Second

// quota is all that an account knows about one of its quotas.
type quota struct {
	// Quota is the latest figure, from a request sent at sentAt. It held at heldAt, and is evidence until expires.
	Quota
	sentAt, heldAt, expires time.Time
	source                  Evidence
	// probed is true if the last probe that gave figures gave this one.
	probed bool
	// changes counts the changes that come with no reading: of a count, and of a burn that decays.
	changes uint64
	// gap is the time since the figure before.
	gap time.Duration

	gauge limiter.Gauge
	// limiter carries the figure forward, less what has been spent since. It is nil until there is a figure.
	limiter limiter.Limiter
	burn    burn
	// pace is nil unless it bears on a weight.
	pace *pace
}

// describe gives the gauge what is declared of a quota, and returns its figure as that has it.
func (q *quota) describe(figure Quota, declared []DeclaredQuota) Quota {
	var d DeclaredQuota
	if i := slices.IndexFunc(declared, func(d DeclaredQuota) bool { return d.Name == figure.Name && !d.Budget }); i >= 0 {
		d = declared[i]
	}
	if figure.Unit = cmp.Or(d.Unit, figure.Unit); d.Window > 0 {
		figure.WindowS = new(d.Window.Seconds())
	}
	if q.gauge.Declared = d.Limiter.kind(); isLevel(figure.Unit) {
		q.gauge.Declared = limiter.Level
	}
	return figure
}

func isLevel(unit string) bool { return unit == UnitConcurrency || unit == UnitUtilization }

func (q *quota) fresh(now time.Time) bool { return now.Before(q.expires) }

// outdates reports whether the figure in hand is truer than one that has just come.
func (q *quota) outdates(figure Quota, r Reading) bool {
	sent, rises := r.sentAt(), figure.Remaining > q.Remaining && figure.Limit == q.Limit
	switch {
	case sent.Before(q.sentAt):
		return true
	case !r.Reported || !rises || !q.fresh(r.At) || r.At.Sub(q.heldAt) > undatedWithin:
		return false
	case !r.SentAt.IsZero():
		return sent.Equal(q.sentAt)
	}
	// It doesn't say how old it is. Before the reset, no limiter gives back faster than a bucket.
	reset := q.gauge.Reset().Add(-limiter.Rounding)
	return r.At.Before(reset) &&
		figure.Remaining-q.Remaining > 1+(q.Limit-q.Remaining)*r.At.Sub(q.heldAt).Seconds()/reset.Sub(q.heldAt).Seconds()
}

// take makes a figure the latest, and gives the step that the quota has made, if it has made one.
func (q *quota) take(figure Quota, r Reading, interval time.Duration) (limiter.Step, bool) {
	q.gap = r.heldAt().Sub(q.heldAt)
	q.Quota, q.sentAt, q.heldAt, q.source = figure, r.sentAt(), r.heldAt(), r.source()
	f := limiter.Figure{At: q.heldAt, Limit: q.Limit, Remaining: q.Remaining, ResetS: q.ResetS, WindowS: q.WindowS}
	step, ok := q.gauge.Observe(f, q.period(interval)/stepsPerPeriod)
	if q.limiter = q.gauge.Limiter(f); q.gauge.Kind() == limiter.Bucket {
		// A bucket's refill is steady. A lower one is a better guess at its window, and no sign of more traffic.
		q.burn.refill = min(q.burn.refill, q.refill())
	}
	return step, ok
}

// blindFor is how long traffic may go on before the next figure shows it.
func (q *quota) blindFor(interval time.Duration) time.Duration {
	if q.source != EvidenceProbe {
		return min(interval, max(q.gap, reportLag))
	}
	return interval
}

// period is the time between readings, as the burn is measured by it.
func (q *quota) period(interval time.Duration) time.Duration {
	return min(interval, max(q.blindFor(interval), leastPeriod))
}

// spend counts an amount that the figure may not include.
func (q *quota) spend(s spending) {
	if n := s.amount.of(q.Quota); n > 0 && q.limiter != nil && s.at.After(q.sentAt) && !s.ownFigures.Equal(q.sentAt) {
		q.limiter.Spend(n, s.at)
	}
}

// refill is how much comes back each second between resets.
func (q *quota) refill() float64 {
	if q.limiter == nil {
		return 0
	}
	return q.limiter.Refill()
}

// refillsWithin reports whether a hundredth of the quota, and at least one unit, comes back in d.
func (q *quota) refillsWithin(d time.Duration) bool {
	return q.refill()*d.Seconds() >= max(1, q.Limit/100)
}

// burnAt is the net burn to expect with a share of the traffic.
func (q *quota) burnAt(share float64) float64 {
	if q.burn.share == 0 || share == 0 || isLevel(q.Unit) {
		return q.burn.perS
	}
	return max(q.burn.perS+q.burn.refill, 0)*share/q.burn.share - q.refill()
}

// drainPct is the share of the quota that a net burn takes in the time ahead.
func (q *quota) drainPct(perS float64, ahead time.Duration) float64 {
	if pct := 100 * (perS / q.Limit) * q.limiter.Drains(ahead).Seconds(); pct > 0 {
		return min(pct, 100)
	}
	return 0
}
