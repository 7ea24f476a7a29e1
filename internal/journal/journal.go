// Package journal keeps what has happened, for people to read: changes of routing, what the traffic showed, and the totals. It decides nothing.
package journal

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// Journal counts by service name, so it outlasts reloads. One goroutine uses it, and any may call Summary.
type Journal struct {
	since   time.Time
	changes changeLog

	mu      sync.Mutex
	tallies map[string]*tally
}

type tally struct {
	client.ServiceSummary
	// withheld is how many instances are withheld now. WithheldS is as of countedAt.
	withheld  int
	countedAt time.Time
}

// New makes a journal that begins now.
func New(now time.Time) *Journal { return &Journal{since: now, tallies: map[string]*tally{}} }

// count changes a service's tally, once that is brought up to now.
func (j *Journal) count(service string, now time.Time, change func(*tally)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	t := j.tallies[service]
	if t == nil {
		t = &tally{ServiceSummary: client.ServiceSummary{Service: service}}
		j.tallies[service] = t
	}
	t.advance(now)
	change(t)
}

func (t *tally) advance(now time.Time) {
	if now.After(t.countedAt) {
		t.WithheldS, t.countedAt = t.WithheldS+float64(t.withheld)*now.Sub(t.countedAt).Seconds(), now
	}
}

// Forget drops the totals of a service that is gone.
func (j *Journal) Forget(service string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.tallies, service)
}

// Began is when the daemon started.
func (j *Journal) Began() time.Time { return guard.Stamp(j.since) }

// Summary gives the totals.
func (j *Journal) Summary(now time.Time) client.Summary {
	j.mu.Lock()
	defer j.mu.Unlock()
	services := make([]client.ServiceSummary, 0, len(j.tallies))
	for _, t := range j.tallies {
		t.advance(now)
		s := t.ServiceSummary
		s.WithheldS = math.Round(s.WithheldS*1000) / 1000
		services = append(services, s)
	}
	slices.SortFunc(services, func(a, b client.ServiceSummary) int { return cmp.Compare(a.Service, b.Service) })
	return client.Summary{Services: services, Since: j.Began()}
}

// Changes gives the latest changes of routing of some services, newest first.
func (j *Journal) Changes(of func(service string) bool) (changes []client.Change) {
	for _, c := range slices.Backward(j.changes.entries) {
		if of(c.Service) {
			changes = append(changes, *c.Change)
		}
	}
	return changes
}
