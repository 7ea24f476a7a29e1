package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
)

const anEndpoint = `endpoint "a" { url = "https://a.test/v1" }`

func inEndpoint(lines string) string { return inService("endpoint \"a\" {\n" + lines + "\n}") }
func inQuota(lines string) string    { return inService("quota \"q\" {\n" + lines + "\n}") }

func TestAnEndpointHasItsURLsPartsAndItsMetadata(t *testing.T) {
	s := load(t, `
service "gpt" {
  endpoint "a" { url = " HTTPS://api.test/v1 " }
  endpoint "b" {
    url          = "http://[::1]:8000"
    tier         = "GOLD"
    priority     = 7
    shared_quota = "org"
  }
  tier "gold" { cost = 3 }
}`).WithEndpoints("gpt")
	wantEqual(t, "endpoints", s.Endpoints, []config.Endpoint{
		{ID: "a", URL: "HTTPS://api.test/v1", Host: "api.test", Port: 443, TLS: true},
		{ID: "b", URL: "http://[::1]:8000", Host: "::1", Port: 8000, Tier: "gold", Priority: 7, SharedQuota: "org"},
	})
	wantEqual(t, "an unknown id", s.Endpoint("c"), nil)
}

func TestEvidenceDefaults(t *testing.T) {
	for lines, want := range map[string]string{
		"":                "probed true, reports false, advertise",
		"reports = true":  "probed true, reports true, advertise",
		`probe "None" {}`: "probed false, reports true, advertise",
		anEndpoint:        "probed false, reports true, advertise",
		anEndpoint + "\nreports = null\non_unknown = null":      "probed false, reports true, advertise",
		anEndpoint + "\nreports = false\non_unknown = \"warn\"": "probed false, reports false, warn",
		anEndpoint + "\nprobe \"headers\" {}":                   "probed true, reports false, advertise",
	} {
		s := load(t, inService(lines)).Services[0]
		wantEqual(t, lines, fmt.Sprintf("probed %v, reports %v, %s", s.Probed, s.Reports, s.Policy.OnUnknown), want)
		wantEqual(t, "the probe that reads reports", s.Probe.Validate(), nil)
	}
}

func TestQuotasAreLaidOverKeyByKey(t *testing.T) {
	const source = `
service "api" {
  probe "none" {
    instance "big-0" {}
  }
  instance "big-*" {
    quota "RPM" { limit = 900 }
  }
  quota "rpm" {
    limit  = 60
    window = "1m"
  }
  quota "tokens" { limiter = "Bucket" }
  quota "usd" {
    limit  = 50
    window = "24h"
    scope  = "service"
  }
  %s
}`
	rpm := func(limit float64) guard.DeclaredQuota {
		return guard.DeclaredQuota{Name: "rpm", Unit: "requests", Limit: limit, Window: time.Minute}
	}
	tokens := guard.DeclaredQuota{Name: "tokens", Limiter: guard.TokenBucket}
	usd := guard.DeclaredQuota{Name: "usd", Unit: "usd", Limit: 50, Window: 24 * time.Hour, Budget: true}
	s := load(t, fmt.Sprintf(source, "")).Services[0]
	for id, limit := range map[string]float64{"small": 60, "big-0": 60, "big-1": 900} {
		wantEqual(t, id, s.QuotasOf(id), []guard.DeclaredQuota{rpm(limit), tokens, usd})
	}

	s = load(t, fmt.Sprintf(source, `endpoint "big-1" {
    url = "http://a.test"
    quota "tokens" {
      limit  = 5000
      window = "10s"
    }
  }`)).Services[0]
	tokens.Unit, tokens.Limit, tokens.Window = "tokens", 5000, 10*time.Second
	wantEqual(t, "an endpoint", s.QuotasOf("big-1"), []guard.DeclaredQuota{rpm(900), tokens, usd})
}

