package tools

import (
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// startDaemon has the service "llm", with no probe and 100 requests a day, and "api", which is probed.
func startDaemon(t *testing.T, settings string) (d *capsyncbed.Daemon, llm *limited.Server) {
	r, llm, api := rig.New(t, rig.Endpoints), limited.Start(t, limited.Config{}), limited.Start(t, limited.Config{})
	d = r.Guard(settings + "\n" +
		rig.Service("llm", rig.NoProbe, rig.EndpointBlocks(map[string]*limited.Server{"east": llm}), "quota \"requests\" {\nlimit = 100\nwindow = \"24h\"\n}") +
		rig.Service("api", rig.FreeProbe("1s"), rig.EndpointBlocks(map[string]*limited.Server{"west": api})))
	if settings == "" {
		d.Await(t, "east", "is known", capsyncbed.Known)
		d.Await(t, "west", "has a figure", func(in client.Instance) bool { return in.HeadroomPct != nil })
	}
	return d, llm
}
