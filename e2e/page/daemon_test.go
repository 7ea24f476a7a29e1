package page_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// probedServices guards every service, and follows its quota at once.
var probedServices = rig.Service("*", `hold = "0s"`, "weights = true", rig.FreeProbe("1s"))

// register starts a rate-limited server, and registers it under the id's first word.
func register(r *rig.Rig, id, tier string, cfg limited.Config) *limited.Server {
	r.Helper()
	name, _, _ := strings.Cut(id, "-")
	return r.AddAs(consulbed.Service{Name: name, ID: id, Tags: []string{"capsync"}, Meta: map[string]string{"capsync-tier": tier}}, cfg).Server
}

// prints runs a command until it ends as it should: a starved daemon can be without fresh evidence for a moment.
func prints(t *testing.T, d *capsyncbed.Daemon, code int, part string, args ...string) (result capsyncbed.Result) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("%v prints %q", args, part), func() error {
		if result = capsyncbed.Run(t, append(args, "--config", d.Config)...); result.Code != code || !strings.Contains(result.Stdout, part) {
			return fmt.Errorf("%+v", result)
		}
		return nil
	})
	return result
}

func TestEveryViewFollowsTheRealDaemon(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	register(r, "api-1", "free", limited.Config{})
	short := register(r, "api-2", "free", limited.Config{})
	short.SetHeadroom(2)
	d := r.Guard(probedServices)
	p := open(t, "http://"+d.Addr)
	p.shows(".row[data-state=withheld]", "n1/api-2", "20 of 1k", "headroom below the threshold")
	p.shows(".row[data-state=advertised]", "capacity verified, by probe", "weight ", " req/s")
	p.shows("#changes", "withheld")

	prints(t, d, 0, "n1/api-2  INSUFFICIENT_HEADROOM  withhold", "status", "api")
	prints(t, d, 3, "Unplaced: requests=100\n", "route", "api", "--need", "requests=1000", "--split", "--reserve", "0s")
	var answer client.RouteAnswer
	p.check(json.Unmarshal([]byte(prints(t, d, 0, `"api-1"`, "route", "api", "--need", "requests=900", "--reserve", "10m", "--json").Stdout), &answer))
	prints(t, d, 3, "Unplaced: requests=1\n", "route", "api", "--need", "requests=1", "--reserve", "0s")
	prints(t, d, 0, "Gave back", "route", "--release", answer.Reservation)
	prints(t, d, 0, "Directive: proceed", "route", "api", "--need", "requests=900", "--reserve", "0s")
	d.AwaitText(t, "/metrics", `resource_id="api-2",service="api"} 0.02`, `capsync_probes_total{service="api",state="measured"}`, "capsync_registry_writes_total")

	short.Refill()
	p.shows("#changes", "withheld → advertised")
	d.Kill()
	p.shows("#fault", "unreachable")
}

func TestSaysWhatAFrozenConsulOrDaemonKeepsBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	register(r, "api-1", "free", limited.Config{})
	second := register(r, "api-2", "free", limited.Config{})
	d := r.Guard(probedServices)
	p := open(t, "http://"+d.Addr)
	p.has("#headline .title", "All clear")

	r.Consul.Signal(syscall.SIGSTOP)
	defer r.Consul.Signal(syscall.SIGCONT)
	second.SetHeadroom(2)
	p.shows(".row[data-state=unpublished]", "n1/api-2", "not yet withheld", "since ", "clients still see it advertised")
	p.has("#totals [data-state=withheld] b, .summary", "0", "2 of 2 serving")
	p.shows("#headline", "1 not published yet")
	p.shows(".change:first-child", "advertised → not yet withheld")
	r.Consul.Signal(syscall.SIGCONT)
	p.shows(".row[data-state=withheld]", "n1/api-2")

	// These words are for a request that is still open. One that has timed out is "unreachable".
	d.Signal(syscall.SIGSTOP)
	p.shows("#fault", "The daemon doesn't answer. What you see is from")
	p.has("#link", "No answer")
	d.Signal(syscall.SIGCONT)
	p.has("#link, #fault", "Live")
}

func TestTwoDaemonsOnEtcdEachNameTheOthersServices(t *testing.T) {
	t.Parallel()
	r, server := rig.New(t, rig.Etcd), limited.Start(t, limited.Config{})
	// Services are shared out by a hash of random names. With this many, each daemon gets some.
	const services = 24
	for i := range services {
		r.Register(consulbed.Service{Name: fmt.Sprintf("svc-%02d", i), ID: "a", Addr: server.Addr()})
	}
	first, second := r.Guard(probedServices), r.Start()
	var owner, service string
	testbed.Eventually(t, "the second daemon guards a service", func() error {
		status, err := second.Status()
		if err != nil || len(status.Instances) == 0 {
			return cmp.Or(err, errors.New("it has none"))
		}
		owner, service = status.Registries[0].Member, status.Instances[0].Service
		return nil
	})

	p := open(t, "http://"+first.Addr)
	p.shows("#registries", "etcd", "(this daemon) owns svc-", owner+" owns svc-")
	p.shows("#elsewhere", "Another daemon, "+owner+", owns svc-")
	p.visit("http://" + first.Addr + "/?service=" + service)
	p.has("#headline .title, #headline .detail", "Guarded elsewhere", "Another daemon, "+owner+", owns "+service+".")
	p.visit("http://" + second.Addr + "/?service=" + service)
	p.has(".row .name, .row .label", "a", "advertised")
}

