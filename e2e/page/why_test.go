package page_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/proto"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// changeOf waits for an instance's latest change to have some reason.
func changeOf(t *testing.T, d *capsyncbed.Daemon, id string, reason guard.Reason) (latest client.Change) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprintf("%s has changed for %s", id, reason), func() error {
		for _, c := range testbed.Must(d.Status()).Changes {
			if c.ResourceID == id && c.Reason == reason {
				latest = c
				return nil
			}
		}
		return fmt.Errorf("the log is %s", d.Output())
	})
	return latest
}

func TestEveryChangeSaysWhyAndShowsInTheCharts(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	register(r, "api-1", "free", limited.Config{})
	second, spare := register(r, "api-2", "free", limited.Config{}), register(r, "api-spare", "premium", limited.Config{})
	d := r.Guard(rig.Service("*", `hold = "0s"`, `tier "premium" { standby = true }`, rig.FreeProbe("1s")))
	changeOf(t, d, "api-spare", guard.ReasonStandbyIdle)
	prints(t, d, 0, "2 advertised, 0 warned, 0 withheld, 1 standby", "status")

	second.SetHeadroom(2)
	c := changeOf(t, d, "api-2", guard.ReasonLowHeadroom)
	if c.Quota == nil || c.Quota.Remaining != 20 || c.Quota.Limit != 1000 || c.Evidence != guard.EvidenceProbe || *c.HeadroomPct != 2 {
		t.Errorf("the change is %+v", c)
	}
	testbed.WantText(t, c.Why, "2.0% headroom, needs ", "20 of 1,000 requests left", "by probe")
	d.AwaitOutput(t, c.Why)

	p := open(t, "http://"+d.Addr+"/?instance=api-2")
	p.has("#headline .title", "n1/api-2: withheld")
	p.has("#scope > *", "All services", "api", "api-2")
	p.shows("#changes", "20 of 1,000 requests left")
	p.shows(".legend", "headroom 2%, out", "threshold ")
	p.is(one(".plot .out")+`.getBBox().width > 0`, "true")
	p.counts(".ticks li", 5)
	p.check(p.element(".plot").Type(input.ArrowLeft))
	p.shows(".moment", "GMT+5:30")
	p.check(p.page.Mouse.MoveTo(*testbed.Must(p.element(".plot").Shape()).OnePointInside()))
	p.shows(".legend", "headroom unknown") // before the daemon started
	p.check(p.page.Mouse.MoveTo(proto.Point{}))
	p.shows(".moment", "last 15 minutes, GMT+5:30")

	p.visit("http://" + d.Addr + "/?service=api&instance=api-1")
	p.has("#headline .title", "n1/api-1: advertised")
	p.visit("http://" + d.Addr + "/?service=api")
	p.has(".legend .name", "n1/api-1", "n1/api-2", "n1/api-spare")
	p.has(".lanes .name", "n1/api-2")

	spare.SetHeadroom(2)
	p.shows("#changes", "standby → withheld")
	r.Deregister("api-2")
	p.shows("#changes", "withheld → gone", "deregistered")
	r.Deregister("api-1")
	r.Deregister("api-spare")
	prints(t, d, 0, "has guarded no service", "summary")
}

func TestAnOverrideKeepsItsReasonAuthorAndTimeOverARestart(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.Agent, rig.Etcd, rig.Endpoints} {
		t.Run(string(kind), func(t *testing.T) {
			r := rig.New(t, kind)
			r.Add("api", "api-1", limited.Config{})
			block := rig.FreeProbe("1s")
			if kind == rig.Endpoints {
				block = rig.EndpointBlocks(r.Servers)
			}
			d := r.Guard(rig.Service("api", block))
			prints(t, d, 0, "withhold", "override", "api", "api-1", "withhold", "--reason", "disk <b>swap</b>")
			set := changeOf(t, d, "api-1", guard.ReasonOverride).Override
			credit := "“disk <b>swap</b>”, by " + set.Author
			if !strings.HasSuffix(set.Author, "@"+testbed.Must(os.Hostname())) || time.Since(set.Since) > testbed.Patience {
				t.Errorf("the override is %+v", set)
			}
			if d.AwaitOutput(t, credit); strings.Contains(d.Output(), "PROCEED") {
				t.Errorf("the log contradicts the override: %s", d.Output())
			}

			d.Stop(syscall.SIGUSR2)
			d = r.Start()
			if in := r.Await("api-1", "is overridden", func(in client.Instance) bool { return in.Override != nil }); !in.Since.Equal(set.Since) {
				t.Errorf("set at %v, and since is %v", set.Since, in.Since)
			}
			prints(t, d, 0, credit, "status")
			p := open(t, "http://"+d.Addr)
			p.shows("#overrides, .row .notes", credit, "set at "+set.Since.In(readersZone).Format("15:04"))
			p.shows("#problems", "no instance is serving in api")
			p.shows("#changes-note", "The daemon started at ", "Earlier changes are only in its log.")

			prints(t, d, 0, "withhold", "override", "api", "api-1", "withhold", "--reason", "it takes longer")
			d.AwaitOutput(t, "it takes longer")
		})
	}
}

