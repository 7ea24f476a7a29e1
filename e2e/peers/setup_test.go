package peers

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// elect makes the test itself the granter of a fleet in Consul, under some address, until resign.
func (f *fleet) elect(address string) (term adapters.Term, resign func()) {
	f.Helper()
	registry := testbed.Must(consul.New(consul.Config{Address: f.Consul.Addr, Mode: "catalog", Token: f.Token.SecretID}, hclog.NewNullLogger()))
	ctx, cancel := context.WithCancel(f.Context())
	terms, ended := make(chan adapters.Term, 1), make(chan struct{})
	go func() {
		defer close(ended)
		defer registry.Close()
		registry.Campaign(ctx, address, func(r adapters.Roster) {
			if r.Term != nil && len(terms) == 0 {
				terms <- r.Term
			}
		})
	}()
	resign = func() { cancel(); <-ended }
	f.Cleanup(resign)
	return <-terms, resign
}

func TestAnAddressOutsideAllowedHostsIsNeverCalled(t *testing.T) {
	f := newFleet(t, rig.Catalog, budgeted)
	listener := testbed.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	var calls atomic.Int64
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			calls.Add(1)
			conn.Close()
		}
	}()
	f.elect(listener.Addr().String())

	// Loopback is allowed only to a daemon that advertises it. Nobody calls this one's name.
	d := f.prepare()
	d.listen = strings.Replace(d.addr, "127.0.0.1", "0.0.0.0", 1)
	f.launch(d, "peers {\n advertise = \"capsync.invalid:9585\"\n allowed_hosts = [\"capsync.invalid\"]\n}")
	f.await(d, "it says why it has no granter", func(s client.Status) bool { return strings.Contains(s.Peers.Problem, "allowed_hosts") })
	_, err := d.Route(f.Context(), request("job", "usd", 1, "60s"))
	f.wantStatus(err, http.StatusServiceUnavailable, "allowed_hosts")
	f.wantStatus(d.Release(f.Context(), "r-1"), http.StatusServiceUnavailable, "allowed_hosts")
	f.wantIgnored(d, capsyncbed.Figures("127.0.0.1:1", 1, time.Hour), "delayed")
	if n := calls.Load(); n > 0 {
		t.Errorf("it was called %d times", n)
	}

	// The control: a daemon that allows the address does call it.
	allowed := f.prepare()
	f.launch(allowed, allowed.peersBlock())
	f.await(allowed, "it has called", func(client.Status) bool { return calls.Load() > 0 })
}

func TestAPeerThatIsSetUpDifferentlySaysWhyItCannotGrant(t *testing.T) {
	t.Parallel()
	for cause, differ := range map[string]func(*fleet){
		"the same api.token": func(f *fleet) { f.token = "another-fleet's-token" },
		"its authority":      func(f *fleet) { f.ca = testbed.NewCA(f) },
	} {
		t.Run(cause, func(t *testing.T) {
			f := newFleet(t, rig.Etcd, budgeted)
			granter := f.prepare()
			f.launch(granter, granter.peersBlock())
			f.granterOf(granter)
			differ(f)
			odd := f.prepare()
			f.launch(odd, odd.peersBlock())
			f.await(odd, "it names the cause", func(s client.Status) bool { return strings.Contains(s.Peers.Problem, cause) })
			_, err := odd.Route(f.Context(), request("job", "usd", 1, "60s"))
			f.wantStatus(err, http.StatusServiceUnavailable, cause)
			f.grant(granter, "job", "usd", 1)
		})
	}
}

func TestATokenThatIsRotatedOnTheGranterFirstIsNotBlamedOnCallers(t *testing.T) {
	f := newFleet(t, rig.Etcd, `service "chat" {
  endpoint "vendor" { url = "http://127.0.0.1:1/v1" }
}`)
	granter, others := f.start()
	f.Must(os.WriteFile(granter.tokenFile(), []byte("the-fleet's-next-token"), 0o600))
	_, err := others[0].Route(f.Context(), request("chat", "tokens", 1, "60s"))
	f.wantStatus(err, http.StatusServiceUnavailable, "the same api.token")
	f.Must(os.WriteFile(granter.tokenFile(), []byte(f.token), 0o600))
	f.granterOf(f.daemons...)
	f.grant(others[0], "chat", "tokens", 1)
}

