package counts

import "context"

// Keeper orders the saves of a state: one runs at a time, and all who need one meanwhile share the next. One goroutine uses it.
type Keeper struct {
	// Store is where the state goes. While it is nil, nothing is stored.
	Store func(State) error
	// Err is why the last save failed.
	Err error

	running, next *Save
}

// Save is one write of the state.
type Save struct {
	done chan struct{}
	err  error
}

// Wait returns once it has ended. It does nothing on nil.
func (s *Save) Wait(ctx context.Context) error {
	if s == nil {
		return nil
	}
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Covering gives the save after which the stored state covers all that has happened, nil if it does already.
// unsaved says that the last save to start doesn't.
func (k *Keeper) Covering(unsaved bool) *Save {
	if k.Store != nil && k.next == nil && (unsaved || k.Err != nil && k.running == nil) {
		k.next = &Save{done: make(chan struct{})}
	}
	if k.next != nil {
		return k.next
	}
	return k.running
}

// Start has run begin the next save, if one is wanted and none is running.
func (k *Keeper) Start(take func() State, run func(func())) {
	if k.running != nil || k.next == nil {
		return
	}
	s, store, state := k.next, k.Store, take()
	k.running, k.next = s, nil
	run(func() {
		s.err = store(state)
		close(s.done)
	})
}

// Finished is closed when End is to be called. It is nil while no save is running.
func (k *Keeper) Finished() <-chan struct{} {
	if k.running == nil {
		return nil
	}
	return k.running.done
}

// End sets Err from the save that has finished, and reports whether saves have begun or ceased to fail.
func (k *Keeper) End() (changed bool) {
	changed = (k.Err == nil) != (k.running.err == nil)
	k.Err, k.running = k.running.err, nil
	return changed
}

// Stop stores nothing more, and gives the save that has yet to start its result.
func (k *Keeper) Stop(err error) {
	if k.Store = nil; k.next != nil {
		k.next.err = err
		close(k.next.done)
		k.next = nil
	}
}
