//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// pool is a daemon that guards two instances on real Consul: one behind the limiter under test, and a spare.
type pool struct {
	*rig.Rig
	addr string
	// restart brings the limiter back with its whole limit.
	restart func()
}

func startPool(t *testing.T, start limiter, probeSettings string) *pool {
	port := testbed.Must(testbed.FreePorts(1))[0]
	stop := start(t, port)
	p := &pool{Rig: rig.New(t, rig.Agent), addr: testbed.Addr(port)}
	p.Add("api", "spare", limited.Config{Limit: 1_000_000})
	p.restart = func() {
		stop()
		stop = start(t, port)
	}
	p.Register(consulbed.Service{Name: "api", ID: "tested", Addr: p.addr})
	p.Guard(fmt.Sprintf(`
service "api" {
  min_headroom_pct = 30
  min_available    = 1
  hold             = "0s"
  max_cooldown     = "1s"
  probe "headers" {
    interval      = "500ms"
    timeout       = "20s"
    max_quota_pct = 100
    %s
  }
}`, probeSettings))
	return p
}

// await waits for a verdict and its reason, and for DNS to agree.
func (p *pool) await(verdict guard.Verdict, reason guard.Reason, served ...string) guard.Record {
	p.Helper()
	in := p.Await("tested", fmt.Sprintf("is %s (%s)", verdict, reason), func(in client.Instance) bool {
		return in.Verdict == verdict && (in.Reason == reason || in.UnknownReason == reason)
	})
	p.AwaitServing("api", served...)
	return in.Record
}

// spend sends client requests, and gives how many were refused.
func (p *pool) spend(n int) (refused int) {
	p.Helper()
	for range n {
		response, err := http.Get("http://" + p.addr + "/")
		if err != nil {
			p.Fatal(err)
		}
		testbed.Must(io.Copy(io.Discard, response.Body))
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			refused++
		}
	}
	return refused
}

func (p *pool) expectProbeToSay(state guard.State, reset bool) {
	p.Helper()
	// nginx cannot refill more slowly than once a minute, so one probe may get through.
	testbed.Eventually(p, fmt.Sprintf("capsync probe says %s, with a reset: %v", state, reset), func() error {
		var got struct {
			State  guard.State
			ResetS *float64 `json:"reset_s"`
		}
		result := capsyncbed.Run(p, "probe", "--json", "--config", p.Daemon.Config, "--service", "api", "--id", "tested")
		if err := json.Unmarshal([]byte(result.Stdout), &got); err != nil || got.State != state || (got.ResetS != nil) != reset {
			return fmt.Errorf("it says %+v", result)
		}
		return nil
	})
}

func TestInstanceLeavesBeforeALimiterWithFiguresRefuses(t *testing.T) {
	for name, start := range map[string]limiter{
		"express legacy": express("legacy"), "express draft 6": express("draft-6"), "express draft 7": express("draft-7"),
		"express draft 8": express("draft-8"), "express legacy and draft": express("both"), "httprate": goChiHTTPRate,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPool(t, start, "")
			record := p.await(guard.CapacityVerified, guard.ReasonHeadroomOK, "tested", "spare")
			if q := record.Quotas; len(q) != 1 || q[0].Limit != limit || q[0].Unit != guard.UnitRequests || q[0].ResetS == nil {
				t.Errorf("quotas: %+v", q)
			}
			if refused := p.spend(limit * 3 / 4); refused != 0 {
				t.Fatalf("%d requests were refused", refused)
			}
			p.await(guard.InsufficientHeadroom, guard.ReasonLowHeadroom, "spare")
			p.expectProbeToSay(guard.Measured, true)

			p.spend(limit / 4)
			p.await(guard.InsufficientHeadroom, guard.ReasonThrottled, "spare")
			p.expectProbeToSay(guard.Throttled, true)

			p.restart()
			p.await(guard.CapacityVerified, guard.ReasonHeadroomOK, "tested", "spare")
		})
	}
}

func TestInstanceLeavesOnceASilentLimiterRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		start      limiter
		settings   string
		statesWait bool
	}{
		"nginx":   {nginx, "throttled_status = [503]", false},
		"Traefik": {traefik, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPool(t, c.start, c.settings)
			p.await(guard.LivenessOnly, "no_rate_limit_signal", "tested", "spare")
			if p.spend(limit+20) == 0 {
				t.Fatal("the limiter refused nothing")
			}
			p.await(guard.InsufficientHeadroom, guard.ReasonThrottled, "spare")
			p.expectProbeToSay(guard.Throttled, c.statesWait)

			p.restart()
			p.await(guard.LivenessOnly, "no_rate_limit_signal", "tested", "spare")
		})
	}
}