func TestPeersAgreeOnWhoGrantsAndShowATakeover(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Etcd)
	start := func() *capsyncbed.Daemon {
		addr := testbed.FreeAddr()
		d := capsyncbed.Start(t, r.Block()+fmt.Sprintf(`
			data_dir = %q
			peers { advertise = %q }
			service "llm" {
				endpoint "east" { url = "http://127.0.0.1:1/v1" }
			}`, t.TempDir(), addr), "--listen", addr)
		d.Addr = addr
		testbed.Eventually(t, "the peer is ready", d.Ready)
		return d
	}
	first, second := start(), start()
	p := open(t, "http://"+first.Addr)
	p.has("#peers .name, #peers .members li", first.Addr+" (this daemon) grants", second.Addr)
	p.visit("http://" + second.Addr)
	p.has("#peers .name, #peers .members li", first.Addr+" grants", second.Addr+" (this daemon)")

	first.Signal(syscall.SIGTERM)
	p.has("#peers .name, #peers .members li", second.Addr+" (this daemon) grants")
	p.lists("east")
}

func TestEndpointsAloneOverTLS(t *testing.T) {
	t.Parallel()
	ca := testbed.NewCA(t)
	cert, key := ca.Issue(t, "capsync", "127.0.0.1")
	d := capsyncbed.Start(t, fmt.Sprintf(`
		data_dir = %q
		api {
			token = "a-token-for-the-page"
			tls {
				cert_file = %q
				key_file  = %q
			}
		}
		service "llm" {
			endpoint "east" { url = "http://127.0.0.1:1/v1" }
			endpoint "west" { url = "http://127.0.0.1:2/v1" }
		}`, t.TempDir(), cert, key))
	prints(t, d, 0, "east", "status")
	p := open(t, "https://"+d.Addr)
	p.shows("#login", "needs its API token")
	p.fill("#token", "a-token-for-the-page")
	p.click("#login button")
	p.lists("east", "west")
	// Endpoints without traffic have no figures, which is no fault.
	p.has("#headline .detail, #problems p, #warnings p", "No instance needs attention.")
	p.is(`document.title`, "capsync")

	prints(t, d, 0, "", "override", "llm", "west", "withhold", "--for", "700h")
	p.shows(".row[data-state=withheld]", "west", "set by an override, 29d 4h left, until ")
	p.is(`document.title`, "(1 withheld) capsync")
}

func TestShowsWhoWaitsForADeclaredQuota(t *testing.T) {
	t.Parallel()
	d := capsyncbed.StartReady(t, fmt.Sprintf(`
		data_dir = %q
		service "llm" {
			endpoint "east" { url = "http://127.0.0.1:1/v1" }
			quota "requests" {
				limit  = 100
				window = "1h"
			}
			quota "concurrency" { limit = 8 }
		}`, t.TempDir()))
	p := open(t, "http://"+d.Addr)
	// Shares fade with time, so both are granted at once, and not by two commands.
	for caller, requests := range map[string]float64{"batch": 60, "chat": 20} {
		testbed.Must(d.Client().Route(t.Context(), client.RouteRequest{Service: "llm", Caller: caller, Reserve: "10m", Task: guard.Task{Need: guard.Amounts{"requests": requests}}}))
	}

	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	ended := make(chan error, 1)
	go func() {
		_, err := d.Client().Route(ctx, client.RouteRequest{Service: "llm", Caller: "batch", Wait: "10m", Task: guard.Task{Need: guard.Amounts{"requests": 50}}})
		ended <- err
	}()
	p.shows(".summary", "1 waiting for room")
	p.shows("#headline", "1 request waits for room.")
	p.has(".caller .name, .caller .share", "batch", "75%", "chat", "25%")
	p.shows(".caller:first-child", "1 waiting, the longest for ")
	p.shows(".notes", "2 of 8 slots busy")
	p.has(".verdict", "liveness only") // a count verifies only while reports arrive
	testbed.Must(d.Client().Report(t.Context(), client.Report{Service: "llm", ResourceID: "east", Status: 200}))
	p.shows(".verdict", "by count")

	hangUp()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("the wait ended with %v", err)
	}
	p.has(".queue > .waiting", "none waiting")
}
