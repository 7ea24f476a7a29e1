package etcd

import (
	"maps"
	"slices"

	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/text"
)

func (e *engine) fail(err error) { e.setReady(false, text.Clean(err.Error())) }

// caution is the problem of a catalog that is ready.
func (e *engine) caution() string {
	if len(e.shares.Members) == 1 && e.view.freezes() {
		return "this daemon alone keeps the mirror " + text.Clean(e.view.Advertise) + ", which freezes if it stops: run a second"
	}
	return ""
}

func (e *engine) setReady(ready bool, problem string) {
	if e.status.Ready != ready || e.status.Problem != problem {
		e.status.Ready, e.status.Problem = ready, problem
		e.observer.Status(e.status)
	}
}

// takeShares marks the pools whose lock the daemon has taken or lost, and tells the observer who owns what.
func (e *engine) takeShares(now cluster.Shares) {
	was := e.shares
	for service, p := range e.view.pools {
		if now.Mine[service] != was.Mine[service] {
			e.view.dirty[p] = struct{}{}
		}
	}
	e.shares = now
	if was.Member != now.Member || !slices.Equal(was.Members, now.Members) || !maps.Equal(was.Owners, now.Owners) {
		e.status.Member, e.status.Members, e.status.Owners = now.Member, now.Members, now.Owners
		e.observer.Status(e.status)
	}
}
