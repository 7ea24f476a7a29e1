//go:build interop

package interop

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// nginxPool is instances behind nginx's limit_req, which are registered with their rates as weights, and HAProxy in front.
func nginxPool(t testing.TB, rates ...int) (r *rig.Rig, proxy string) {
	r = rig.New(t, rig.Agent)
	for _, rate := range rates {
		addr := testbed.FreeAddr()
		proxybed.RunNginx(t, addr, fmt.Sprintf(`
  access_log off;
  limit_req_zone $server_port zone=all:1m rate=%[2]dr/s;
  server {
    listen %[1]s;
    location / { limit_req zone=all burst=%[2]d nodelay; add_header Rate %[2]d always; empty_gif; }
  }`, addr, rate))
		// HAProxy divides SRV weights by 256.
		r.Register(consulbed.Service{Name: "api", ID: strconv.Itoa(rate), Addr: addr, Weight: 256 * rate})
	}
	return r, proxybed.HAProxy(t, proxybed.Config{Resolver: r.Consul.DNSAddr})
}

func TestTheREADMEsConfigKeepsTheRegisteredWeightsBehindHAProxy(t *testing.T) {
	t.Parallel()
	rates := []int{20, 8, 4}
	r, proxy := nginxPool(t, rates...)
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
