// Package counts keeps what has been spent of the declared quotas, in one file
// of data_dir. Only a folder without that file means a fresh start.
package counts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/datadir"
)

const fileName, lockName = "counts.json", "counts.lock"

// Store is one daemon's hold on the counts of a folder. It is safe for concurrent use.
type Store struct {
	dir     string
	lock    *flock.Flock
	opened  map[string]guard.Count
	settled Settled
	// mu is held for a Save, so that Close waits for it.
	mu sync.Mutex
}

// Open makes the folder if need be, locks it until Close or the end of the
// process, and reads the counts. It fails unless they can be saved too.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir, lock: flock.New(filepath.Join(dir, lockName))}
	if err := datadir.Make(dir); err != nil {
		return nil, s.unusable(err)
	}
	switch locked, err := s.lock.TryLock(); {
	case err != nil:
		return nil, s.unusable(err)
	case !locked:
		return nil, fmt.Errorf("data_dir %s is in use by another capsync daemon: stop that one, or give each its own data_dir", dir)
	}
	if err := s.read(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.removeUnfinished()
	if err := s.SaveSettled(s.opened, s.settled); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Read gives the counts of a folder, and changes nothing in it.
func Read(dir string) (map[string]guard.Count, error) {
	s := &Store{dir: dir}
	err := s.read()
	return s.opened, err
}

func (s *Store) read() error {
	const remedy = "or delete it to start every count and budget afresh"
	path := filepath.Join(s.dir, fileName)
	// Not ReadFile's word for it: that also comes of a link to a disk that is not mounted.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return s.unusable(err)
	}
	switch s.opened, s.settled, err = decode(content); {
	case errors.Is(err, errNewer):
		return fmt.Errorf("data_dir: read %s: %w: run that release, %s", path, err, remedy)
	case err != nil:
		return fmt.Errorf("data_dir: %s is damaged: %w: restore it, %s", path, err, remedy)
	}
	return nil
}

// removeUnfinished removes what a crash in the middle of a Save left. It is only clutter.
func (s *Store) removeUnfinished() {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if rest, ok := strings.CutPrefix(entry.Name(), "."+fileName); ok && strings.Trim(rest, "0123456789") == "" {
			_ = os.Remove(filepath.Join(s.dir, entry.Name()))
		}
	}
}

func (s *Store) unusable(err error) error {
	return fmt.Errorf("keep the counts in data_dir %q: %w: set data_dir to a folder that capsync's user can read and write, on a disk with room", s.dir, err)
}

// Load gives a copy of the counts as Open found them. It is never nil.
func (s *Store) Load() map[string]guard.Count {
	all := make(map[string]guard.Count, len(s.opened))
	for key, count := range s.opened {
		count.Spent = slices.Clone(count.Spent)
		all[key] = count
	}
	return all
}

// Settled gives the costs that Open found beside the counts.
func (s *Store) Settled() Settled { return s.settled }

// Save replaces all the counts, whose keys must be UTF-8. They are on the disk when it returns nil.
func (s *Store) Save(all map[string]guard.Count) error { return s.SaveSettled(all, Settled{}) }

// SaveSettled is Save, with the costs that the counts include.
func (s *Store) SaveSettled(all map[string]guard.Count, settled Settled) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lock.Locked() {
		return fmt.Errorf("save the counts: %w", fs.ErrClosed)
	}
	content, err := encode(all, settled)
	if err != nil {
		return fmt.Errorf("save the counts: %w", err)
	}
	if err := datadir.Write(s.dir, fileName, content); err != nil {
		return s.unusable(err)
	}
	return nil
}

// Close frees the folder for another daemon.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lock.Unlock()
}
