// Command demo sends the same load to two really rate-limited pools, one of
// them guarded by the real capsync daemon, and shows what becomes of it.
//
//	make demo [REGISTRY=consul]
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
)

const (
	window       = 10 * time.Second
	requestsPerS = 150
	maxDuration  = 10 * time.Minute
	// The two services, alike but for capsync's config.
	guardedService, unguardedService = "api", "unguarded"
)

const serviceBlock = `
service "` + guardedService + `" {
  probe "headers" {
    path     = "` + limited.ProbePath + `"
    interval = "1s"
  }
}
`

func main() {
	name := flag.String("registry", "etcd", "where clients find instances: etcd or consul")
	duration := flag.Duration("duration", 3*window, "how long to send requests")
	flag.Parse()
	launch, known := map[string]launcher{"etcd": launchEtcd, "consul": launchConsul}[*name]
	switch {
	case !known:
		fail(2, fmt.Errorf("-registry is %q: it must be etcd or consul", *name))
	case *duration <= 0 || *duration > maxDuration:
		fail(2, fmt.Errorf("-duration is %v: it must be above 0 and at most %v", *duration, maxDuration))
	case flag.NArg() > 0:
		fail(2, fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0)))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	fmt.Printf("Starting %s, two pools of rate-limited servers and capsync...\n", *name)
	if err := run(ctx, launch, *duration, newView(os.Stdout)); err != nil {
		fail(1, err)
	}
}

func fail(code int, err error) {
	fmt.Fprintln(os.Stderr, "demo:", err)
	os.Exit(code)
}

// pool is one service, and the client that uses it.
type pool struct {
	servers map[string]*limited.Server
	client  *load.Client
}

func (p *pool) close() {
	for _, server := range p.servers {
		server.Close()
	}
}

// populate starts the instances of a service, and registers them.
func (p *pool) populate(ctx context.Context, reg registry, service string, origin time.Time) error {
	for id, limit := range map[string]int{"api-1": 1600, "api-2": 200, "api-3": 200} {
		server, err := limited.Launch(limited.Config{Limit: limit, Window: window, Origin: origin})
		if err != nil {
			return err
		}
		p.servers[id] = server
		if err := reg.register(ctx, service, id, server.Addr()); err != nil {
			return fmt.Errorf("register %s: %w", id, err)
		}
	}
	return nil
}

func run(ctx context.Context, launch launcher, duration time.Duration, v *view) error {
	// Building comes first, since it can take longer than all the rest.
	if _, err := capsyncbed.Binary(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "capsync-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	reg, err := launch(dir)
	if err != nil {
		return err
	}
	defer reg.close()

	pools, origin := map[string]*pool{}, time.Now().Truncate(time.Second)
	for _, service := range []string{guardedService, unguardedService} {
		p := &pool{
			servers: map[string]*limited.Server{},
			client:  &load.Client{Shape: load.Steady(requestsPerS), Duration: duration, Resolve: reg.resolver(service)},
		}
		defer p.close()
		if err := p.populate(ctx, reg, service, origin); err != nil {
			return err
		}
		pools[service] = p
	}
	daemon, err := capsyncbed.Launch(dir, reg.config()+serviceBlock)
	if err != nil {
		return err
	}
	defer daemon.Stop(syscall.SIGTERM)
	if err := awaitPools(ctx, daemon, pools); err != nil {
		return fmt.Errorf("wait for capsync: %w\n%s", err, daemon.Output())
	}
	if ctx.Err() != nil {
		return nil
	}
	return watch(ctx, daemon, pools[guardedService], pools[unguardedService], v)
}

// awaitPools waits until clients can find every instance and capsync has read each, or ctx ends.
func awaitPools(ctx context.Context, daemon *capsyncbed.Daemon, pools map[string]*pool) error {
	return testbed.Await(testbed.Patience, func() error {
		if ctx.Err() != nil {
			return nil
		}
		for service, p := range pools {
			addrs, err := p.client.Resolve(ctx)
			if err != nil {
				return err
			}
			if len(addrs) != len(p.servers) {
				return fmt.Errorf("clients find only %v for %s", addrs, service)
			}
		}
		status, err := daemon.Status()
		for _, in := range status.Instances {
			if in.HeadroomPct == nil {
				return fmt.Errorf("capsync has no reading of %s: %s", in.ResourceID, in.Detail)
			}
		}
		return cmp.Or(err, daemon.Ready())
	})
}

// watch sends the load to both pools, and shows how they fare until it ends.
func watch(ctx context.Context, daemon *capsyncbed.Daemon, guarded, unguarded *pool, v *view) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	start := time.Now()
	for _, p := range []*pool{guarded, unguarded} {
		clients.Go(func() { p.client.Run(ctx, start) })
	}
	v.introduce(daemon.Addr)
	// Ctrl-C also reaches the daemon and Consul, so nothing that follows it is counted.
	var with, without load.Counts
	for at := time.Duration(0); at < guarded.client.Duration && load.SleepUntil(ctx, start.Add(at)); at += v.every {
		with, without = guarded.client.Counts(), unguarded.client.Counts()
		if status, err := daemon.Status(); err == nil {
			v.show(at, status.Instances, with, without)
		} else if load.SleepUntil(ctx, time.Now().Add(v.every)) {
			return fmt.Errorf("ask capsync for its status: %w\n%s", err, daemon.Output())
		}
	}
	if clients.Wait(); ctx.Err() == nil {
		with, without = guarded.client.Counts(), unguarded.client.Counts()
	}
	probes := 0
	for _, server := range guarded.servers {
		probes += server.Counts().Probes
	}
	v.conclude(with, without, probes)
	return nil
}