func TestAnAgentsServiceShowsBudgetsWaitsAndRefusals(t *testing.T) {
	t.Parallel()
	d := capsyncbed.StartReady(t, fmt.Sprintf(`
		data_dir = %q
		service "llm" {
			endpoint "east" { url = "http://127.0.0.1:1/v1" }
			endpoint "west" { url = "http://127.0.0.1:2/v1" }
			quota "usd" {
				limit   = 500
				window  = "720h"
				limiter = "fixed"
				scope   = "service"
			}
		}`, t.TempDir()))
	report := func(r client.Report) { testbed.Must(d.Client().Report(t.Context(), r)) }
	p := open(t, "http://"+d.Addr+"/?service=llm")
	p.shows("#budgets", "500 of 500 usd left", "renews in ")
	p.has("#warnings p")

	report(client.Report{Service: "llm", ResourceID: "east", Status: 200, Used: guard.Amounts{"tokens": 900}})
	prints(t, d, 0, "a budget has seen traffic but no amount of usd for llm", "status")
	ask := func(usd float64, wait string) {
		testbed.Must(d.Client().Route(t.Context(), client.RouteRequest{Service: "llm", Wait: wait, Task: guard.Task{Need: guard.Amounts{"usd": usd}}}))
	}
	ask(200, "0s")
	prints(t, d, 0, "Budget: llm: 300 of 500 usd left, renews in ", "status")
	d.AwaitText(t, "/metrics", `capsync_budget_remaining{node="",quota="usd",resource_id="",service="llm"} 300`, "capsync_budget_renewal_timestamp_seconds{")
	p.has("#warnings p")
	p.has(".chart .title", "Headroom", "Wait for room", "Use by quota")
	p.shows(".legend", "usd 40%")
	ask(400, "1100ms")
	p.is(one(".chart:nth-child(2) .top")+`.textContent !== "1 s"`, "true")

	report(client.Report{Service: "llm", ResourceID: "west", Status: 429, Headers: map[string]string{"Retry-After": "40"}})
	if c := changeOf(t, d, "west", guard.ReasonThrottled); c.Status != 429 || c.WaitS == nil || *c.WaitS != 40 || c.Evidence != guard.EvidenceReport {
		t.Errorf("the change is %+v", c)
	}
	d.AwaitOutput(t, "refused with status 429 and a wait of 40s; by report")

	for i := range 10 {
		if i == 9 && strings.Contains(prints(t, d, 0, "", "status").Stdout, "throttled_status") {
			t.Error("a few 503s gave the advice")
		}
		report(client.Report{Service: "llm", ResourceID: "east", Status: 503})
	}
	prints(t, d, 0, "llm (10): if that is how it refuses, set throttled_status = [503]", "status")
	p.shows("#warnings", "throttled_status")
}

func TestALearnedLimitShowsInStatusAndThePage(t *testing.T) {
	t.Parallel()
	d := capsyncbed.StartReady(t, fmt.Sprintf("data_dir = %q\n", t.TempDir())+rig.Service("llm", `endpoint "east" { url = "http://127.0.0.1:1/v1" }`))
	daemon, hidden := d.Client(), rate.NewLimiter(5, 5)
	testbed.Eventually(t, "refusals teach a limit", func() error {
		for range 10 {
			answer := testbed.Must(daemon.Route(t.Context(), client.RouteRequest{Service: "llm", Wait: "20s", Task: guard.Task{Need: guard.Amounts{"requests": 1}}}))
			status := map[bool]int{true: 200, false: 429}[hidden.Allow()]
			testbed.Must(daemon.Report(t.Context(), client.Report{Reservation: answer.Reservation, Status: status}))
		}
		if in := testbed.Must(d.Instance("east")); len(in.Quotas) == 0 {
			return fmt.Errorf("east is %+v", in)
		}
		return nil
	})
	prints(t, d, 0, "learned limit: ", "status")
	p := open(t, "http://"+d.Addr+"/?service=llm")
	p.shows(".row .notes", "learned limit: ", " requests a second")
	p.shows(".legend", "learned requests ")
}

func TestAHungRegistryIsNotReady(t *testing.T) {
	t.Parallel()
	for _, kind := range []rig.Kind{rig.Agent, rig.Etcd} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, kind)
			register(r, "api-1", "free", limited.Config{})
			path := testbed.StartRelay(t, r.Addresses[0])
			r.Addresses = []string{path.Addr}
			p := open(t, "http://"+r.Guard(probedServices).Addr)
			notReady := one("#registries .label") + `.textContent === "not ready"`
			p.is(notReady, "false")
			path.SetCut(true)
			p.shows("#problems", "is not ready", map[rig.Kind]string{rig.Agent: "gives no answer", rig.Etcd: "etcd"}[kind])
			path.SetCut(false)
			p.is(notReady, "false")
		})
	}
}

func TestAServiceThatServesFromOthersInstancesIsNoOutage(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	register(r, "api-1", "free", limited.Config{}).SetHeadroom(2)
	r.Add("api", "api-untagged", limited.Config{})
	p := open(t, "http://"+r.Guard(rig.Service("api", `tag = "capsync"`, rig.FreeProbe("1s"))).Addr)
	p.has(".summary, #problems p", "0 of 1 serving · 1 serving elsewhere")
}
