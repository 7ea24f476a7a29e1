package reports

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestReportsTakeAnInstanceOutOfDNSAndItsResetBringsItBack(t *testing.T) {
	r := inConsul(t, rig.NoProbe)
	r.AwaitServing("api", "a", "b")
	r.report(r.call("a"), r.call("b"))
	in := r.Await("b", "is verified", func(in client.Instance) bool { return in.Verdict == guard.CapacityVerified })
	if in.Evidence != guard.EvidenceReport || in.Signature != guard.CapacityProbe {
		t.Errorf("the evidence is %q, and the signature %q", in.Evidence, in.Signature)
	}

	r.report(r.figures(20, 8*time.Second))
	r.AwaitServing("api", "b")
	r.AwaitServing("api", "a", "b")
	r.Await("a", "serves, unverified", func(in client.Instance) bool {
		return in.Verdict == guard.LivenessOnly && in.Routing == guard.Advertise
	})
	r.report(r.call("a"))
	r.Await("a", "is verified again", func(in client.Instance) bool { return in.Verdict == guard.CapacityVerified })
	for id, server := range r.Servers {
		if n := server.Counts().Probes; n > 0 {
			t.Errorf("%s was probed %d times", id, n)
		}
	}
}

func TestLateRepeatedAndReorderedReportsNeverRefillAQuota(t *testing.T) {
	r := inConsul(t, rig.NoProbe+"hold = \"0s\"")
	full := r.call("a")
	r.Servers["a"].Spend(500)
	half := r.call("a")
	r.Servers["a"].Spend(477)
	drained := r.call("a")
	aged := r.figures(999, time.Hour)
	aged.AgeS = 600

	r.report(r.call("b"), drained)
	r.AwaitServing("api", "b")
	for i, late := range [][]client.Report{{full}, {half, full, full}, {drained, half}, {aged}} {
		r.report(late...)
		if in := testbed.Must(r.Daemon.Instance("a")); in.HeadroomPct == nil || *in.HeadroomPct > 2 || in.Routing != guard.Withhold {
			t.Fatalf("after batch %d it is %s, with %+v", i+1, in.Routing, in.Quotas)
		}
	}
}

func TestOnlyALaterSuccessEndsAReportedRefusal(t *testing.T) {
	r := inConsul(t, rig.NoProbe+"hold = \"0s\"")
	earlier := r.call("a")
	r.report(r.call("b"), client.Report{Address: earlier.Address, Status: http.StatusTooManyRequests, Headers: map[string]string{"retry-after": "500"}})
	r.AwaitServing("api", "b")
	r.report(earlier)
	if in := testbed.Must(r.Daemon.Instance("a")); in.Reason != guard.ReasonThrottled {
		t.Errorf("after an earlier success it is %s (%s)", in.Routing, in.Reason)
	}
	r.report(r.call("a"))
	r.AwaitServing("api", "a", "b")

	status := testbed.Must(r.Daemon.Status())
	if s := status.Services; len(s) != 1 || s[0].Requests != 4 || s[0].Refusals != 1 || s[0].LastReportAt.IsZero() || s[0].Silent {
		t.Errorf("the services are %+v", s)
	}
	if out := capsyncbed.Run(t, "status", "--config", r.Daemon.Config).Stdout; !strings.Contains(out, "api: 4 reported, 1 refused") || !strings.Contains(out, "4 accepted") {
		t.Errorf("capsync status says:\n%s", out)
	}
}

func TestAProbedServiceTakesNoReportsUntilItIsTold(t *testing.T) {
	probe := fmt.Sprintf("probe \"headers\" {\npath = %q\ninterval = \"1h\"\n}", limited.QuotaPath)
	r := inConsul(t, probe)
	r.wantIgnored(r.figures(0, time.Hour), "reports_off")
	if in := testbed.Must(r.Daemon.Instance("a")); in.Routing == guard.Withhold {
		t.Errorf("an ignored report left it %s", in.Reason)
	}

	r.Daemon.Reload(t, strings.Replace(r.Config(), probe, "reports = true\n"+probe, 1))
	testbed.Eventually(t, "reports are taken", func() error {
		answer, err := r.Daemon.Client().Report(t.Context(), r.call("b"))
		if err == nil && answer.Accepted == 0 {
			err = fmt.Errorf("got %+v", answer)
		}
		return err
	})
	r.Servers["a"].SetHeadroom(2)
	r.report(r.call("a"))
	r.AwaitServing("api", "b")
}

