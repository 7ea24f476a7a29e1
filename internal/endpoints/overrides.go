package endpoints

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/datadir"
	"github.com/capsync/capsync/internal/text"
)

// Each override is a file of its own, with the JSON that registries store. So
// commands need no lock between them, and a damaged file costs no other.
const overridePrefix, overrideSuffix = "override-", ".json"

// overridePoll is how long the daemon may take to see an override.
const overridePoll = 200 * time.Millisecond

var errDryRun = errors.New("a dry run writes nothing")

func fileOf(service, instance string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(service), service, instance))
	return fmt.Sprintf("%s%x%s", overridePrefix, sum[:12], overrideSuffix)
}

// SetOverride implements adapters.Registry. It also removes the overrides that have expired.
func (r *Registry) SetOverride(ctx context.Context, o guard.Override) error {
	if r.dryRun {
		return errDryRun
	}
	content, err := json.Marshal(o)
	if err := cmp.Or(o.Validate(), err); err != nil {
		return err
	}
	if err := datadir.Make(r.dir); err != nil {
		return r.unwritable(err)
	}
	stored, _ := r.stored(nil)
	for _, old := range stored {
		if time.Now().After(old.Until) {
			_ = r.ClearOverride(ctx, old.Service, old.Instance) // it is only clutter
		}
	}
	return r.unwritable(datadir.Write(r.dir, fileOf(o.Service, o.Instance), append(content, '\n')))
}

// ClearOverride implements adapters.Registry.
func (r *Registry) ClearOverride(_ context.Context, service, instance string) error {
	if r.dryRun {
		return errDryRun
	}
	switch err := os.Remove(filepath.Join(r.dir, fileOf(service, instance))); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return r.unwritable(err)
	}
	return r.unwritable(datadir.Sync(r.dir))
}

// ListOverrides implements adapters.Registry.
func (r *Registry) ListOverrides(context.Context) ([]guard.Override, error) { return r.stored(nil) }

func (r *Registry) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("change the overrides in data_dir %q: %w: run this as root or as the daemon's user, with the daemon's data_dir", r.dir, err)
}

// stored gives the overrides that can be read, and the first fault. A folder
// that can't be read lifts none of those known before.
func (r *Registry) stored(known []guard.Override) (all []guard.Override, fault error) {
	entries, err := os.ReadDir(r.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return known, fmt.Errorf("read the overrides in data_dir: %w: set data_dir to a folder that capsync's user can read", err)
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), overridePrefix) || !strings.HasSuffix(entry.Name(), overrideSuffix) {
			continue
		}
		path := filepath.Join(r.dir, entry.Name())
		if o, err := readOverride(path); err == nil {
			all = append(all, o)
		} else if !errors.Is(err, fs.ErrNotExist) {
			fault = cmp.Or(fault, fmt.Errorf("the override %s is ignored: %w: delete it, and set it again", path, err))
		}
	}
	return all, fault
}

func readOverride(path string) (guard.Override, error) {
	content, err := text.ReadFile(path)
	o, invalid := guard.ParseOverride(content)
	return o, cmp.Or(err, invalid)
}

// readOverrides reports the overrides, and a fault in them, if they have changed.
func (r *Registry) readOverrides() {
	r.reading.Lock()
	defer r.reading.Unlock()
	all, fault := r.stored(r.overrides)
	problem := ""
	if fault != nil {
		problem = fault.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, troubled := !slices.Equal(all, r.overrides), problem != r.status.Problem
	r.overrides, r.status.Problem = all, problem
	if changed && r.observer != nil {
		r.observer.Overrides(all)
	}
	if troubled && r.observer != nil {
		r.observer.Status(r.status)
	}
}
