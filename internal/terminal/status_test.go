package terminal

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rivo/uniseg"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api/apitest"
)

func TestStatusInAPipeHasEverything(t *testing.T) {
	status := apitest.Busy()
	status.Reports = client.ReportCounts{Outcomes: map[string]uint64{"accepted": 1200, "malformed": 2}, DatagramsDropped: 7}
	now := status.Overrides[0].Until.Add(-time.Hour)
	const want = `SERVICE  INSTANCE  VERDICT                ROUTING                 HEADROOM  NEEDS  EVIDENCE  REASON
api      n1/api-1  CAPACITY_VERIFIED      advertise  #|#######..     80.0%  10.0%  probe     enough headroom; probe interval stretched to 12s by max_quota_pct
api      n1/api-2  INSUFFICIENT_HEADROOM  withhold   .|.........      2.0%  10.0%  report    headroom below the threshold
api      n1/api-3  LIVENESS_ONLY          warn       ???????????   unknown  10.0%  none      capacity unknown; no rate-limit headers; observed only: not published
llm      n1/llm-1  CAPACITY_VERIFIED      withhold   #|#####....     55.0%  10.0%  count     set by an override, 1h0m0s left; “key rotation”, by ops@n1

Instances: 1 advertised, 0 warned, 2 withheld, 1 observed
Problem: no instance is serving in llm
Override: withhold llm-1 of llm, 1h0m0s left: “key rotation”, by ops@n1
Budget: llm: 412.5 of 1,500 usd left, renews in 5h0m0s
Warning: no reports are arriving for llm: if there is traffic, check what sends them
Warning: traffic still reaches n1/api-2 of api, withheld long ago: a client ignores the registry
Requests: api: 1200 reported, 3 refused
Requests: llm: 0 reported, 0 refused
Reports: 1200 accepted
Reports: 2 malformed (the line is not a report)
Reports: 7 dropped (datagrams came faster than they were read)
Queue: llm: 8 waiting, the longest for 1m0s
Caller: batch of llm: 75% share, 8 waiting, the longest for 1m0s
Caller: (unnamed) of llm: 25% share, none waiting
Shares: of the quota that was granted in about the last minute
Registry: consul is ready
Member: a (this daemon) owns api, llm
Member: b owns search
Registry: etcd is NOT READY: permission denied`
	if got := strings.Join(statusView{status: status, now: now}.lines(4), "\n"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestStatusFitsEveryTerminal(t *testing.T) {
	status := apitest.Busy()
	for _, name := range []string{strings.Repeat("支付", 30), "\x1b[2J\u202e\n", "👩‍👩‍👧🇩🇪e\u0301" + strings.Repeat("x", 90)} {
		in := apitest.Instance(name, name, -1)
		in.Detail = name
		status.Instances = append(status.Instances, in)
		status.Services = append(status.Services, client.Service{Service: name, Silent: true, Bypassed: []string{name}})
		status.Queues = append(status.Queues, client.Queue{Service: name, Callers: []client.Caller{{Caller: name}}})
		status.Reports.Outcomes = map[string]uint64{name: 1}
		status.Registries = append(status.Registries, client.Registry{Name: name, Problem: name, Members: []string{name}})
	}
	colours := regexp.MustCompile("\x1b\\[\\d+m")
	for width := 36; width <= 260; width++ {
		view := statusView{screen: Screen{width: width}, status: status}
		plain := view.lines(len(status.Instances))
		view.screen.colour = true
		coloured, all := strings.Join(view.lines(len(status.Instances)), "\n"), strings.Join(plain, "\n")
		if coloured == all || colours.ReplaceAllString(coloured, "") != all {
			t.Fatalf("at %d columns, colour is not the only difference:\n%q", width, coloured)
		}
		for _, line := range plain {
			if uniseg.StringWidth(line) > width || strings.ContainsAny(line, "\x1b\u202e\n") {
				t.Fatalf("at %d columns: %q", width, line)
			}
		}
		if words := strings.Join(strings.Fields(all), " "); !strings.Contains(words, "headroom below the threshold") || !strings.Contains(words, " 2.0% ") {
			t.Fatalf("at %d columns, a headroom or a reason is lost:\n%s", width, all)
		}
	}
}

func TestATerminalShowsTheBusiestQueues(t *testing.T) {
	var status client.Status
	for i := range 10 {
		queue := client.Queue{Service: fmt.Sprint("svc-", i), Waiting: i}
		for j := range 100 {
			queue.Callers = append(queue.Callers, client.Caller{Caller: fmt.Sprint("agent-", j), SharePct: 1})
		}
		status.Queues = append(status.Queues, queue)
	}
	lines := statusView{screen: Screen{width: 80}, status: status}.queues()
	if all := strings.Join(lines, "\n"); len(lines) > 30 || !strings.Contains(all, "(others) of svc-9: 95% share") || !strings.Contains(all, "and 6 more") {
		t.Errorf("got:\n%s", all)
	}
	if lines := (statusView{status: status}).queues(); len(lines) != 1011 {
		t.Errorf("a pipe got %d lines for ten services of 100 callers", len(lines))
	}
}

func TestTheBarAgreesWithTheVerdict(t *testing.T) {
	for headroom, want := range map[float64]string{0: ".|.........", 9.9: "#|.........", 10: "#|#........", 100: "#|#########"} {
		if got := (statusView{}).bar(new(apitest.Instance("api", "api-1", headroom))); got != want {
			t.Errorf("%v%%: got %s, want %s", headroom, got, want)
		}
	}
}

func TestAShortScreenShowsTheWorstInstances(t *testing.T) {
	lines := statusView{screen: Screen{width: 80}, status: apitest.Fleet(50, 20)}.fitted(20)
	if all := strings.Join(lines, "\n"); len(lines) > 20 || !strings.Contains(all, "id-00999") || !strings.Contains(all, "999 advertise") {
		t.Errorf("got %d lines:\n%s", len(lines), all)
	}
}

func TestStatusShowsSinceWeightsAndPeers(t *testing.T) {
	now := time.Now()
	status := client.Status{Peers: &client.Peers{Self: "b:1", Granter: "a:1", Members: []string{"a:1", "b:1"}}}
	for i, ago := range []time.Duration{119 * time.Second, 90 * time.Minute, 47 * time.Hour, 720 * time.Hour} {
		in := apitest.Instance("api", fmt.Sprint(i), 50)
		in.Since, in.Weight = now.Add(-ago), []float64{0, 0.016667, 16.667, 12345.6}[i]
		status.Instances = append(status.Instances, in)
	}
	want := func(parts ...string) {
		t.Helper()
		words := strings.Join(strings.Fields(strings.Join(Screen{}.Status(status, "", now), "\n")), " ")
		for _, part := range parts {
			if !strings.Contains(words, part) {
				t.Errorf("%q is not in: %s", part, words)
			}
		}
	}
	want("ROUTING SINCE", "advertise 119s", "advertise 90m", "advertise 47h", "advertise 30d", "NEEDS WEIGHT", "% - ", " 0.0167/s ", " 16.7/s ", " 12346/s ",
		"Peers: b:1 (this daemon), a:1 Grants: a:1 grants")
	status.Peers.Granter = "b:1"
	want("this daemon grants")
	status.Peers.Granter, status.Peers.Problem = "", "permission denied"
	want("no daemon grants until one takes over, but: permission denied")
}

func TestStatusShowsLearnedLimitsAndSlots(t *testing.T) {
	for want, q := range map[string]guard.Quota{
		"learned limit: 17 requests a second":   {Unit: "requests", Limit: 85, WindowS: new(5.0), Evidence: guard.EvidenceLearned},
		"learned limit: 3 calls at once, 2 now": {Unit: "concurrency", Limit: 3, Remaining: 1, Evidence: guard.EvidenceLearned},
		"5 of 8 slots busy":                     {Unit: "concurrency", Limit: 8, Remaining: 3, WindowS: new(0.0)},
	} {
		in := apitest.Instance("api", "api-1", -1)
		in.Quotas = []guard.Quota{q}
		if got := (Screen{}).Status(client.Status{Instances: []client.Instance{in}}, "", time.Now())[1]; !strings.HasSuffix(got, want) {
			t.Errorf("want %q in: %s", want, got)
		}
	}
}

func TestTheSummarySaysWhatItsFiguresMean(t *testing.T) {
	for want, s := range map[string]client.ServiceSummary{
		"only reports can show":      {Observe: true, WithheldS: 5},
		"would have changed nothing": {Observe: true, Requests: 9},
		"Guarding is likely to help": {Observe: true, WithheldS: 5, Requests: 9, Refusals: 4, RequestsWhileWithheld: 3, RefusalsWhileWithheld: 2},
		"would have missed most":     {Observe: true, WithheldS: 5, Requests: 9, Refusals: 4, RequestsWhileWithheld: 3, RefusalsWhileWithheld: 1},
		"3 of the requests and 1 of": {WithheldS: 5, Requests: 9, Refusals: 4, RequestsWhileWithheld: 3, RefusalsWhileWithheld: 1},
		"an instance in rotation":    {Requests: 9, Refusals: 4},
	} {
		s.Service = "\x1b[2J" + strings.Repeat("支付", 30)
		lines := Screen{width: 60}.Summary(client.Summary{Services: []client.ServiceSummary{s}}, time.Now())
		words := strings.Join(strings.Fields(strings.Join(lines, " ")), " ")
		if !strings.Contains(words, want) || strings.Contains(words, "Reports would add") != (s.Requests == 0) {
			t.Errorf("%+v: want %q in: %s", s, want, words)
		}
		for _, line := range lines {
			if uniseg.StringWidth(line) > 60 || strings.Contains(line, "\x1b") {
				t.Errorf("at 60 columns: %q", line)
			}
		}
	}
}