func TestAReportForAnotherDaemonsInstanceSaysSo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Catalog)
	r.Add("api", "a", limited.Config{})
	one, two := r.Guard(rig.Service("api", rig.NoProbe)), r.Start()
	report := client.Report{Service: "api", Node: "external", ResourceID: "a", Status: http.StatusOK}
	testbed.Eventually(t, "the daemon that doesn't own it says so", func() error {
		_, errOne := one.Instance("a")
		_, errTwo := two.Instance("a")
		switch {
		case (errOne == nil) == (errTwo == nil):
			return fmt.Errorf("it has no single owner: %w, %w", errOne, errTwo)
		case errOne == nil:
			return capsyncbed.Ignores(t, two.Client(), report, "other_daemon")
		}
		return capsyncbed.Ignores(t, one.Client(), report, "other_daemon")
	})
}

func TestEachWayToNameAnEndpoint(t *testing.T) {
	r := asEndpoints(t, `endpoint "key-1" { url = "https://llm.test/v1" }
		endpoint "key-2" { url = "https://llm.test/v1" }
		endpoint "six" { url = "http://[::1]:8080" }`)
	named := func(remaining int, name client.Report) client.Report {
		figures := r.figures(remaining, time.Hour)
		name.Status, name.Headers = figures.Status, figures.Headers
		return name
	}
	r.report(r.figures(900, time.Hour), named(20, client.Report{Service: "api", ResourceID: "key-2"}), named(30, client.Report{Address: "::1:8080"}))
	r.Await("a", "has 90%", capsyncbed.HeadroomIs(90))
	r.Await("key-2", "has 2%", capsyncbed.HeadroomIs(2))
	r.Await("six", "has 3%", capsyncbed.HeadroomIs(3))
	r.wantIgnored(named(1, client.Report{Address: "llm.test:443"}), "ambiguous_instance")
	r.wantIgnored(named(1, client.Report{Address: "llm.test:80"}), "unknown_instance")
	r.wantIgnored(named(1, client.Report{Service: "api", ResourceID: "c"}), "unknown_instance")
	r.wantIgnored(named(1, client.Report{Reservation: "r-0000"}), "unknown_reservation")

	answer := r.route(guard.Amounts{"requests": 100})
	if len(answer.Grants) != 1 || answer.Grants[0].ResourceID != "a" {
		t.Fatalf("the grants are %+v", answer.Grants)
	}
	r.report(named(500, client.Report{Reservation: answer.Reservation}))
	r.Await("a", "has 50%", capsyncbed.HeadroomIs(50))
	if err := r.Daemon.Client().Release(t.Context(), answer.Reservation); err == nil {
		t.Error("the report did not end its reservation")
	}
}

func TestNoHeaderIsLoggedShownOrStored(t *testing.T) {
	r := asEndpoints(t, quota("usd", 50, "service"))
	r.Services = "log_level = \"trace\"\n" + r.Services
	r.crash()
	for _, status := range []int{http.StatusOK, http.StatusInternalServerError, http.StatusTooManyRequests} {
		report := r.call("a")
		maps.Copy(report.Headers, map[string]string{"Set-Cookie": "s3cret", "Retry-After": "s3cret", "X-Ratelimit-Reset": "s3cret"})
		report.Status, report.Used = status, guard.Amounts{"usd": 5}
		r.report(report)
		shown := slices.Concat(testbed.Must(r.Daemon.Get("/v1/status")), testbed.Must(r.Daemon.Get("/metrics")), []byte(r.Daemon.Output()))
		for _, file := range testbed.Must(filepath.Glob(filepath.Join(r.DataDir, "*.json"))) {
			shown = append(shown, testbed.Must(os.ReadFile(file))...)
		}
		if strings.Contains(string(shown), "s3cret") {
			t.Fatalf("after a %d, a header is in:\n%s", status, shown)
		}
	}
}
