package ops

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func dataDirKey(dir string) string { return fmt.Sprintf("data_dir = %q\n", dir) }

// endpointsBlock is a service with an endpoint for each server.
func endpointsBlock(servers map[string]*limited.Server) string {
	return rig.Service("llm", rig.EndpointBlocks(servers), rig.FreeProbe("100ms"))
}

func TestThreeURLsAndNoRegistryAreAWorkingCapsync(t *testing.T) {
	t.Parallel()
	dataDir, servers := filepath.Join(t.TempDir(), "data"), map[string]*limited.Server{}
	for _, id := range []string{"a", "b", "low"} {
		servers[id] = limited.Start(t, limited.Config{})
	}
	servers["low"].SetHeadroom(2)
	d := capsyncbed.StartReady(t, dataDirKey(dataDir)+endpointsBlock(servers))
	d.AwaitRouting(t, "a", guard.Advertise)
	d.AwaitRouting(t, "b", guard.Advertise)
	d.AwaitRouting(t, "low", guard.Withhold)
	capsyncbed.Want(t, []string{"status", "--config", d.Config}, 0, "llm", "low")
	capsyncbed.Want(t, []string{"probe", "--config", d.Config, "--service", "llm", "--id", "low"}, 0, servers["low"].URL(limited.QuotaPath))

	capsyncbed.Want(t, []string{"override", "llm", "c", "withhold", "--config", d.Config}, 1, `no instance "c"`)
	if got := capsyncbed.Run(t, "override", "llm", "a", "WITHHOLD", "--config", d.Config); got.Code != 0 || got.Stderr != "" || testbed.Holds(got.Stdout, dataDir) != nil {
		t.Fatalf("override gave %+v", got)
	}
	d.AwaitRouting(t, "a", guard.Withhold)
	capsyncbed.Want(t, []string{"route", "llm", "--need", "requests=5", "--config", d.Config}, 0, servers["b"].Addr())

	d.Kill()
	capsyncbed.Want(t, []string{"cleanup", "--config", d.Config}, 0)
	d = capsyncbed.StartReady(t, dataDirKey(dataDir)+endpointsBlock(servers))
	d.AwaitRouting(t, "a", guard.Withhold)
	capsyncbed.Want(t, []string{"override", "llm", "a", "clear", "--config", d.Config}, 0)
	d.AwaitRouting(t, "a", guard.Advertise)
}

func TestAReloadBringsTheFirstEndpointAndRemovesTheLast(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	registry := dataDirKey(t.TempDir()) + r.Block() + serviceBlock("*")
	d := capsyncbed.StartReady(t, registry)
	testbed.Eventually(t, "api is guarded", r.Guarded(api))
	defer neverServed(r, api)()

	d.Reload(t, registry+endpointsBlock(map[string]*limited.Server{"first": limited.Start(t, limited.Config{})}))
	d.AwaitRouting(t, "first", guard.Advertise)

	d.Reload(t, registry)
	testbed.Eventually(t, "the endpoint is gone", func() error {
		status, err := d.Get("/v1/status")
		// The list of changes says that it went, and nothing else knows of it.
		changes := gjson.GetBytes(status, "changes").Raw
		if err == nil && (!strings.Contains(changes, `"gone"`) || strings.Contains(strings.Replace(string(status), changes, "", 1), `"llm"`)) {
			err = fmt.Errorf("the status is %s", status)
		}
		return err
	})
}

func TestADryRunStartsBesideADaemonThatHasTheSyslogAddress(t *testing.T) {
	t.Parallel()
	config := dataDirKey(t.TempDir()) + fmt.Sprintf("syslog { listen = %q }\n", testbed.FreeAddr()) + endpointsBlock(map[string]*limited.Server{"a": limited.Start(t, limited.Config{})})
	d := capsyncbed.StartReady(t, config)
	dry := capsyncbed.StartReady(t, config, "--dry-run")
	dry.AwaitOutput(t, "takes no reports over syslog", "address already in use")
	capsyncbed.Want(t, []string{"run", "--config", d.Config, "--listen", testbed.FreeAddr()}, 1, "listen for syslog")
}
