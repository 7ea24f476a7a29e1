package ops

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// sendAndReport sends n real requests to a server, and reports each.
func sendAndReport(t *testing.T, d *capsyncbed.Daemon, s *limited.Server, n int) {
	t.Helper()
	var reports []client.Report
	for range n {
		reports = append(reports, capsyncbed.Call(t, s))
	}
	d.Report(t, reports...)
}

func summaryOf(t *testing.T, d *capsyncbed.Daemon, service string) client.ServiceSummary {
	t.Helper()
	all := testbed.Must(d.Client().Summary(t.Context())).Services
	i := slices.IndexFunc(all, func(s client.ServiceSummary) bool { return s.Service == service })
	if i < 0 {
		t.Fatalf("%s is not in %+v", service, all)
	}
	return all[i]
}

func TestADryRunEndsWithWhatGuardingWouldHaveDone(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	hot, calm := addPair(r, "hot"), addPair(r, "calm")
	addPair(r, "blind")
	d := r.Guard("defaults { reports = true }\n"+serviceBlock("blind", "reports = false")+serviceBlock("*"), "--dry-run")
	for _, id := range []string{"hot-2", "calm-2", "blind-2"} {
		d.Await(t, id, "would be withheld", capsyncbed.WouldWithhold)
	}
	// A short instance has room for 20.
	sendAndReport(t, d, hot.Short.Server, 50)
	sendAndReport(t, d, hot.Fine.Server, 10)
	sendAndReport(t, d, calm.Short.Server, 5)

	got := summaryOf(t, d, "hot")
	want := client.ServiceSummary{
		Service: "hot", Observe: true, WithheldS: got.WithheldS, Probes: got.Probes, Changes: 1,
		Requests: 60, Refusals: 30, RequestsWhileWithheld: 50, RefusalsWhileWithheld: 30,
	}
	if got != want || got.WithheldS <= 0 || got.Probes < 2 {
		t.Errorf("got %+v, want %+v with some time withheld and probes", got, want)
	}
	capsyncbed.Want(t, []string{"summary", "--config", d.Config, "--json"}, 0, `"refusals_while_withheld": 30`)
	d.AwaitText(t, "/metrics", `capsync_reported_refusals_while_withheld_total{service="hot"} 30`, `capsync_reported_requests_while_withheld_total{service="hot"} 50`,
		`capsync_service_observed{service="hot"} 1`)

	findings := []string{
		"30 of 30 refusals came from instances that would have been withheld, which got 50 of 60 requests. Guarding is likely to help",
		"guarding would have spared none, and would have moved 5 of 5 requests",
		"No reports: none came for blind, ", "Reports would add",
	}
	capsyncbed.Want(t, []string{"summary", "--config", d.Config}, 0, findings...)
	wantExit(t, d.Stop(syscall.SIGINT), 0)
	testbed.WantText(t, d.Output(), findings...)
}

func TestADryRunsSummaryStaysOutOfAJSONLog(t *testing.T) {
	t.Parallel()
	d := &capsyncbed.Daemon{Addr: testbed.FreeAddr(), Config: t.TempDir() + "/capsync.hcl"}
	testbed.Check(t, d.WriteConfig("log_format = \"json\"\n"+dataDirKey(t.TempDir())+endpointsBlock(map[string]*limited.Server{"a": limited.Start(t, limited.Config{})})))
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), testbed.Must(capsyncbed.Binary()), "run", "--dry-run", "--config", d.Config)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	testbed.Must(0, cmd.Start())
	d.AwaitRouting(t, "a", guard.Advertise)
	testbed.Must(0, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); err != nil {
		t.Fatal(err, stderr.String())
	}
	testbed.WantText(t, stdout.String(), "llm", "nothing would have been withheld")
	testbed.WantText(t, stderr.String(), `"stopped"`)
	for line := range strings.Lines(stderr.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
}

func TestTheSummaryOutlastsAReloadAndForgetsAServiceThatLeaves(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	addPair(r, "other")
	consul := r.Block()
	began := time.Now()
	d := capsyncbed.StartReady(t, consul+serviceBlock("*", "reports = true"))
	d.AwaitRouting(t, "api-2", guard.Withhold)
	d.AwaitRouting(t, "other-2", guard.Withhold)
	sendAndReport(t, d, api.Fine.Server, 3)
	grows := func(service string) {
		from := summaryOf(t, d, service).WithheldS
		testbed.Eventually(t, "a withhold that lasts is counted", func() error {
			if s := summaryOf(t, d, service); s.WithheldS < from+0.2 {
				return fmt.Errorf("the summary is %+v", s)
			}
			return nil
		})
	}
	grows("api")
	if got := summaryOf(t, d, "api"); got.Requests != 3 || got.Changes != 1 || got.Observe {
		t.Errorf("api has %+v", got)
	}

	d.Reload(t, consul+serviceBlock("other"))
	testbed.Eventually(t, "api is released", r.NoChecks("api"))
	d.AwaitOutput(t, "reloaded the config")
	grows("other")
	if got := testbed.Must(d.Client().Summary(t.Context())).Services; len(got) != 1 {
		t.Errorf("api has left, and the summary has %+v", got)
	}
	if got := summaryOf(t, d, "other"); got.Changes != 1 || got.WithheldS > time.Since(began).Seconds() {
		t.Errorf("after %v, one withheld instance gave %+v", time.Since(began), got)
	}
	testbed.Eventually(t, "the series of api end", func() error {
		if metrics := string(testbed.Must(d.Get("/metrics"))); strings.Contains(metrics, `service="api"`) {
			return fmt.Errorf("the metrics are %s", metrics)
		}
		return nil
	})
	wantExit(t, d.Stop(syscall.SIGTERM), 0)
	if strings.Contains(d.Output(), "Summary") {
		t.Error("a run that is not dry printed the summary")
	}
}
