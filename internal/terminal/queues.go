package terminal

import (
	"fmt"

	"github.com/capsync/capsync/internal/api"
)

// How many queues a terminal shows, and how many callers of each. A pipe gets all.
const queuesShown, callersNamed = 4, 5

// queues says who waits for room, and each caller's share.
func (v statusView) queues() (lines []string) {
	all := v.status.Queues
	shown := api.BusiestQueues(all, v.screen.atMost(queuesShown, len(all)))
	for _, q := range shown {
		words := api.DescribeQueue(q, v.screen.atMost(callersNamed, len(q.Callers)), v.now)
		lines = append(lines, v.screen.Labelled("Queue", Bold, words.Service+": "+words.Waiting)...)
		for _, c := range words.Callers {
			lines = append(lines, v.screen.Labelled("Caller", Bold, fmt.Sprintf("%s of %s: %.0f%% share, %s", c.Name, words.Service, c.SharePct, c.Waiting))...)
		}
	}
	if len(shown) > 0 {
		lines = append(lines, v.screen.Labelled("Shares", Bold, "of the quota that was granted in about the last minute")...)
	}
	return append(lines, v.leftOut("Queue", len(all)-len(shown))...)
}