func TestADamagedStateIsNoFreshBudget(t *testing.T) {
	f := newFleet(t, rig.Catalog, budgeted)
	term, resign := f.elect("127.0.0.1:1")
	f.Must(term.Store(f.Context(), []byte(`{"v":1}`)))
	resign()
	for range 2 {
		d := f.prepare()
		f.launch(d, d.peersBlock())
		f.await(d, "it says why it can't grant", func(s client.Status) bool { return strings.Contains(s.Peers.Problem, "damaged") })
		_, err := d.Route(f.Context(), request("job", "usd", 1, ""))
		f.wantStatus(err, http.StatusServiceUnavailable, "damaged")
	}
	testbed.Must(f.Consul.Client.KV().Delete("capsync/fleet/grants", nil))
	f.granterOf(f.daemons...)
	f.grant(f.daemons[1], "job", "usd", budget)
}

func TestTurningPeersOnKeepsWhatEachDaemonSpent(t *testing.T) {
	f := newFleet(t, rig.Etcd, budgeted)
	for _, usd := range []float64{500, 700} {
		d := f.prepare()
		f.launch(d, "")
		f.grant(d, "job", "usd", usd)
		d.Stop(syscall.SIGTERM)
	}
	for range 2 { // the second start adds nothing again
		for _, d := range f.daemons {
			f.launch(d, d.peersBlock())
		}
		f.granterOf(f.daemons...)
		f.wantNoRoom(f.daemons[0], "job", "usd", 801)
		f.grant(f.daemons[1], "job", "usd", 0.001)
		for _, d := range f.daemons {
			d.Stop(syscall.SIGTERM)
		}
	}
	f.launch(f.daemons[0], f.daemons[0].peersBlock())
	f.grant(f.daemons[0], "job", "usd", 799)
}

func TestAnOverrideOfAnEndpointOutlastsItsGranter(t *testing.T) {
	inEachMode(t, budgeted, func(f *fleet) {
		old, others := f.start()
		override := func(action string) {
			f.Helper()
			// That of the daemons may only read overrides.
			config := filepath.Join(f.TempDir(), "capsync.hcl")
			content := testbed.ReadFile(others[0].config())
			if f.Kind != rig.Etcd {
				token := testbed.Must(f.Consul.NewToken(consulbed.Policy(f, "override"))).SecretID
				content = strings.Replace(content, others[0].node.TokenFile, testbed.TempFile(f, "token", token), 1)
			}
			f.Must(os.WriteFile(config, []byte(content), 0o600))
			if result := capsyncbed.Run(f, "override", "job", "vendor", action, "--config", config); result.Code != 0 || !strings.Contains(result.Stdout, "for all peers") {
				f.Fatalf("override gives %+v", result)
			}
		}
		withheld := func(in client.Instance) bool { return in.Routing == guard.Withhold }
		override("withhold")
		f.ownerOf("vendor", withheld, old)
		f.wantNoRoom(others[0], "job", "usd", 1)
		old.Stop(syscall.SIGTERM)
		f.ownerOf("vendor", withheld, f.granterOf(others...))
		f.wantNoRoom(others[0], "job", "usd", 1)
		override("clear")
		f.ownerOf("vendor", func(in client.Instance) bool { return !withheld(in) }, others...)
		f.grant(others[0], "job", "usd", 1)
	})
}

// A daemon of the last release is such a one.
func TestADaemonWithoutPeersKeepsItsShare(t *testing.T) {
	inEachMode(t, measured, func(f *fleet) {
		alone, peer := f.prepare(), f.prepare()
		f.launch(alone, "")
		f.launch(peer, peer.peersBlock())
		f.granterOf(peer)
		f.await(alone, "both are members", func(s client.Status) bool {
			return s.Peers == nil && (f.Kind == rig.Agent || len(s.Registries[0].Members) == 2)
		})
		for i, owners := 0, map[*daemon]bool{}; len(owners) < 2; i++ {
			service := fmt.Sprint("model-", i)
			f.addModel(i%2, service, "")
			owners[f.ownerOf(service+"-1", capsyncbed.HeadroomIs(100), f.daemons...)] = true
			f.grant(peer, service, "tokens", 50_000)
			f.wantNoRoom(peer, service, "tokens", 50_000)
			f.grant(alone, service, "tokens", 1)
		}
	})
}