func TestACountedQuotasUnitComesFromItsName(t *testing.T) {
	for label, want := range map[string]string{
		"requests": "requests requests", "rpd": "rpd requests", "daily": "daily requests", "search requests": "search_requests requests",
		"Input-Tokens": "input_tokens input_tokens", "tpm": "tpm tokens", "usd": "usd usd", "usd_per_day": "usd_per_day usd",
		"gpu_seconds": "gpu_seconds gpu_seconds", "audio_minutes_per_day": "audio_minutes_per_day audio_minutes", "requests_10s": "requests_10s requests", "usd_24_hours": "usd_24_hours usd",
		"core": "Core points",
	} {
		s := load(t, inService(fmt.Sprintf(`quota %q {
  limit  = 1
  window = "1s"
}
probe "json" {
  quota "Core" {
    unit  = "points"
    limit = 5
    used  = "used"
  }
}`, label))).Services[0]
		wantEqual(t, label, s.Quotas[0].Name+" "+s.Quotas[0].Unit, want)
	}
}

func TestSlotsDaysMonthsAndZones(t *testing.T) {
	const day = 24 * time.Hour
	s := load(t, inService(`quota "concurrency" { limit = 8 }
quota "usd" {
  limit     = 500
  window    = "3mo"
  limiter   = "fixed"
  time_zone = "America/Los_Angeles"
}
instance "a" {
  quota "usd" { window = "30d" }
}`)).Services[0]
	wantEqual(t, "slots", s.Quotas[0], guard.DeclaredQuota{Name: "concurrency", Unit: "concurrency", Limit: 8})
	for id, want := range map[string]string{"a": fmt.Sprint(30*day, 0), "b": fmt.Sprint(93*day, 3)} {
		q := s.QuotasOf(id)[1]
		wantEqual(t, id, fmt.Sprint(q.Window, q.Months, q.Zone), want+" America/Los_Angeles")
	}
}

func TestAnEndpointsPricesAreLaidOverTheServices(t *testing.T) {
	s := load(t, inService(anEndpoint+`
endpoint "b" {
  url               = "http://b"
  price_per_million = { output_tokens = 12 }
}
price_per_million = { Input-Tokens = 2.5, output_tokens = 10 }`)).Services[0]
	wantEqual(t, "a", s.PolicyOf("a").PricePerMillion, guard.Amounts{"input_tokens": 2.5, "output_tokens": 10})
	wantEqual(t, "b", s.PolicyOf("b").PricePerMillion, guard.Amounts{"input_tokens": 2.5, "output_tokens": 12})
}

func TestOnlyALimitMakesACount(t *testing.T) {
	const counted = "quota \"q\" {\nlimit = 1\nwindow = \"1s\"\n}\n"
	for source, want := range map[string]bool{
		inQuota(`window = "1s"`):                        false,
		inService(counted):                              true,
		inService("instance \"a\" {\n" + counted + "}"): true,
		inEndpoint("url = \"http://a\"\n" + counted):    true,
	} {
		wantEqual(t, source, load(t, source).CountsQuotas(), want)
	}
}

func TestEndpointsAndRegistriesNeverMatchEachOthersBlocks(t *testing.T) {
	cfg := load(t, inService(anEndpoint)+"\n"+`service "web" {}`)
	if cfg.Match("api", nil, true) != nil || cfg.Covers("api", true) || cfg.WithEndpoints("web") != nil || cfg.WithEndpoints("api") != cfg.Services[0] {
		t.Error("a block matched the wrong kind of instance")
	}
	cfg = load(t, `service "*" {}`+"\n"+inService(anEndpoint))
	if cfg.Match("api", nil, false) != cfg.Services[0] || cfg.WithEndpoints("api") != cfg.Services[1] || len(cfg.Warnings) > 0 {
		t.Errorf("a glob hid the endpoints: %q", cfg.Warnings)
	}
}

func TestConsulIsTheDefaultOnlyForAServiceThatNeedsARegistry(t *testing.T) {
	for source, want := range map[string]bool{
		inService(anEndpoint): false,
		`{"service": {"api": {"endpoint": {"a": {"url": "http://a"}}}}}`: false,
		inService(anEndpoint) + "\nconsul {}":                            true,
		inService(anEndpoint) + "\nservice \"b\" {}":                     true,
	} {
		path := save(t, source)
		for _, cfg := range []*config.Config{testbed.Must(config.Load(path)), testbed.Must(config.LoadShared(path))} {
			wantEqual(t, source, cfg.Consul != nil, want)
			wantEqual(t, "the endpoint's id", cfg.WithEndpoints("api").Endpoints[0].ID, "a")
		}
	}
	needsSecret := write(t, filepath.Join(t.TempDir(), "c.hcl"), inEndpoint(`url = env("TEST_NEVER_SET")`))
	if _, err := config.LoadShared(needsSecret); err != nil {
		t.Error(err)
	}
}

