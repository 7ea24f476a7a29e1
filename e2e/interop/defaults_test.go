//go:build interop

package interop

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// limitReq starts an instance behind nginx's limit_req, and gives its address.
func limitReq(t testing.TB, rate int) string {
	addr := testbed.FreeAddr()
	proxybed.RunNginx(t, addr, fmt.Sprintf(`
  access_log off;
  limit_req_zone $server_port zone=all:1m rate=%[2]dr/s;
  server {
    listen %[1]s;
    location / { limit_req zone=all burst=%[2]d nodelay; add_header Rate %[2]d always; empty_gif; }
  }`, addr, rate))
	return addr
}

func TestTheREADMEsConfigKeepsTheRegisteredWeightsBehindHAProxy(t *testing.T) {
	t.Parallel()
	rates := []int{20, 8, 4}
	r := rig.New(t, rig.Agent)
	for _, rate := range rates {
		// HAProxy divides SRV weights by 256.
		r.Register(consulbed.Service{Name: "api", ID: strconv.Itoa(rate), Addr: limitReq(t, rate), Weight: 256 * rate})
	}
	proxy := proxybed.HAProxy(t, proxybed.Config{Resolver: r.Consul.DNSAddr})
	// Refusals count too, so how fast the requests go makes no difference.
	inProportion := func() error {
		got := map[string]int{}
		for range 64 {
			response, err := http.Get("http://" + proxy)
			testbed.Check(t, err)
			testbed.Check(t, response.Body.Close())
			got[response.Header.Get("Rate")]++
		}
		for _, rate := range rates {
			if math.Abs(float64(got[strconv.Itoa(rate)]-2*rate)) > 2 {
				return fmt.Errorf("by their rates, the instances got %v", got)
			}
		}
		return nil
	}
	testbed.Eventually(t, "HAProxy follows the registered weights", inProportion)

	r.Guard(testbed.Block(t, "README.md", "hcl", `service "api"`))
	testbed.Eventually(t, "capsync has a check on each", func() error {
		checks, err := r.Consul.Checks("api")
		if err == nil && len(checks) != len(rates) {
			err = fmt.Errorf("it has %d", len(checks))
		}
		return err
	})
	testbed.Throughout(t, 3*time.Second, "HAProxy still does", inProportion)
}

// The pool runs at three quarters of its limits, where round robin fails one request in six.
func TestTheRecipeForLimitReqSharesTrafficByRateAndHoldsStill(t *testing.T) {
	t.Parallel()
	r := rig.OnConsul(t, rig.Agent, consulbed.Start(t, consulbed.Options{Config: truncating}))
	for id, rate := range map[string]int{"large-1": 20, "medium-1": 8, "small-1": 4} {
		r.Register(consulbed.Service{Name: "api", ID: id, Addr: limitReq(t, rate)})
	}
	front, syslog := testbed.FreeAddr(), testbed.FreeAddr()
	addresses := strings.NewReplacer("dns {}", rig.DNSBlock(front, r.Consul.DNSAddr), "syslog {}", fmt.Sprintf("syslog { listen = %q }", syslog))
	r.Guard(addresses.Replace(testbed.Block(t, "docs/recipes.md", "hcl", `service "api"`)))
	proxy := proxybed.Nginx(t, proxybed.Config{Resolver: front, Syslog: syslog, NoRetry: true})
	changes := func() int { return len(testbed.Must(r.Daemon.Status()).Changes) }
	// A machine that stalls sends its requests in a bunch, which is rightly refused. One clean stretch is the proof.
	testbed.Eventually(t, "ten seconds pass with under 1% failed, and no change", func() error {
		before, clients := changes(), load.Client{Shape: load.Steady(24), Duration: 10 * time.Second, Resolve: load.Fixed(proxy)}
		if counts := clients.Run(t.Context(), time.Now()); counts.FailedPct() >= 1 || changes() > before {
			return fmt.Errorf("after %d changes, the requests ended as %+v", changes()-before, counts)
		}
		return nil
	})
}

func TestHAProxyLeavesAServiceThatConsulNoLongerHas(t *testing.T) {
	t.Parallel()
	w := startWeighted(t, "")
	shipped := proxybed.HAProxy(t, proxybed.Config{Resolver: w.front})
	byDefault := proxybed.HAProxy(t, proxybed.Config{Resolver: w.front, Hold: "hold nx 30s"})
	testbed.Eventually(t, "one uses all", w.gets(shipped, 12, 0.5))
	testbed.Eventually(t, "the other uses all", w.gets(byDefault, 12, 0.5))
	for i := range w.servers {
		w.put(i, guard.Withhold, 1)
	}
	answers := func(proxy string, want int) func() error {
		return func() error {
			if status := fetch(t, proxy); status != want {
				return fmt.Errorf("a client got a %d", status)
			}
			return nil
		}
	}
	testbed.Eventually(t, "the shipped config has no server left", answers(shipped, http.StatusServiceUnavailable))
	testbed.Throughout(t, time.Second, "HAProxy's default keeps them", answers(byDefault, http.StatusOK))
}
