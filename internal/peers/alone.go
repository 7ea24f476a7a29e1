package peers

import (
	"context"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
)

// rereadEvery is how often a daemon that doesn't grant reads a service that its callers ask for.
const rereadEvery = 30 * time.Second

// setAlone has the daemon serve its own callers from when it is cut off until it has a granter.
// The daemon's calls fail only if it is stopping.
func (p *Daemon) setAlone(ctx context.Context, r *roster, cutOff bool) {
	switch was := p.Alone(); {
	case cutOff && !was:
		if _ = p.GrantAlone(ctx, max(1, len(r.addresses()))); p.Alone() {
			p.log.Warn("no granter can be elected: this daemon grants from its own share of each quota, and from no budget")
			p.granter.wake()
		}
	case was && p.granter.now().reached:
		_ = p.EndAlone(ctx)
		p.log.Info("this daemon no longer grants alone")
	}
}

// takeAlone applies a report here, as a granter would, and passes it on to its owner.
func (p *Daemon) takeAlone(c *parcel) {
	outcome := p.ReportToGranter(context.Background(), c.read(c.arrival, c.open), c.arrival)
	if outcome == report.Corrected {
		c.done(report.Accepted)
		return
	}
	if c.Reservation != "" {
		// The owner, if it grants alone too, has already set this daemon's share aside.
		c.Used = guard.Amounts{guard.UnitRequests: 0}
	}
	c.hear(outcome)
	p.toOwner(c, p.self)
}

// readAsked keeps up with the instances of the services that callers ask for. In an outage it would be too late to read them.
func (p *Daemon) readAsked(ctx context.Context) {
	read := map[string]bool{}
	again := time.NewTicker(rereadEvery)
	defer again.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-again.C:
			clear(read)
		case service := <-p.asked:
			if !read[service] {
				read[service] = true
				p.Read(ctx, service)
			}
		}
	}
}
