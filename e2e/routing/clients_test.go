package routing

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/proxybed"
)

const dnsName = service + ".service.consul."

// About how many milliseconds of processor the parts of a request take, in all programs together.
const requestMs, lookupMs, proxyMs, reportMs = 0.45, 1.0, 0.35, 0.6

// route is how clients find an instance.
type route struct {
	// open starts their proxy, if they have one.
	open func(*trial) load.Resolver
	// ms is what it adds to the cost of a request.
	ms float64
}

var (
	eachTime = route{srv(0).open, lookupMs}

	firstAddress = route{func(t *trial) load.Resolver {
		return load.FirstAddress(t.dns, dnsName, t.Servers[instanceID(0)].Port)
	}, lookupMs}

	haproxy = route{func(t *trial) load.Resolver {
		t.proxyReports = true
		return t.through(proxybed.HAProxy(t, proxybed.Config{Resolver: t.dns, Syslog: t.syslog}))
	}, proxyMs}

	nginx = route{func(t *trial) load.Resolver {
		return t.through(proxybed.Nginx(t, proxybed.Config{Resolver: t.dns, NoRetry: !t.retries}))
	}, proxyMs}

	traefik = route{startTraefik, proxyMs}
)

// srv follows SRV records and their weights, and keeps each answer for ttl.
func srv(ttl time.Duration) route {
	return route{open: func(t *trial) load.Resolver { return load.SRV(t.dns, dnsName, ttl, seed) }}
}

// startTraefik follows Consul's catalog, not DNS.
func startTraefik(t *trial) load.Resolver {
	addr := testbed.FreeAddr()
	proxy := testbed.Must(testbed.Start(exec.Command(testbed.Must(testbed.Tool("traefik")),
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		"--entryPoints.web.address="+addr,
		"--providers.providersThrottleDuration=100ms",
		"--providers.consulCatalog.endpoint.address="+t.Consul.Addr,
		"--providers.consulCatalog.watch=true",
		"--providers.consulCatalog.strictChecks=passing,warning",
		"--providers.consulCatalog.defaultRule={{ if eq .Name \""+service+"\" }}PathPrefix(`/`){{ else }}Host(`other`){{ end }}",
	)))
	t.Cleanup(func() {
		if proxy.Kill(); t.Failed() {
			t.Log(proxy.Output())
		}
	})
	return t.through(addr)
}

// through waits until a proxy reaches the pool, and sends everything to it.
func (t *trial) through(proxy string) load.Resolver {
	testbed.Eventually(t, "the proxy reaches the pool", func() error {
		resp, err := http.Get("http://" + proxy + limited.HealthPath)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("it answers %s", resp.Status)
		}
		return nil
	})
	t.proxied = true
	return load.Fixed(proxy)
}

// reporter reports each instance's response to capsync's API.
func (r *arena) reporter() func(context.Context, string, time.Time, int, http.Header) error {
	// After a stall, reports that each took a connection would pass the daemon's limit.
	capsync, inFlight := r.Daemon.Client(), make(chan struct{}, 32)
	return func(ctx context.Context, addr string, sent time.Time, status int, header http.Header) error {
		if status != http.StatusOK && status != http.StatusTooManyRequests {
			return nil // a proxy's own answer
		}
		inFlight <- struct{}{}
		defer func() { <-inFlight }()
		answer, err := capsync.Report(ctx, capsyncbed.ReportOf(cmp.Or(header.Get(limited.AddrHeader), addr), sent, status, header))
		if err == nil && answer.Accepted != 1 {
			err = fmt.Errorf("a report was ignored: %+v", answer.Ignored)
		}
		return err
	}
}
