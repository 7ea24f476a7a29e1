package daemon

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/quota"
)

// Timeline gives the last minutes of a service, with some of its instances.
func (d *Daemon) Timeline(ctx context.Context, service string, keys []guard.Key) (t journal.Timeline, err error) {
	err = d.call(ctx, func(now time.Time) {
		var instances []*journal.Instance
		for _, key := range keys {
			for _, r := range d.registries {
				if p := r.find(service); p != nil && p.instances[key] != nil {
					instances = append(instances, &p.instances[key].Instance)
					break
				}
			}
		}
		if p := d.poolOf(service); p != nil {
			t = p.journal.Timeline(instances, now)
		}
	})
	return t, err
}

func (in *instance) sample(now time.Time) {
	headroom, threshold := in.pool.Routing.Headroom(in.Key)
	in.Sample(headroom, threshold, now)
}

// sample notes how a pool stands, for its charts.
func (p *pool) sample(now time.Time) {
	for _, in := range p.instances {
		if in.owned {
			in.sample(now)
		}
	}
	for _, c := range p.Grants.Queue(now).Callers {
		if c.Waiting > 0 {
			p.journal.Waited(now.Sub(c.WaitingSince), now)
		}
	}
	if p.journal.Asked() {
		p.journal.Waited(0, now)
		for _, total := range p.quotaTotals(now) {
			p.journal.Used(total, now)
		}
	}
}

// noteAnswer puts in the journal how long a caller waited, and where it was sent. A question leaves no trace.
func (p *pool) noteAnswer(w *waiter, now time.Time) {
	if w.Reserve == 0 {
		return
	}
	p.journal.Waited(now.Sub(w.arrived), now)
	for _, g := range w.Answer.Grants {
		if in := p.instances[guard.Key{Node: g.Node, ID: g.ResourceID}]; in != nil {
			in.Granted(now)
		}
	}
}

// quotaTotals adds up the pool's quotas by name, as a grant would find them. One that is shared counts once.
func (p *pool) quotaTotals(now time.Time) (totals []guard.Quota) {
	add := func(name string, limit, left float64) {
		i := slices.IndexFunc(totals, func(t guard.Quota) bool { return t.Name == name })
		if i < 0 {
			i, totals = len(totals), append(totals, guard.Quota{Name: name})
		}
		totals[i].Limit += limit
		totals[i].Remaining += max(0, left)
	}
	seen := map[*quota.Quota]bool{}
	for key := range p.instances {
		in := p.Instance(key)
		quotas := in.Quotas(nil, now)
		for at, q := range quotas {
			name := q.Name
			if slices.ContainsFunc(quotas[:at], func(other *quota.Quota) bool { return other.Name == name }) {
				name += ", by " + string(q.Source) // as for a minute's requests that are declared, beside a day's that are measured
			}
			if !seen[q] {
				seen[q] = true
				add(name, q.Limit, q.Limiter().Remaining(now)-q.Held(now))
			}
		}
		if q, known := in.Account.Learned().Figure(math.Inf(1), in.Traffic(now).PerS, in.Open()); known {
			add("learned "+q.Unit, q.Limit, q.Remaining)
		}
	}
	return totals
}
