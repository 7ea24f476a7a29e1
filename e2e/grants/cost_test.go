package grants

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAUnitCountsHoweverItIsSpelled(t *testing.T) {
	t.Parallel()
	for _, tc := range [][2]string{{"USD", "USD"}, {"usd", "USD"}, {"USD", "usd"}, {"Input-Tokens", "Input-Tokens"}, {"input_tokens", "Input Tokens"}} {
		t.Run(tc[0]+" as "+tc[1], func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a"), quota(tc[0], 50, "24h", wholeService)))
			granted := 0
			for range 150 {
				if answer := c.route(request(guard.Amounts{tc[1]: 1})); len(answer.Grants) > 0 {
					granted++
					c.done(answer, served)
				}
			}
			if granted != 45 {
				t.Errorf("%d of 150 were granted, want the limit of 50 less its reserve", granted)
			}
		})
	}
}

func TestUsedTheCommandLineAndHeadersSpellAUnitAlike(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(50)))
	c.done(c.grant(usd(1)), client.Report{Status: http.StatusOK, Used: guard.Amounts{"USD": 20}})
	if out := capsyncbed.Run(t, "route", "llm", "--need", "Usd=5", "--reserve", "10m", "--config", c.Daemon.Config); out.Code != 0 {
		t.Fatalf("capsync route gave %+v", out)
	}
	c.grant(guard.Amounts{"USD": 2, "usd": 3})
	c.wantLeft("usd", 20)

	c.tell("a", figures("input-tokens", 500, 1000, "10m"))
	c.wantNoGrant(guard.Amounts{"Input-Tokens": 800})
}

func TestANeedInNoUnitIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(50)))
	for _, need := range []guard.Amounts{{"$": 1}, {"USD": 5, "usd": -4}} {
		_, err := c.api.Route(t.Context(), request(need))
		if failure, ok := errors.AsType[*client.Failure](err); !ok || failure.StatusCode != http.StatusBadRequest {
			t.Errorf("%v gave %v", need, err)
		}
	}
}

func TestACallIsChargedOnlyIfItMayHaveBeenBilled(t *testing.T) {
	t.Parallel()
	const calls = 10
	for name, tc := range map[string]struct {
		report            client.Report
		dollars, requests float64
	}{
		"500":                   {client.Report{Status: 500}, 0, 1},
		"401":                   {client.Report{Status: 401}, 0, 1},
		"400":                   {client.Report{Status: 400}, 0, 1},
		"429":                   {client.Report{Status: 429, Headers: map[string]string{"retry-after-ms": "1"}}, 0, 1},
		"turned down":           {client.Report{Unsent: true, Inconclusive: true}, 0, 0},
		"connection refused":    {client.Report{Unsent: true}, 0, 0},
		"a 500 that was billed": {client.Report{Status: 500, Used: guard.Amounts{"usd": 0.5}}, 0.5, 1},
		"no answer":             {client.Report{}, 1, 1},
		"cancelled":             {client.Report{Inconclusive: true}, 1, 1},
		"502":                   {client.Report{Status: 502}, 1, 1},
		"504":                   {client.Report{Status: 504}, 1, 1},
		"200":                   {served, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a"), budget(20), quota("requests", 100, "1h")))
			for range calls {
				c.done(c.grant(usd(1)), tc.report)
			}
			c.wantLeft("usd", 20-calls*tc.dollars)
			c.wantLeft("requests", 100-calls*tc.requests)
		})
	}
}

func TestALaterReportCorrectsTheCostAndNothingElse(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100), quota("requests", 100, "1h")))
	stream := c.grant(usd(1))
	c.done(stream, served)
	for range 4 {
		c.done(stream, client.Report{Used: guard.Amounts{"usd": 29}})
		c.wantLeft("usd", 71)
	}
	c.done(stream, costing(4))
	c.wantLeft("usd", 96)
	c.wantLeft("requests", 99)
	if status := testbed.Must(c.Daemon.Status()); status.Services[0].Requests != 1 || c.reason("a") == "failing" {
		t.Errorf("the corrections passed for calls: %s, %+v", c.reason("a"), status.Services)
	}
}

