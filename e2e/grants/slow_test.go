package grants

import (
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
)

// plenty is as OpenAI says it: the reset is when the bucket is full again.
var plenty = figures("requests", 4999, 5000, "12ms")

// grantAll has ten callers ask at once, and none of them report.
func (c *caller) grantAll(when string) (granted []client.RouteAnswer) {
	c.Helper()
	for range 10 {
		if answer := c.route(request(oneRequest)); len(answer.Grants) == 1 {
			granted = append(granted, answer)
		}
	}
	if len(granted) < 10 {
		c.Fatalf("%s, %d of 10 callers got a grant, with 5,000 a minute free", when, len(granted))
	}
	return granted
}

func TestAKnownLimitOutlastsASlowCall(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a")))
	slow := c.grant(oneRequest)
	<-time.After(16 * time.Second)
	c.done(slow, plenty)
	c.grantAll("after a call of 16 s")
}

func TestAKnownLimitOutlastsARest(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a")))
	c.done(c.grant(oneRequest), plenty)
	<-time.After(20 * time.Second)
	if first := c.grantAll("after a rest of 20 s")[0]; !first.Grants[0].Unverified {
		t.Errorf("a grant on figures 20 s old is not marked unverified: %s", first.Raw)
	}
}

func TestTenWorkersWithSlowCallsAllKeepWorking(t *testing.T) {
	t.Parallel()
	c := start(t, llm(endpoint("a")))
	c.done(c.grant(oneRequest), plenty)
	calls := c.grantAll("at the start")
	<-time.After(25 * time.Second)
	for _, call := range calls {
		c.done(call, plenty)
	}
	c.grantAll("after calls of 25 s")
}

func TestSlowCallsGetTheWholeOfADeclaredRate(t *testing.T) {
	t.Parallel()
	const seconds, limit, reserve = 15, 10, 1
	c := start(t, llm(endpoint("a"), quota("requests", limit, "1s")))
	var calls sync.WaitGroup
	defer calls.Wait()
	granted := 0
	for end := time.Now().Add(seconds * time.Second); time.Until(end) > time.Millisecond; {
		answer := c.route(waiting(oneRequest, max(time.Until(end), time.Millisecond).String()))
		if len(answer.Grants) == 0 {
			continue
		}
		granted++
		calls.Go(func() {
			<-time.After(5 * time.Second)
			if _, err := c.api.Report(t.Context(), client.Report{Reservation: answer.Reservation, Status: 200, AgeS: 5}); err != nil {
				t.Error(err)
			}
		})
	}
	if float64(granted) < 0.95*seconds*(limit-reserve) || granted > (seconds+1)*limit {
		t.Errorf("of %d a second, with calls of 5 s, %.1f were granted", limit, float64(granted)/seconds)
	}
}
