package grants

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

const noReserve = "min_headroom_pct = 0"

func tokens(input, output float64) guard.Amounts {
	return guard.Amounts{"requests": 1, "input_tokens": input, "output_tokens": output}
}

// wantDeferred checks that a need is put off until some time, give or take two seconds.
func (c *caller) wantDeferred(need guard.Amounts, until time.Time) {
	c.Helper()
	if answer := c.wantNoGrant(need); answer.Directive.Until.Sub(until).Abs() > 2*time.Second || answer.Directive.Why == "" {
		c.Fatalf("%v got %s, want a reason and a wait until %v", need, answer.Raw, until)
	}
}

func (c *caller) wantQuota(id string, want guard.Quota) {
	c.Helper()
	c.Daemon.Await(c, id, fmt.Sprintf("it has %v of %v %s", want.Remaining, want.Limit, want.Unit), func(in client.Instance) bool {
		for _, q := range in.Quotas {
			if q.Unit == want.Unit && q.Limit == want.Limit && q.Remaining == want.Remaining && q.OtherResource == want.OtherResource {
				return true
			}
		}
		return false
	})
}

func TestANeedCountsAgainstTokensHoweverTheyAreNamed(t *testing.T) {
	t.Parallel()
	for quota, c := range map[string]struct{ need, fits guard.Amounts }{
		"tokens":       {tokens(3000, 1000), tokens(1500, 500)},
		"input-tokens": {guard.Amounts{"tokens": 4000}, guard.Amounts{"tokens": 2000}},
	} {
		t.Run(quota, func(t *testing.T) {
			t.Parallel()
			caller := start(t, llm(noReserve, endpoint("a")))
			caller.tell("a", figures(quota, 10_000, 1_000_000, "24h"))
			caller.grant(c.need)
			caller.grant(c.need)
			caller.wantNoGrant(c.need)
			caller.grant(c.fits)
		})
	}
}

// Each stream's headers show a full quota, since its vendor charges only for what has been made.
// The reset of a full quota is now at some vendors, and a whole window at others.
func TestStreamsInFlightCountThoughTheHeadersLeaveThemOut(t *testing.T) {
	t.Parallel()
	for _, reset := range []string{"0s", "1m"} {
		t.Run(reset, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(noReserve, endpoint("a")))
			full := figures("tokens", 90_000, 90_000, reset)
			c.tell("a", full)
			full.Open = true
			began, granted, pace := time.Now(), 0.0, time.Tick(100*time.Millisecond)
			for range 50 {
				<-pace
				if answer := c.route(request(tokens(0, 4000))); len(answer.Grants) > 0 {
					granted += 4000
					c.done(answer, full)
				}
			}
			if most := 90_000 * (1 + time.Since(began).Minutes()); granted < 80_000 || granted > most {
				t.Errorf("%v tokens were granted, want from 80,000 to %.0f", granted, most)
			}
		})
	}
}

func TestAWaitThatIsOnlyInABodyIsKeptAndTheBodyIsNot(t *testing.T) {
	t.Parallel()
	for _, body := range []string{`{"error": {"message": "s3cret", "details": [{"retryDelay": "37s"}]}}`, "s3cret: please try again in 37 seconds."} {
		c := start(t, `log_level = "trace"`+"\n"+llm(endpoint("a")))
		c.done(c.grant(oneRequest), client.Report{Status: http.StatusTooManyRequests, Body: body})
		c.wantDeferred(oneRequest, time.Now().Add(37*time.Second))
		if all := c.Daemon.Output() + string(testbed.Must(c.Daemon.Get("/v1/status"))); strings.Contains(all, "s3cret") {
			t.Errorf("the body is in the log or the status:\n%s", all)
		}
	}
}

func TestGitHubsSearchIsAQuotaOfItsOwn(t *testing.T) {
	t.Parallel()
	reset := time.Now().Add(50 * time.Second)
	github := func(status int, resource string, remaining, limit int) client.Report {
		return client.Report{Status: status, Headers: map[string]string{
			"x-ratelimit-resource": resource, "x-ratelimit-limit": fmt.Sprint(limit), "x-ratelimit-remaining": fmt.Sprint(remaining), "x-ratelimit-reset": fmt.Sprint(reset.Unix()),
		}}
	}
	c, search := start(t, llm(endpoint("a"))), guard.Amounts{"search": 1}
	c.tell("a", github(http.StatusOK, "core", 4999, 5000))
	c.tell("a", github(http.StatusOK, "search", 20, 30))
	c.done(c.grant(search), github(http.StatusOK, "search", 2, 30))
	c.wantQuota("a", guard.Quota{Unit: "search", Remaining: 2, Limit: 30, OtherResource: true})
	for range 10 {
		c.tell("a", github(http.StatusForbidden, "search", 0, 30))
	}
	c.wantDeferred(search, reset)
	if answer := c.route(request(guard.Amounts{"requests": 4000})); len(answer.Grants) != 1 {
		t.Errorf("core's requests got %s", answer.Raw)
	}
	if in := testbed.Must(c.Daemon.Instance("a")); in.Verdict != guard.CapacityVerified || in.Routing != guard.Advertise || *in.HeadroomPct < 99 {
		t.Errorf("the instance is %s and %s: %s", in.Verdict, in.Routing, in.Directive)
	}
}

