//go:build !linux

package testbed

import "os/exec"

// dieWithParent has no equivalent outside Linux.
func dieWithParent(*exec.Cmd) {}

// holdForks does nothing where making a socket takes the same lock.
func holdForks() (release func()) { return func() {} }
