package grants

import (
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

var someTokens = guard.Amounts{"requests": 1, "tokens": 100}

func TestOneOddReportDoesNotStick(t *testing.T) {
	t.Parallel()
	for _, reset := range []string{"24h", "60000"} {
		odd, healthy := figures("tokens", 5, 1000, reset), figures("tokens", 990, 1000, "1s")
		t.Run(reset+"/a later report undoes it", func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a")))
			c.tell("a", odd)
			c.wantNoGrant(someTokens)
			c.await("there is a grant", func() bool {
				c.tell("a", healthy)
				return len(c.route(request(someTokens)).Grants) == 1
			})
		})
		t.Run(reset+"/no caller is sent away for longer than max_cooldown", func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a")))
			c.done(c.grant(someTokens), odd)
			if d := c.wantNoGrant(someTokens).Directive; d.Action != guard.ActionDefer || time.Until(d.Until) > 10*time.Minute+time.Second {
				t.Errorf("the directive is %+v", d)
			}
		})
		t.Run(reset+"/it is tried again within max_cooldown", func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a"), `max_cooldown = "6s"`))
			c.done(c.grant(someTokens), odd)
			c.done(c.grant(someTokens), healthy)
			for range 3 {
				c.grant(someTokens)
			}
		})
	}
}

func TestAStatedWaitLastsNoLongerThanMaxCooldown(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), `max_cooldown = "6s"`))
	c.done(c.grant(oneRequest), refusal(24*time.Hour))
	if answer := c.route(request(oneRequest)); time.Until(answer.Directive.Until) > 7*time.Second {
		t.Errorf("got %s", answer.Raw)
	}
	c.grant(oneRequest)
}

func TestACallInFlightDoesNotEndAStatedWait(t *testing.T) {
	t.Parallel()
	wait := refusal(30 * time.Second)
	// The other call was always sent after the one that is refused.
	for name, tc := range map[string]struct {
		other      client.Report
		comesFirst bool
	}{
		"a success":                  {other: roomy},
		"a success that comes first": {other: roomy, comesFirst: true},
		"a shorter wait":             {other: refusal(time.Second)},
		"a refusal with no wait":     {other: client.Report{Status: http.StatusTooManyRequests}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a")))
			c.tell("a", roomy)
			sent := time.Now()
			refused, other := c.grant(oneRequest), c.grant(oneRequest)
			if tc.comesFirst {
				c.done(other, tc.other)
			}
			if c.done(refused, wait); !tc.comesFirst {
				c.done(other, tc.other)
			}
			if d := c.wantNoGrant(oneRequest).Directive; d.Until.Sub(sent) < 29*time.Second {
				t.Errorf("the directive is %+v, %v after the call", d, d.Until.Sub(sent))
			}
		})
	}
}

func TestASuccessSentAfterTheRefusalEndsItsWait(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a")))
	c.done(c.grant(oneRequest), refusal(30*time.Second))
	c.wantNoGrant(oneRequest)
	later := roomy
	later.At = float64(time.Now().UnixMicro()) / 1e6
	c.tell("a", later)
	if answer := c.route(request(oneRequest)); len(answer.Grants) != 1 {
		t.Errorf("got %s", answer.Raw)
	}
}

func TestCallersAreLetInByDegreesWhenAWaitEnds(t *testing.T) {
	t.Parallel()
	for name, known := range map[string]client.Report{"with figures": roomy, "with none": served} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const callers = 30
			c := start(t, llm(endpoint("a")))
			c.tell("a", known)
			c.done(c.grant(oneRequest), refusal(3*time.Second))
			answers := make(chan client.RouteAnswer, callers)
			for range callers {
				go func() { answers <- <-c.routeLater(waiting(oneRequest, "50s")) }()
			}
			// A reservation's expiry tells when the daemon granted it, however late the test hears.
			var first time.Time
			together := 0
			for i := range callers {
				granted := <-answers
				if len(granted.Grants) != 1 {
					t.Fatalf("caller %d got %s", i, granted.Raw)
				}
				if i == 0 {
					first = granted.ExpiresAt
				}
				if granted.ExpiresAt.Sub(first) < 200*time.Millisecond {
					together++
				}
				if i == 0 {
					<-time.After(300 * time.Millisecond) // the first call takes this long
				}
				c.done(granted, known)
			}
			if together > 4 {
				t.Errorf("%d callers were let in before any call had come back", together)
			}
		})
	}
}

