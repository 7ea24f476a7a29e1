package testbed

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
)

// Scope is the part of a benchmark that one goroutine takes, since sub-benchmarks can't run side by side.
// Its programs end when it is closed, and a failure ends it alone.
type Scope struct {
	testing.TB
	Label string

	cleanups []func()
	failed   bool
}

// Cleanup has f called by Close.
func (s *Scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// Failed reports whether this scope has ended in a failure.
func (s *Scope) Failed() bool { return s.failed }

// Fatal is Fatalf without a format.
func (s *Scope) Fatal(args ...any) { s.Fatalf("%s", fmt.Sprint(args...)) }

// Fatalf fails the benchmark, and ends the calling goroutine.
func (s *Scope) Fatalf(format string, args ...any) {
	s.failed = true
	s.Errorf("%s: %s", s.Label, fmt.Sprintf(format, args...))
	runtime.Goexit()
}

// Close runs the cleanups, the last first.
func (s *Scope) Close() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
}
