//go:build screenshot

package page_test

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/load"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// TestScreenshot retakes docs/status-page.png, of the real daemon under clients that follow Consul's DNS:
//
//	go test -count=1 -tags screenshot -run Screenshot ./e2e/page
func TestScreenshot(t *testing.T) {
	const window, loadFor = 12 * time.Second, 34 * time.Second
	r := rig.New(t, rig.Agent)
	testbed.Must(capsyncbed.Binary()) // so that no build runs inside the windows
	origin := time.Now()
	register(r, "api-1", "standard", limited.Config{Limit: 1600, Window: window, Origin: origin})
	register(r, "api-2", "standard", limited.Config{Limit: 800, Window: window, Origin: origin.Add(-window / 4)})
	register(r, "api-3", "standard", limited.Config{Limit: 200, Window: window, Origin: origin})
	register(r, "llm-east", "standard", limited.Config{Limit: 2400, Window: time.Minute})
	register(r, "llm-west", "standard", limited.Config{Limit: 660, Window: time.Minute})
	register(r, "llm-spare", "premium", limited.Config{Limit: 2000, Window: time.Minute})
	for id, headroom := range map[string]float64{"billing-1": 91, "billing-2": 84, "search-1": 63, "search-2": 77, "search-3": 70, "users-1": 96} {
		register(r, id, "standard", limited.Config{Limit: 50_000, Window: time.Hour}).SetHeadroom(headroom)
	}
	d := capsyncbed.StartReady(t, fmt.Sprintf(`
		consul { address = %q }
		service "*" {
			tag     = "capsync"
			weights = true
			tier "premium" { standby = true }
			probe "headers" {
				interval      = "1s"
				max_quota_pct = 10
			}
		}`, r.Consul.Addr))
	p := open(t, "http://"+d.Addr+"/#open=llm")
	p.prefer("dark")
	p.resize(1440, 860)

	var clients sync.WaitGroup
	for service, perS := range map[string]float64{"api": 100, "llm": 46} {
		client := load.Client{Shape: load.Steady(perS), Duration: time.Until(origin.Add(loadFor)), Seed: 1,
			Resolve: func(context.Context) ([]string, error) { return r.Consul.LookupSRV(service) }}
		clients.Go(func() { t.Logf("%s: %+v", service, client.Run(t.Context(), time.Now())) })
	}
	clients.Wait()
	p.shows(".row[data-state=withheld]", "llm-west")
	p.check(os.WriteFile("../../docs/status-page.png", testbed.Must(p.page.Screenshot(false, nil)), 0o644))
}
