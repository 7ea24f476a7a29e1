package reports

import (
	"fmt"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// scene is the service "api", whose instances "a" and "b" each allow 1,000 requests an hour.
type scene struct{ *rig.Rig }

func newScene(t *testing.T, kind rig.Kind) scene {
	t.Parallel()
	r := scene{rig.New(t, kind)}
	r.Add("api", "a", limited.Config{})
	r.Add("api", "b", limited.Config{})
	return r
}

// inConsul guards the instances on a real agent.
func inConsul(t *testing.T, settings string) scene {
	r := newScene(t, rig.Agent)
	r.Services = fmt.Sprintf("data_dir = %q\n", t.TempDir()) + rig.Service("api", settings)
	r.start()
	return r
}

// asEndpoints lists the instances in the config, with no registry.
func asEndpoints(t *testing.T, settings string) scene {
	r := newScene(t, rig.Endpoints)
	r.Services = rig.Service("api", settings, rig.EndpointBlocks(r.Servers))
	r.start()
	return r
}

func (r scene) start() {
	r.Helper()
	r.Start()
	for id := range r.Servers {
		r.Await(id, "is known", capsyncbed.Known)
	}
}

// crash is kill -9, and a new daemon with the same data_dir.
func (r scene) crash() {
	r.Helper()
	r.Daemon.Kill()
	r.start()
}

func (r scene) call(id string) client.Report { return capsyncbed.Call(r, r.Servers[id]) }

// figures is a report of what instance a has left until a reset.
func (r scene) figures(remaining int, reset time.Duration) client.Report {
	return capsyncbed.Figures(r.Servers["a"].Addr(), remaining, reset)
}

func (r scene) report(reports ...client.Report) {
	r.Helper()
	r.Daemon.Report(r, reports...)
}

func (r scene) wantIgnored(report client.Report, reason string) {
	r.Helper()
	r.Must(capsyncbed.Ignores(r, r.Daemon.Client(), report, reason))
}

func (r scene) route(need guard.Amounts) client.RouteAnswer {
	r.Helper()
	answer, err := r.Daemon.Client().Route(r.Context(), client.RouteRequest{Service: "api", Task: guard.Task{Need: need}, Reserve: "10m"})
	r.Must(err)
	return answer
}
