package routing

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

const harmTime = 2 * window

// share is a steady load of pct of a pool's capacity.
func share(pct float64, pool []member) load.Shape {
	perS := 0.0
	for _, m := range pool {
		perS += float64(m.Limit) / m.Window.Seconds()
	}
	return load.Steady(perS * pct / 100)
}

func BenchmarkOverload(b *testing.B) {
	forKinds(b, func(b *testing.B, kind limited.Kind) {
		pool, d := unevenPool(kind), harmTime
		if kind == limited.TokenBucket {
			d = 45 * time.Second // full buckets last for 33 s
		}
		concludeOverload(b, "3 uneven instances", kind, compare(b, "", pool, stream(b, share(130, pool), d, eachTime)))
	}, limited.FixedWindow, limited.TokenBucket)
}

// BenchmarkOverloadBehindTraefik runs its set-ups one after another: together
// they would measure the processor.
func BenchmarkOverloadBehindTraefik(b *testing.B) {
	forKinds(b, func(b *testing.B, kind limited.Kind) {
		cfg, d := limited.Config{Kind: kind, Limit: 200, Window: window}, harmTime
		if kind == limited.TokenBucket {
			// The same rate from a bucket half as deep, which runs dry in 17 s.
			cfg.Limit, cfg.Window, d = 100, window/2, 3*window
		}
		pool := equalPool(40, cfg)
		var c comparison
		for setup := range report.Setups {
			r := newRig(b, setup)
			origin := prepare(b, "", pool, r)
			proxy, addr := r.startTraefik(b)
			c[setup] = r.try(b.Context(), nextWindow(origin), stream(b, share(130, pool), d, func(*rig) load.Resolver { return load.Fixed(addr) }))
			proxy.Kill()
			if r.daemon != nil {
				r.daemon.Kill()
			}
			r.agent.Kill()
		}
		c.requireSound(b)
		concludeOverload(b, "40 equal instances behind Traefik", kind, c)
	}, limited.FixedWindow, limited.TokenBucket)
}

func concludeOverload(b *testing.B, name string, kind limited.Kind, c comparison) {
	floor := c[report.LivenessOnly].client.Served - c[report.Capsync].probesServed
	conclude(b, "overload", fmt.Sprintf("%s, %s", name, kind),
		c.served().Want(fmt.Sprintf("≥ %d", floor), c[report.Capsync].client.Served >= floor),
		c.count("quota spent by probes", func(t trial) int { return t.probesServed }),
		c.count("found no instance", func(t trial) int { return t.client.Unresolved }))
}

// startTraefik puts a proxy in front of the pool, and gives its address.
func (r *rig) startTraefik(b *testing.B) (*testbed.Process, string) {
	addr, served := testbed.Addr(testbed.Must(testbed.FreePorts(1))[0]), "passing,warning"
	if r.setup == report.ConsulsBest {
		served = "passing"
	}
	proxy := testbed.Must(testbed.Start(exec.Command(testbed.Must(testbed.Tool("traefik")),
		"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		"--entryPoints.web.address="+addr,
		"--providers.providersThrottleDuration=100ms",
		"--providers.consulCatalog.endpoint.address="+r.agent.Addr,
		"--providers.consulCatalog.watch=true",
		"--providers.consulCatalog.strictChecks="+served,
		"--providers.consulCatalog.defaultRule={{ if eq .Name \""+service+"\" }}PathPrefix(`/`){{ else }}Host(`other`){{ end }}",
	)))
	b.Cleanup(proxy.Kill)
	testbed.Eventually(b, "Traefik reaches the pool", func() error {
		resp, err := http.Get("http://" + addr + limited.HealthPath)
		if err != nil {
			return fmt.Errorf("%w\n%s", err, proxy.Output())
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s\n%s", resp.Status, proxy.Output())
		}
		return nil
	})
	return proxy, addr
}

func BenchmarkLightLoad(b *testing.B) {
	forKinds(b, func(b *testing.B, kind limited.Kind) {
		pool := unevenPool(kind)
		c, changes := compareChanges(b, pool, stream(b, share(20, pool), harmTime, eachTime))
		conclude(b, "calm", fmt.Sprintf("20%% load, %s", kind), exactly(0, changes), c.failedPct())
	}, limited.FixedWindow, limited.TokenBucket, limited.SlidingWindow)
}

func BenchmarkHoveringHeadroom(b *testing.B) {
	_, changes := compareChanges(b, hoveringPool(), func(r *rig, start time.Time) load.Counts {
		// Each level lasts longer than the hold, which therefore can't be what keeps routing still.
		const stay = 3500 * time.Millisecond
		for i, pct := range []float64{hoverLow, hoverHigh, hoverLow, hoverHigh, hoverLow, hoverHigh} {
			r.servers["hovering"].SetHeadroom(pct)
			load.SleepUntil(b.Context(), start.Add(time.Duration(i+1)*stay))
		}
		return load.Counts{}
	})
	conclude(b, "calm", fmt.Sprintf("Headroom between %d%% and %d%%", hoverLow, hoverHigh), exactly(1, changes))
}

// compareChanges is compare, with a count of the changes of routing: those seen
// in DNS, or those that capsync reports if they are more.
func compareChanges(b *testing.B, pool []member, run clients) (comparison, report.Figure) {
	var seen [report.Setups]int
	c := compare(b, "", pool, func(r *rig, start time.Time) load.Counts {
		ctx, stop := context.WithCancel(b.Context())
		var counts load.Counts
		go func() { counts = run(r, start); stop() }()
		for last := slices.Sorted(slices.Values(r.addrs())); load.SleepUntil(ctx, time.Now().Add(20*time.Millisecond)); {
			now, err := r.resolve(ctx)
			if err != nil {
				b.Error(err)
			} else if !slices.Equal(now, last) {
				seen[r.setup]++
				last = now
			}
		}
		return counts
	})
	ours := c[report.Capsync]
	seen[report.Capsync] = max(seen[report.Capsync], len(ours.changesSince(b, ours.start)))
	return c, c.count("changes of routing", func(t trial) int { return seen[t.setup] })
}
