package manual

import (
	"errors"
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
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/openaimock"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// e2e/interop runs the same config behind HAProxy.
func TestTheREADMEsFirstConfigTakesOutOnlyWhatOthersCanRelieve(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.Agent, rig.Etcd} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, kind)
			roomy, short := r.Add("api", "roomy", limited.Config{Limit: 1e6}), r.Add("api", "short", limited.Config{Limit: 1e6})
			silent := r.Add("api", "silent", limited.Config{Limit: 1e6, NoFigures: true})
			// In Consul, it is what the strictest client gets.
			serves := func(instances ...rig.Instance) func() error {
				var ids, addrs []string
				for _, in := range instances {
					ids, addrs = append(ids, in.ID), append(addrs, in.Addr())
				}
				if kind == rig.Etcd {
					return r.Serves("api", ids...)
				}
				return r.Consul.Passes("api", addrs...)
			}
			short.SetHeadroom(5)
			d := r.Guard(testbed.Block(t, "README.md", "hcl", `service "api"`))
			d.AwaitReason(t, "silent", guard.ReasonCapacityUnknown)
			testbed.Eventually(t, "the short one is out, and the silent one is in", serves(roomy, silent))

			roomy.SetHeadroom(5)
			testbed.Eventually(t, "the silent one serves alone", serves(silent))
			silent.Spend(1e6)
			testbed.Eventually(t, "the short ones take over once it refuses", serves(roomy, short))

			if code := d.Stop(syscall.SIGTERM); code != 0 {
				t.Errorf("the daemon ended with %d", code)
			}
			testbed.Eventually(t, "a stop brings all back", serves(roomy, short, silent))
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
	d.Await(t, "azure", "is known", capsyncbed.Known)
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
