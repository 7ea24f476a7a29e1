package etcd_test

import (
	"fmt"
	"net/url"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	etcdresolver "go.etcd.io/etcd/client/v3/naming/resolver"
	"google.golang.org/grpc/resolver"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

// grpcClient stands where gRPC's channel does, and keeps what the resolver tells it.
type grpcClient struct {
	resolver.ClientConn
	addresses atomic.Pointer[[]string]
}

func (c *grpcClient) UpdateState(state resolver.State) error {
	var addresses []string
	for _, endpoint := range state.Endpoints {
		addresses = append(addresses, endpoint.Addresses[0].Addr)
	}
	slices.Sort(addresses)
	c.addresses.Store(&addresses)
	return nil
}

func (s *scene) startGRPCClient() *grpcClient {
	c := &grpcClient{}
	c.addresses.Store(new([]string))
	target := resolver.Target{URL: *testbed.Must(url.Parse("etcd:////available/api"))}
	r := testbed.Must(testbed.Must(etcdresolver.NewBuilder(s.Etcd.Client)).Build(target, c, resolver.BuildOptions{}))
	s.Cleanup(r.Close)
	return c
}

func (s *scene) awaitResolved(c *grpcClient, ids ...string) {
	s.Helper()
	var want []string
	for _, id := range ids {
		want = append(want, s.Servers[id].Addr())
	}
	slices.Sort(want)
	testbed.Eventually(s, "gRPC's resolver is right", func() error {
		if got := *c.addresses.Load(); !slices.Equal(got, want) {
			return fmt.Errorf("it has %v, want %v", got, want)
		}
		return nil
	})
}

// registerForDNS registers the instances again, as api.example.test.
func (s *scene) registerForDNS() {
	for id, server := range s.Servers {
		s.Etcd.Put(s, "/skydns/test/example/api/"+id, fmt.Sprintf(`{"host":%q,"port":%d}`, server.Host, server.Port))
	}
}

// awaitDNS gives the answer's TTL.
func (s *scene) awaitDNS(dns *etcdbed.CoreDNS, ids ...string) (ttl uint32) {
	s.Helper()
	var want []int
	for _, id := range ids {
		want = append(want, s.Servers[id].Port)
	}
	slices.Sort(want)
	testbed.Eventually(s, "CoreDNS is right", func() (err error) {
		var got []int
		if got, ttl, err = dns.Lookup("api.example.test"); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("it has the ports %v, want %v", got, want)
		}
		return err
	})
	return ttl
}

func TestAShortInstanceLeavesCoreDNSAndGRPCAndReturns(t *testing.T) {
	onBothServers(t, etcdbed.Options{}, func(s *scene) {
		s.registerForDNS()
		s.Etcd.Put(s, "/skydns/test/example/api/broken", "not JSON") // mirrored, it would fail the whole name
		s.Settings += `
catalog "skydns" {
  source    = "/skydns/"
  advertise = "/skydns-live/"
}`
		s.keepsSource()
		s.Start()
		dns, grpc := s.Etcd.StartCoreDNS(s, "/skydns-live"), s.startGRPCClient()
		s.awaitResolved(grpc, "a", "b", "c")
		if ttl := s.awaitDNS(dns, "a", "b", "c"); ttl != 2 {
			s.Errorf("the answer's TTL is %d, want 2", ttl)
		}

		s.Servers["a"].SetHeadroom(2)
		s.awaitResolved(grpc, "b", "c")
		s.awaitDNS(dns, "b", "c")
		if r := s.awaitVerdict("a", guard.InsufficientHeadroom, guard.Withhold); r.HeadroomPct == nil || *r.HeadroomPct != 2 {
			s.Errorf("the record is %+v, want 2%% headroom", r)
		}

		s.Servers["a"].Refill()
		s.awaitResolved(grpc, "a", "b", "c")
		s.awaitDNS(dns, "a", "b", "c")
	})
}

func TestCoreDNSIgnoresTheCaseOfAQueryButNotOfAKey(t *testing.T) {
	t.Parallel()
	s := newScene(t, etcdbed.Options{})
	s.Etcd.Put(s, "/skydns/test/orders/a", `{"host":"127.0.0.1","port":1}`)
	s.Etcd.Put(s, "/skydns/test/Orders/b", `{"host":"127.0.0.1","port":2}`)
	dns := s.Etcd.StartCoreDNS(s, "/skydns")
	for _, name := range []string{"orders.test", "Orders.test"} {
		if ports, _, err := dns.Lookup(name); err != nil || !slices.Equal(ports, []int{1}) {
			s.Errorf("%s has the ports %v, %v; want only that of the key in lower case", name, ports, err)
		}
	}
}

func TestALeasedMirrorFailsOpenInCoreDNS(t *testing.T) {
	t.Parallel()
	s := newScene(t, etcdbed.Options{})
	s.registerForDNS()
	s.Settings = `lease_ttl = "5s"
catalog "skydns" {
  source        = "/skydns/"
  advertise     = "/skydns-live/"
  leased_mirror = true
}`
	s.Servers["a"].SetHeadroom(2)
	dns := s.Etcd.StartCoreDNS(s, "/skydns-live", "/skydns")
	d := s.Start()
	s.awaitDNS(dns, "b", "c")

	d.Stop(syscall.SIGKILL)
	s.awaitDNS(dns, "a", "b", "c")
	s.Etcd.Delete(s, "/skydns/test/example/api/c")
	s.awaitDNS(dns, "a", "b")
}
