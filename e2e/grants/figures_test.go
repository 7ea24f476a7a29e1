package grants

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// gauge is an instance that says what the test tells it to, of a limit of 10,000.
type gauge struct {
	addr   string
	pct    atomic.Int64
	probes atomic.Int64
}

func startGauge(t *testing.T, pct int64, reset string) *gauge {
	t.Helper()
	g := &gauge{}
	g.pct.Store(pct)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "10000")
		w.Header().Set("X-RateLimit-Remaining", strconv.FormatInt(100*g.pct.Load(), 10))
		w.Header().Set("X-RateLimit-Reset", reset)
		g.probes.Add(1)
	}))
	t.Cleanup(server.Close)
	g.addr = server.Listener.Addr().String()
	return g
}

// guardInConsul registers the gauges as "llm". One named "standby" is premium.
func guardInConsul(t *testing.T, settings string, gauges map[string]*gauge) *caller {
	t.Helper()
	c := &caller{Rig: rig.New(t, rig.Agent)}
	for id, g := range gauges {
		s := consulbed.Service{Name: "llm", ID: id, Addr: g.addr}
		if id == "standby" {
			s.Meta = map[string]string{"capsync-tier": "premium"}
		}
		c.Register(s)
	}
	c.launch(llm(settings))
	for _, g := range gauges {
		c.await("each is probed twice", func() bool { return g.probes.Load() >= 2 })
	}
	return c
}

// routes checks an instance's routing, and that its row doesn't contradict itself.
func (c *caller) routes(id string, want guard.Routing) func() error {
	return func() error {
		in, err := c.Daemon.Instance(id)
		short := in.Reason == guard.ReasonLowHeadroom || in.Reason == guard.ReasonLastResort
		if err == nil && (in.Routing != want || short && in.Verdict == guard.CapacityVerified) {
			err = fmt.Errorf("%s is %s (%s): %s %s", id, in.Routing, in.Reason, in.Verdict, in.Directive)
		}
		return err
	}
}

func TestARoomyStandbyRelievesPrimariesThatDropSuddenly(t *testing.T) {
	t.Parallel()
	a, b := startGauge(t, 70, "1"), startGauge(t, 70, "1")
	c := guardInConsul(t, `tier "premium" { standby = true }`, map[string]*gauge{"a": a, "b": b, "standby": startGauge(t, 98, "1")})
	a.pct.Store(5)
	b.pct.Store(5)
	c.Must(testbed.Await(10*time.Second, c.routes("standby", guard.Advertise)))
	testbed.Throughout(t, 6*time.Second, "the standby at 98% serves while the primaries are at 5%", c.routes("standby", guard.Advertise))
}

func TestAnInstanceThatComesBackStaysIn(t *testing.T) {
	t.Parallel()
	a, b := startGauge(t, 70, "1"), startGauge(t, 70, "1")
	c := guardInConsul(t, `tier "premium" { standby = true }`, map[string]*gauge{"a": a, "b": b, "standby": startGauge(t, 98, "1")})
	a.pct.Store(5)
	b.pct.Store(5)
	seen := a.probes.Load()
	c.await("the drop is seen", func() bool { return a.probes.Load() >= seen+2 })
	a.pct.Store(70)
	c.Must(testbed.Await(12*time.Second, func() error {
		if err := c.routes("a", guard.Advertise)(); err != nil {
			return err
		}
		return c.routes("b", guard.Withhold)()
	}))
	testbed.Throughout(t, 10*time.Second, "the one at 70% stays in", c.routes("a", guard.Advertise))
}

func TestAHighReserveIsKeptWithNoTraffic(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]int64{"from the start": 30, "after a drop": 90} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			low, high := startGauge(t, first, "60"), startGauge(t, 90, "60")
			c := guardInConsul(t, "min_headroom_pct = 50", map[string]*gauge{"low": low, "high": high})
			low.pct.Store(30)
			if err := testbed.Await(10*time.Second, c.Consul.Serves("llm", high.addr)); err != nil {
				t.Fatalf("%v: %v", err, c.routes("low", guard.Withhold)())
			}
			testbed.Throughout(t, 8*time.Second, "the one at 30% stays out", c.routes("low", guard.Withhold))
			c.Must(c.routes("high", guard.Advertise)())
		})
	}
}

// Two services get the same traffic, 184 requests in a burst each second. Only one is asked for room.
func TestAQuestionMovesNoEstimateAndNoRouting(t *testing.T) {
	t.Parallel()
	pool := []string{endpoint("a"), endpoint("b"), quota("requests", 5000, "1m")}
	c := start(t, llm(pool...)+rig.Service("twin", pool...))
	question := client.RouteRequest{Service: "llm", Task: guard.Task{Need: oneRequest}, Reserve: "0s"}
	pace := time.NewTicker(50 * time.Millisecond)
	defer pace.Stop()
	for tick := range 20 * 20 {
		if <-pace.C; tick%20 != 0 {
			c.route(question)
			continue
		}
		byService := map[string]client.Instance{}
		for _, in := range testbed.Must(c.Daemon.Status()).Instances {
			if in.ResourceID == "a" {
				byService[in.Service] = in
			}
		}
		if asked, twin := byService["llm"], byService["twin"]; tick >= 5*20 {
			if asked.TrafficEstimatePct == nil || twin.TrafficEstimatePct == nil {
				t.Fatalf("an estimate is missing: %+v, %+v", asked, twin)
			}
			if got, want := *asked.TrafficEstimatePct, *twin.TrafficEstimatePct; math.Abs(got-want) > 0.1*want || asked.Routing != twin.Routing {
				t.Fatalf("after %d s the one that is asked expects %.1f%% and is %s, and its twin %.1f%% and %s", tick/20, got, asked.Routing, want, twin.Routing)
			}
		}
		var burst []client.Report
		for _, name := range []string{"llm", "twin"} {
			burst = append(burst, client.Report{Service: name, ResourceID: "a", Status: http.StatusOK, Used: guard.Amounts{"requests": 184}})
		}
		_, err := c.api.Report(t.Context(), burst...)
		c.Must(err)
	}
}
