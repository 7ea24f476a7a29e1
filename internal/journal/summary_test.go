package journal_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
)

func TestAnIdleStandbyAndADeadInstanceAreNotTimeWithheld(t *testing.T) {
	r := start(t, strings.Replace(every("1s"), "{", "{\ntier \"premium\" { standby = true }", 1))
	instances := named(slices.Concat(serve(t, 2, left(900)), serve(t, 1, left(900), "capsync-tier", "premium"))...)
	instances[1].Live = false
	r.register("api", instances...)
	r.await("api", guard.ReasonHeadroomOK, guard.ReasonUnhealthy, guard.ReasonStandbyIdle)
	probes := r.Summary().Services[0].Probes
	r.until("time passes", func() bool { return r.Summary().Services[0].Probes > probes })
	if s := r.Summary().Services[0]; s.WithheldS != 0 || s.Changes < 2 {
		t.Errorf("the summary is %+v", s)
	}
}
