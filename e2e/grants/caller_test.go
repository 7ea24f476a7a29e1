package grants

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

var oneRequest = guard.Amounts{"requests": 1}

func usd(n float64) guard.Amounts { return guard.Amounts{"requests": 1, "usd": n} }

// llm is the service that the tests ask for.
func llm(blocks ...string) string { return rig.Service("llm", blocks...) }

// endpoint is never called: it has no probe, and the tests report what a call would have got.
func endpoint(id string, blocks ...string) string {
	return fmt.Sprintf("endpoint %q {\nurl = \"http://127.0.0.1:9/%s\"\n%s\n}", id, id, strings.Join(blocks, "\n"))
}

func quota(label string, limit float64, window string, more ...string) string {
	return fmt.Sprintf("quota %q {\nlimit = %v\nwindow = %q\n%s\n}", label, limit, window, strings.Join(more, "\n"))
}

const wholeService = `scope = "service"`

// budget is so many dollars a day for the whole service.
func budget(limit float64) string { return quota("usd", limit, "24h", wholeService) }

// caller asks one daemon, whose data_dir outlasts its restarts.
type caller struct {
	*rig.Rig
	api *client.Client
}

func start(t *testing.T, config string) *caller {
	t.Helper()
	c := &caller{Rig: rig.New(t, rig.Endpoints)}
	c.launch(config)
	return c
}

func (c *caller) launch(config string) {
	c.Helper()
	c.api = c.Guard(config).Client()
}

func (c *caller) stop() {
	c.Helper()
	if code := c.Daemon.Stop(syscall.SIGTERM); code != 0 {
		c.Fatalf("the daemon exited with %d", code)
	}
}

func (c *caller) restart(config string) {
	c.Helper()
	c.stop()
	c.launch(config)
}

func (c *caller) reload(config string) {
	c.Helper()
	const done = "reloaded"
	before := strings.Count(c.Daemon.Output(), done)
	c.Daemon.Reload(c, c.Block()+config)
	c.await("the config is reloaded", func() bool { return strings.Count(c.Daemon.Output(), done) > before })
}

func (c *caller) await(what string, ok func() bool) {
	c.Helper()
	testbed.Eventually(c, what, func() error {
		if !ok() {
			return fmt.Errorf("not yet: %s", what)
		}
		return nil
	})
}

func (c *caller) awaitLog(words ...string) {
	c.Helper()
	c.await(fmt.Sprintf("the log has a line with %q", words), func() bool { return hasLine(c.Daemon.Output(), words...) })
}

func hasLine(text string, words ...string) bool {
	for line := range strings.Lines(text) {
		all := true
		for _, word := range words {
			all = all && strings.Contains(line, word)
		}
		if all {
			return true
		}
	}
	return false
}

func request(need guard.Amounts) client.RouteRequest {
	return client.RouteRequest{Service: "llm", Task: guard.Task{Need: need}, Reserve: "10m"}
}

func waiting(need guard.Amounts, wait string) client.RouteRequest {
	r := request(need)
	r.Wait = wait
	return r
}

func (c *caller) route(r client.RouteRequest) client.RouteAnswer {
	c.Helper()
	answer, err := c.api.Route(c.Context(), r)
	c.Must(err)
	return answer
}

// routeLater asks in the background. An error gives an answer with no directive.
func (c *caller) routeLater(r client.RouteRequest) <-chan client.RouteAnswer {
	answered := make(chan client.RouteAnswer, 1)
	go func() {
		answer, _ := c.api.Route(c.Context(), r)
		answered <- answer
	}()
	return answered
}

// grant waits for room.
func (c *caller) grant(need guard.Amounts) client.RouteAnswer {
	c.Helper()
	answer := c.route(waiting(need, "45s"))
	if len(answer.Grants) != 1 {
		c.Fatalf("%v got %s, want a grant", need, answer.Raw)
	}
	return answer
}

func (c *caller) wantNoGrant(need guard.Amounts) client.RouteAnswer {
	c.Helper()
	answer := c.route(request(need))
	if len(answer.Grants) > 0 {
		c.Fatalf("%v got %s, want no grant", need, answer.Raw)
	}
	return answer
}

func (c *caller) awaitWaiters(n int) {
	c.Helper()
	c.await(fmt.Sprint(n, " callers wait"), func() bool {
		status, err := c.Daemon.Status()
		return err == nil && len(status.Queues) == 1 && status.Queues[0].Waiting == n
	})
}

// done reports a grant's call, which must be accepted.
func (c *caller) done(granted client.RouteAnswer, r client.Report) {
	c.Helper()
	r.Reservation = granted.Reservation
	c.Daemon.Report(c, r)
}

// tell reports a call to an endpoint that had no grant.
func (c *caller) tell(id string, r client.Report) {
	c.Helper()
	r.Service, r.ResourceID = "llm", id
	c.Daemon.Report(c, r)
}

var served = client.Report{Status: http.StatusOK}

func costing(dollars float64) client.Report {
	return client.Report{Status: http.StatusOK, Used: guard.Amounts{"usd": dollars}}
}

// figures is a success that says what is left of a limit in one unit.
func figures(unit string, remaining, limit int, reset string) client.Report {
	return client.Report{Status: http.StatusOK, Headers: map[string]string{
		"x-ratelimit-limit-" + unit: strconv.Itoa(limit), "x-ratelimit-remaining-" + unit: strconv.Itoa(remaining), "x-ratelimit-reset-" + unit: reset,
	}}
}

func refusal(wait time.Duration) client.Report {
	return client.Report{Status: http.StatusTooManyRequests, Headers: map[string]string{"retry-after": fmt.Sprint(wait.Seconds())}}
}

func (c *caller) spend(dollars float64) {
	c.Helper()
	c.done(c.grant(usd(dollars)), served)
}

// wantLeft checks that so much of a unit could be granted, with the reserve, and no more. It reserves nothing.
func (c *caller) wantLeft(unit string, n float64) {
	c.Helper()
	ask := func(n float64, wait string) client.RouteAnswer {
		return c.route(client.RouteRequest{Service: "llm", Task: guard.Task{Need: guard.Amounts{unit: n}}, Reserve: "0s", Priority: 100, Wait: wait})
	}
	if answer := ask(n, "10s"); len(answer.Grants) == 0 {
		c.Fatalf("less than %v %s are left: %s", n, unit, answer.Raw)
	}
	if answer := ask(n+0.5, ""); len(answer.Grants) > 0 {
		c.Fatalf("more than %v %s are left: %s", n, unit, answer.Raw)
	}
}
