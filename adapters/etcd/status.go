package etcd

import (
	"maps"
	"slices"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/text"
)

// statusKeeper tells the observer of the status when it has changed.
type statusKeeper struct {
	adapters.Status
	observer adapters.Observer
	changed  bool
}

func (s *statusKeeper) fail(err error) {
	s.set(false, text.Clean(err.Error()))
	s.flush()
}

func (s *statusKeeper) succeed(l layout) {
	var caution string
	if len(s.Members) == 1 && l.freezes() {
		caution = "this daemon alone keeps the mirror " + text.Clean(l.Advertise) + ", which freezes if it stops: run a second"
	}
	s.set(true, caution)
}

func (s *statusKeeper) set(ready bool, problem string) {
	s.changed = s.changed || s.Ready != ready || s.Problem != problem
	s.Ready, s.Problem = ready, problem
}

func (s *statusKeeper) setMembers(members []string) {
	s.changed = s.changed || !slices.Equal(s.Members, members)
	s.Members = members
}

func (s *statusKeeper) setOwner(p *pool, selected bool) {
	owner := ""
	if selected {
		owner = p.holder
	}
	s.changed = s.changed || s.Owners[p.service] != owner
	if s.Owners[p.service] = owner; owner == "" {
		delete(s.Owners, p.service)
	}
}

func (s *statusKeeper) flush() {
	if s.changed {
		status := s.Status
		status.Owners, s.changed = maps.Clone(s.Owners), false
		s.observer.Status(status)
	}
}
