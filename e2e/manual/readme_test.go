package manual

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/openaimock"
)

// A registry starts with these servers as api-0, api-1 and so on. It gives its block of the
// config, and a check that its strictest client gets exactly the instances with these indexes.
type registry func(t *testing.T, servers []*limited.Server) (block string, serves func(...int) func() error)

func onConsul(t *testing.T, servers []*limited.Server) (string, func(...int) func() error) {
	agent := consulbed.Start(t, consulbed.Options{})
	for i, s := range servers {
		testbed.Check(t, agent.Register(consulbed.Service{Name: "api", ID: fmt.Sprint("api-", i), Addr: s.Addr()}))
	}
	return fmt.Sprintf("consul { address = %q }\n", agent.Addr), func(indexes ...int) func() error {
		var addrs []string
		for _, i := range indexes {
			addrs = append(addrs, servers[i].Addr())
		}
		return agent.Passes("api", addrs...)
	}
}

func onEtcd(t *testing.T, servers []*limited.Server) (string, func(...int) func() error) {
	etcd := etcdbed.Start(t, etcdbed.Options{Binary: true})
	for i, s := range servers {
		etcd.Put(t, fmt.Sprint("/services/api/api-", i), fmt.Sprintf(`{"Addr":%q}`, s.Addr()))
	}
	block, _, _ := strings.Cut(testbed.Block(t, "docs/etcd.md", "hcl", "advertise"), `service "api"`)
	return strings.Replace(block, "127.0.0.1:2379", etcd.Endpoints()[0], 1), func(indexes ...int) func() error {
		var ids []string
		for _, i := range indexes {
			ids = append(ids, fmt.Sprint("api-", i))
		}
		return etcd.Holds(t, "/available/api/", ids...)
	}
}

// e2e/interop runs the same config behind HAProxy.
func TestTheREADMEsFirstConfigTakesOutOnlyWhatOthersCanRelieve(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]registry{"Consul": onConsul, "etcd": onEtcd} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var servers []*limited.Server
			for i := range 3 {
				servers = append(servers, limited.Start(t, limited.Config{Limit: 1e6, NoFigures: i == 2}))
			}
			servers[1].SetHeadroom(5)
			block, serves := start(t, servers)
			d := capsyncbed.StartReady(t, block+testbed.Block(t, "README.md", "hcl", `service "api"`))
			d.Await(t, "api-2", "is unknown", func(in client.Instance) bool { return in.Reason == guard.ReasonCapacityUnknown })
			testbed.Eventually(t, "the short one is out, and the silent one is in", serves(0, 2))

			servers[0].SetHeadroom(5)
			testbed.Eventually(t, "the silent one serves alone", serves(2))
			servers[2].Spend(1e6)
			testbed.Eventually(t, "the short ones take over once it refuses", serves(0, 1))

			if code := d.Stop(syscall.SIGTERM); code != 0 {
				t.Errorf("the daemon ended with %d", code)
			}
			testbed.Eventually(t, "a stop brings all back", serves(0, 1, 2))
		})
	}
}

func TestTheREADMEsSecondConfigUsesBothQuotasAndMeetsNoRefusal(t *testing.T) {
	t.Parallel()
	config, endpoints := testbed.Block(t, "README.md", "hcl", `service "gpt-4o"`), map[string]client.Endpoint{}
	var vendors []*openaimock.Server
	for id, url := range map[string]string{"openai": "https://api.openai.com/v1", "azure": "https://acme.openai.azure.com/openai/v1"} {
		vendor := openaimock.Start(openaimock.Config{Keys: []string{id}, Requests: 20, Tokens: 1e6, Window: time.Hour})
		t.Cleanup(vendor.Close)
		config, endpoints[id], vendors = strings.Replace(config, url, vendor.URL, 1), client.Endpoint{URL: vendor.URL, Key: id}, append(vendors, vendor)
	}
	if strings.Contains(config, "https:") {
		t.Fatalf("the config names a vendor that no mock stands in for:\n%s", config)
	}
	d := capsyncbed.StartReady(t, config)
	d.Await(t, "azure", "is known", func(client.Instance) bool { return true })
	caller := http.Client{Transport: &client.Transport{Client: d.Client(), Endpoints: endpoints, Need: func(*http.Request) client.RouteRequest {
		return client.RouteRequest{Service: "gpt-4o", Task: guard.Task{Need: guard.Amounts{"requests": 1, "tokens": 4000}}}
	}}}
	for range 50 {
		response, err := caller.Post(client.BaseURL+"chat/completions", "application/json",
			strings.NewReader(`{"model":"gpt-4o","max_tokens":5,"messages":[{"role":"user","content":"hello"}]}`))
		if _, full := errors.AsType[*client.NoRoomError](err); full {
			continue
		}
		testbed.Check(t, err)
		testbed.Must(io.Copy(io.Discard, response.Body))
		testbed.Check(t, response.Body.Close())
	}
	for _, vendor := range vendors {
		// A tenth of each quota is the reserve.
		if counts := vendor.Counts(); counts.Admitted < 17 || counts.Refused+counts.Unauthorized > 0 {
			t.Errorf("a vendor that allows 20 requests saw %+v", counts)
		}
	}
}
