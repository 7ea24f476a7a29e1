package journal

import (
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// A service is silent if its first report takes longer than firstReportWithin, or a later one than nextReportWithin.
	firstReportWithin, nextReportWithin = 30 * time.Second, 5 * time.Minute
	// A request is late if it was sent this long, beyond client_lag, after its instance was withheld.
	lateAfter = 5 * time.Second
	// An instance is bypassed from so many late requests on, until there has been none for bypassLasts.
	bypassedFrom, bypassLasts = 10, time.Minute
	// Bare 503s are many from so many on, until there has been none for bareLasts.
	bareFrom, bareLasts = 10, 5 * time.Minute
)

// Service is the part of the journal about one pool.
type Service struct {
	journal *Journal
	log     hclog.Logger
	// byGrants is true if all its traffic comes by grants, so that without one no report is owed.
	byGrants bool

	reported client.Service
	// expectedSince is zero unless some instance takes reports. unansweredSince is the time of the first grant since the last report.
	expectedSince, unansweredSince time.Time
	// bypasses has each instance's late requests.
	bypasses map[guard.Key]run
	bare503s run
	// demand is nil until a caller asks for room.
	demand *demand
}

// run counts requests of one kind, the last of which came at some time.
type run struct {
	requests uint64
	at       time.Time
}

// Service begins the part about a pool.
func (j *Journal) Service(name string, byGrants bool, log hclog.Logger) *Service {
	return &Service{journal: j, log: log, byGrants: byGrants, reported: client.Service{Service: name}, bypasses: map[guard.Key]run{}}
}

func (s *Service) count(now time.Time, change func(*tally)) {
	s.journal.count(s.reported.Service, now, change)
}

// SetObserve notes whether nothing of it is published.
func (s *Service) SetObserve(observe bool, now time.Time) {
	s.count(now, func(t *tally) { t.Observe = observe })
}

// Probed counts a probe.
func (s *Service) Probed(now time.Time) { s.count(now, func(t *tally) { t.Probes++ }) }

// ExpectReports notes whether any instance takes reports.
func (s *Service) ExpectReports(expected bool, now time.Time) {
	if s.expectedSince = timetable.Earliest(s.expectedSince, now); !expected {
		s.expectedSince = time.Time{}
	}
}

// Granted starts the wait for a report.
func (in *Instance) Granted(now time.Time) {
	in.Used, in.Service.unansweredSince = true, timetable.Earliest(in.Service.unansweredSince, now)
}

// Reported counts some requests to the instance. obeyedBy is the latest time at which clients can have heard of the routing
// that the last of those without a grant was sent under: when it was sent, less client_lag. It is zero if nothing binds them.
func (in *Instance) Reported(requests, refusals uint64, obeyedBy, now time.Time) {
	s := in.Service
	s.reported.LastReportAt, s.reported.Silent, s.unansweredSince = now.UTC(), false, time.Time{}
	s.reported.Requests, s.reported.Refusals = s.reported.Requests+requests, s.reported.Refusals+refusals
	in.Used = in.Used || requests > refusals
	if in.withheld {
		s.reported.RequestsWhileWithheld += requests
		s.reported.RefusalsWhileWithheld += refusals
	}
	s.count(now, func(t *tally) {
		if t.Requests, t.Refusals = t.Requests+requests, t.Refusals+refusals; in.withheld {
			t.RequestsWhileWithheld, t.RefusalsWhileWithheld = t.RequestsWhileWithheld+requests, t.RefusalsWhileWithheld+refusals
		}
	})
	if in.shown.routing != guard.Withhold || obeyedBy.Sub(in.Since) <= lateAfter {
		return
	}
	before := s.bypasses[in.Key].requests
	if s.bypasses[in.Key] = (run{before + requests, now}); before < bypassedFrom && before+requests >= bypassedFrom {
		in.Log().Warn("traffic keeps reaching a withheld instance: some client ignores the registry, "+
			"or keeps its answers for longer than client_lag", "withheld_for", now.Sub(in.Since).Round(time.Second))
	}
}

// Unexplained counts reported 503s that had no sign of a rate limit.
func (s *Service) Unexplained(requests uint64, now time.Time) {
	if requests > 0 {
		s.bare503s = run{s.bare503s.requests + requests, now}
	}
}

// Watch notices reports that don't come, and traffic that has stopped going astray.
func (s *Service) Watch(now time.Time) {
	for key, b := range s.bypasses {
		if now.Sub(b.at) > bypassLasts {
			delete(s.bypasses, key)
		}
	}
	if now.Sub(s.bare503s.at) > bareLasts {
		s.bare503s = run{}
	}
	since := s.expectedSince
	if s.byGrants {
		since = timetable.Latest(since, s.unansweredSince)
	}
	owed := !s.expectedSince.IsZero() && (!s.byGrants || !s.unansweredSince.IsZero())
	if owed && !s.reported.Silent && now.After(timetable.Latest(since.Add(firstReportWithin), s.reported.LastReportAt.Add(nextReportWithin))) {
		s.reported.Silent = true
		s.log.Warn("a service that expects reports gets none: check that its clients or proxy send them here, "+
			"and see the outcomes in `capsync status`", "service", text.Clean(s.reported.Service))
	}
}

// Traffic is what the reports have shown, if any are expected.
func (s *Service) Traffic() (shown client.Service, expected bool) {
	shown = s.reported
	if s.bare503s.requests >= bareFrom {
		shown.Bare503s = s.bare503s.requests
	}
	for key, b := range s.bypasses {
		if b.requests >= bypassedFrom {
			shown.Bypassed = append(shown.Bypassed, key.String())
		}
	}
	slices.Sort(shown.Bypassed)
	return shown, !s.expectedSince.IsZero()
}
