package main

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
	"github.com/capsync/capsync/internal/daemon"
)

func TestRouteSendsTheTaskAndShowsTheAnswer(t *testing.T) {
	s := startAPI(t, api.Config{})
	answer := client.RouteAnswer{Reservation: "r-7f3a", Placement: guard.Placement{
		Grants:    []guard.Grant{{Node: "n1", ResourceID: "api-1", Address: "10.0.0.1:80", Tier: "free", Amount: guard.Amounts{"tokens": 2e6, "requests": 600}}},
		Directive: guard.Directive{Action: guard.ActionProceed},
	}}
	s.SetAnswer(answer)
	wantOutcome(t, "route api --need requests=600,tokens=2e6 --need gpu=0.5 --max-tier free --split --reserve 1m", exitOK,
		"n1/api-1  10.0.0.1:80  free  requests=600 tokens=2000000\n", "Directive: proceed\n", "capsync route --release r-7f3a\n")
	want := client.RouteRequest{Service: "api", Reserve: "1m0s", Wait: "0s", Task: guard.Task{
		Need: guard.Amounts{"requests": 600, "tokens": 2e6, "gpu": 0.5}, MaxTier: "free", Split: true,
	}}
	if got, _ := s.Asked(); !reflect.DeepEqual(got, want) {
		t.Errorf("the daemon was asked %+v", got)
	}

	answer.Unplaced = guard.Amounts{"requests": 400}
	answer.Unreported = []guard.Unreported{{ResourceID: "api\x1b-2", Units: []string{"tokens"}}}
	answer.Directive = guard.Directive{Action: guard.ActionDefer, Why: "api\x1b-2 has no requests left.", Until: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.SetAnswer(answer)
	wantOutcome(t, "route api --need requests=1000", exitUnplaced,
		"Unplaced: requests=400\n", `api\x1b-2 gives no figure for tokens`, "defer until 2026-01-01T00:00:00Z", `Why: api\x1b-2 has no requests left.`)
	wantOutcome(t, "route api --need requests=1000 --json", exitUnplaced, `"reservation": "r-7f3a"`)

	wantOutcome(t, "route --release r-7f3a", exitOK, "Gave back reservation r-7f3a")
	if _, released := s.Asked(); released != "r-7f3a" {
		t.Errorf("the daemon was given back %q", released)
	}
}

func TestRouteWaitsAsACaller(t *testing.T) {
	s := startAPI(t, api.Config{})
	s.SetAnswer(client.RouteAnswer{Placement: guard.Placement{
		Grants:    []guard.Grant{{ResourceID: "east", Address: "east.test:443", URL: "https://east.test/v1", Amount: guard.Amounts{"tokens": 9}, Unverified: true}},
		Largest:   guard.Amounts{"tokens": 60000},
		Directive: guard.Directive{Action: guard.ActionProceed},
	}})
	wantOutcome(t, "route llm --need tokens=9 --wait 20s --priority 90 --caller chat", exitOK,
		"https://east.test/v1", "tokens=9 (unverified)\n", "Largest that fits: tokens=60000\n")
	if got, _ := s.Asked(); got.Wait != "20s" || got.Priority != 90 || got.Caller != "chat" {
		t.Errorf("the daemon was asked %+v", got)
	}
}

func TestRouteSendsASessionOnlyToADaemonThatKnowsOfThem(t *testing.T) {
	s := startAPI(t, api.Config{})
	for want, knows := range map[string][]string{"chat-81": daemon.Knows(), "": nil} {
		s.SetAnswer(client.RouteAnswer{Knows: knows, Placement: guard.Placement{Directive: guard.Directive{Action: guard.ActionProceed}}})
		wantOutcome(t, "route llm --need tokens=9 --session chat-81", exitOK, "proceed")
		if got, _ := s.Asked(); got.Session != want || got.Reserve != "30s" {
			t.Errorf("a daemon that knows %q was asked %+v", knows, got)
		}
	}
}

func TestRouteRefusesBadUsage(t *testing.T) {
	s := startAPI(t, api.Config{})
	for line, cause := range map[string]string{
		"route --need requests=1":         "name one service",
		"route api":                       "--need requests=1000",
		"route api --need 1000":           `"1000" is not a unit and a number`,
		"route api --need =1":             "is not a unit and a number",
		"route api --need requests=-1":    "from 0 to 1e+12",
		"route api --need requests=NaN":   "from 0 to 1e+12",
		"route api --need a=1 --need a=2": `"a" twice`,
		"route api --release r-1":         "no service",
		"route --release r-1 --split":     "split",
	} {
		wantOutcome(t, line, exitUsage, cause)
	}
	s.SetError(fmt.Errorf("%w: no such tier", daemon.ErrBadRequest))
	wantOutcome(t, "route api --need requests=1", exitUsage, "no such tier")
	s.SetError(daemon.ErrUnknownService)
	wantOutcome(t, "route api --need requests=1", exitFailed, "unknown service")
}
