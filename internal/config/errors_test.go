package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/config"
)

// These put lines inside a block, so that the first is line 2, or line 3.
func inService(lines string) string { return "service \"api\" {\n" + lines + "\n}" }
func inProbe(lines string) string   { return inService("probe \"headers\" {\n" + lines + "\n}") }
func inCatalog(lines string) string { return "etcd {\ncatalog \"grpc\" {\n" + lines + "\n}\n}" }

func TestAFaultHasItsLineAndCause(t *testing.T) {
	for _, c := range []struct {
		source string
		line   int
		want   string
	}{
		{"\nlog_levl = \"info\"", 2, `Unknown setting "log_levl". Did you mean "log_level"?`},
		{`servce "api" {}`, 1, `Did you mean "service"?`},
		{inService("min_headroom = 1"), 2, `Did you mean "min_headroom_pct"?`},
		{inService("HOLD = 1"), 2, `Did you mean "hold"?`},
		{inService("colour = 1"), 2, "This block takes accept_risk_priority, client_lag,"},
		{inService(`interval = "1s"`), 2, "It belongs in a probe block"},
		{inService(`probe = "headers"`), 2, `a block of type "probe"`},
		{"{\"service\": {\"api\": {\n\"holt\": \"1s\"}}}", 2, `Did you mean "hold"?`},
		{"{\n\"listen\": \"a\",\n}", 2, "Trailing comma"},
		{"\nservice \"api\" {", 2, "Unclosed configuration block"},
		{"service {}", 1, "Missing name for service"},
		{`service "" {}`, 1, "name is empty"},
		{`log_level = info`, 1, "Text needs double quotes"},
		{`log_level = "warning"`, 1, `Did you mean "warn"?`},
		{`log_format = ["json"]`, 1, "must be a single value"},
		{"listen = \"a\"\nlisten = \"b\"", 2, "Attribute redefined"},
		{"consul {}\nconsul {}", 2, "line 1 has one"},

		{`listen = "9585"`, 1, "not a host and a port"},
		{`listen = "127.0.0.1:99999"`, 1, "not a host and a port"},
		{`listen = ":9585"`, 1, "needs a bearer token"},
		{`listen = "0.0.0.0:9585"`, 1, "needs a bearer token"},
		{`listen = "https://127.0.0.1:9585"`, 1, "needs a tls block"},
		{"api {\ntoken = \" \"\n}", 2, "not empty"},
		{"api {\ntoken = \"a\"\ntoken_file = \"c.hcl\"\n}", 2, "both set"},
		{"api {\ntls {}\n}", 2, "needs cert_file and key_file"},
		{"api {\ntls {\ncert_file = \"c.hcl\"\nkey_file = \"c.hcl\"\n}\n}", 2, "PEM"},

		{"consul {\nmode = \"catalogue\"\n}", 2, `Did you mean "catalog"?`},
		{"consul {\nmode = \"catalog\"\non_daemon_loss = \"withhold\"\n}", 3, `needs mode = "agent"`},
		{"consul {\naddress = \"ftp://a\"\n}", 2, "ftp://a"},
		{"consul {\ntoken = env(\"TEST_NEVER_SET\")\n}", 2, "TEST_NEVER_SET is not set"},
		{"consul {\ntoken = file(\"absent\")\n}", 2, "absent: no such file"},
		{"consul {\ntoken_file = \"absent\"\n}", 2, "absent: no such file"},
		{"consul {\ntoken_file = \".\"\n}", 2, "is a folder"},
		{"consul {\ntoken = envv(\"A\")\n}", 2, `Did you mean "env"?`},
		{"consul {\nmode = \"agent\"\naddress = \"ftp:// mode \"\n}", 3, "ftp://"},
		{"etcd {\ntls {\nca_file = \"c.hcl\"\n}\ncatalog \"grpc\" { source = \"/s/\" }\n}", 3, "no PEM certificate"},
		{"etcd {\ncatalog \"grpc\" { source = \"/s/\" }\ncatalog \"plain\" {\nsource = \"/p/\"\nadvertise = \"/s/a/\"\n}\n}", 5, "overlap"},
		{"etcd {}", 1, "needs a catalog block"},
		{"etcd {\nendpoints = \"a:1\"\n}", 2, "must be a list"},
		{"etcd {\nendpoints = [null]\n}", 2, "must not be null"},
		{"etcd {\nendpoints = [\"a:b:c/d\"]\ncatalog \"grpc\" { source = \"/s/\" }\n}", 2, "a:b:c/d"},
		{"etcd {\ncatalog \"gprc\" { source = \"/s/\" }\n}", 2, `Did you mean "grpc"?`},
		{inCatalog(""), 2, "source"},
		{inCatalog("source = \"/s/\"\nadvertise = \"/s/a/\""), 3, "overlap"},
		{"etcd {\ncatalog \"grpc\" { source = \"/s/\" }\ncatalog \"plain\" { source = \"/s/p/\" }\n}", 3, "overlap"},

		{inService("min_headroom_pct = 101"), 2, "from 0 to 100"},
		{inService("min_headroom_pct = -1"), 2, "from 0 to 100"},
		{inService(`min_headroom_pct = "NaN"`), 2, "from 0 to 100"},
		{inService(`recover_margin_pct = "Inf"`), 2, "from 0 to 100"},
		{inService("min_headroom_pct = 1/0"), 2, "out of range"},
		{inService("min_headroom_pct = 1e99999999"), 2, "out of range"},
		{inService("accept_risk_priority = 1.5"), 2, "whole number"},
		{inService("hold = 2"), 2, "with a unit"},
		{inService(`hold = "-1s"`), 2, "is not from 0s"},
		{inService(`client_lag = "2000000h"`), 2, "to 720h"},
		{inService("min_available = 0"), 2, "count of 1 or more"},
		{inService(`on_unknown = "withhld"`), 2, `Did you mean "withhold"?`},
		{inService(`observe = "yes"`), 2, "true, false"},
		{inService(`off_peak = "22:00-06:00 Mars/Base"`), 2, "Mars/Base"},
		{inService(`tier "a" { cost = -1 }`), 2, "zero or more"},
		{inService("tier \"a\" {}\ntier \"a\" {}"), 3, "already on line 2"},
		{"service \"a\" {}\nservice \"a\" {}", 2, "there twice"},
		{inService(`probe "header" {}`), 2, `Did you mean "headers"?`},
		{inService(`probe "receipt" {}`), 2, "jwks_file"},
		{inService("probe \"receipt\" {\njwks_file = \"c.hcl\"\n}"), 3, "jwks_file"},
		{inService("probe \"json\" {\nquota \"a\" { limit = 1 }\n}"), 3, `quota "a"`},
		{inService("instance \"a\" {\nheaders = { k = \"v\" }\n}"), 3, "allowed_hosts"},
		{inProbe(`interval = "0s"`), 3, "is not from 1ms"},
		{inProbe("max_quota_pct = 0"), 3, "above 0"},
		{inProbe("port = 65536"), 3, "from 1 to 65535"},
		{inProbe(`method = "post"`), 3, "may be billed"},
		{inProbe(`headers = { k = "v" }`), 3, "allowed_hosts"},
		{inProbe(`headers = ["k: v"]`), 3, "must be a map"},
		{inProbe("limit = { requests = 0 }"), 3, "above 0"},
		{"\nlisten = " + strings.Repeat("(", 500_000), 2, "nested deeper"},
	} {
		_, err := tryLoad(t, c.source)
		place := fmt.Sprintf("%s:%d:", filepath.Base(save(t, c.source)), c.line)
		if err == nil || !strings.Contains(err.Error(), place) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200s\n got %v\nwant one line with %s and %s", c.source, err, place, c.want)
		}
	}
}

