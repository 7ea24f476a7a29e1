//go:build interop

package interop

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// weighted is the instances of api on Consul, behind capsync's DNS front.
type weighted struct {
	*rig.Rig
	front   string
	servers []*limited.Server
}

// newWeighted has a daemon in agent mode, and instances that are registered in the way of a kind.
func newWeighted(t *testing.T, kind rig.Kind, consulConfig string, limits ...int) *weighted {
	agent := consulbed.Start(t, consulbed.Options{Config: consulConfig})
	w := &weighted{Rig: rig.OnConsul(t, kind, agent), front: testbed.FreeAddr()}
	for i, limit := range limits {
		w.servers = append(w.servers, w.Add("api", strconv.Itoa(i), limited.Config{Limit: limit, Host: fmt.Sprint("127.0.1.", i+1)}).Server)
	}
	w.Kind, w.Services = rig.Agent, rig.DNSBlock(w.front, agent.DNSAddr)
	return w
}

// startWeighted starts twelve, with records as another node's daemon writes them. The first has half of the weight.
func startWeighted(t *testing.T, consulConfig string) *weighted {
	w := newWeighted(t, rig.Catalog, consulConfig, slices.Repeat([]int{1_000_000}, 12)...)
	for i := range w.servers {
		w.put(i, guard.Advertise, 1)
	}
	w.put(0, guard.Advertise, 11)
	w.Start()
	return w
}

const truncating = "dns_config { enable_truncate = true }"

func (w *weighted) put(i int, routing guard.Routing, weight float64) {
	w.Must(w.Consul.PutWeight("external", strconv.Itoa(i), routing, weight))
}

// spread sends requests through a proxy, and gives how many each instance served. All must succeed.
func (w *weighted) spread(proxy string, requests int) ([]int, error) {
	served := make([]int, len(w.servers))
	for i, s := range w.servers {
		served[i] = -s.Counts().Served
	}
	for range requests {
		if status := fetch(w, proxy); status != http.StatusOK {
			return nil, fmt.Errorf("a client got a %d", status)
		}
	}
	for i, s := range w.servers {
		served[i] += s.Counts().Served
	}
	return served, nil
}

func inUse(served []int) (instances int) {
	for _, n := range served {
		instances += min(1, n)
	}
	return instances
}

// gets is a check that so many instances serve a proxy's requests, and that the first has a share of them.
func (w *weighted) gets(proxy string, instances int, share float64) func() error {
	const requests = 132
	return func() error {
		served, err := w.spread(proxy, requests)
		if err == nil && (inUse(served) != instances || math.Abs(float64(served[0])/requests-share) > 0.04) {
			err = fmt.Errorf("the instances served %v", served)
		}
		return err
	}
}

func TestProxiesFollowTheQuotasThatADaemonProbes(t *testing.T) {
	t.Parallel()
	w := newWeighted(t, rig.Agent, truncating, 300_000, 100_000)
	w.Services += rig.Service("api", "weights = true", rig.FreeProbe("1s"))
	w.Start()
	resolver := proxybed.CoreDNS(t, w.front, w.Consul.DNSAddr)
	for name, start := range proxies {
		testbed.Eventually(t, name+" sends each its share", w.gets(start(t, proxybed.Config{Resolver: resolver}), 2, 0.75))
	}
}

func TestProxiesFollowWeightsAndOutliveCapsync(t *testing.T) {
	t.Parallel()
	for name, start := range proxies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startWeighted(t, truncating)
			proxy := start(t, proxybed.Config{Resolver: proxybed.CoreDNS(t, w.front, w.Consul.DNSAddr)})
			testbed.Eventually(t, "it follows the weights", w.gets(proxy, 12, 0.5))
			w.put(0, guard.Advertise, 11.0/3)
			testbed.Eventually(t, "it follows a change", w.gets(proxy, 12, 0.25))
			w.put(1, guard.Withhold, 1)
			testbed.Eventually(t, "it follows a withhold", w.gets(proxy, 11, 0.27))

			stop := meanwhile(t, func() {
				if resp, err := http.Get("http://" + proxy); err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
					t.Errorf("as capsync died, a client got %v, %v", resp, err)
				}
			})
			w.Daemon.Kill()
			w.put(0, guard.Withhold, 1)
			testbed.Eventually(t, "it follows Consul", func() error {
				before := w.servers[0].Counts().Served
				for range 50 {
					fetch(t, proxy)
				}
				if w.servers[0].Counts().Served > before {
					return fmt.Errorf("the withheld instance has served %d", before)
				}
				return nil
			})
			stop()
			w.put(0, guard.Advertise, 11)
			testbed.Eventually(t, "the instances are equal", w.gets(proxy, 11, 1.0/11))
		})
	}
}

