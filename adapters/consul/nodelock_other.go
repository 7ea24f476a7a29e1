//go:build !linux

package consul

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// tryLock locks a file, where there are no abstract sockets.
func tryLock(name string) (unlock func(), err error) {
	file := flock.New(filepath.Join(os.TempDir(), name))
	taken, err := file.TryLock()
	if err == nil && !taken {
		err = errHeld
	}
	return func() { _ = file.Close() }, err
}
