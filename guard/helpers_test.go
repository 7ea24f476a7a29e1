package guard_test

import (
	"time"

	"github.com/capsync/capsync/guard"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// settle decides until nothing is due, with a registry that shows each record at once.
func settle(pool *guard.Pool, view []guard.Instance, now time.Time) (all []guard.Change) {
	for rounds := 0; ; rounds++ {
		if due := pool.Due(now); due.IsZero() || due.After(now) {
			return all
		}
		if rounds > 100 {
			panic("the pool does not settle")
		}
		changes := pool.Decide(now)
		for _, c := range changes {
			for i := range view {
				if view[i].Key == c.Record.Key() && !c.Observe {
					view[i].Record = &c.Record
				}
			}
		}
		if all = append(all, changes...); len(changes) > 0 {
			pool.Sync(view, now)
		}
	}
}
