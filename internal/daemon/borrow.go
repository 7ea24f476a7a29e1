package daemon

import (
	"context"
	"time"

	"github.com/capsync/capsync/guard"
)

// borrowEvery is how often an owner that has no newer reading is asked again.
const borrowEvery = 250 * time.Millisecond

// Borrow gets the last reading of an instance from the peer that owns it, with times by this daemon's clock. The owner
// first probes, if its reading is from before since and its budget allows. ok is false if no peer can say.
type Borrow func(ctx context.Context, of Named, since time.Time) (r guard.Reading, ok bool)

// SetBorrow spares instances the probes of a granter that doesn't own them. It must come before Run.
func (d *Daemon) SetBorrow(b Borrow) { d.borrow = b }

func (d *Daemon) takeBorrowed(in *instance, r guard.Reading, now time.Time) {
	j := in.job
	j.borrowAfter = now.Add(borrowEvery)
	// Its times shift a little with each trip, so a new reading is one that was sent after the last had come.
	if !r.At.IsZero() && (j.probed == nil || r.SentAt.After(j.probed.At)) {
		wanted := j.pacer.OutdatedAt()
		if d.observe(in, r); r.SentAt.Before(wanted) {
			j.pacer.Outdate(wanted)
		}
	}
}

// Lend is the owner's side of Borrow. ok is false unless this daemon probes the instance. The reading is zero if there is none yet.
func (d *Daemon) Lend(ctx context.Context, of Named, since time.Time) (r guard.Reading, ok bool) {
	var j *job
	var ended <-chan struct{}
	if d.call(ctx, func(now time.Time) {
		p := d.poolOf(of.Service)
		if p == nil {
			return
		}
		if in := p.instances[guard.Key{Node: of.Node, ID: of.ID}]; in != nil && in.owned && in.block.Probed {
			if j = in.job; j.probed != nil && j.probed.SentAt.Before(since) {
				j.pacer.Outdate(now)
			}
			if d.renew(in, true, now) {
				ended = j.ended
			}
		}
	}) != nil || j == nil {
		return r, false
	}
	if ended != nil {
		select {
		case <-ended:
		case <-ctx.Done():
		case <-time.After(probeWait):
		}
	}
	err := d.call(ctx, func(time.Time) {
		if j.probed != nil {
			r = *j.probed
		}
	})
	return r, err == nil
}
