package routing

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// patientProbe gives readings that stay fresh however slow the machine is.
var patientProbe = rig.FreeProbe("30s")

// tieredPool has room for a task of 900 only on premium-b.
func tieredPool() []member {
	return []member{
		{id: "standard", Config: limited.Config{Limit: 400}},
		{id: "premium-a", tier: guard.TierPremium, Config: limited.Config{Limit: 1000}, spent: 850},
		{id: "premium-b", tier: guard.TierPremium, Config: limited.Config{Limit: 2000}},
	}
}

// granted sums the requests that answers grant, by instance.
func granted(answers ...client.RouteAnswer) map[string]float64 {
	sum := map[string]float64{}
	for _, answer := range answers {
		for _, grant := range answer.Grants {
			sum[grant.ResourceID] += grant.Amount[guard.UnitRequests]
		}
	}
	return sum
}

func expectGrants(t *testing.T, want map[string]float64, answers ...client.RouteAnswer) {
	t.Helper()
	if got := granted(answers...); !maps.Equal(got, want) {
		t.Errorf("granted %v, want %v", got, want)
	}
}

func TestFiftyCallersShareExactlyTheRoomThereIs(t *testing.T) {
	t.Parallel()
	r := guarded(t, patientProbe, member{id: "a"}, member{id: "b", spent: 600})
	answers := make([]client.RouteAnswer, 50)
	var all sync.WaitGroup
	for i := range answers {
		all.Go(func() { answers[i] = r.route(t, guard.Task{Need: requests(70), Split: true}) })
	}
	all.Wait()
	expectGrants(t, map[string]float64{"a": 900, "b": 300}, answers...)
}

func TestExampleClientFinishesABatchWithoutA429(t *testing.T) {
	t.Parallel()
	bin := buildRouteClient(t)
	for _, kind := range []limited.Kind{limited.FixedWindow, limited.TokenBucket} {
		t.Run(kind.String(), func(t *testing.T) {
			t.Parallel()
			const batch = 300
			r := guarded(t, spendingProbe, member{id: "a", Config: limited.Config{Kind: kind, Limit: 100, Window: 2 * time.Second}})
			out, err := r.runRouteClient(t, bin, batch)
			if counts := r.counts(); err != nil || counts.Served != batch || counts.Refused != 0 {
				t.Errorf("the instance counted %+v, and the client ended with %v:\n%s", counts, err, out)
			}
		})
	}
}

func TestExampleClientStopsWhenNothingIsLive(t *testing.T) {
	t.Parallel()
	bin := buildRouteClient(t)
	r := guarded(t, patientProbe, member{id: "a"})
	testbed.Check(t, r.Consul.SetLive("a", false))
	testbed.Eventually(t, "capsync sees the failed check", r.hasVerdict("a", guard.InsufficientHeadroom))
	if out, err := r.runRouteClient(t, bin, 10); err == nil || !strings.Contains(out, "10 requests left: no instance") || r.reached("a") > 0 {
		t.Errorf("the client sent %d and ended with %v:\n%s", r.reached("a"), err, out)
	}
}

func TestTaskGoesOnlyWhereItFitsAndMayGo(t *testing.T) {
	t.Parallel()
	r := guarded(t, patientProbe, tieredPool()...)

	expectGrants(t, nil, r.route(t, guard.Task{Need: requests(900), MaxTier: guard.TierStandard}))
	expectGrants(t, nil, r.route(t, guard.Task{Need: requests(1), MaxTier: guard.TierFree}))

	whole := r.route(t, guard.Task{Need: requests(900)})
	expectGrants(t, map[string]float64{"premium-b": 900}, whole)
	if len(whole.Unplaced) > 0 {
		t.Errorf("%v of a task that fits is unplaced", whole.Unplaced)
	}

	capped := r.route(t, guard.Task{Need: requests(900), MaxTier: guard.TierStandard, Split: true})
	expectGrants(t, map[string]float64{"standard": 360}, capped)
	if !maps.Equal(capped.Unplaced, requests(540)) || capped.Directive.Action != guard.ActionDefer || !capped.Directive.Until.After(time.Now()) {
		t.Errorf("the rest is %v with %+v, want 540 deferred until the reset", capped.Unplaced, capped.Directive)
	}
}

func TestStandbyIsGrantedOnlyWhatPrimariesCannotTake(t *testing.T) {
	t.Parallel()
	r := guarded(t, premiumStandby+patientProbe,
		member{id: "primary"},
		member{id: "backup-a", tier: guard.TierPremium, spent: 950},
		member{id: "backup-b", tier: guard.TierPremium})
	expectGrants(t, map[string]float64{"primary": 500}, r.route(t, guard.Task{Need: requests(500), Split: true}))
	expectGrants(t, map[string]float64{"primary": 400, "backup-b": 100}, r.route(t, guard.Task{Need: requests(500), Split: true}))
}

