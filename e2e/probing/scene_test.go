package probing

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// brisk is for probes that should be frequent, and patient on a busy machine.
const brisk = `
    interval = "200ms"
    timeout  = "20s"
`

// scene is a daemon that guards the service "api" on its own Consul agent.
type scene struct{ *rig.Rig }

func start(t *testing.T, serviceBody string, instances ...consulbed.Service) scene {
	t.Helper()
	r := scene{rig.New(t, rig.Agent)}
	r.Register(instances...)
	r.Guard("log_level = \"trace\"\n" + rig.Service("api", `hold = "0s"`, serviceBody))
	return r
}

// instance takes its metadata as key, value, key, value.
func instance(id, addr string, meta ...string) consulbed.Service {
	s := consulbed.Service{Name: "api", ID: id, Addr: addr, Meta: map[string]string{}}
	for i := 0; i < len(meta); i += 2 {
		s.Meta[meta[i]] = meta[i+1]
	}
	return s
}

func (r scene) unknown(id string, want guard.Reason) {
	r.Helper()
	r.Await(id, "is unknown for "+string(want), func(in client.Instance) bool {
		return in.Verdict == guard.LivenessOnly && in.UnknownReason == want
	})
}

// checkOutput waits until the instance's check in Consul holds some text.
func (r scene) checkOutput(id, holding string) (output string) {
	r.Helper()
	testbed.Eventually(r, "the check of "+id+" holds "+holding, func() error {
		checks, err := r.Consul.Checks("api")
		if check := checks[r.Consul.Node+"/"+id]; check != nil {
			output = check.Output
		}
		if err == nil && !strings.Contains(output, holding) {
			err = fmt.Errorf("it is %q", output)
		}
		return err
	})
	return output
}

// serve gives the host:port of a loopback server.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// capsync is capsyncbed.Want for a command that must not show the secret. It gives the standard output.
func capsync(t *testing.T, args []string, code int, texts ...string) string {
	t.Helper()
	got := capsyncbed.Want(t, args, code, texts...)
	if strings.Contains(strings.ToLower(got.Stdout+got.Stderr), secret) {
		t.Errorf("%q shows the secret:\n%s%s", args, got.Stdout, got.Stderr)
	}
	return got.Stdout
}

const secret = "zebra7quartz9mango"
