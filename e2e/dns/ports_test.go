package dns

import (
	"bytes"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAServiceWithNamedPortsIsAtItsDefaultPort(t *testing.T) {
	t.Parallel()
	for mode, add := range map[string]func(*consulbed.Agent, ...consulbed.Service) error{
		"agent": (*consulbed.Agent).Register, "catalog": (*consulbed.Agent).RegisterExternal,
	} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			agent, front := consulbed.Start(t, consulbed.Options{}), testbed.FreeAddr()
			large, small := pair(t)
			testbed.Check(t, add(agent, consulbed.Service{Name: "api", ID: "large", Addr: large.Addr()}, consulbed.Service{Name: "api", ID: "small", Addr: small.Addr()}))
			d := capsyncbed.StartReady(t, rig.ConsulBlock(withNamedPorts(t, agent), `mode = "`+mode+`"`)+rig.DNSBlock(front, agent.DNSAddr, "")+
				rig.Service("api", "weights = true", "reports = true", rig.FreeProbe("500ms")))

			if probed := d.AwaitVerdict(t, "large", guard.CapacityVerified); probed.Address != large.Addr() {
				t.Errorf("its address is %q, want %q", probed.Address, large.Addr())
			}
			favours(t, front, "api.service.consul", large)
			d.Report(t, capsyncbed.ReportOf(small.Addr(), time.Now(), http.StatusTooManyRequests, http.Header{"Retry-After": {"60"}}))
			d.AwaitReason(t, "small", guard.ReasonThrottled)
		})
	}
}

// withNamedPorts gives the address of an agent that shows each instance as Consul 1.22 shows one that was registered
// with Ports and no Port. The agent behind it may be too old to take such a registration.
func withNamedPorts(t *testing.T, agent *consulbed.Agent) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Addr})
	proxy.ErrorLog = log.New(io.Discard, "", 0) // the daemon hangs up on its blocking queries when it stops
	proxy.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode != http.StatusOK || !strings.HasPrefix(resp.Request.URL.Path, "/v1/health/service/") {
			return nil
		}
		defer resp.Body.Close()
		var entries []api.ServiceEntry
		if err := json.NewDecoder(resp.Body).Decode(&entries); err != nil {
			return err
		}
		for _, e := range entries {
			e.Service.Ports = api.ServicePorts{{Name: "admin", Port: 1}, {Name: "http", Port: e.Service.Port, Default: true}}
			e.Service.Port, e.Service.TaggedAddresses = 0, nil
		}
		body, err := json.Marshal(entries)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		resp.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
