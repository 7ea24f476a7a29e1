package routing

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

// batchRate is the requests a second of a caller that has a number of them to send.
const batchRate = 250

func (t *trial) sendBatch(n, retries int, seed uint64, to load.Resolver) load.Counts {
	client := load.Client{Shape: load.Steady(batchRate), Duration: time.Minute, Requests: n, Retries: retries, Seed: seed, Resolve: to}
	return client.Run(t.Context(), time.Now())
}

// batchCases has a batch ten times the room. The rivals wait as long as each 429 says, and never give up.
func batchCases() []scenario {
	const batch = 1000
	together, inTurn := setup{name: "Retries, all at once"}, setup{name: "Retries, one at a time"}
	return []scenario{{
		Result: report.Result{Section: report.Batch, Case: "1,000 requests"}, name: "thousand", setups: []setup{together, inTurn, inOrOut},
		pool: equalPool(2, limited.Config{Limit: 50, Window: 2 * time.Second}), settings: defaultProbe,
		perS: batchRate, via: route{open: func(t *trial) load.Resolver {
			if t.capsync {
				t.routeClient = buildRouteClient(t)
			}
			return load.Resolver(t.resolve).Cached(time.Second)
		}},
		run: func(t *trial) (counts load.Counts) {
			switch t.setup {
			case together:
				return t.sendBatch(batch, math.MaxInt, seed, t.resolver)
			case inTurn:
				for i := range uint64(batch) {
					t.sendBatch(1, math.MaxInt, i, t.resolver)
				}
			default:
				if out, err := t.runRouteClient(t, t.routeClient, batch); err != nil {
					t.Fatalf("the example client failed: %v\n%s", err, out)
				}
			}
			return counts
		},
		figures: func(c comparison) []report.Figure {
			return slices.Concat(c.served().exactly(inOrOut, batch), c.refused().exactly(inOrOut, 0),
				c.measure(report.Seconds, 1, func(t *trial) float64 { return t.took.Seconds() }))
		},
	}}
}

// callers is clients that each have the same task. With capsync each asks once
// and sends what it was granted. Without it there is only DNS to ask.
func callers(n int, task guard.Task) func(*trial) load.Counts {
	return func(t *trial) load.Counts {
		if !t.capsync {
			return t.sendBatch(n*int(task.Need[guard.UnitRequests]), 0, seed, t.resolver)
		}
		var all sync.WaitGroup
		for range n {
			all.Go(func() {
				for _, grant := range t.route(t, task).Grants {
					t.sendBatch(int(grant.Amount[guard.UnitRequests]), 0, seed, load.Fixed(grant.Address))
				}
			})
		}
		all.Wait()
		return load.Counts{}
	}
}

func (c comparison) reached(name string, ids ...string) measure {
	return c.count(name, func(t *trial) int { return t.reached(ids...) })
}

// taskCases are about where requests go, not only whether they are served.
func taskCases() (cases []scenario) {
	add := func(name, title string, s scenario) {
		s.Result, s.name = report.Result{Section: report.Targets, Case: title}, name
		s.setups, s.settings = []setup{liveness, consulsBest, inOrOut}, s.settings+spendingProbe
		if s.run != nil {
			s.via, s.perS = eachTime, batchRate
		}
		cases = append(cases, s)
	}
	add("fifty", "50 callers want twice the room¹", scenario{
		pool: equalPool(2, limited.Config{Limit: 500, Window: window}), run: callers(50, guard.Task{Need: requests(40), Split: true}),
		figures: func(c comparison) []report.Figure {
			return slices.Concat(c.refused().exactly(inOrOut, 0),
				c.served().want(inOrOut, "1–900", func(v float64) bool { return v > 0 && v <= 900 }))
		},
	})
	add("failover", "Failover¹", scenario{
		settings: premiumStandby, via: route{primaryFirst, lookupMs}, shape: load.Steady(60), lasts: 2 * window,
		pool: []member{
			{id: "primary", Config: limited.Config{Limit: 200, Window: window}},
			{id: "backup-a", tier: guard.TierPremium, Config: limited.Config{Limit: 2000}, spent: 1900},
			{id: "backup-b", tier: guard.TierPremium, Config: limited.Config{Limit: 2000, Window: window}},
		},
		figures: func(c comparison) []report.Figure {
			return slices.Concat(c.reached("Sent to a nearly spent backup", "backup-a").exactly(inOrOut, 0),
				c.reached("Sent to the backup with room", "backup-b").some(inOrOut).minor(), c.failedPct().minor())
		},
	})
	add("cost-large", "A task of 900¹", scenario{
		pool: tieredPool(), run: callers(1, guard.Task{Need: requests(900)}),
		figures: func(c comparison) []report.Figure {
			return slices.Concat(c.reached("Sent where 150 are left", "premium-a").exactly(inOrOut, 0),
				c.refused().exactly(inOrOut, 0).minor(), c.served().exactly(inOrOut, 900).minor())
		},
	})
	add("cost-tier", "With `max_tier`¹", scenario{
		pool: tieredPool(), run: callers(1, guard.Task{Need: requests(900), MaxTier: guard.TierStandard, Split: true}),
		figures: func(c comparison) []report.Figure {
			return slices.Concat(c.reached("Sent to dearer tiers", "premium-a", "premium-b").exactly(inOrOut, 0),
				c.refused().exactly(inOrOut, 0).minor(), c.served().some(inOrOut).minor())
		},
	})
	return cases
}

// primaryFirst stands in for standby tiers where there is no capsync: the
// client uses the backups only while DNS leaves the primary out.
func primaryFirst(t *trial) load.Resolver {
	return func(ctx context.Context) ([]string, error) {
		addrs, err := t.resolve(ctx)
		if primary := t.Servers["primary"].Addr(); !t.capsync && slices.Contains(addrs, primary) {
			return []string{primary}, nil
		}
		return addrs, err
	}
}
