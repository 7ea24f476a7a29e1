package etcd_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

// go-zero has left a key behind each time that it registered a process again.
func TestOneProcessUnderTwentyKeysIsOneInstance(t *testing.T) {
	t.Parallel()
	s := newScene(t, etcdbed.Options{})
	copied := s.Servers["a"]
	all := []string{"a", "b", "c"}
	for i := range 19 {
		id := fmt.Sprint("a-", i)
		s.Servers[id], all = copied, append(all, id)
		s.register(id)
	}
	s.keepsSource()
	copied.SetHeadroom(2)
	// Half of the pool is two of three instances, and not eleven of 22 keys.
	capsyncbed.StartReady(s, strings.Replace(s.Config(), "hold =", "min_available = \"50%\"\nhold =", 1))
	s.AwaitServing("api", "b", "c")

	// Nor do twenty keys with room count as the two that must serve.
	copied.Refill()
	s.AwaitServing("api", all...)
	for _, id := range []string{"b", "c"} {
		s.Servers[id].SetHeadroom(5)
	}
	s.awaitVerdict("b", guard.InsufficientHeadroom, guard.Advertise)
	s.awaitVerdict("c", guard.InsufficientHeadroom, guard.Advertise)

	if got, once := copied.Counts().Probes, s.Servers["c"].Counts().Probes; got > once+2 {
		s.Errorf("the process got %d probes, and one with a single key %d", got, once)
	}
}

func TestARegistrationThatSaysTLSIsProbedOverTLS(t *testing.T) {
	t.Parallel()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Limit", "1000")
		w.Header().Set("X-RateLimit-Remaining", "900")
	}))
	defer server.Close()
	s := newScene(t, etcdbed.Options{})
	s.Settings = `catalog "kratos" { source = "/microservices/" }`
	for id, endpoint := range map[string]string{"new": "https://%s", "old": "http://%s?isSecure=true"} {
		s.Etcd.Put(s, "/microservices/api/"+id, fmt.Sprintf(`{"endpoints":["`+endpoint+`"]}`, server.Listener.Addr()))
	}
	ca := filepath.Join(s.TempDir(), "ca.pem")
	s.Must(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	capsyncbed.StartReady(s, strings.Replace(s.Config(), "max_quota_pct", fmt.Sprintf("tls { ca_file = %q }\nmax_quota_pct", ca), 1))
	s.awaitVerdict("new", guard.CapacityVerified, guard.Advertise)
	s.awaitVerdict("old", guard.CapacityVerified, guard.Advertise)
}

func TestAServiceBlockMatchesADNSNameInAnyCase(t *testing.T) {
	t.Parallel()
	s := newScene(t, etcdbed.Options{})
	s.registerForDNS()
	s.Settings = "catalog \"skydns\" {\nsource = \"/skydns/\"\nadvertise = \"/skydns-live/\"\n}"
	s.Servers["a"].SetHeadroom(2)
	capsyncbed.StartReady(s, strings.Replace(s.Config(), `"api*"`, `"API.Example.test"`, 1))
	testbed.Eventually(s, "a is withheld", s.Etcd.Holds(s, "/skydns-live/test/example/api/", "b", "c"))
}