// meanwhile repeats a step on four goroutines, until stop is called or the test fails or ends.
func meanwhile(t *testing.T, step func()) (stop func()) {
	var running sync.WaitGroup
	done := make(chan struct{})
	for range 4 {
		running.Go(func() {
			for pace := time.Tick(10 * time.Millisecond); !t.Failed(); {
				select {
				case <-done:
					return
				case <-pace:
					step()
				}
			}
		})
	}
	stop = sync.OnceFunc(func() { close(done); running.Wait() })
	t.Cleanup(stop)
	return stop
}

// No query is sent twice, so each must be answered by the resolver's own fallback.
func TestCoreDNSLosesNoQueryWithCapsync(t *testing.T) {
	t.Parallel()
	for fate, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "hung": syscall.SIGSTOP} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			w := startWeighted(t, "")
			resolver := proxybed.CoreDNS(t, w.front, w.Consul.DNSAddr)
			hasWeights := func(want bool) func() error {
				return func() error {
					query := new(dns.Msg).SetQuestion("api.service.consul.", dns.TypeSRV).SetEdns0(4096, false)
					reply, _, err := (&dns.Client{Timeout: testbed.Patience}).Exchange(query, resolver)
					if err != nil || len(reply.Answer) != 12 {
						t.Errorf("a query got %v, %v", reply, err)
					} else if weight := reply.Answer[0].(*dns.SRV).Weight; (weight > 1) != want {
						return fmt.Errorf("a weight is %d", weight)
					}
					return nil
				}
			}
			testbed.Eventually(t, "it asks capsync", hasWeights(true))
			stop := meanwhile(t, func() { _ = hasWeights(true)() })
			w.Daemon.Signal(signal)
			testbed.Eventually(t, "it asks Consul", hasWeights(false))
			testbed.Throughout(t, time.Second, "it asks Consul", hasWeights(false))
			stop()
			w.Daemon.Kill()
			w.Start()
			testbed.Eventually(t, "it asks capsync again", hasWeights(true))
		})
	}
}

func TestHoldObsoleteKeepsAWithheldInstanceInHAProxy(t *testing.T) {
	t.Parallel()
	w := startWeighted(t, "")
	shipped := proxybed.HAProxy(t, proxybed.Config{Resolver: w.front})
	holding := proxybed.HAProxy(t, proxybed.Config{Resolver: w.front, Hold: "hold obsolete 10m"})
	testbed.Eventually(t, "one uses all", w.gets(shipped, 12, 0.5))
	testbed.Eventually(t, "the other uses all", w.gets(holding, 12, 0.5))
	w.put(1, guard.Withhold, 1)
	testbed.Eventually(t, "the shipped config follows", w.gets(shipped, 11, 11.0/21))
	testbed.Throughout(t, time.Second, "hold obsolete does not", w.gets(holding, 12, 0.5))
}

func TestNginxSeesThreeInstancesUnlessConsulTruncates(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		consul    string
		instances int
	}{"by default": {"", 3}, "with enable_truncate": {truncating, 12}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := startWeighted(t, c.consul)
			proxy := proxybed.Nginx(t, proxybed.Config{Resolver: w.Consul.DNSAddr})
			testbed.Eventually(t, "it uses that many", func() error {
				served, err := w.spread(proxy, 12)
				if err == nil && inUse(served) != c.instances {
					err = fmt.Errorf("the instances served %v", served)
				}
				return err
			})
		})
	}
}

func TestAProxyWithCapsyncAsItsOnlyNameserver(t *testing.T) {
	t.Parallel()
	w := startWeighted(t, truncating)
	// HAProxy's default of 30 s is cut short.
	haproxy := proxybed.HAProxy(t, proxybed.Config{Resolver: w.front, Hold: "hold timeout 2s"})
	nginx := proxybed.Nginx(t, proxybed.Config{Resolver: w.front})
	testbed.Eventually(t, "HAProxy follows the weights", w.gets(haproxy, 12, 0.5))
	testbed.Eventually(t, "nginx follows the weights", w.gets(nginx, 12, 0.5))
	w.Daemon.Kill()
	w.put(1, guard.Withhold, 1)
	testbed.Eventually(t, "HAProxy has no server left", func() error {
		if status := fetch(t, haproxy); status != http.StatusServiceUnavailable {
			return fmt.Errorf("a client got a %d", status)
		}
		return nil
	})
	testbed.Throughout(t, time.Second, "nginx keeps its last answer", w.gets(nginx, 12, 0.5))
	if status := fetch(t, proxybed.Nginx(t, proxybed.Config{Resolver: w.front})); status != http.StatusBadGateway {
		t.Errorf("a new nginx answers %d", status)
	}
	w.Start()
	testbed.Eventually(t, "HAProxy is back", w.gets(haproxy, 11, 11.0/21))
	testbed.Eventually(t, "nginx is back", w.gets(nginx, 11, 11.0/21))
}