func TestAReportSettlesAReservationThatHasLapsed(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100)))
	for _, r := range []client.Report{costing(29), {Status: http.StatusInternalServerError}} {
		brief := request(usd(10))
		brief.Reserve = "1ms"
		granted := c.route(brief)
		c.await("it has lapsed", func() bool { return c.api.Release(t.Context(), granted.Reservation) != nil })
		c.done(granted, r)
		c.wantLeft("usd", 71)
	}
}

func TestACallInFlightIsChargedOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	config := llm(endpoint("a"), budget(100))
	for name, tc := range map[string]struct {
		estimate float64
		report   client.Report
		left     float64
	}{
		"more than its estimate": {1, costing(29), 61},
		"less than its estimate": {29, costing(1), 89},
		"a failure":              {29, client.Report{Status: http.StatusInternalServerError, Used: guard.Amounts{"usd": 0}}, 90},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, config)
			c.spend(10)
			granted := c.grant(usd(tc.estimate))
			for range 2 {
				c.restart(config)
				c.done(granted, tc.report)
				c.done(granted, tc.report)
				c.wantLeft("usd", tc.left)
			}
		})
	}
}

func TestACrashLosesNoCostOfACallInFlight(t *testing.T) {
	t.Parallel()
	config := llm(endpoint("a"), budget(100))
	c := start(t, config)
	granted := c.grant(usd(1))
	for range 2 {
		c.Daemon.Kill()
		c.launch(config)
		c.done(granted, costing(29))
		c.wantNoGrant(usd(62))
	}
	// Each crash may forfeit 5%, and 10% is the reserve.
	c.grant(usd(51))
}

func TestAnAnswerSaysWhetherTheServiceHasABudget(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Service("money", endpoint("a"), quota("USD", 10, "1m"))+rig.Service("daily", endpoint("a", quota("requests", 10, "24h")))+
		rig.Service("hourly", endpoint("a"), quota("requests", 10, "1h", wholeService))+rig.Service("plain", endpoint("a")))
	for name, want := range map[string]bool{"money": true, "daily": true, "hourly": false, "plain": false} {
		for _, n := range []float64{1, 1000} {
			answer := c.route(client.RouteRequest{Service: name, Task: guard.Task{Need: guard.Amounts{"requests": n}}})
			if answer.Budget == nil || *answer.Budget != want {
				t.Errorf("%s: got %s", name, answer.Raw)
			}
		}
	}
}

func TestReadyzFailsWhileTheCountsCannotBeStored(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100)))
	// A file in the folder's place fails a write as a full disk does, and stops root too.
	aside := c.DataDir + "-aside"
	c.Must(errors.Join(os.Rename(c.DataDir, aside), os.WriteFile(c.DataDir, nil, 0o600)))
	if answer, err := c.api.Route(t.Context(), request(usd(10))); err == nil {
		t.Fatalf("got %s", answer.Raw)
	}
	testbed.Eventually(t, "/readyz names the cause", func() error {
		if err := c.Daemon.Ready(); err == nil || !strings.Contains(err.Error(), "data_dir") {
			return fmt.Errorf("it gives %w", err)
		}
		return nil
	})
	c.Must(errors.Join(os.Remove(c.DataDir), os.Rename(aside, c.DataDir)))
	testbed.Eventually(t, "it is ready again, unasked", c.Daemon.Ready)
	c.wantLeft("usd", 100)
}

func TestACostCountsWhereReportsAreOff(t *testing.T) {
	t.Parallel()
	c := start(t, llm("reports = false", endpoint("a"), budget(20)))
	for _, r := range []client.Report{costing(5), {Status: 500}} {
		r.Reservation = c.grant(usd(1)).Reservation
		if _, err := c.Daemon.Client().Report(t.Context(), r); err != nil {
			t.Fatal(err)
		}
	}
	c.wantLeft("usd", 15)
}

func TestACostCountsThatComesWhileItsEndpointIsAway(t *testing.T) {
	t.Parallel()
	with := llm(endpoint("a", quota("usd", 20, "24h")), endpoint("b", quota("usd", 20, "24h")))
	c := start(t, with)
	granted := c.grant(usd(1))
	stays := map[string]string{"a": "b", "b": "a"}[granted.Grants[0].ResourceID]
	c.reload(llm(endpoint(stays, quota("usd", 20, "24h"))))
	c.done(granted, costing(15))
	c.reload(with)
	c.grant(usd(10))
	c.wantNoGrant(usd(10))
}
