package reports

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// warns is nil when a gauge has a value, and capsync status and the log both say so in their words.
func (r scene) warns(series, inStatus, inLog string) error {
	if metrics, err := r.Daemon.Get("/metrics"); err != nil || !strings.Contains(string(metrics), series+"\n") {
		return fmt.Errorf("the metrics lack %s", series)
	}
	if status := capsyncbed.Run(r, "status", "--config", r.Daemon.Config).Stdout; !strings.Contains(status, inStatus) || !strings.Contains(r.Daemon.Output(), inLog) {
		return fmt.Errorf("the log lacks %q, or this %q:\n%s", inLog, inStatus, status)
	}
	return nil
}

func TestAServiceThatGetsNoReportsIsWarnedOfUntilOneComes(t *testing.T) {
	r := inConsul(t, rig.NoProbe)
	testbed.Eventually(t, "it warns", func() error {
		return r.warns(`capsync_service_reports_silent{service="api"} 1`, "no reports are arriving for api", "expects reports gets none")
	})
	r.report(r.call("a"))
	if s := testbed.Must(r.Daemon.Status()).Services; len(s) != 1 || s[0].Silent {
		t.Errorf("after a report, the services are %+v", s)
	}
}

func TestEndpointsThatNobodyAsksForOweNoReport(t *testing.T) {
	r := newScene(t, rig.Endpoints)
	endpoint := fmt.Sprintf("endpoint \"a\" { url = %q }", r.Servers["a"].URL("/v1"))
	r.Guard(rig.Service("api", endpoint) + rig.Service("idle", endpoint))
	testbed.Eventually(t, "both are known", func() error {
		if s := testbed.Must(r.Daemon.Status()).Services; len(s) != 2 {
			return fmt.Errorf("the services are %+v", s)
		}
		return nil
	})
	r.route(guard.Amounts{guard.UnitRequests: 1})
	testbed.Eventually(t, "it warns of the one with a grant", func() error {
		return r.warns(`capsync_service_reports_silent{service="api"} 1`, "no reports are arriving for api:", "expects reports gets none")
	})
}

func TestAClientThatIgnoresAWithholdIsWarnedOf(t *testing.T) {
	r := asEndpoints(t, "")
	r.report(r.call("b"), r.figures(20, time.Hour))
	// Each has the low figure: three with none would end the shortage, and with it the withhold.
	r.report(slices.Repeat([]client.Report{r.figures(20, time.Hour)}, 50)...)
	if s := testbed.Must(r.Daemon.Status()).Services[0]; s.RequestsWhileWithheld != 50 {
		t.Errorf("of 50 requests to a withheld instance, it has %+v", s)
	}
	testbed.Eventually(t, "it warns", func() error {
		r.report(r.call("b"), r.figures(20, time.Hour))
		return r.warns(`capsync_service_bypassed_instances{service="api"} 1`, "traffic still reaches a of api", "keeps reaching a withheld instance")
	})
}
