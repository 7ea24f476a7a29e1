package granting

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/timetable"
)

const (
	// maxSessions are remembered for all services together, each until it has been idle for sessionLasts.
	maxSessions, sessionLasts = 100_000, 10 * time.Minute
	// worthStaying is how long a session lets another instance's room go unused, for the sake of its cache.
	worthStaying = time.Second
)

type session struct{ service, name string }

// tie is a session's last grant.
type tie struct {
	guard.Key
	at time.Time
}

func (s *Service) tie(name string, k guard.Key, now time.Time) {
	if name != "" {
		s.granter.sessions.Add(session{s.Service, name}, tie{k, now})
	}
}

func (s *Service) untie(name string) { s.granter.sessions.Remove(session{s.Service, name}) }

// tiedTo is the instance of a request's session, nil if it has none that works.
func (s *Service) tiedTo(r *Request, now time.Time) *candidate {
	t, _ := s.granter.sessions.Peek(session{s.Service, r.Session})
	if c := s.byKey[t.Key]; c != nil && now.Sub(t.at) < sessionLasts && !c.suspect() && !r.Split && !slices.Contains(r.Avoid, c.ID) {
		return c
	}
	return nil
}

// lane is the same for requests that would wait for the same instances.
func (s *Service) lane(r *Request, now time.Time) string {
	if tied := s.tiedTo(r, now); r.Waits && (tied != nil && !r.FirstTurn || len(r.Avoid) > 0) {
		return fmt.Sprintf("%s %p %q", r.MaxTier, tied, r.Avoid)
	}
	return strings.ToLower(r.MaxTier)
}

// placeAsLiked is place on the instances that a request would rather have, while they are worth its wait, and else on all. It gives those that it tried last.
func (s *Service) placeAsLiked(r *Request, keptFor map[*candidate]*Request, now time.Time) (guard.Placement, []*candidate) {
	try := func(until time.Time, likes func(*candidate) bool) []*candidate {
		liked := slices.DeleteFunc(slices.Clone(s.candidates), func(c *candidate) bool { return !likes(c) || c.broken() || slices.Contains(r.Avoid, c.ID) })
		for _, o := range s.offers(liked, r.Task, keptFor, now) {
			if o.fits >= 1 && !o.beyond || now.Before(until) && o.holds >= 1 && len(o.missing) == 0 && !o.fitsAt.After(until) {
				return liked
			}
		}
		return nil
	}
	var among []*candidate
	if tied := s.tiedTo(r, now); tied != nil {
		own := offer{candidate: tied, class: tied.Class()}
		among = try(s.staysUntil(r, now), func(c *candidate) bool { return c == tied || byRank(&offer{candidate: c, class: c.Class()}, &own) < 0 })
	}
	if among == nil && len(r.Avoid) > 0 {
		among = try(r.Deadline, func(*candidate) bool { return true })
	}
	if among == nil {
		among = s.candidates
	}
	return s.place(among, r.Task, keptFor, now), among
}

// staysUntil is how long a request waits for its session's instance. While callers that are as urgent take
// all the room of the others, to stay wastes none, and it may take half of the request's wait.
func (s *Service) staysUntil(r *Request, now time.Time) time.Time {
	// Each instance that is waited for costs every turn a look at the whole pool.
	if r.FirstTurn || len(s.keptFor) >= sampled {
		return now
	}
	until := r.askedAt.Add(worthStaying)
	if full := s.fullAt.Add(worthStaying); now.Before(full) && s.fullFor >= r.Priority {
		until = timetable.Latest(full, r.askedAt.Add(r.Deadline.Sub(r.askedAt)/2))
	}
	// It must be left the time to go elsewhere.
	return timetable.Earliest(until, r.Deadline.Add(-2*retryWithin))
}
