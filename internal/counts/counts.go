// Package counts stores what has been spent of the declared quotas: in one file of data_dir, or
// in one key of the peers' registry. Only the lack of that file or key means a fresh start.
package counts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	"github.com/capsync/capsync/internal/datadir"
)

const (
	fileName, lockName = "counts.json", "counts.lock"
	remedy             = "or delete it to start every count and budget afresh"
)

// Store is one daemon's hold on the counts of a folder. It is safe for concurrent use.
type Store struct {
	dir  string
	lock *flock.Flock
	// mu is held for a Save, so that Close waits for it.
	mu sync.Mutex
}

// Open makes the folder if need be, locks it until Close or the end of the
// process, and reads the counts. It fails unless they can be saved too.
func Open(dir string) (*Store, State, error) {
	s := &Store{dir: dir, lock: flock.New(filepath.Join(dir, lockName))}
	if err := datadir.Make(dir); err != nil {
		return nil, State{}, unusable(dir, err)
	}
	switch locked, err := s.lock.TryLock(); {
	case err != nil:
		return nil, State{}, unusable(dir, err)
	case !locked:
		return nil, State{}, fmt.Errorf("data_dir %s is in use by another capsync daemon: stop that one, or give each its own data_dir", dir)
	}
	state, err := Read(dir)
	if err == nil {
		s.removeUnfinished()
		err = s.Save(state)
	}
	if err != nil {
		return nil, State{}, errors.Join(err, s.Close())
	}
	return s, state, nil
}

// Read gives the counts of a folder, and changes nothing in it.
func Read(dir string) (State, error) {
	path := filepath.Join(dir, fileName)
	// Not ReadFile's word for it: that also comes of a link to a disk that is not mounted.
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return State{}, unusable(dir, err)
	}
	state, err := decode(content)
	switch {
	case errors.Is(err, errNewer):
		return State{}, fmt.Errorf("data_dir: read %s: %w: run that release, %s", path, err, remedy)
	case err != nil:
		return State{}, fmt.Errorf("data_dir: %s is damaged: %w: restore it, %s", path, err, remedy)
	}
	return state, nil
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

func unusable(dir string, err error) error {
	return fmt.Errorf("keep the counts in data_dir %q: %w: set data_dir to a folder that capsync's user can read and write, on a disk with room", dir, err)
}

// Save replaces all the counts, whose keys must be UTF-8. They are on the disk when it returns nil.
func (s *Store) Save(state State) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.lock.Locked() {
		return fmt.Errorf("save the counts: %w", fs.ErrClosed)
	}
	content, err := encode(state)
	if err != nil {
		return fmt.Errorf("save the counts: %w", err)
	}
	if err := datadir.Write(s.dir, fileName, content); err != nil {
		return unusable(s.dir, err)
	}
	return nil
}

// Close frees the folder for another daemon.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lock.Unlock()
}