func TestEveryFaultIsReportedInOrder(t *testing.T) {
	var source strings.Builder
	for i := range 25 {
		fmt.Fprintf(&source, "key%d = 1\n", i)
	}
	_, err := tryLoad(t, source.String())
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != 21 || lines[20] != "and 5 more" {
		t.Fatalf("got %v", err)
	}
	for i, line := range lines[:20] {
		if !strings.Contains(line, fmt.Sprintf("c.hcl:%d:1:", i+1)) {
			t.Errorf("fault %d is %s", i+1, line)
		}
	}
}

func TestLikelyMistakesAreWarnings(t *testing.T) {
	for source, want := range map[string]string{
		"service \"*\" {}\nservice \"api\" {}":                                                                `c.hcl:2:1: service "api" never applies`,
		"service \"a*\" {}\nservice \"ab*\" { tag = \"x\" }":                                                  `service "ab*" never applies`,
		"service \"a?\" {}\nservice \"a*\" {}":                                                                "",
		"service \"*\" { tag = \"x\" }\nservice \"api\" {}":                                                   "",
		inService(`tier "premum" { standby = true }`):                                                         `Did you mean "premium"?`,
		inService(`tier "premium-eu" { cost = 3 }`):                                                           "",
		inProbe("limit = { reqests = 5 }"):                                                                    `c.hcl:3:1: limit: "reqests" is not a unit, so only a quota of that very name will use it. Did you mean "requests"?`,
		inProbe("limit = { Requests = 5, tokens_minute = 9, core = 1 }"):                                      "",
		inService("probe \"json\" {\nquota \"q\" {\nlimit = 9\nremaining = \"a\"\naggregate = \"MAX\"\n}\n}"): `c.hcl:6:1: aggregate: "max" picks the series with the most left`,
		inService("probe \"json\" {\nquota \"q\" {\nlimit = 9\nused = \"a\"\naggregate = \"min\"\n}\n}"):      `"min" picks the series with the most left`,
		inService("probe \"json\" {\nquota \"q\" {\nlimit = 9\nused = \"a\"\naggregate = \"max\"\n}\n}"):      "",
		inProbe(`limit = { "*" = 5 }`):                                                                        `no quota can be named "*"`,
		inService("instance \"eu-*\" {}\ninstance \"eu-1\" { limit = { requests = 5 } }"):                     `c.hcl:3:19: limit is never used: instance "eu-*" comes before`,
		inCatalog(`source = "/s/"`):                                                                           "nothing in etcd is guarded",
	} {
		if got := strings.Join(load(t, source).Warnings, "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s\n got %q\nwant %q", source, got, want)
		}
	}
}

