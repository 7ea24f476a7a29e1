package granting

import (
	"cmp"
	"math"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/limiter"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// An instance is failing after failsInARow failures. Its trials then come at pauses from firstPause to lastPause.
	failsInARow           = 3
	firstPause, lastPause = time.Second, 30 * time.Second
	// A limit within briefWindow may be meant as a steady rate.
	briefWindow = 10 * time.Second
	// ventureStep is in grants a second.
	ventureStep = 0.25
)

// candidate is an instance with all that granting remembers about it.
type candidate struct {
	*quota.Instance
	// open counts its open grants, the last of which was made at grantedAt.
	open      int
	grantedAt time.Time
	// heardAt is when the last report came, and troubleAt the last of a refusal or a failure.
	heardAt, troubleAt time.Time
	failures
	gate
	ventures
}

// ventures paces the grants beyond a refill that is only guessed. Each raises their rate a little, and one that proves wrong halves it.
type ventures struct {
	venturedAt  time.Time
	venturePerS float64
}

// nextVenture is when the next may go, and their rate from then on. lowAt is the time of a figure that is below the reserve, if any is.
func (c *candidate) nextVenture(lowAt time.Time) (at time.Time, perS float64) {
	perS = cmp.Or(c.venturePerS, 1/firstPause.Seconds()) + ventureStep
	if timetable.Latest(c.refusedAt, lowAt).After(c.venturedAt) {
		perS = max(1/lastPause.Seconds(), (perS-ventureStep)/2)
	}
	return c.venturedAt.Add(limiter.Seconds(1 / perS)), perS
}

// failures follows the calls that went wrong.
type failures struct {
	// wrong counts the calls in a row that were rejected or failed, and failed those that failed.
	wrong, failed int
	// It began to fail at failingSince. Its next trial is due at retryAt, once none is open.
	failingSince, retryAt time.Time
	retryPause            time.Duration
	retrials              int
}

func (f *failures) broken() bool  { return f.failed >= failsInARow }
func (f *failures) suspect() bool { return f.wrong >= failsInARow }

func (f *failures) hear(h Health, sentAt, now time.Time) {
	switch h {
	case Served:
		if !sentAt.Before(f.failingSince) {
			*f = failures{retrials: f.retrials}
		}
		return
	case Failed:
		f.failed++
	case Rejected:
		f.failed = 0
	default:
		return
	}
	// Calls that were under way don't lengthen the pause.
	if f.wrong++; f.suspect() && !sentAt.Before(f.retryAt) {
		f.failingSince = timetable.Earliest(f.failingSince, now)
		f.retryPause = min(max(2*f.retryPause, firstPause), lastPause)
		f.retryAt = now.Add(f.retryPause)
	}
}

// gate lets callers in by degrees, where an instance has refused or nothing is known of its room. One goes first.
// Each success lets in one more, and so does time, since a call that has not been refused at once was let in.
type gate struct {
	// It last refused at refusedAt, and then rests for pause, unless it states a wait.
	refusedAt time.Time
	pause     time.Duration
	// Since then, admitted calls were granted, the first at firstAt. Of those, served have succeeded and pending are open.
	firstAt                   time.Time
	admitted, served, pending int
}

// admitsAt is when the next caller may pass.
func (g *gate) admitsAt(now time.Time) time.Time {
	if g.pending <= g.served {
		return now
	}
	step := quota.RefusedWithin
	if g.pause > 0 {
		step = min(step, g.pause)
	}
	// After the first step, the calls that may be open double four times in each.
	return timetable.Latest(now, g.firstAt.Add(step+time.Duration(math.Log2(float64(g.pending-g.served))*float64(step/4))))
}

func (g *gate) admit(now time.Time) {
	if g.pending == 0 && g.served == 0 {
		g.firstAt = now
	}
	g.admitted++
	g.pending++
}

func (g *gate) passed(sentAt time.Time) {
	if !sentAt.Before(g.refusedAt) {
		g.served++
	}
}

// refuse starts the gate afresh. The first pause is the time between the requests that the instance has been getting.
func (g *gate) refuse(sentAt, now time.Time, perS float64) {
	if sentAt.Before(g.refusedAt) {
		return // it was under way
	}
	pause := time.Duration(float64(firstPause) / max(1, perS))
	if g.pause > 0 && g.admitted <= 1 && g.served == 0 {
		pause = min(2*g.pause, quota.LongestRest)
	}
	*g = gate{refusedAt: now, pause: pause}
}

// spacedAt is when a caller that can wait may have its grant. An instance that has lately refused or failed
// may take no burst, as nginx doesn't, so its grants keep to the steady rate of its brief quotas.
func (c *candidate) spacedAt(quotas []*quota.Quota, task guard.Task, now time.Time) (at time.Time) {
	if !task.Waits || task.Need[guard.UnitRequests] > 1 || now.Sub(c.troubleAt) > lastPause {
		return at
	}
	for _, q := range quotas {
		if window := q.KnownWindow(); window > 0 && window <= briefWindow {
			at = timetable.Latest(at, c.grantedAt.Add(time.Duration(float64(window)*q.Of(task.Need)/q.Limit)))
		}
	}
	return at
}

// Hear takes what a probe, or a call that was sent at some time, says of an instance.
func (s *Service) Hear(k guard.Key, h Health, sentAt, now time.Time) {
	c := s.candidate(k)
	if c == nil {
		return
	}
	if c.heardAt = now; h == Refused || h == Failed {
		c.troubleAt = now
	}
	c.hear(h, sentAt, now)
	switch h {
	case Refused:
		c.refuse(sentAt, now, c.Traffic(now).PerS)
	case Served:
		c.passed(sentAt)
	}
	s.Wake(now)
}

// Failing reports whether an instance's last calls all went wrong.
func (s *Service) Failing(k guard.Key) bool { return s.byKey[k] != nil && s.byKey[k].suspect() }

// refusesUntil is when the instance's refusal ends, zero if there is none.
// A stated wait of a second may be rounded up from nothing, so it turns away no caller that can't wait.
func (c *candidate) refusesUntil(waits bool, now time.Time) time.Time {
	f, ends := c.Refusal(now)
	switch {
	case f != nil && f.Stated && (waits || f.Source == guard.EvidenceProbe || f.Until.Sub(f.At) > limiter.Rounding):
		ends = timetable.Earliest(ends, f.Until)
	case f != nil && (f.At.After(c.refusedAt) || c.refusedAt.IsZero()) && now.Sub(c.heardAt) >= quota.FeedLasts:
		// With no reports of its own, only the next reading can say when it ends.
	case c.served == 0:
		ends = timetable.Earliest(c.refusedAt.Add(c.pause), c.Account.StatedUntil())
	default:
		return time.Time{}
	}
	if !ends.After(now) {
		return time.Time{}
	}
	return ends
}

// mayTake reports whether a task may go to the instance at all.
func mayTake(in *quota.Instance, maxTier string, now time.Time) bool {
	if o := in.Override(now); in.Account == nil || !in.Live || o != nil && o.Routing == guard.Withhold {
		return false
	}
	if maxTier == "" {
		return true
	}
	// A tier that the instance's policy doesn't price can't be shown to be cheap enough.
	own, priced := in.Policy.Tiers[in.TierName()]
	dearest, known := in.Policy.Tier(maxTier)
	return known && priced && own.Cost <= dearest.Cost
}

// Candidates lists the instances that a task could go to.
func (s *Service) Candidates(maxTier string, now time.Time) (all []*quota.Instance) {
	for _, in := range s.Instances {
		if mayTake(in, maxTier, now) {
			all = append(all, in)
		}
	}
	return all
}
