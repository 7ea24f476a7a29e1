package guard

import (
	"cmp"
	"time"

	"github.com/capsync/capsync/internal/limiter"
)

// A reported refusal that states no wait is given one, which doubles while refusals go on.
const firstBackoff, lastBackoff = time.Second, time.Minute

// When a wait ends, one caller is let in. That doubles every doubleEvery, and grows with each success, for easeFor.
const doubleEvery, easeFor = 500 * time.Millisecond, 3 * time.Second

// refusal follows whether requests are being refused. The zero value has seen none.
type refusal struct {
	// sentAt is of the latest request that was served or refused.
	sentAt time.Time
	// heldAt is the time of a refusal that no later request has got past, else zero.
	// It asked for a wait until some time, if not zero, and is evidence until expires.
	heldAt, until, expires time.Time
	source                 Evidence
	backoff                time.Duration
	// statedAt is when a refusal that stated its wait came back.
	statedAt time.Time
	easing
}

// easing lets callers in by degrees after a refusal. The first came in at easedAt.
type easing struct {
	active   bool
	easedAt  time.Time
	admitted int
}

func (e *easing) admits(now time.Time) bool {
	since := now.Sub(cmp.Or(e.easedAt, now))
	return !e.active || since >= easeFor || e.admitted < 1<<max(0, since/doubleEvery)
}

// admit notes a grant, and gives the refusal if that counts it.
func (f *refusal) admit(now time.Time) *refusal {
	f.easedAt = cmp.Or(f.easedAt, now)
	if f.active = f.active && now.Sub(f.easedAt) < easeFor; !f.active {
		return nil
	}
	f.admitted++
	return f
}

func (f *refusal) fresh(now time.Time) bool { return f != nil && now.Before(f.expires) }

// observe takes a reading, and reports whether it began or ended a refusal.
func (f *refusal) observe(r Reading, p *Policy) (changed bool) {
	sent := r.sentAt()
	if r.State != Throttled {
		// Of two reports that were sent together, the refusal stands.
		if !r.served() || sent.Before(f.sentAt) || r.Reported && sent.Equal(f.sentAt) {
			return false
		}
		if sent.Before(f.statedAt) && r.At.Before(f.until) {
			return false // it was under way
		}
		f.admitted--
		changed, *f = !f.heldAt.IsZero(), refusal{sentAt: sent, easing: f.easing}
		return changed
	}
	// A success that was sent after this request, but before its refusal came back, says nothing of a stated wait.
	if sent.Before(f.sentAt) && (r.ResetS == nil || !r.heldAt().Add(limiter.Seconds(*r.ResetS)).After(latest(f.until, r.At))) {
		return false
	}
	f.easing = easing{active: true}
	stated := time.Time{}
	if sent.Before(f.statedAt) {
		stated = f.until // nor does a request that was under way shorten it
	}
	// Requests that were already under way don't lengthen the wait.
	if r.Reported && !sent.Before(f.until) {
		f.backoff = min(max(2*f.backoff, firstBackoff), lastBackoff)
	}
	f.sentAt, f.heldAt, f.source = latest(f.sentAt, sent), r.heldAt(), r.source()
	switch {
	case r.ResetS != nil:
		f.until, f.statedAt = latest(stated, f.heldAt.Add(limiter.Seconds(*r.ResetS))), r.At
	case !r.Reported:
		f.until = time.Time{}
	case !sent.Before(f.until):
		f.until = sent.Add(f.backoff)
	}
	f.expires = earliest(f.until, f.heldAt.Add(p.cooldown()))
	return true
}
