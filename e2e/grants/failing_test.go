package grants

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

var (
	roomy = figures("requests", 99_000, 100_000, "1m")
	tight = figures("requests", 5000, 10_000, "1m")
)

// startPair gives two endpoints that are both known, of which a has the more room.
func startPair(t *testing.T) *caller {
	t.Helper()
	c := start(t, llm(endpoint("a"), endpoint("b")))
	c.tell("a", roomy)
	c.tell("b", tight)
	return c
}

// call makes one call, which a answers in some way and b serves. It reports whether the call went to a.
func (c *caller) call(fromA client.Report) bool {
	c.Helper()
	granted := c.grant(oneRequest)
	if granted.Grants[0].ResourceID == "a" {
		c.done(granted, fromA)
		return true
	}
	c.done(granted, tight)
	return false
}

// callFor makes up to 20 calls a second, and gives the times of those that went to a.
func (c *caller) callFor(d time.Duration, fromA client.Report) (atA []time.Time) {
	c.Helper()
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for end := time.Now().Add(d); time.Now().Before(end); <-pace.C {
		if c.call(fromA) {
			atA = append(atA, time.Now())
		}
	}
	return atA
}

func (c *caller) breakA(answer client.Report) {
	c.Helper()
	for range 3 {
		if !c.call(answer) {
			c.Fatal("the roomier endpoint was passed over before it had failed three times")
		}
	}
}

func (c *caller) reason(id string) guard.Reason {
	c.Helper()
	in, err := c.Daemon.Instance(id)
	c.Must(err)
	return in.Reason
}

func TestABrokenEndpointGetsOnlyTrialsUntilItIsMended(t *testing.T) {
	t.Parallel()
	for name, status := range map[string]int{"500": 500, "503": 503, "401": 401, "404": 404, "400 for used-up credit": 400, "no answer": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startPair(t)
			failed := c.callFor(10*time.Second, client.Report{Status: status})
			if len(failed) < 4 || len(failed) > 12 {
				t.Fatalf("%d calls failed in 10 s, want three, some trials, and at most a dozen", len(failed))
			}
			for i := 3; i < len(failed); i++ {
				if pause := failed[i].Sub(failed[i-1]); pause < 500*time.Millisecond {
					t.Errorf("trial %d came after only %v", i-2, pause)
				}
			}
			for mended := time.Now(); len(c.callFor(200*time.Millisecond, roomy)) == 0; {
				if time.Since(mended) > 30*time.Second {
					t.Fatal("it is not back 30 s after it was mended")
				}
			}
			if first, second := c.call(roomy), c.call(roomy); !first || !second || c.reason("a") == "failing" {
				t.Errorf("one success did not bring it back: it is %s", c.reason("a"))
			}
			c.awaitLog("INFO", "calls to it succeed again", "service=llm", "instance=a")
		})
	}
}

func TestAFailingEndpointIsShown(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	c.breakA(client.Report{Status: http.StatusInternalServerError})
	if a, b := c.reason("a"), c.reason("b"); a != "failing" || b == "failing" {
		t.Errorf("the reasons are %s and %s", a, b)
	}
	c.awaitLog("WARN", "calls to it keep failing", "service=llm", "instance=a")
	if out := capsyncbed.Run(t, "status", "--config", c.Daemon.Config); !strings.Contains(out.Stdout, "failing") {
		t.Errorf("capsync status says %+v", out)
	}
	for path, words := range map[string][]string{
		"/metrics":   {"capsync_service_instances{", `reason="failing"`, `service="llm"`, "} 1"},
		"/page/view": {"failing"},
	} {
		if body, err := c.Daemon.Get(path); err != nil || !hasLine(string(body), words...) {
			t.Errorf("%s lacks %q: %v", path, words, err)
		}
	}
}

func TestAFailingEndpointGetsOneTrialAtATime(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	c.breakA(client.Report{})
	c.await("a gets a trial", func() bool {
		granted := c.grant(oneRequest)
		if granted.Grants[0].ResourceID == "b" {
			c.done(granted, tight)
		}
		return granted.Grants[0].ResourceID == "a"
	})
	if more := c.callFor(4*time.Second, client.Report{}); len(more) > 0 {
		t.Errorf("it got %d more while its trial was open", len(more))
	}
}

func TestGrantsGoOnIfAllFail(t *testing.T) {
	t.Parallel()
	c := startPair(t)
	for i := range 30 {
		granted := c.route(request(oneRequest))
		if len(granted.Grants) != 1 {
			t.Fatalf("call %d got %s", i, granted.Raw)
		}
		c.done(granted, client.Report{Status: http.StatusInternalServerError})
	}
}

func TestOnlyAnEndpointThatRejectsCallsServesWhenTheOthersLackRoom(t *testing.T) {
	t.Parallel()
	// Two grants at once are more than a trial.
	for status, want := range map[int]bool{http.StatusBadRequest: true, http.StatusInternalServerError: false} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			c := startPair(t)
			c.breakA(client.Report{Status: status})
			c.tell("b", refusal(time.Minute))
			first, second := c.route(request(oneRequest)), c.route(request(oneRequest))
			if got := len(first.Grants)+len(second.Grants) == 2; got != want || second.Directive.Action == guard.ActionHalt {
				t.Errorf("got %s and %s", first.Raw, second.Raw)
			}
		})
	}
}

func TestSomeOutcomesAreNoRunOfFailures(t *testing.T) {
	t.Parallel()
	for name, answers := range map[string][]client.Report{
		"cancelled":          {{Inconclusive: true}},
		"turned down":        {{Inconclusive: true, Unsent: true}},
		"two in every three": {{Status: 500}, {Status: 500}, roomy},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startPair(t)
			for i := range 12 {
				if !c.call(answers[i%len(answers)]) || c.reason("a") == "failing" {
					t.Fatalf("at call %d the roomier endpoint was passed over, or is %s", i, c.reason("a"))
				}
			}
		})
	}
}

func TestACallerOfOneCallAtATimeTriesEveryEndpoint(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		quota  string
		need   guard.Amounts
		answer client.Report
	}{
		"with figures":  {"", oneRequest, roomy},
		"with none":     {"", oneRequest, served},
		"with a budget": {budget(100), guard.Amounts{"usd": 1}, served},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, llm(endpoint("a"), endpoint("b"), endpoint("c"), tc.quota))
			tried := map[string]bool{}
			for range 6 {
				granted := c.grant(tc.need)
				tried[granted.Grants[0].ResourceID] = true
				c.done(granted, tc.answer)
			}
			if len(tried) != 3 {
				t.Errorf("six calls went to %v", tried)
			}
		})
	}
}
