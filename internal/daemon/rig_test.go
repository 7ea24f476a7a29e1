package daemon_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"go.uber.org/goleak"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/daemon"
	"github.com/capsync/capsync/internal/testbed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a running daemon, and the registry in memory that it guards. The real ones are under e2e.
type rig struct {
	*daemon.Daemon
	t    *testing.T
	dir  string
	stop func()
	// publishing is held to stall the loop at its next record.
	publishing sync.Mutex
	running    chan struct{}

	mu        sync.Mutex
	observer  adapters.Observer
	selector  adapters.Selector
	pools     map[string][]adapters.Instance
	published int
	log       bytes.Buffer
}

// registry is the rig as the daemon sees it.
type registry struct {
	adapters.Registry
	*rig
}

func (registry) Name() string    { return "test" }
func (registry) FoldsCase() bool { return true }

func (r registry) Select(s adapters.Selector) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.selector = s
}

func (r registry) Run(ctx context.Context, o adapters.Observer) error {
	r.observer = o
	o.Overrides(nil)
	o.Status(adapters.Status{Ready: true})
	close(r.running)
	<-ctx.Done()
	return nil
}

func (r registry) Publish(record guard.Record) {
	r.mu.Lock()
	r.published++
	instances := r.pools[record.Service]
	if i := slices.IndexFunc(instances[:min(len(instances), 100)], func(in adapters.Instance) bool { return in.Key == record.Key() }); i >= 0 && len(instances) < 100 {
		instances[i].Record = &record
		r.observer.Pool(adapters.Pool{Service: record.Service, Instances: slices.Clone(instances)})
	}
	r.mu.Unlock()
	r.publishing.Lock()
	defer r.publishing.Unlock()
}

func (registry) Lookup(context.Context, string) (adapters.Pool, error) { return adapters.Pool{}, nil }

func (r registry) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func start(t *testing.T, hcl string) *rig { return startIn(t, t.TempDir(), hcl) }

func startIn(t *testing.T, dir, hcl string) *rig {
	r := &rig{t: t, dir: dir, running: make(chan struct{}), pools: map[string][]adapters.Instance{}}
	log := hclog.New(&hclog.LoggerOptions{Output: registry{rig: r}})
	r.Daemon = testbed.Must(daemon.New(daemon.Options{Config: r.load(hcl), Registries: []adapters.Registry{registry{rig: r}}, Logger: log}))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	<-r.running
	return r
}

func (r *rig) load(hcl string) *config.Config {
	path := filepath.Join(r.dir, "capsync.hcl")
	if err := os.WriteFile(path, []byte(hcl), 0o600); err != nil {
		r.t.Fatal(err)
	}
	return testbed.Must(config.Load(path))
}

// register replaces the instances of a service.
func (r *rig) register(service string, instances ...adapters.Instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pools[service] = slices.Clone(instances)
	r.selector(service, nil)
	r.observer.Pool(adapters.Pool{Service: service, Instances: slices.Clone(instances)})
}

func (r *rig) status(service string) client.Status {
	return testbed.Must(r.Status(r.t.Context(), client.Query{Service: service}))
}

// await waits until the instances of a service are routed as want says, in the order of their ids.
func (r *rig) await(service string, want ...guard.Reason) {
	r.t.Helper()
	testbed.Eventually(r.t, service+" is routed as it should be", func() error {
		var got []guard.Reason
		for _, in := range r.status(service).Instances {
			got = append(got, in.Reason)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("the reasons are %.200s", fmt.Sprint(got))
		}
		return nil
	})
}

func (r *rig) publishes() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.published
}

func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) awaitLog(text string) {
	r.t.Helper()
	r.until("the log says "+text, func() bool { return r.logged(text) > 0 })
}

func (r *rig) until(what string, done func() bool) {
	r.t.Helper()
	testbed.Eventually(r.t, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (r *rig) route(service string, requests float64) client.RouteAnswer {
	r.t.Helper()
	answer, err := r.Route(r.t.Context(), client.RouteRequest{Service: service, Task: guard.Task{Need: guard.Amounts{"requests": requests}, Split: true}})
	if err != nil {
		r.t.Fatal(err)
	}
	return answer
}

func granted(answer client.RouteAnswer) (n float64) {
	for _, g := range answer.Grants {
		n += g.Amount["requests"]
	}
	return n
}

// serve starts a server, and gives n instances behind it. Each has its own path, so they are no copies.
func serve(t *testing.T, n int, handler http.HandlerFunc, meta ...string) (instances []adapters.Instance) {
	server := httptest.NewServer(handler)
	t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	port := server.Listener.Addr().(*net.TCPAddr).Port
	for i := range n {
		in := adapters.Instance{
			Key: guard.Key{ID: fmt.Sprintf("%d-%04d", port, i)}, Host: "127.0.0.1", Port: port, Live: true, Owned: true,
			Meta: map[string]string{"capsync-path": fmt.Sprint("/", i)},
		}
		for pair := range slices.Chunk(meta, 2) {
			in.Meta[pair[0]] = pair[1]
		}
		instances = append(instances, in)
	}
	return instances
}

// named gives the instances the ids a, b and so on.
func named(instances ...adapters.Instance) []adapters.Instance {
	for i := range instances {
		instances[i].ID = string(rune('a' + i))
	}
	return instances
}

// left answers with a remainder of 1,000.
func left(n int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "1000")
		w.Header().Set("X-RateLimit-Remaining", fmt.Sprint(n))
	}
}

func refuse(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "600")
		w.WriteHeader(status)
	}
}

// every is a config that guards all services with a free probe.
func every(interval string) string {
	return fmt.Sprintf("service \"*\" {\nprobe \"headers\" {\ninterval = %q\ntimeout = \"5m\"\nmax_quota_pct = 100\n}\n}\n", interval)
}