func TestNoFaultShowsASecret(t *testing.T) {
	const secret = "hunter2hunter2"
	t.Setenv("TEST_KEY", secret)
	for _, source := range []string{
		`consul { tokn = "SECRET" }`,
		`consul { token = SECRET }`,
		`consul { token = "SECRET }`,
		`consul { token = "a${SECRET}" }`,
		`consul { token = ["SECRET"] }`,
		`consul { token = "SECRET x" }`,
		`consul { token "SECRET" }`,
		`consul { token = "SECRET", mode = "agent" }`,
		`consul { address = "http://user:SECRET@host" }`,
		`consul { address = "ftp://${env("TEST_KEY")}" }`,
		`consul { mode = env("TEST_KEY") }`,
		`consul { token_file = env("TEST_KEY") }`,
		`consul { token = file(env("TEST_KEY")) }`,
		`listen = env("TEST_KEY")`,
		`api { token = "SECRET\nb" }`,
		`{"consul": {"token": SECRET}}`,
		`{"consul": {"token": "SECRET",}}`,
		`{"consul": {"token": "${SECRET}"}}`,
		"etcd {\npassword = \"SECRET\"\ncatalog \"grpc\" { source = \"/s/\" }\n}",
		"etcd {\nendpoints = [\"user:SECRET@host\"]\ncatalog \"grpc\" { source = \"/s/\" }\n}",
		inService(`hold = "1${env("TEST_KEY")}"`),
		inProbe(`headers = { Authorization = "Bearer SECRET" }`),
		inProbe(`headers = { Authorization = ["SECRET"] }`),
		inProbe(`headers = { "Authorization: SECRET" = null }`),
		inProbe(`headers = "Authorization: SECRET"`),
		inProbe("allowed_hosts = [\"a\"]\nheaders = { k = \"SECRET\\nx\" }"),
		inProbe(`path = "http://a/?key=SECRET"`),
	} {
		_, err := tryLoad(t, strings.ReplaceAll(source, "SECRET", secret))
		if err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("%s\ngot %v", source, err)
		}
	}
}

func TestWhatIsNoConfigFileIsRefused(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]string{
		filepath.Join(dir, "absent"): "no such file",
		dir:                          "has no *.hcl or *.json file",
		write(t, filepath.Join(dir, "big"), strings.Repeat("\n", 1<<20+1)): "larger than the limit of 1 MiB",
		write(t, filepath.Join(dir, "blank"), "\ufeff\r\n"):                "is empty",
		write(t, filepath.Join(dir, "binary"), "\x7fELF\x00\x00\x01"):      "not text",
	} {
		if _, err := config.Load(path); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
			t.Errorf("%s: got %v, want %s", path, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{plain, inProbe("limit = { a = 1 }"), inCatalog(`source = "/s/"`), `{"service": [{"a": {"hold": "${1}s"}}]}`} {
		f.Add(seed)
	}
	path := filepath.Join(f.TempDir(), "c.hcl")
	f.Fuzz(func(t *testing.T, source string) {
		if strings.Contains(source, "file") {
			return // it could name any file of this machine
		}
		cfg, err := config.Load(write(t, path, source))
		if err != nil {
			if !strings.Contains(err.Error(), path) {
				t.Errorf("a fault without its file: %v", err)
			}
			return
		}
		for _, s := range cfg.Services {
			if err := s.Policy.Validate(); err != nil {
				t.Errorf("accepted a bad policy: %v", err)
			}
		}
	})
}
