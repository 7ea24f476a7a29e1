//go:build !race

package core_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/quota"
	"github.com/capsync/capsync/internal/testbed/worlds"
)

var (
	seeds = flag.String("worlds", "", "judge these seeds, such as 1-2000, and print the report")
	trace = flag.Uint64("world", 0, "print the course of this seed's world")
)

// TestWorlds holds the core to its score on a few hundred worlds. With a flag it only reports, for `make worlds`.
func TestWorlds(t *testing.T) {
	if *trace > 0 {
		worlds.Trace(os.Stdout, *trace, newSubject)
		return
	}
	if *seeds != "" {
		var from, to uint64
		if _, err := fmt.Sscanf(*seeds, "%d-%d", &from, &to); err != nil {
			t.Fatalf("-worlds %q: %v", *seeds, err)
		}
		fmt.Println(worlds.Run(worlds.Seeds(from, to), newSubject))
		return
	}
	report := worlds.Run(worlds.Seeds(1, 300), newSubject)
	var worse, broken []uint64
	for _, r := range report {
		if r.Scored() && r.Unasked() > 0 {
			worse = append(worse, r.World.Seed)
		}
		if len(r.Violations) > 0 {
			broken = append(broken, r.World.Seed)
		}
	}
	if s := report.Score(); !slices.Equal(worse, knownWorse) || !slices.Equal(broken, knownBroken) || s.MeanGain <= 0 || s.MeanShare < 0.95 {
		t.Errorf("worlds %v are worse than their twins, and %v break a promise; known are %v and %v\n%v", worse, broken, knownWorse, knownBroken, report)
	}
}

// The seeds on which the core is known to fall short, as docs/benchmarks.md explains. The lists may only get shorter.
var knownWorse, knownBroken = []uint64{12, 33, 89, 101, 151, 167, 291}, []uint64{32, 68}

// subject is a core with the little that the daemon adds to it: a store for the counts, and probes for callers.
type subject struct {
	*core.Core
	pool    *core.Pool
	asked   map[*granting.Request]worlds.Ticket
	ids     map[worlds.Ticket]string
	records []guard.Record
	// renewAt is when a waiting caller has asked for a new reading.
	renewAt map[guard.Key]time.Time

	counts  map[string]quota.Count
	settled granting.Settled
	saves   int
}

func newSubject() worlds.Subject { return &subject{ids: map[worlds.Ticket]string{}} }

func (s *subject) Sync(view []worlds.Instance, now time.Time) {
	if s.Core == nil {
		s.Core, s.asked, s.renewAt = core.New(now), map[*granting.Request]worlds.Ticket{}, map[guard.Key]time.Time{}
		s.Book.Restore(maps.Clone(s.counts), nil, now)
		s.Granter.Begin(now.Add(time.Millisecond))
		s.Granter.Restore(s.settled)
		s.pool = s.NewPool("", "api", time.Time{})
	}
	instances := make([]guard.Instance, len(view))
	for i, in := range view {
		instances[i] = guard.Instance{Key: in.Key, Live: true, Owned: true, Policy: in.Policy, Tier: in.Tier, Weight: float64(in.Weight), Record: in.Record}
	}
	s.pool.Sync(instances, now)
}

func (s *subject) Due(now time.Time) time.Time {
	if len(s.records) > 0 {
		return now
	}
	return s.Core.Due(now)
}

func (s *subject) Tick(now time.Time) ([]guard.Record, []worlds.Answer) {
	answers := s.tick(now)
	records := s.records
	s.records = nil
	return records, answers
}

func (s *subject) tick(now time.Time) (answers []worlds.Answer) {
	work := s.Core.Tick(now)
	for _, d := range work.Decisions {
		for _, c := range d.Changes {
			s.records = append(s.records, c.Record)
		}
	}
	for _, r := range work.Answered {
		if r.Answer.Reservation != "" {
			s.ids[s.asked[r]] = r.Answer.Reservation
		}
		answers = append(answers, worlds.Answer{Ticket: s.asked[r], Placement: r.Answer.Placement})
		delete(s.asked, r)
	}
	if len(work.Blocked) > 0 {
		for _, in := range s.pool.Instances {
			if plan := s.Pacer(in.Account).Plan(); !now.Before(plan.Outdated) && s.renewAt[in.Key].IsZero() {
				s.renewAt[in.Key] = plan.Earliest
			}
		}
	}
	if s.Book.Unsaved() {
		s.save(false, now)
	}
	return answers
}

func (s *subject) save(final bool, now time.Time) {
	s.counts, s.settled = s.Book.ToStore(final, now), s.Granter.Settled(final)
	s.saves++
}

func (s *subject) NextProbe(k guard.Key, now time.Time) time.Time {
	next := s.Pacer(s.pool.Instance(k).Account).Plan().Next
	if at := s.renewAt[k]; !at.IsZero() && at.Before(next) {
		next = at
	}
	if next.Before(now) {
		return now
	}
	return next
}

func (s *subject) Observe(k guard.Key, r guard.Reading) {
	delete(s.renewAt, k)
	s.pool.Probed(k, r)
}

func (s *subject) Report(o worlds.Outcome, now time.Time) {
	call, id := granting.Call{Status: o.Status, Reading: o.Reading, Used: o.Used}, s.ids[o.Ticket]
	delete(s.ids, o.Ticket)
	if ticket, inherits := s.Granter.Inherits(id); inherits {
		s.pool.Grants.Inherit(id, ticket, now)
	}
	if _, _, _, _, ok := s.Granter.Reserved(id); ok {
		s.Settle(id, call, now)
		return
	}
	var calls core.Calls
	calls.Add(call, nil)
	s.pool.Reported(o.Key, &calls, now)
}

func (s *subject) Ask(a worlds.Ask, now time.Time) []worlds.Answer {
	r := &granting.Request{Task: a.Task, Caller: a.Caller, Deadline: now.Add(a.Wait), Reserve: a.Reserve, ID: "r-" + strconv.Itoa(int(a.Ticket))}
	if s.pool.Grants.Ask(r, now) != nil {
		return []worlds.Answer{{Ticket: a.Ticket}}
	}
	s.asked[r] = a.Ticket
	return s.tick(now)
}

func (s *subject) Record(k guard.Key, now time.Time) (guard.Record, bool) {
	r, ok := s.pool.Routing.Record(k, now)
	r.Seal()
	return r, ok
}

func (s *subject) Restart(clean bool, now time.Time) {
	if clean {
		s.save(true, now)
	}
	s.Core, s.records = nil, nil
}

func (s *subject) Saves() int { return s.saves }
