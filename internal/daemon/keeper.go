package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/text"
)

// keeper stores the counts, one save at a time and outside the loop. The zero value stores nothing.
type keeper struct {
	// At most one of store and term is set.
	store         *counts.Store
	term          *term
	running, next *save
	failed        bool
}

// save is one write of all the counts. err is set when done is closed.
type save struct {
	done chan struct{}
	err  error
}

// wait does nothing on nil.
func (s *save) wait(ctx context.Context) error {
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

// openCounts gives the store, if the config is the first to need it.
func (d *Daemon) openCounts(cfg *config.Config) (*counts.Store, error) {
	if d.dryRun || d.peered || !cfg.CountsQuotas() || d.counting.Load() {
		return nil, nil
	}
	return counts.Open(cfg.DataDir)
}

func (d *Daemon) keep(store *counts.Store) {
	if store != nil {
		d.keeper.store = store
		d.counting.Store(true)
		d.accounts.Restore(store.Load())
		d.reservations.restore(store.Settled(), d.began)
	}
}

// covering gives the save after which the stored counts cover all that has been granted and spent, nil if they do already.
func (k *keeper) covering(accounts *guard.Accounts) *save {
	if (k.store != nil || k.term != nil) && k.next == nil && (accounts.Unsaved() || k.failed && k.running == nil) {
		k.next = &save{done: make(chan struct{})}
	}
	if k.next != nil {
		return k.next
	}
	return k.running
}

func (d *Daemon) startSave(now time.Time, workers *sync.WaitGroup) {
	k := &d.keeper
	if k.running != nil || k.next == nil && !d.accounts.Unsaved() || k.covering(&d.accounts) == nil {
		return
	}
	s, write := k.next, d.writer(now, false)
	k.running, k.next = s, nil
	workers.Go(func() {
		s.err = write()
		close(s.done)
	})
}

// writer takes what there is to store, and gives the function that stores it.
func (d *Daemon) writer(now time.Time, final bool) func() error {
	if t := d.keeper.term; t != nil {
		state := d.state(t, now, final)
		return func() error { return t.store(state) }
	}
	store, all, settled := d.keeper.store, d.accounts.Counts(now, final), d.reservations.toStore(final)
	return func() error { return store.SaveSettled(all, settled) }
}

// abandonNext fails the save that has yet to start.
func (k *keeper) abandonNext(err error) {
	if k.next != nil {
		k.next.err = err
		close(k.next.done)
		k.next = nil
	}
}

// finished is nil while no save is running.
func (k *keeper) finished() <-chan struct{} {
	if k.running == nil {
		return nil
	}
	return k.running.done
}

func (d *Daemon) saved() {
	k := &d.keeper
	switch err := k.running.err; {
	case err != nil && !k.failed && d.peered:
		d.log.Warn("no grant is made until it can be stored in the registry", "error", err)
	case err != nil && !k.failed:
		d.log.Error("no grant is made from a declared quota until its count can be stored", "error", err)
	case err == nil && k.failed:
		d.log.Info("the counts are stored again")
	}
	if err := k.running.err; err == nil || d.peered {
		d.unstored.Store(nil)
	} else {
		d.unstored.Store(&err)
	}
	k.running, k.failed = nil, k.running.err != nil
}

// warnOfSpendLeftBehind names, once, each service that has spent some of a budget and that no block covers.
func (d *Daemon) warnOfSpendLeftBehind(now time.Time) {
	s := d.settings
	for service, spent := range d.accounts.LeftBehind(now) {
		if !s.leftBehind[service] && !d.mayMatch(service, (*config.Service).CountsQuotas) {
			s.leftBehind[service] = true
			amounts, _ := json.Marshal(spent) // they are finite
			d.log.Warn("spend is left behind: no block has this service's budget now, and a new name starts a new one",
				"service", text.Clean(service), "spent", strings.NewReplacer(`"`, "", "{", "", "}", "").Replace(string(amounts)))
		}
	}
}

// closeCounts stores the counts exactly, once the loop and its workers have ended.
func (d *Daemon) closeCounts(now time.Time) error {
	k := &d.keeper
	if k.store == nil && k.term == nil {
		return nil
	}
	d.reports.next = time.Time{}
	d.readReports(now)
	err := d.writer(now, true)()
	if k.abandonNext(err); k.store != nil {
		return errors.Join(err, k.store.Close())
	}
	if err != nil {
		d.log.Warn("the next granter starts from what was stored ahead", "error", err)
	}
	return nil
}
