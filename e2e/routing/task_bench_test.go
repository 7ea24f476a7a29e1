package routing

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

// sendBatch sends n requests, 250 a second.
func sendBatch(b *testing.B, n int, to load.Resolver) load.Counts {
	client := load.Client{Shape: load.Steady(250), Duration: time.Minute, Requests: n, Seed: seed, Resolve: to}
	return client.Run(b.Context(), time.Now())
}

// callers is clients that each have the same task. With capsync each asks once
// and sends what it was granted. Without it there is only DNS to ask.
func callers(b *testing.B, n int, task guard.Task) clients {
	return func(r *rig, _ time.Time) load.Counts {
		if r.daemon == nil {
			return sendBatch(b, n*int(task.Need[guard.UnitRequests]), r.resolve)
		}
		var all sync.WaitGroup
		for range n {
			all.Go(func() {
				for _, grant := range r.route(b, task).Grants {
					sendBatch(b, int(grant.Amount[guard.UnitRequests]), load.Fixed(grant.Address))
				}
			})
		}
		all.Wait()
		return r.asClientsSaw()
	}
}

// asClientsSaw is the instances' own counts, for clients that keep none.
func (r *rig) asClientsSaw() load.Counts {
	counts := r.counts()
	return load.Counts{Served: counts.Served, Throttled: counts.Refused}
}

func BenchmarkBatch(b *testing.B) {
	const batch = 1000
	bin := buildRouteClient(b)
	c := compare(b, "", equalPool(2, limited.Config{Limit: 50, Window: 2 * time.Second}), func(r *rig, _ time.Time) load.Counts {
		if r.daemon == nil {
			return sendBatch(b, batch, r.resolve)
		}
		if out, err := r.runRouteClient(b, bin, batch); err != nil {
			b.Errorf("the example client failed: %v\n%s", err, out)
		}
		return r.asClientsSaw()
	})
	conclude(b, "batch", "1,000 requests against room for 100", exactly(0, c.refused()), exactly(batch, c.served()),
		c.figure("seconds", 1, func(t trial) float64 { return t.took.Seconds() }))
}

func BenchmarkFiftyCallers(b *testing.B) {
	c := compare(b, "", equalPool(2, limited.Config{Limit: 500, Window: window}), callers(b, 50, guard.Task{Need: requests(40), Split: true}))
	sent := c.count("sent", func(t trial) int { return t.client.Sent() })
	granted := sent.Of(report.Capsync)
	conclude(b, "batch", "50 callers of 40 against room for 1,000", exactly(0, c.refused()),
		sent.Want("some, and ≤ 900", granted > 0 && granted <= 900), c.served())
}

func BenchmarkFailover(b *testing.B) {
	pool := []member{
		{id: "primary", Config: limited.Config{Limit: 200, Window: window}},
		{id: "backup-a", tier: guard.TierPremium, Config: limited.Config{Limit: 2000}, spent: 1900},
		{id: "backup-b", tier: guard.TierPremium, Config: limited.Config{Limit: 2000, Window: window}},
	}
	c := compare(b, premiumStandby, pool, stream(b, load.Steady(60), harmTime, primaryFirst))
	roomy := c.count("sent to the backup with room", func(t trial) int { return t.reached("backup-b") })
	conclude(b, "failover", "The primary runs out",
		exactly(0, c.count("sent to the backup near its limit", func(t trial) int { return t.reached("backup-a") })),
		roomy.Want("some", roomy.Of(report.Capsync) > 0), c.failedPct())
}

// primaryFirst stands in for standby tiers where there is no capsync: the
// client uses the backups only while DNS leaves the primary out.
func primaryFirst(r *rig) load.Resolver {
	return func(ctx context.Context) ([]string, error) {
		addrs, err := r.resolve(ctx)
		if primary := r.servers["primary"].Addr(); r.daemon == nil && slices.Contains(addrs, primary) {
			return []string{primary}, nil
		}
		return addrs, err
	}
}

func BenchmarkCostSurprise(b *testing.B) {
	b.Run("large", func(b *testing.B) {
		c := compare(b, "", tieredPool(), callers(b, 1, guard.Task{Need: requests(900)}))
		conclude(b, "cost", "A task of 900",
			exactly(0, c.count("sent to the premium instance with 150 left", func(t trial) int { return t.reached("premium-a") })),
			exactly(0, c.refused()), exactly(900, c.served()))
	})
	b.Run("max_tier", func(b *testing.B) {
		c := compare(b, "", tieredPool(), callers(b, 1, guard.Task{Need: requests(900), MaxTier: guard.TierStandard, Split: true}))
		served := c.served()
		conclude(b, "cost", "The same, split, with `max_tier` standard",
			exactly(0, c.count("sent to premium instances", func(t trial) int { return t.reached("premium-a", "premium-b") })),
			exactly(0, c.refused()), served.Want("some", served.Of(report.Capsync) > 0))
	})
}
