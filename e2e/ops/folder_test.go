package ops

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestEveryCommandTakesAFolderWithDefaults(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api, added := addPair(r, "api"), addPair(r, "added")
	d := &capsyncbed.Daemon{Addr: testbed.FreeAddr(), Config: t.TempDir()}
	capsyncbed.Want(t, []string{"run", "--config", d.Config}, 2, "has no *.hcl or *.json file")
	put := func(name, content string) string {
		return testbed.WriteFile(t, filepath.Join(d.Config, name), content, 0o600)
	}
	put("00-main.hcl", fmt.Sprintf("listen = %q\n", d.Addr)+r.Block())
	put("api.json", `{"service": {"api": {"min_headroom_pct": 42}}}`)
	put("shared.hcl", fmt.Sprintf("defaults {\nprobe \"headers\" {\npath = %q\ninterval = \"1500ms\"\ntimeout = \"10s\"\nmax_quota_pct = 100\n}\n}\n", limited.QuotaPath))
	capsyncbed.Want(t, []string{"validate", "--config", d.Config}, 0, `service "api": headers probe every 1.5s, at least 42% headroom`)

	d.Process = start(t, nil, testbed.Must(capsyncbed.Binary()), "run", "--config", d.Config)
	testbed.Eventually(t, "api is guarded", r.Guarded(api))
	capsyncbed.Want(t, []string{"status", "--config", d.Config}, 0, "api-2", "42.0%")
	capsyncbed.Want(t, []string{"summary", "--config", d.Config}, 0, "api")
	capsyncbed.Want(t, []string{"probe", api.Fine.Addr(), "--config", d.Config, "--service", "api"}, 0, api.Fine.URL(limited.QuotaPath))
	capsyncbed.Want(t, []string{"route", "api", "--need", "requests=1", "--config", d.Config}, 0, api.Fine.Addr())

	file := put("new.hcl", "service \"added\" {}\nconsul {}")
	d.Signal(syscall.SIGHUP)
	d.AwaitOutput(t, "reload failed", "new.hcl:2:1: Only one consul block", "00-main.hcl:2 has one")
	put("new.hcl", `service "added" {}`)
	d.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "a new file is read", r.Guarded(added))
	testbed.Must(0, os.Rename(file, file+".off"))
	d.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "a file that has gone is released", r.NoChecks("added"))

	capsyncbed.Want(t, override(d, "api api-2 advertise"), 0)
	d.AwaitRouting(t, "api-2", guard.Advertise)
	d.Kill()
	capsyncbed.Want(t, []string{"cleanup", "--config", d.Config}, 0)
	testbed.Eventually(t, "api is released", r.NoChecks("api"))
}
