//go:build interop

package interop

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAProxysReportsMoveItsTrafficOffAShortInstance(t *testing.T) {
	for name, start := range proxies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, syslog := rig.New(t, rig.Agent), testbed.FreeAddr()
			short := r.Add("api", "short", limited.Config{Limit: 1_000_000})
			r.Add("api", "spare", limited.Config{Limit: 1_000_000})
			d := r.Guard(fmt.Sprintf("syslog { listen = %q }\n", syslog) + rig.Service("api", rig.NoProbe))
			r.AwaitServing("api", "short", "spare")
			proxy := start(t, proxybed.Config{Resolver: r.Consul.DNSAddr, Syslog: syslog})
			for _, id := range []string{"short", "spare"} {
				testbed.Eventually(t, "reports verify "+id, func() error {
					fetch(t, proxy)
					in, err := d.Instance(id)
					if err == nil && (in.Verdict != guard.CapacityVerified || in.Evidence != guard.EvidenceReport) {
						err = fmt.Errorf("it is %s, by %q", in.Verdict, in.Evidence)
					}
					return err
				})
			}

			short.SetHeadroom(2)
			testbed.Eventually(t, "the proxy sends it nothing", func() error {
				before := short.Counts().Served
				for range 10 {
					if status := fetch(t, proxy); status != http.StatusOK {
						t.Fatalf("a client got a %d", status)
					}
				}
				if n := short.Counts().Served - before; n > 0 {
					return fmt.Errorf("it got %d of 10 requests", n)
				}
				return nil
			})
			if outcomes := testbed.Must(d.Status()).Reports.Outcomes; outcomes["malformed"]+outcomes["unknown_instance"] > 0 {
				t.Errorf("the outcomes are %v", outcomes)
			}
		})
	}
}