func TestARemainderOfZeroWithNoLimitStopsGrants(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string]map[string]string{
		"requests":       {"x-ratelimit-remaining-requests": "0"},
		"tokens":         {"x-ratelimit-remaining-requests": "59", "x-ratelimit-remaining-tokens": "0"},
		"beside a quota": {"x-ratelimit-limit-requests": "1000", "x-ratelimit-remaining-requests": "999", "x-ratelimit-remaining-tokens": "0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a")))
			empty := client.Report{Status: http.StatusOK, Headers: headers}
			c.done(c.grant(someTokens), empty)
			granted, began := 0, time.Now()
			for range 500 {
				if answer := c.route(request(someTokens)); len(answer.Grants) > 0 {
					granted++
					c.done(answer, empty)
				}
			}
			if took := time.Since(began); granted > 1+int(took.Seconds()) {
				t.Errorf("%d of 500 were granted in %v, want a trial a second at most", granted, took)
			}
			refilled := client.Report{Status: http.StatusOK, Headers: map[string]string{}}
			for name := range headers {
				refilled.Headers[name] = "1000"
			}
			c.done(c.grant(someTokens), refilled)
			for range 5 {
				c.grant(someTokens)
			}
			if status := testbed.Must(c.Daemon.Status()); status.Services[0].Refusals > 0 {
				t.Errorf("calls that were served count as refused: %+v", status.Services)
			}
		})
	}
}

func TestAReloadKeepsTheWaiters(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100)))
	held := c.grant(usd(80))
	waiter := c.routeLater(waiting(usd(50), "2m"))
	c.awaitWaiters(1)
	c.reload(llm(endpoint("a"), budget(100)))
	c.reload(llm(endpoint("a"), endpoint("b"), budget(110)))
	c.done(held, costing(1))
	if answer := <-waiter; len(answer.Grants) != 1 {
		t.Errorf("the waiter got %s", answer.Raw)
	}
}

func TestAReloadAnswersAWaiterThatCanNoLongerFit(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100)))
	c.grant(usd(80))
	c.routeLater(waiting(usd(20), "2m"))
	c.awaitWaiters(1)
	large := c.routeLater(waiting(usd(70), "50s"))
	c.awaitWaiters(2)
	c.reload(llm(endpoint("a"), budget(50)))
	c.awaitWaiters(1)
	if answer := <-large; answer.Directive.Action != guard.ActionHalt {
		t.Errorf("got %s", answer.Raw)
	}
}

func TestANeedAboveABudgetHaltsAtOnceAndTakesNothing(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), endpoint("b"), budget(10)))
	for _, split := range []bool{false, true} {
		for _, wait := range []string{"", "30s"} {
			r := waiting(guard.Amounts{"requests": 15, "usd": 15}, wait)
			r.Split = split
			if answer := c.route(r); answer.Directive.Action != guard.ActionHalt || len(answer.Grants) > 0 || answer.Largest["usd"] > 10 {
				t.Errorf("split %v, wait %q: got %s", split, wait, answer.Raw)
			}
		}
	}
	c.wantLeft("usd", 10)
}

func TestHaltDoesNotWaitBehindABlockedWaiter(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"), budget(100), quota("tokens", 1000, "1m")))
	c.grant(usd(80))
	blocked := c.routeLater(waiting(usd(50), "5m"))
	c.awaitWaiters(1)
	for _, need := range []guard.Amounts{usd(150), {"requests": 1, "tokens": 5000}} {
		select {
		case answer := <-c.routeLater(waiting(need, "5m")):
			if answer.Directive.Action != guard.ActionHalt || len(blocked) > 0 {
				t.Errorf("%v got %s", need, answer.Raw)
			}
		case <-time.After(testbed.Patience):
			t.Fatalf("%v is still waiting", need)
		}
	}
}

func TestOneServicesReservationsDoNotStarveAnother(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a"))+rig.Service("other", endpoint("o")))
	c.tell("a", served)
	for range granting.MaxReservations {
		c.route(request(oneRequest))
	}
	_, err := c.api.Route(t.Context(), request(oneRequest))
	if failure, ok := errors.AsType[*client.Failure](err); !ok || failure.StatusCode != http.StatusTooManyRequests {
		t.Errorf("one more than the limit gave %v", err)
	}
	other := request(oneRequest)
	other.Service = "other"
	if answer := c.route(other); answer.Reservation == "" {
		t.Errorf("the other service got %s", answer.Raw)
	}
}
