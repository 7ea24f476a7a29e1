package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/probe"
)

// job is one probe that comes round again: an instance's own, or the one for
// all the instances that share a quota.
type job struct {
	slot    slot[*job]
	key     jobKey
	members []*instance
	// turn picks the member to ask. It moves on when one gives no figure.
	turn int

	starting, running bool
	// stalled is true when the last probe was slow and still gave nothing.
	stalled bool
	// last is kept where the job is shared, for members that join later.
	last *guard.Reading
	// settled is the ended reservations that its last figures reflect.
	settled *tally
	// ended, if a caller waits for it, is closed when the next probe ends.
	ended chan struct{}
}

// jobKey is the same for instances that one probe can speak for.
type jobKey struct {
	// Either these are set,
	block, tag, quota string
	// or these.
	instance *instance
	address  string
}

// jobKey shares a probe only within one service block, whose members are
// trusted alike, and never a receipt, which vouches for one instance alone.
func (in *instance) jobKey() jobKey {
	if in.meta.quota == "" || in.block.Probe.Kind == probe.KindReceipt {
		return jobKey{instance: in, address: in.address}
	}
	return jobKey{block: in.block.Name, tag: in.block.Tag, quota: in.meta.quota}
}

// asked is the member to probe, nil if none is live.
func (j *job) asked() *instance {
	for i := range j.members {
		if in := j.members[(j.turn+i)%len(j.members)]; in.live {
			return in
		}
	}
	return nil
}

// schedule is the soonest that a live, owned member wants a probe and that
// every member's budget allows. wanted is false if there is no such member.
func (j *job) schedule() (s guard.Schedule, wanted bool) {
	for _, in := range j.members {
		own := in.schedule()
		s.Earliest, s.Advance = latest(s.Earliest, own.Earliest), latest(s.Advance, own.Advance)
		s.Interval, s.SpendsQuota = max(s.Interval, own.Interval), s.SpendsQuota || own.SpendsQuota
		if in.owned && in.live && (!wanted || own.Next.Before(s.Next)) {
			s.Next, wanted = own.Next, true
		}
	}
	s.Next = latest(s.Next, s.Earliest)
	return s, wanted
}

// await gives a channel that is closed when the job's next probe ends.
func (j *job) await() <-chan struct{} {
	if j.ended == nil {
		j.ended = make(chan struct{})
	}
	return j.ended
}

func (j *job) release() {
	if j.ended != nil {
		close(j.ended)
		j.ended = nil
	}
}

// takeResults applies a result, and the others that have come in.
func (d *Daemon) takeResults(ctx context.Context, first result) {
	if ctx.Err() != nil {
		return // the probes were cut short, and say nothing about their instances
	}
	now := time.Now()
	d.takeResult(first, now)
	for range len(d.probes.results) {
		d.takeResult(<-d.probes.results, now)
	}
}

func (d *Daemon) takeResult(r result, now time.Time) {
	j := r.job
	d.probes.finish(r)
	defer j.release()
	if !slices.Contains(j.members, r.asked) {
		d.probes.plan(j, now) // it left while it was being asked
		return
	}
	if j.key.instance == nil {
		j.last = &r.reading
	}
	if r.reading.State == guard.Unknown {
		j.turn++
	} else {
		j.settled = r.settles
	}
	for _, in := range j.members {
		in.observeReading(r.reading)
		d.plan(in.pool, now)
		if !in.saidCapped && in.pool.ThresholdCapped(in.target.Key) {
			in.saidCapped = true
			in.logger(d.log).Warn("threshold capped: probes are too slow for how fast this quota burns; "+
				"shorten interval or client_lag, or raise max_quota_pct", "interval", in.schedule().Interval)
		}
	}
	s := d.probes.plan(j, now)
	d.meter.Probed(ProbeEvent{
		Service: r.asked.pool.service, Kind: r.asked.block.Probe.Kind, State: r.reading.State,
		Late: r.late, Took: r.took, SpentQuota: s.SpendsQuota,
	})
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
