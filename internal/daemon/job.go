package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/lanes"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/schedule"
	"github.com/capsync/capsync/internal/timetable"
)

// job is the probe of one account, which comes round again.
type job struct {
	lanes.Job[*job]
	pacer *schedule.Pacer
	// ended, if a caller waits for it, is closed when the next probe ends.
	ended chan struct{}
	// probed is the last probe's reading, which a peer may borrow. It is kept only with peers.
	probed *guard.Reading
	// borrowAfter is when the owner may be asked again, if it had nothing new.
	borrowAfter time.Time
}

// result is a probe that has ended. It is borrowed if the instance's owner took the reading.
type result struct {
	job        *job
	asked      *instance
	address    string
	reading    guard.Reading
	late, took time.Duration
	borrowed   bool
}

func (j *job) release() {
	if j.ended != nil {
		close(j.ended)
		j.ended = nil
	}
}

// assignJobs gives instances that are new, changed or gone the jobs of their accounts.
func (d *Daemon) assignJobs(instances []*instance, now time.Time) {
	touched := map[*job]bool{}
	for _, in := range instances {
		touched[in.job], in.job = true, nil
		if own := in.pool.Instance(in.Key); own != nil && own.Account != nil {
			if in.job = d.jobs[own.Account]; in.job == nil {
				in.job = &job{pacer: d.core.Pacer(own.Account)}
				in.job.Value, d.jobs[own.Account] = in.job, in.job
			}
			touched[in.job] = true
		}
	}
	delete(touched, nil)
	for j := range touched {
		d.planProbe(j, now)
	}
}

// planProbe queues a job's next probe, if one of its instances is live and ours, and ends a job that has none left.
func (d *Daemon) planProbe(j *job, now time.Time) {
	account := j.pacer.Account
	switch {
	case len(account.Instances) == 0:
		d.lanes.Set(&j.Job, time.Time{})
		j.release()
		delete(d.jobs, account)
	case j.ended != nil: // a caller waits for the one that is queued
	case j.pacer.Asked == nil || !slices.ContainsFunc(account.Instances, func(in *quota.Instance) bool { return in.Owned && in.Live }):
		d.lanes.Set(&j.Job, time.Time{})
	default:
		switch plan := j.pacer.Plan(); {
		case plan.Next.IsZero():
			d.lanes.Begin(&j.Job, plan.Interval, now)
		case plan.Next.Before(now):
			d.lanes.Set(&j.Job, timetable.Earliest(j.Due(), now))
		default:
			d.lanes.Set(&j.Job, plan.Next)
		}
	}
}

// probe starts a job's probe, outside the loop. A granter first asks the owner of an instance that is not its own.
func (d *Daemon) probe(ctx context.Context, j *job, late time.Duration, workers *sync.WaitGroup, now time.Time) {
	r := result{job: j, late: late}
	if j.pacer.Asked == nil || len(j.pacer.Account.Instances) == 0 {
		d.results <- r // it has room for all that can be running
		return
	}
	in := d.pools[j.pacer.Asked.Pool].instances[j.pacer.Asked.Key]
	r.asked, r.address = in, in.address
	endpoint, borrows, since := in.endpoint, d.borrow != nil && !in.owned, j.pacer.OutdatedAt()
	workers.Go(func() {
		if borrows {
			r.reading, r.borrowed = d.borrow(ctx, Named{Service: in.pool.Service, Node: in.Key.Node, ID: in.Key.ID}, since)
		}
		if !r.borrowed {
			r.reading = endpoint.Probe(ctx)
			r.reading.SentAt, r.took = now, r.reading.At.Sub(now)
		}
		d.results <- r
	})
}

// takeResults applies a result, and the others that have come in.
func (d *Daemon) takeResults(ctx context.Context, first result) {
	if ctx.Err() != nil {
		return // the probes were cut short, and say nothing about their instances
	}
	now := time.Now()
	d.takeResult(first, now)
	for range len(d.results) {
		d.takeResult(<-d.results, now)
	}
}

func (d *Daemon) takeResult(r result, now time.Time) {
	j, in := r.job, r.asked
	d.lanes.Finish(&j.Job, r.took, r.reading.State != guard.Unknown || r.reading.Answered)
	// An instance may have left or moved while it was being asked.
	switch {
	case in == nil || in.job != j || in.address != r.address:
	case r.borrowed:
		d.takeBorrowed(in, r.reading, now)
	default:
		d.observe(in, r.reading)
		d.warnOfUnusedLimits(in, r.reading)
		in.pool.journal.Probed(now)
		d.meter.Probed(ProbeEvent{
			Service: in.pool.Service, Kind: in.block.Probe.Kind, State: r.reading.State,
			Late: r.late, Took: r.took, SpentQuota: j.pacer.Plan().SpendsQuota,
		})
	}
	j.release()
	d.planProbe(j, now)
}

// observe gives a probe's reading to the core, for all that share the instance's account.
func (d *Daemon) observe(in *instance, r guard.Reading) {
	if in.pool.Probed(in.Key, r); d.peered {
		in.job.probed = new(r)
	}
	if !in.saidCapped && in.pool.Routing.ThresholdCapped(in.Key) {
		in.saidCapped = true
		in.Log().Warn("threshold capped: probes are too slow for how fast this quota burns; "+
			"shorten interval or client_lag, or raise max_quota_pct", "interval", in.job.pacer.Plan().Interval)
	}
}
