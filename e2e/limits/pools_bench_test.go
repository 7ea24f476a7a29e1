package limits

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/proxybed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func poolCases() []scenario {
	return append(onEachKind(report.Pools, "dns", "400, 200 and 100 in 10 s, at 86%", []setup{equal, fixedWeights, defaults}, throughDNS), scenario{
		Result: report.Result{Section: report.Pools, Case: "nginx's `limit_req`, at 75%"}, name: "nginx",
		setups: []setup{equal, retries, fixedWeights, defaults}, run: behindHAProxy,
	})
}

// throughDNS has clients that keep SRV answers for 1 s, and report each response.
func throughDNS(t *trial, kind limited.Kind) {
	const window, capacity = 10 * time.Second, 70
	const from, until = warmUp * window, (warmUp + 12) * window
	var resolve load.Resolver
	t.prepare(func() {
		origin := time.Now()
		pool := uneven(400, 200, 100, func(limit int) string {
			origin = origin.Add(-window * 3 / 10)
			return limited.Start(t, limited.Config{Kind: kind, Limit: limit, Window: window, Origin: origin, NoFigures: true}).Addr()
		})
		if resolve = t.drawn(pool); t.hasCapsync() {
			front := t.guard(pool, weighted(rig.NoProbe))
			resolve = load.SRV(front, dnsName, time.Second, seed)
		}
	})
	t.offer(&load.Client{Shape: load.Steady(0.86 * capacity), Duration: until, Resolve: resolve}, 0, t.hasCapsync())
	t.figure(report.Failed, 2, t.sent(from, until).refusedPct(), atMost(0.3))
	if !t.hasCapsync() {
		return
	}

	// What was learned must cause no write once the pressure is off.
	const settle, watch = 3 * window, 6 * window
	writes := func(from time.Duration) float64 {
		t.sleepUntil(from + settle)
		before := t.writes()
		t.sleepUntil(from + settle + watch)
		return t.writes() - before
	}
	t.figure("Limits learned", 0, float64(len(t.learned())), atLeast(1))
	var light sync.WaitGroup
	began := t.now()
	light.Go(func() {
		t.offer(&load.Client{Shape: load.Steady(0.2 * capacity), Duration: settle + watch, Resolve: resolve}, began, true)
	})
	t.figure("Registry writes in a minute at 20% load", 0, writes(began), none)
	light.Wait()
	t.figure("Registry writes in a minute of no load", 0, writes(t.now()), none)
}

func behindHAProxy(t *trial) {
	const from, until = warmUp * time.Second, (warmUp + 180) * time.Second
	var proxy load.Resolver
	t.prepare(func() {
		pool := uneven(20, 8, 4, func(perS int) string {
			addr := testbed.FreeAddr()
			proxybed.RunNginx(t, addr, fmt.Sprintf(`
  access_log off;
  limit_req_zone $server_port zone=all:1m rate=%dr/s;
  server {
    listen %s;
    location %s { return 200; }
    location / { limit_req zone=all burst=5 nodelay; empty_gif; }
  }`, perS, addr, limited.HealthPath))
			return addr
		})
		var cfg proxybed.Config
		if t.hasCapsync() {
			cfg.Syslog = testbed.FreeAddr()
			cfg.Resolver = t.guard(pool, fmt.Sprintf("syslog { listen = %q }\n", cfg.Syslog)+weighted(`client_lag = "200ms"`, refusesWith503))
		}
		proxy = t.haproxy(pool, cfg)
	})
	t.offer(&load.Client{Shape: load.Steady(0.75 * 32), Duration: until, Resolve: proxy}, 0, false)
	t.figure(report.Failed, 2, t.sent(from, until).refusedPct(), atMost(1))
}

func queueCases() []scenario {
	return []scenario{{Result: report.Result{Section: report.Queues, Case: "Queues"}, name: "vllm", setups: []setup{leastConn, fixedWeights, defaults}, run: queues}}
}

// queues takes the longest call for its window.
func queues(t *trial) {
	const from, until = warmUp * 3 * time.Second, (warmUp*3 + 100) * time.Second
	var proxy load.Resolver
	t.prepare(func() {
		pool := uneven(16, 8, 4, func(slots int) string {
			cfg := slotted(slots)
			cfg.Queue = true
			return limited.Start(t, cfg).Addr()
		})
		var cfg proxybed.Config
		if t.hasCapsync() {
			cfg.Resolver = t.guard(pool, vllmRecipe(t))
		}
		proxy = t.haproxy(pool, cfg)
	})
	var offering sync.WaitGroup
	offering.Go(func() {
		work := func(choice uint64) string { return fmt.Sprintf("/?lasts=%dms", 1000+choice%2000) }
		t.offer(&load.Client{Shape: load.Steady(0.75 * 28 / 2), Duration: until, Resolve: proxy, Path: work}, 0, false)
	})
	t.sleepUntil(from)
	before := t.changes()
	t.sleepUntil(until)
	changes := t.changes() - before
	offering.Wait()

	var seconds []float64
	for _, c := range t.sent(from, until).served() {
		seconds = append(seconds, (c.ended - c.sent).Seconds())
	}
	slices.Sort(seconds)
	t.figure("Median, s", 1, seconds[len(seconds)/2], noTarget)
	t.figure("p99, s", 1, seconds[len(seconds)*99/100], atMost(4))
	t.figure("Routing changes", 0, changes, atMost(20))
	t.figure("Failed", 0, float64(t.sent(from, until).refused()), none)
}

// vllmRecipe is the manual's, with this service's name and addresses.
func vllmRecipe(t *trial) string {
	recipe := testbed.Block(t, "docs/recipes.md", "hcl", `service "vllm"`)
	return strings.NewReplacer("dns {}", rig.DNSBlock("$FRONT", "$CONSUL"), `service "vllm"`, fmt.Sprintf("service %q", service)).Replace(recipe)
}
