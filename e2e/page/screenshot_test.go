//go:build screenshot

package page_test

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// TestScreenshot retakes docs/status-page.png, of the real daemon under clients that follow Consul's DNS.
// The load lasts for the 15 minutes that the chart shows:
//
//	go test -count=1 -timeout 20m -tags screenshot -run Screenshot ./e2e/page
func TestScreenshot(t *testing.T) {
	const window, loadFor = 4 * time.Minute, 15 * time.Minute
	r := rig.New(t, rig.Agent)
	testbed.Must(capsyncbed.Binary()) // so that no build runs inside the windows
	origin := time.Now()
	register(r, "api-1", "standard", limited.Config{Limit: 2400, Window: window, Origin: origin})
	register(r, "api-2", "standard", limited.Config{Limit: 1500, Window: window, Origin: origin.Add(-window / 3)})
	register(r, "api-3", "standard", limited.Config{Limit: 500, Window: window, Origin: origin})
	register(r, "api-spare", "premium", limited.Config{Limit: 2000, Window: window, Origin: origin})
	d := capsyncbed.StartReady(t, fmt.Sprintf(`
		consul { address = %q }
		service "api" {
			tier "premium" { standby = true }
		}`, r.Consul.Addr))

	client := load.Client{Shape: load.Steady(9), Duration: time.Until(origin.Add(loadFor)), Seed: 1,
		Resolve: func(context.Context) ([]string, error) { return r.Consul.LookupSRV("api") }}
	t.Logf("%+v", client.Run(t.Context(), time.Now()))

	p := open(t, "http://"+d.Addr+"/?service=api")
	p.prefer("dark")
	p.resize(1440, 988)
	p.shows(".row[data-state=withheld]", "api-3")
	p.check(os.WriteFile("../../docs/status-page.png", testbed.Must(p.page.Screenshot(false, nil)), 0o644))
}
