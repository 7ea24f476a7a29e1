package api

import (
	"fmt"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/text"
)

// Callers choose their own names, so only so many of a service get series of their own.
const callersLabelled = 20

// otherCallers names the sum of the callers past a limit.
const otherCallers = "(others)"

// foldCallers keeps at most limit callers, first choosing those that wait, and adds the sum of the rest.
func foldCallers(callers []client.Caller, limit int) []client.Caller {
	kept := map[string]bool{}
	for _, waits := range []bool{true, false} {
		for _, c := range callers {
			if len(kept) < limit && (c.Waiting > 0) == waits && c.Caller != otherCallers {
				kept[c.Caller] = true
			}
		}
	}
	var named, rest []client.Caller
	for _, c := range callers {
		if kept[c.Caller] {
			named = append(named, c)
		} else {
			rest = append(rest, c)
		}
	}
	if len(rest) > 0 {
		named = append(named, sumCallers(rest))
	}
	return named
}

func sumCallers(callers []client.Caller) client.Caller {
	sum := client.Caller{Caller: otherCallers}
	for _, c := range callers {
		sum.Waiting, sum.SharePct = sum.Waiting+c.Waiting, sum.SharePct+c.SharePct
		if !c.WaitingSince.IsZero() && (sum.WaitingSince.IsZero() || c.WaitingSince.Before(sum.WaitingSince)) {
			sum.WaitingSince = c.WaitingSince
		}
	}
	return sum
}

// longestWait is how long the oldest of a caller's requests has waited.
func longestWait(c client.Caller, now time.Time) time.Duration {
	if c.WaitingSince.IsZero() {
		return 0
	}
	return max(now.Sub(c.WaitingSince), 0)
}

// QueueWords is a queue as the page and `capsync status` show it, with all outside text cleaned.
type QueueWords struct {
	Service string        `json:"service"`
	Waiting string        `json:"waiting"`
	Callers []CallerWords `json:"callers,omitempty"`
}

// CallerWords is one caller of a QueueWords.
type CallerWords struct {
	Name     string  `json:"name"`
	Waiting  string  `json:"waiting"`
	SharePct float64 `json:"share_pct"`
}

// DescribeQueue names at most limit callers, and sums up the rest.
func DescribeQueue(q client.Queue, limit int, now time.Time) QueueWords {
	words := QueueWords{Service: text.Clean(q.Service), Waiting: describeWaiting(q.Waiting, longestWait(sumCallers(q.Callers), now))}
	for _, c := range foldCallers(q.Callers, limit) {
		name := text.Clean(c.Caller)
		if name == "" {
			name = "(unnamed)"
		}
		words.Callers = append(words.Callers, CallerWords{name, describeWaiting(c.Waiting, longestWait(c, now)), c.SharePct})
	}
	return words
}

func describeWaiting(n int, longest time.Duration) string {
	if n == 0 {
		return "none waiting"
	}
	return fmt.Sprintf("%d waiting, the longest for %v", n, longest.Round(100*time.Millisecond))
}

// BusiestQueues is the n queues in which the most requests wait.
func BusiestQueues(queues []client.Queue, n int) []client.Queue {
	return gravest(queues, n, func(q client.Queue) int { return q.Waiting })
}

func (out scrape) queues(queues []client.Queue, now time.Time) {
	waiting := out.gauge("capsync_service_waiting_requests", "Requests that wait for room.", "service")
	longest := out.gauge("capsync_service_longest_wait_seconds", "How long the oldest waiting request has waited.", "service")
	callerWaiting := out.gauge("capsync_caller_waiting_requests", "A caller's requests that wait for room.", "service", "caller")
	callerLongest := out.gauge("capsync_caller_longest_wait_seconds", "How long a caller's oldest waiting request has waited.", "service", "caller")
	share := out.gauge("capsync_caller_share_ratio", "A caller's part of what was granted in about the last minute.", "service", "caller")
	for i, q := range queues {
		if i > 0 && queues[i-1].Service == q.Service {
			continue // two registries may have one name, and a repeated series fails the whole scrape
		}
		waiting.set(float64(q.Waiting), q.Service)
		longest.set(longestWait(sumCallers(q.Callers), now).Seconds(), q.Service)
		for _, c := range foldCallers(q.Callers, callersLabelled) {
			callerWaiting.set(float64(c.Waiting), q.Service, c.Caller)
			callerLongest.set(longestWait(c, now).Seconds(), q.Service, c.Caller)
			share.set(c.SharePct/100, q.Service, c.Caller)
		}
	}
}