func TestACommandOpensOnlyWhatMayHaveItsService(t *testing.T) {
	source := inService(anEndpoint) + "\nservice \"web-1\" {\n" + anEndpoint + "\n}\nservice \"web-*\" {}"
	cfg := testbed.Must(config.LoadShared(write(t, filepath.Join(t.TempDir(), "c.hcl"), source)))
	for service, want := range map[string][2]bool{"api": {false, true}, "web-1": {true, true}, "web-2": {true, false}} {
		narrow := cfg.For(service)
		wantEqual(t, "Consul and the endpoints for "+service, [2]bool{narrow.Consul != nil, narrow.HasEndpoints()}, want)
	}
}

func TestTheDataDir(t *testing.T) {
	for _, c := range [][2]string{{"HOME", "/h"}, {"XDG_STATE_HOME", ""}, {"STATE_DIRECTORY", ""}} {
		t.Setenv(c[0], c[1])
	}
	wantEqual(t, "at home", load(t, "#").DataDir, "/h/.local/state/capsync")
	t.Setenv("XDG_STATE_HOME", "/x")
	wantEqual(t, "with XDG_STATE_HOME", load(t, "#").DataDir, "/x/capsync")
	t.Setenv("STATE_DIRECTORY", "/s:/t")
	wantEqual(t, "under systemd", load(t, "#").DataDir, "/s")
	dir := t.TempDir()
	cfg := testbed.Must(config.Load(write(t, filepath.Join(dir, "c.hcl"), `data_dir = "data/"`)))
	wantEqual(t, "a relative one", cfg.DataDir, filepath.Join(dir, "data"))
}

func TestSyslogAddresses(t *testing.T) {
	for listen, want := range map[string]string{
		"null": "127.0.0.1:9586", `"[::1]:514"`: "[::1]:514", `"UDP://localhost:1"`: "localhost:1", `"Unix:///run/a.sock"`: "unix:///run/a.sock",
	} {
		wantEqual(t, listen, load(t, "syslog { listen = "+listen+" }").Syslog, want)
	}
}

func TestWhichNewSettingsNeedARestart(t *testing.T) {
	before := load(t, inService(anEndpoint))
	wantEqual(t, "other endpoints", before.NeedsRestart(load(t, inEndpoint(`url = "http://b"`))), nil)
	wantEqual(t, "the rest", before.NeedsRestart(load(t, "data_dir = \"/d\"\nsyslog {}")), []string{"data_dir", "syslog", "consul"})
}