func TestUnreportedUnitIsNamedAndNotTakenAsUnlimited(t *testing.T) {
	t.Parallel()
	r := guarded(t, patientProbe, member{id: "silent"}, member{id: "counting", Config: limited.Config{Tokens: 10_000}})
	answer := r.route(t, guard.Task{Need: guard.Amounts{guard.UnitRequests: 100, guard.UnitTokens: 18_000}, Split: true})
	expectGrants(t, map[string]float64{"counting": 50}, answer)
	if u := answer.Unreported; len(u) != 1 || u[0].ResourceID != "silent" || !slices.Equal(u[0].Units, []string{guard.UnitTokens}) {
		t.Errorf("unreported is %+v, want the tokens of silent", u)
	}
}

func TestRouteNamesTheCauseOfBadInput(t *testing.T) {
	t.Parallel()
	r := guarded(t, patientProbe, member{id: "a"})
	for name, tc := range map[string]struct {
		body   string
		status int
		cause  string
	}{
		"bad JSON":        {`{"service": "api", `, http.StatusBadRequest, "JSON"},
		"negative need":   {`{"service": "api", "need": {"requests": -1}}`, http.StatusBadRequest, "-1"},
		"absurd need":     {`{"service": "api", "need": {"requests": 1e30}}`, http.StatusBadRequest, "1e+30"},
		"no need":         {`{"service": "api"}`, http.StatusBadRequest, "need"},
		"unknown tier":    {`{"service": "api", "need": {"requests": 1}, "max_tier": "gold"}`, http.StatusBadRequest, "gold"},
		"endless reserve": {`{"service": "api", "need": {"requests": 1}, "reserve": "24h"}`, http.StatusBadRequest, "reserve"},
		"unknown service": {`{"service": "nope", "need": {"requests": 1}}`, http.StatusNotFound, "nope"},
		"too large":       {`{"service": "` + strings.Repeat("a", 64<<10) + `"}`, http.StatusRequestEntityTooLarge, "64"},
	} {
		status, body, err := r.call(http.MethodPost, "/v1/route", []byte(tc.body))
		if err != nil || status != tc.status || !strings.Contains(string(body), tc.cause) {
			t.Errorf("%s: status %d, body %.200s, error %v; want %d naming %q", name, status, body, err, tc.status, tc.cause)
		}
	}
	// None of them reserved anything.
	expectGrants(t, map[string]float64{"a": 900}, r.route(t, guard.Task{Need: requests(900)}))
}

func TestRouteCommandExitsThreeWhenATaskDoesNotFit(t *testing.T) {
	t.Parallel()
	r := guarded(t, patientProbe, member{id: "a"})
	for _, tc := range []struct {
		need   string
		code   int
		grants map[string]float64
	}{
		{"requests=5000", 3, nil},
		{"requests=100", 0, map[string]float64{"a": 100}},
	} {
		got := capsyncbed.Run(t, "route", service, "--need", tc.need, "--json", "--address", r.Daemon.Addr)
		var answer client.RouteAnswer
		if err := json.Unmarshal([]byte(got.Stdout), &answer); err != nil || got.Code != tc.code {
			t.Errorf("%s: got %+v, want exit %d and JSON", tc.need, got, tc.code)
		}
		expectGrants(t, tc.grants, answer)
	}
}

func TestCallersCannotMakeCapsyncProbePastItsBudget(t *testing.T) {
	t.Parallel()
	// The default budget is 5% of the limit in a window, which here outlasts the test.
	const limit, budget = 200, 10
	r := guarded(t, spendingProbe, member{id: "a", Config: limited.Config{Limit: limit}})
	var all sync.WaitGroup
	for range 10 {
		all.Go(func() {
			// A reservation that is given back is the best reason for a fresh reading.
			for range 20 {
				if id := r.route(t, guard.Task{Need: requests(1)}).Reservation; id != "" {
					if status, body, err := r.call(http.MethodDelete, "/v1/reservations/"+id, nil); err != nil || status >= http.StatusMultipleChoices {
						t.Errorf("give back %s: status %d, body %s, error %v", id, status, body, err)
					}
				}
			}
		})
	}
	all.Wait()
	if probes := r.counts().Probes; probes > budget {
		t.Errorf("200 calls led to %d probes, and the budget is %d", probes, budget)
	}
}