// Groq's headers count a day's requests, and say nothing of its limit for a minute.
func TestADeclaredMinuteStandsBesideAMeasuredDay(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]struct {
		left, grants int
		reset        string
	}{"the minute binds": {900, 30, "2h24m"}, "the day binds": {5, 5, "23h52m48s"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(noReserve, endpoint("a", quota("requests", 31, "1m"))))
			c.tell("a", figures("requests", want.left, 1000, want.reset))
			c.wantQuota("a", guard.Quota{Unit: "requests", Remaining: float64(want.left), Limit: 1000})
			c.wantQuota("a", guard.Quota{Unit: "requests", Remaining: 30, Limit: 31})
			for range want.grants {
				want.left--
				c.done(c.grant(oneRequest), figures("requests", want.left, 1000, want.reset))
			}
			c.wantNoGrant(oneRequest)
		})
	}
}

func TestTheReserveLeavesASmallLimitWhole(t *testing.T) {
	t.Parallel()
	for _, limit := range []int{1, 2} {
		for _, block := range []string{quota("requests", float64(limit), "1h"), slots(limit)} {
			c := start(t, llm(endpoint("a", block)))
			for range limit {
				c.grant(oneRequest)
			}
			if answer := c.wantNoGrant(oneRequest); answer.Directive.Action != guard.ActionDefer {
				t.Errorf("with %s, one more got %s", block, answer.Raw)
			}
		}
	}
}

func TestALowFigureWithNoResetIsSoonTriedAgain(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a")))
	c.tell("a", client.Report{Status: http.StatusOK, Headers: map[string]string{"X-Shopify-Shop-Api-Call-Limit": "39/40"}})
	if answer := c.route(waiting(oneRequest, "5s")); len(answer.Grants) != 1 {
		t.Errorf("after 5 s, in which the bucket freed 10 places, the answer is %s", answer.Raw)
	}
}

// zoneAtNoon is a zone in which no day or month ends while a test runs.
func zoneAtNoon() *time.Location {
	return testbed.Must(time.LoadLocation(fmt.Sprintf("Etc/GMT%+d", time.Now().UTC().Hour()-12)))
}

func TestADayAndAMonthEndAtTheirZonesMidnightAndOutlastEdits(t *testing.T) {
	t.Parallel()
	zone := zoneAtNoon()
	fixed := fmt.Sprintf("limiter = \"fixed\"\ntime_zone = %q", zone)
	year, month, day := time.Now().In(zone).Date()
	for window, end := range map[string]time.Time{"1d": time.Date(year, month, day+1, 0, 0, 0, 0, zone), "1mo": time.Date(year, month+1, 1, 0, 0, 0, 0, zone)} {
		t.Run(window, func(t *testing.T) {
			t.Parallel()
			config := llm(endpoint("a", quota("usd", 100, window, fixed)))
			c := start(t, config)
			c.spend(60)
			c.wantDeferred(usd(50), end)
			c.reload(config)
			c.wantLeft("usd", 40)
			c.restart(config)
			c.wantLeft("usd", 40)
			c.wantDeferred(usd(50), end)

			c.reload(llm(endpoint("a"), quota("usd", 100, "30d", wholeService)))
			c.spend(10)
			c.restart(config)
			c.wantLeft("usd", 30)
			c.wantDeferred(usd(50), end)
		})
	}
}

func TestPeersHandOnAMonthsBudget(t *testing.T) {
	t.Parallel()
	granter, other := startPeers(t, onEtcd(t)+llm(endpoint("a"), quota("usd", 100, "1mo", wholeService, fmt.Sprintf("limiter = \"fixed\"\ntime_zone = %q", zoneAtNoon()))), 0)
	other.spend(60)
	granter.stop()
	other.wantLeft("usd", 40)
}

func TestPricesTurnTokensIntoDollars(t *testing.T) {
	t.Parallel()
	const prices = "price_per_million = { input_tokens = 2.5, output_tokens = 10 }"
	c := start(t, llm(prices, endpoint("a", "price_per_million = { output_tokens = 20 }"), budget(100)))
	granted := c.grant(tokens(4e6, 2e6))
	c.wantLeft("usd", 50)
	c.done(granted, client.Report{Status: http.StatusOK, Used: guard.Amounts{"input_tokens": 2e6, "cached_input_tokens": 2e6, "output_tokens": 1e6}})
	c.wantLeft("usd", 70)
	c.tell("a", client.Report{Status: http.StatusOK, Used: guard.Amounts{"output_tokens": 1e6}})
	c.wantLeft("usd", 50)
	c.tell("a", client.Report{Status: http.StatusOK, Used: guard.Amounts{"output_tokens": 1e6, "usd": 1}})
	c.wantLeft("usd", 49)
	c.wantNoGrant(tokens(0, 2.5e6))
	if answer := c.wantNoGrant(tokens(0, 6e6)); answer.Directive.Action != guard.ActionHalt {
		t.Errorf("a call that costs more than the budget got %s", answer.Raw)
	}
}
