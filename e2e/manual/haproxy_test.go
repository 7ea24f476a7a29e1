package manual

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

const haproxyPage = "docs/haproxy.md"

// The pool runs at three quarters of its limits, where round robin fails one request in six.
func TestTheHAProxyPageLeadsFromNothingToLearnedWeights(t *testing.T) {
	t.Parallel()
	s, steps := newShell(t), testbed.Blocks(haproxyPage, "sh")
	if len(steps) != 4 {
		t.Fatalf("the page has %d steps, and the test runs 4", len(steps))
	}
	s.startConsul(consulbed.Options{})
	var smallest *limited.Server
	for i, perS := range []int{20, 8, 4} {
		smallest = limited.Start(t, limited.Config{Kind: limited.TokenBucket, Limit: perS, Window: time.Second, NoFigures: true})
		s.swaps = append(s.swaps, fmt.Sprintf("10.0.0.%d -port 8080", i+1), fmt.Sprintf("%s -port %d", smallest.Host, smallest.Port))
	}
	proxy, front, syslog := testbed.FreeAddr(), testbed.FreeAddr(), testbed.FreeAddr()
	_, frontPort, _ := net.SplitHostPort(front)
	s.swaps = append(s.swaps, "127.0.0.1:8000", proxy, "127.0.0.1:8600", s.agent.DNSAddr, "127.0.0.1:8653", front, "-p 8653", "-p "+frontPort,
		"127.0.0.1:9586", syslog, "syslog {}", fmt.Sprintf("syslog { listen = %q }", syslog), "dns {}", rig.DNSBlock(front, s.agent.DNSAddr))

	for _, command := range commands(steps[0]) {
		s.run(command, "Registered")
	}
	s.save("capsync.hcl", haproxyPage, "syslog {}")
	s.run(steps[1])

	testbed.WriteFile(t, filepath.Join(s.dir, "api.cfg"), testbed.Block(t, haproxyPage, "haproxy", "frontend"), 0o600)
	join, start, _ := strings.Cut(steps[2], "\n")
	s.run(join)
	joined := filepath.Join(s.dir, "haproxy.cfg")
	testbed.WriteFile(t, joined, s.swapped(testbed.ReadFile(joined)), 0o600)
	argv := strings.Fields(strings.Replace(start, "haproxy.cfg", joined, 1))
	proxybed.Run(t, proxy, argv[0], argv[1:]...)

	// A machine that stalls sends its requests in a bunch, which is rightly refused. One clean stretch is the proof.
	send := func(perS float64, d time.Duration) error {
		clients := load.Client{Shape: load.Steady(perS), Duration: d, Resolve: load.Fixed(proxy)}
		if counts := clients.Run(t.Context(), time.Now()); counts.FailedPct() >= 2 {
			return fmt.Errorf("the requests ended as %+v", counts)
		}
		return nil
	}
	testbed.Eventually(t, "under 2% fail", func() error { return send(24, 5*time.Second) })
	watch := commands(steps[3])
	s.run(watch[0], "api-3", "learned limit")
	s.run(watch[1], "NOERROR", " 65280 ", fmt.Sprintf(" %d ", smallest.Port))

	// Only Consul's answers can tell HAProxy of an instance that comes after capsync has gone.
	s.daemon.Kill()
	late := limited.Start(t, limited.Config{})
	testbed.Check(t, s.agent.Register(consulbed.Service{Name: "api", ID: "api-4", Addr: late.Addr()}))
	testbed.Eventually(t, "HAProxy falls back on Consul", func() error {
		if err := send(8, time.Second); err != nil {
			t.Errorf("without capsync, %v", err)
		}
		if late.Counts().Served == 0 {
			return errors.New("the new instance has had no request")
		}
		return nil
	})
}