func TestFaultsOfEndpointsQuotasAndReports(t *testing.T) {
	const budget = "quota \"usd\" {\nlimit = 1\nwindow = \"1h\"\nscope = \"service\"\n}\n"
	for _, c := range []struct {
		source string
		line   int
		want   string
	}{
		{`data_dir = ""`, 1, "is empty"},
		{`data_dir = "c.hcl"`, 1, "is a file"},
		{`syslog { listen = ":9586" }`, 1, "not loopback"},
		{`syslog { listen = "10.0.0.1:9586" }`, 1, "not loopback"},
		{`syslog { listen = "tcp://127.0.0.1:1" }`, 1, "UDP port"},
		{`syslog { listen = "unix:///` + strings.Repeat("a", 200) + `" }`, 1, "longer than"},
		{"service \"a*\" {\n" + anEndpoint + "\n}", 1, "plain name"},
		{inService("tag = \"x\"\n" + anEndpoint), 2, "endpoints have no tags"},
		{inService(anEndpoint + "\n" + anEndpoint), 3, "already on line 2"},
		{inService(`endpoint "a*" { url = "http://a" }`), 2, "plain id"},
		{inEndpoint(""), 2, "needs a url"},
		{inEndpoint(`url = "api.test/v1?key=hunter2"`), 3, "http or https URL"},
		{inEndpoint(`url = "https://u:hunter2@a"`), 3, "password"},
		{inEndpoint(`url = "https://a:70000"`), 3, "from 1 to 65535"},
		{inEndpoint(`url = "https://*.a"`), 3, "host name"},
		{inEndpoint("url = \"http://a\"\ntier = \"premum\""), 4, `Did you mean "premium"?`},
		{inEndpoint("url = \"http://a\"\npriority = 101"), 4, "from 0 to 100"},
		{inEndpoint("url = \"http://a\"\n" + budget), 7, "move this quota block"},
		{inService(budget + "instance \"a\" {\nquota \"usd\" { limit = 9 }\n}"), 8, "whole service's budget"},
		{inQuota("limit = 5"), 3, "needs a window"},
		{inQuota("limit = 0"), 3, "above 0"},
		{inQuota(`scope = "service"`), 3, "needs a limit"},
		{inQuota(`limiter = "buckt"`), 3, `Did you mean "bucket"?`},
		{inQuota(`unit = "$"`), 3, "must be a word"},
		{inQuota("limit = 5\nwindow = \"1s\"\nunit = \"utilization\""), 3, "is a level"},
		{inQuota("limit = 5\nwindow = \"1s\"\nunit = \"concurrency\""), 4, "takes no window"},
		{inQuota("limit = 5\nlimiter = \"bucket\"\nunit = \"concurrency\""), 4, "takes no window, limiter"},
		{inQuota("limit = 2.5\nunit = \"concurrency\""), 3, "whole number"},
		{inQuota(`window = "5mo"`), 3, "1, 2, 3, 4, 6 or 12 months"},
		{inQuota(`window = "0d"`), 3, "whole days"},
		{inQuota(`window = "1.5d"`), 3, "whole days"},
		{inQuota(`window = "99999999999999999999mo"`), 3, "to a year"},
		{inQuota(`time_zone = "Local"`), 3, "not the name of a time zone"},
		{inQuota(`time_zone = "Pacific"`), 3, "not the name of a time zone"},
		{inQuota(`time_zone = "UTC"`), 3, `set limiter = "fixed"`},
		{inService(`price_per_million = 3`), 2, "must be a map"},
		{inService(`price_per_million = { tokens = -1 }`), 2, "zero or more"},
		{inService(`price_per_million = { USD = 1 }`), 2, "no unit that can have a price"},
		{inService(`price_per_million = { tokens = 1, Tokens = 2 }`), 2, "twice"},
		{inService(`quota "$" {}`), 2, "needs a letter"},
		{inService("quota \"a\" {}\nquota \"A\" {}"), 3, "already on line 2"},
		{inService(`probe "none" { path = "/" }`), 2, "the service has none"},
		{inService(anEndpoint + "\ninstance \"a\" { headers = { k = \"hunter2\" } }"), 3, "the service has none"},
		{inService(anEndpoint + "\nprobe \"headers\" {\npath = \"https://b/hunter2\"\n}"), 4, "name no scheme or host"},
		{withStandIns(t, inService("reports = true\nprobe \"receipt\" { jwks_file = \"k\" }")), 2, "beside a receipt probe"},
	} {
		_, err := tryLoad(t, c.source)
		got, place := fmt.Sprint(err), fmt.Sprintf("c.hcl:%d:", c.line)
		if !strings.Contains(got, place) || !strings.Contains(got, c.want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%.200s\n got %v\nwant one line with %s and %s", c.source, err, place, c.want)
		}
	}
}

func TestWarningsOfEndpointsQuotasAndReports(t *testing.T) {
	sharer := func(id, lines string) string {
		return fmt.Sprintf("endpoint %q {\nurl = \"http://a\"\nshared_quota = \"org\"\n%s\n}\n", id, lines)
	}
	for source, want := range map[string]string{
		inService("weights = true"):                 "no dns block",
		"defaults { weights = true }":               "no dns block",
		"dns {}\n" + inService("weights = true"):    "",
		"syslog {}":                                 "no service takes reports",
		inQuota(""):                                 "says nothing",
		inService(anEndpoint + "\nreports = false"): "stays unknown",
		inService(sharer("a", "") + sharer("b", `quota "q" { window = "1s" }`)): "their quota blocks differ",
		"syslog {}\n" + inService(sharer("a", "")+sharer("b", "")):              "",
	} {
		if got := strings.Join(load(t, source).Warnings, "\n"); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s\n got %q\nwant %q", source, got, want)
		}
	}
}
