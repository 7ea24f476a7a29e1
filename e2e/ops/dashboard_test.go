package ops

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

type dashboard struct {
	Panels []struct {
		Title   string
		Targets []struct{ Expr, LegendFormat string }
	}
	Templating struct{ List []struct{ Query string } }
}

// loadDashboard fills in the variables, as Grafana does for all services over a week.
func loadDashboard() (board dashboard) {
	source := testbed.ReadFile("../../packaging/grafana/dashboard.json")
	source = strings.NewReplacer("$service", ".+", "$__range", "7d", "$__rate_interval", "4h").Replace(source)
	testbed.Must(0, json.Unmarshal([]byte(source), &board))
	return board
}

// promtool runs a command on a file. JSON is YAML too.
func promtool(t *testing.T, command, content string) {
	t.Helper()
	succeed(t, nil, testbed.Must(testbed.Tool("promtool")), command, "rules", testbed.WriteFile(t, filepath.Join(t.TempDir(), "rules.yml"), content, 0o600))
}

func TestTheDashboardAsksOnlyForWhatADaemonExports(t *testing.T) {
	t.Parallel()
	only := limited.Start(t, limited.Config{})
	only.SetHeadroom(0) // so that its routing changes
	d := capsyncbed.StartReady(t, "per_instance_metrics = false\n"+dataDirKey(t.TempDir())+
		fmt.Sprintf("service \"llm\" {\nreports = true\nendpoint \"a\" { url = %q }\nprobe \"headers\" { timeout = \"10s\" }\n}", only.URL("/work")))
	d.AwaitReason(t, "a", guard.ReasonLastResort)
	exported := string(testbed.Must(d.Get("/metrics")))

	board := loadDashboard()
	queries, rules := []string{board.Templating.List[1].Query}, []string{}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr+" "+target.LegendFormat)
			rules = append(rules, fmt.Sprintf(`{"record": "r%d", "expr": %q}`, len(rules), target.Expr))
		}
	}
	promtool(t, "check", `{"groups": [{"name": "dashboard", "rules": [`+strings.Join(rules, ",")+`]}]}`)

	metric := regexp.MustCompile(`capsync_\w+`)
	label := regexp.MustCompile(`(\w+)=("[^"]*")|(\w+)(?:=~|!=|!~)|by \((\w+)\)|\{\{(\w+)\}\}|, (\w+)\)$`)
	for _, query := range queries {
		names, labels := metric.FindAllString(query, -1), label.FindAllStringSubmatch(query, -1)
		if len(names) == 0 || len(labels) == 0 {
			t.Errorf("found no metric or no label in %s", query)
		}
		for _, name := range names {
			for _, m := range labels {
				pair := slices.Max([]string{m[1], m[3], m[4], m[5], m[6]}) + "=" + m[2]
				if !regexp.MustCompile(`(?m)^` + name + `\{(.*,)?` + regexp.QuoteMeta(pair)).MatchString(exported) {
					t.Errorf("%s: the daemon has no %s with %s", query, name, pair)
				}
			}
		}
	}
}

// Two daemons report 1,000 requests an hour each. An eighth were refused last week, and none since.
func TestTheDashboardSaysWhetherItHelped(t *testing.T) {
	t.Parallel()
	var series, checks []string
	for _, daemon := range []string{"a", "b"} {
		for name, values := range map[string]string{"reported_requests": "0+1000x336", "reported_refusals": "0+125x168 21000x167", "withheld_seconds": "0x168 60+60x167"} {
			series = append(series, fmt.Sprintf(`{"series": 'capsync_%s_total{service="api", instance=%q}', "values": %q}`, name, daemon, values))
		}
	}
	want := map[string]float64{"Refused": 0, "Refused a week before": 0.125, "Requests": 2 * 168_000, "Time withheld": 2 * 168 * 60}
	for _, panel := range loadDashboard().Panels {
		if value, ok := want[panel.Title]; ok {
			checks = append(checks, fmt.Sprintf(`{"expr": %q, "eval_time": "336h", "exp_samples": [{"labels": "{}", "value": %v}]}`, "round("+panel.Targets[0].Expr+", 0.125)", value))
		}
	}
	if len(checks) != len(want) {
		t.Fatalf("found %d of the panels %v", len(checks), want)
	}
	promtool(t, "test", `{"evaluation_interval": "1h", "tests": [{"interval": "1h", "input_series": [`+strings.Join(series, ",")+`], "promql_expr_test": [`+strings.Join(checks, ",")+`]}]}`)
}

func TestCapacityUnknownFiresForAFailingProbeButNotForAnIdleService(t *testing.T) {
	t.Parallel()
	url := limited.Start(t, limited.Config{NoFigures: true}).URL("/work")
	d := capsyncbed.StartReady(t, dataDirKey(t.TempDir())+fmt.Sprintf(`service "idle" {
  endpoint "i" { url = %[1]q }
}
service "counted" {
  endpoint "c" { url = %[1]q }
  quota "requests" {
    limit  = 10
    window = "1m"
  }
}
service "probed" {
  endpoint "p" { url = %[1]q }
  probe "headers" {}
}`, url))
	for _, id := range []string{"i", "c", "p"} {
		d.AwaitReason(t, id, guard.ReasonCapacityUnknown)
	}
	var series []string
	for _, m := range regexp.MustCompile(`(?m)^(capsync_service_\S+) (\S+)$`).FindAllStringSubmatch(string(testbed.Must(d.Get("/metrics"))), -1) {
		series = append(series, fmt.Sprintf(`{"series": %q, "values": "%sx20"}`, m[1], m[2]))
	}
	promtool(t, "test", fmt.Sprintf(`{"rule_files": [%q], "tests": [{"interval": "1m", "input_series": [%s], "promql_expr_test": [{
		"expr": 'count by (service) (ALERTS{alertname="CapsyncCapacityUnknown", alertstate="firing"})', "eval_time": "20m",
		"exp_samples": [{"labels": '{service="probed"}', "value": 1}]}]}]}`,
		testbed.Must(filepath.Abs("../../packaging/prometheus/alerts.yml")), strings.Join(series, ",")))
}
