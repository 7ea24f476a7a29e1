package testbed

import (
	"fmt"
	"testing"
	"time"
)

// Patience is how long a wait lasts. It only ends a test that has failed, so
// it is long enough for a loaded machine.
const Patience = 60 * time.Second

// A long wait polls ever less often, so that many at once leave the CPU to what they wait for.
const pollEvery, pollAtLeastEvery = 20 * time.Millisecond, 250 * time.Millisecond

// Await polls check until it returns nil, or gives its last error after limit.
func Await(limit time.Duration, check func() error) error {
	for began := time.Now(); ; time.Sleep(min(pollEvery+time.Since(began)/10, pollAtLeastEvery)) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Since(began) > limit {
			return fmt.Errorf("still after %v: %w", limit, err)
		}
	}
}

// Eventually fails the test unless check returns nil within Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	if err := Await(Patience, check); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

// Throughout fails the test if check returns an error at any poll during d.
func Throughout(t testing.TB, d time.Duration, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(d); time.Now().Before(deadline); time.Sleep(pollEvery) {
		if err := check(); err != nil {
			t.Fatalf("%s: %v", what, err)
		}
	}
}

// Must gives v, or panics. It is for set-up that has no reason to fail.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
