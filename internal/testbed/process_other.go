//go:build !linux

package testbed

import (
	"os"
	"os/exec"
)

// dieWithParent has no equivalent outside Linux.
func dieWithParent(*exec.Cmd) {}

// childrenOf finds none without /proc.
func childrenOf(int) []*os.Process { return nil }

// holdForks does nothing where making a socket takes the same lock.
func holdForks() (release func()) { return func() {} }
