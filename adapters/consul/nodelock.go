package consul

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/internal/pause"
)

// gatePoll paces the wait for a cleanup that is under way.
const gatePoll = 20 * time.Millisecond

var (
	errHeld = errors.New("another process holds the lock")
	// ErrNodeTaken is adapters.ErrMembersRemain in agent mode. That daemon is alive, so there is no lapse to wait for.
	ErrNodeTaken = fmt.Errorf("%w, on the same agent", adapters.ErrMembersRemain)
)

// nodeLock lets one process of this machine at a time write an agent's checks. It is two locks that
// end with their process. A daemon holds the seat for as long as it runs, so a second is refused.
// Whoever tries the seat holds the gate, and a cleanup keeps that, so a daemon waits for it to finish.
type nodeLock struct{ leaveSeat, leaveGate func() }

// lockNode takes both locks, or returns ErrNodeTaken. Daemons of different releases must agree on their names.
func lockNode(ctx context.Context, node identity) (l nodeLock, err error) {
	sum := sha256.Sum256([]byte(node.Datacenter + "\x00" + node.NodeName + "\x00" + node.NodeID))
	name := fmt.Sprintf("capsync-%x", sum[:12])
	l.leaveGate, err = tryLock(name + "-gate")
	for errors.Is(err, errHeld) && pause.Sleep(ctx, gatePoll) {
		l.leaveGate, err = tryLock(name + "-gate")
	}
	if err != nil {
		return l, fmt.Errorf("lock node %q: %w", node.NodeName, err)
	}
	if l.leaveSeat, err = tryLock(name + "-seat"); err == nil {
		return l, nil
	}
	l.leaveGate()
	if errors.Is(err, errHeld) {
		err = ErrNodeTaken
	}
	return l, fmt.Errorf("lock node %q: %w", node.NodeName, err)
}

func (l nodeLock) unlock() {
	l.leaveSeat()
	l.leaveGate()
}

// Guarded reports whether a daemon of this machine guards the agent now. It is false in catalog mode, and if the agent is silent.
func (r *Registry) Guarded(ctx context.Context) bool {
	if r.cfg.Mode == ModeCatalog {
		return false
	}
	return errors.Is(newAgent(r.cfg, r.client).locked(ctx, func() error { return nil }), ErrNodeTaken)
}

// locked does some work while no daemon can guard the agent.
func (a *agent) locked(ctx context.Context, work func() error) error {
	node, err := a.identify(ctx)
	if err != nil {
		return err
	}
	lock, err := lockNode(ctx, node)
	if err != nil {
		return err
	}
	defer lock.unlock()
	return work()
}

// takeSeat makes this daemon the one of the agent, which may be a new one since it last asked.
func (a *agent) takeSeat(ctx context.Context, node identity) error {
	if a.cfg.DryRun || node == a.seatOn {
		return nil
	}
	lock, err := lockNode(ctx, node)
	if errors.Is(err, ErrNodeTaken) {
		a.refuse(fmt.Errorf("%w: stop that one first, or add --dry-run", err))
	}
	if err != nil {
		return err
	}
	lock.leaveGate()
	a.leaveSeat()
	a.seatOn, a.leaveSeat = node, lock.leaveSeat
	a.seated.Raise()
	return nil
}
