package daemon

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/text"
)

// openCounts gives the store of data_dir, if the config is the first to need it.
func (d *Daemon) openCounts(cfg *config.Config) (*counts.Store, counts.State, error) {
	if d.dryRun || d.peered || !cfg.CountsQuotas() || d.store.Load() != nil {
		return nil, counts.State{}, nil
	}
	return counts.Open(cfg.DataDir)
}

func (d *Daemon) keep(store *counts.Store, state counts.State, now time.Time) {
	if store != nil {
		d.store.Store(store)
		d.restore(state, store.Save, now)
	}
}

// restore carries on from a stored state, and says where to store the next.
func (d *Daemon) restore(state counts.State, store func(counts.State) error, now time.Time) {
	d.keeper.Store = store
	d.core.Book.Restore(state.Counts, state.Promises, now)
	d.core.Granter.Restore(state.Settled)
	d.core.Recounted(now)
}

// state is what there is to store. Unless it is final, its counts cover some use to come.
func (d *Daemon) state(final bool, now time.Time) counts.State {
	s := counts.State{At: now.UTC(), Counts: d.core.Book.ToStore(final, now), Settled: d.core.Granter.Settled(final)}
	s.Promises = d.core.Book.Promised(now)
	d.core.Granter.AddPromises(s.Promises, !d.peered)
	if t := d.term.Load(); t != nil {
		maps.DeleteFunc(t.added, func(_ string, until time.Time) bool { return until.Before(now) })
		s.Added = maps.Clone(t.added)
	}
	return s
}

// covering gives the save after which the stored counts cover all that has been granted and spent, nil if they do already.
func (d *Daemon) covering() *counts.Save { return d.keeper.Covering(d.core.Book.Unsaved()) }

func (d *Daemon) saved() {
	if !d.keeper.End() {
		return
	}
	switch err := d.keeper.Err; {
	case err == nil:
		d.log.Info("the counts are stored again")
		d.unstored.Store(nil)
	case d.peered:
		d.log.Warn("no grant is made until it can be stored in the registry", "error", err)
	default:
		d.log.Error("no grant is made from a declared quota until its count can be stored", "error", err)
		d.unstored.Store(&err)
	}
}

// warnOfSpendLeftBehind names, once, each service that has spent some of a budget and that no block covers.
func (d *Daemon) warnOfSpendLeftBehind(now time.Time) {
	s := d.settings
	for service, spent := range d.core.Book.LeftBehind(now) {
		if !s.leftBehind[service] && !d.mayMatch(service, (*config.Service).CountsQuotas) {
			s.leftBehind[service] = true
			var amounts []string
			for _, unit := range slices.Sorted(maps.Keys(spent)) {
				amounts = append(amounts, fmt.Sprintf("%s:%.10g", unit, spent[unit]))
			}
			d.log.Warn("spend is left behind: no block has this service's budget now, and a new name starts a new one",
				"service", text.Clean(service), "spent", text.Clean(strings.Join(amounts, ",")))
		}
	}
}

// closeCounts stores the counts exactly, once the loop and its workers have ended.
func (d *Daemon) closeCounts(now time.Time) error {
	if d.keeper.Store == nil {
		return nil
	}
	err := d.keeper.Store(d.state(true, now))
	if d.keeper.Stop(err); !d.peered {
		return errors.Join(err, d.store.Load().Close())
	}
	if err != nil {
		d.log.Warn("the next granter starts from what was stored ahead", "error", err)
	}
	return nil
}
