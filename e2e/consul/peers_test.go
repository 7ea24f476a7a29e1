package consul

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// Of three nodes, one serves and two are withheld. Its daemon is lost, and its instance runs dry.
func TestPeersStopCountingOnALostDaemon(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "frozen": syscall.SIGSTOP} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var scenes []*scene
			var all []rig.Instance
			var daemons []*capsyncbed.Daemon
			for i, a := range consulbed.StartCluster(t, 1, 2, consulbed.Options{ACL: true}) {
				s := sceneOn(t, rig.Agent, a)
				in := s.Add("api", fmt.Sprint("api-", i), limited.Config{})
				if i > 0 {
					in.SetHeadroom(8)
				}
				scenes, all, daemons = append(scenes, s), append(all, in), append(daemons, s.Start())
			}
			s, dns := scenes[0], scenes[1].Consul
			testbed.Eventually(t, "the first is verified", s.verified(all[0]))
			testbed.Eventually(t, "only the first serves", dns.Serves("api", all[0].Addr()))

			daemons[0].Signal(signal)
			lost := time.Now()
			all[0].SetHeadroom(0)
			testbed.Eventually(t, "the other two are back", dns.Serves("api", all[0].Addr(), all[1].Addr(), all[2].Addr()))
			t.Logf("back after %.1f s", time.Since(lost).Seconds())

			all[0].Refill()
			if signal == syscall.SIGSTOP {
				daemons[0].Signal(syscall.SIGCONT)
			} else {
				daemons[0] = s.Start()
			}
			testbed.Eventually(t, "the first is counted on again", dns.Serves("api", all[0].Addr()))

			for _, d := range daemons {
				d.Stop(syscall.SIGTERM)
			}
			testbed.Eventually(t, "no heartbeat is left", func() error {
				services, _, err := dns.Client.Catalog().Services(nil)
				if _, left := services[consulbed.Heartbeat]; left {
					return fmt.Errorf("the services are %v", services)
				}
				return err
			})
		})
	}
}

// BenchmarkGapInDNS deregisters the only serving instance while its peer is
// withheld, and times how long DNS has neither. The baseline is the least that
// any program could do: the same deregistration, and with its answer, the one
// request that brings the peer back.
func BenchmarkGapInDNS(b *testing.B) {
	for _, c := range []struct {
		name  string
		mode  rig.Kind
		nodes int
	}{{"agent/one node", rig.Agent, 1}, {"agent/two nodes", rig.Agent, 2}, {"catalog", rig.Catalog, 1}} {
		b.Run(c.name, func(b *testing.B) {
			var scenes []*scene
			for _, a := range consulbed.StartCluster(b, 1, c.nodes-1, consulbed.Options{ACL: true, Persistent: true}) {
				scenes = append(scenes, sceneOn(b, c.mode, a))
				scenes[len(scenes)-1].Start()
			}
			goes, stays := scenes[0], scenes[c.nodes-1]
			p := rig.Pair{Short: stays.Add("api", "stays", limited.Config{}), Fine: goes.Add("api", "goes", limited.Config{})}
			p.Short.SetHeadroom(2)
			plain := rig.Pair{Short: stays.Add("plain", "plain-stays", limited.Config{}), Fine: goes.Add("plain", "plain-goes", limited.Config{})}

			var gaps, baselines []time.Duration
			for b.Loop() {
				goes.Register(p.Fine.Service, plain.Fine.Service)
				stays.SetLive(plain.Short.ID, false)
				goes.awaitRight(p)
				testbed.Eventually(b, "one unguarded instance serves", goes.Consul.Serves("plain", plain.Fine.Addr()))
				gaps = append(gaps, goes.timeGap(p, func() { goes.Deregister(p.Fine.ID) }))
				baselines = append(baselines, goes.timeGap(plain, func() {
					goes.Deregister(plain.Fine.ID)
					stays.SetLive(plain.Short.ID, true)
				}))
			}
			slices.Sort(gaps)
			slices.Sort(baselines)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(gaps[len(gaps)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(gaps[len(gaps)-1].Seconds()*1000, "longest-ms")
			b.ReportMetric(baselines[len(baselines)/2].Seconds()*1000, "baseline-median-ms")
		})
	}
}

// timeGap asks DNS all through a change, and gives the time from its first empty answer to its first with the short instance.
func (s *scene) timeGap(p rig.Pair, change func()) time.Duration {
	gap := make(chan time.Duration, 1)
	go func() {
		defer close(gap)
		var emptied time.Time
		for began := time.Now(); time.Since(began) < testbed.Patience; time.Sleep(100 * time.Microsecond) {
			addrs, err := s.Consul.LookupSRV(p.Short.Name)
			if emptied.IsZero() && err == nil && !slices.Contains(addrs, p.Fine.Addr()) {
				emptied = time.Now()
			}
			if slices.Equal(addrs, []string{p.Short.Addr()}) {
				gap <- time.Since(emptied)
				return
			}
		}
	}()
	change()
	d, ok := <-gap
	if !ok {
		s.Fatal("the instance that stays did not return")
	}
	return d
}
