package limiter

import "testing"

// This file lists where the properties are known not to hold. Each is still
// tried there, and must fail, so that a fault that is mended leaves the list.

func holds(t *testing.T, err error, knownFault string) {
	t.Helper()
	switch {
	case err != nil && knownFault == "":
		t.Error(err)
	case err != nil:
		t.Logf("known fault: %s: %v", knownFault, err)
	case knownFault != "":
		t.Errorf("it holds, so take this off the known faults: %s", knownFault)
	}
}

func (s setting) remainingFault() string {
	switch name := s.name; {
	case !s.statesWindow && (name == weightedCounter.name || s.spends && s.declared != Sliding):
		return "a guessed window may be too short"
	case name == weightedCounter.name:
		return "use comes back after one window, where it takes up to two"
	case name == logToFirst.name && s.declared == Assumed:
		return "earlier use is taken to come back evenly, though it may have come in bursts"
	case name == logToLast.name && s.declared == Assumed:
		return "a reset that grows with use is taken for a bucket's"
	}
	return ""
}

func (m model) gaugeFault() string {
	if m.name == logToFirst.name || m.name == logToLast.name {
		return "in even traffic a log's figures stand still, or move as a bucket's do"
	}
	return ""
}
