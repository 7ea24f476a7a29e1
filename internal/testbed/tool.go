// Package testbed starts real programs on loopback for the tests, the
// benchmarks and the demo. Its sub-packages each wrap one kind of server.
package testbed

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Root is the top of the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return "", errors.New("no go.mod above the working directory: run this from capsync's checkout")
		}
		dir = parent
	}
}

// Tool finds a program on PATH, else where scripts/tools.sh installs it.
func Tool(name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(root, ".tools", "bin", name))
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH or in .tools/bin: `make test` installs it: %w", name, err)
	}
	return path, nil
}
