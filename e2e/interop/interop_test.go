//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// pool is a daemon that guards two instances on real Consul: one behind the limiter under test, and a spare.
type pool struct {
	t           *testing.T
	agent       *consulbed.Agent
	daemon      *capsyncbed.Daemon
	addr, spare string
	// restart brings the limiter back with its whole limit.
	restart func()
}

func startPool(t *testing.T, start limiter, probeSettings string) *pool {
	port := testbed.Must(testbed.FreePorts(1))[0]
	stop := start(t, port)
	p := &pool{t: t, agent: consulbed.Start(t, consulbed.Options{}), addr: testbed.Addr(port)}
	p.spare = limited.Start(t, limited.Config{Limit: 1_000_000}).Addr()
	p.restart = func() {
		stop()
		stop = start(t, port)
	}
	if err := p.agent.Register(consulbed.Service{Name: "api", ID: "tested", Addr: p.addr}, consulbed.Service{Name: "api", ID: "spare", Addr: p.spare}); err != nil {
		t.Fatal(err)
	}
	p.daemon = capsyncbed.StartReady(t, fmt.Sprintf(`
consul { address = %q }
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
}`, p.agent.Addr, probeSettings))
	return p
}

// await waits for a verdict and its reason, and for DNS to agree.
func (p *pool) await(verdict guard.Verdict, reason guard.Reason, served ...string) guard.Record {
	p.t.Helper()
	var record guard.Record
	testbed.Eventually(p.t, fmt.Sprintf("the verdict is %s (%s)", verdict, reason), func() error {
		in, err := p.daemon.Instance("tested")
		if record = in.Record; err == nil && (in.Verdict != verdict || in.Reason != reason && in.UnknownReason != reason) {
			err = fmt.Errorf("it is %s (%s, %s: %s)", in.Verdict, in.Reason, in.UnknownReason, in.Detail)
		}
		return err
	})
	testbed.Eventually(p.t, "DNS follows", p.agent.Serves("api", served...))
	return record
}

// spend sends client requests, and gives how many were refused.
func (p *pool) spend(n int) (refused int) {
	p.t.Helper()
	for range n {
		response, err := http.Get("http://" + p.addr + "/")
		if err != nil {
			p.t.Fatal(err)
		}
		testbed.Must(io.Copy(io.Discard, response.Body))
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			refused++
		}
	}
	return refused
}

func (p *pool) expectProbeToSay(state guard.State, reset bool) {
	p.t.Helper()
	// nginx cannot refill more slowly than once a minute, so one probe may get through.
	testbed.Eventually(p.t, fmt.Sprintf("capsync probe says %s, with a reset: %v", state, reset), func() error {
		var got struct {
			State  guard.State
			ResetS *float64 `json:"reset_s"`
		}
		result := capsyncbed.Run(p.t, "probe", "--json", "--config", p.daemon.Config, "--service", "api", "--id", "tested")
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
			record := p.await(guard.CapacityVerified, guard.ReasonHeadroomOK, p.addr, p.spare)
			if q := record.Quotas; len(q) != 1 || q[0].Limit != limit || q[0].Unit != guard.UnitRequests || q[0].ResetS == nil {
				t.Errorf("quotas: %+v", q)
			}
			if refused := p.spend(limit * 3 / 4); refused != 0 {
				t.Fatalf("%d requests were refused", refused)
			}
			p.await(guard.InsufficientHeadroom, guard.ReasonLowHeadroom, p.spare)
			p.expectProbeToSay(guard.Measured, true)

			p.spend(limit / 4)
			p.await(guard.InsufficientHeadroom, guard.ReasonThrottled, p.spare)
			p.expectProbeToSay(guard.Throttled, true)

			p.restart()
			p.await(guard.CapacityVerified, guard.ReasonHeadroomOK, p.addr, p.spare)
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
			p.await(guard.LivenessOnly, "no_rate_limit_signal", p.addr, p.spare)
			if p.spend(limit+20) == 0 {
				t.Fatal("the limiter refused nothing")
			}
			p.await(guard.InsufficientHeadroom, guard.ReasonThrottled, p.spare)
			p.expectProbeToSay(guard.Throttled, c.statesWait)

			p.restart()
			p.await(guard.LivenessOnly, "no_rate_limit_signal", p.addr, p.spare)
		})
	}
}
