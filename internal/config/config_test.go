package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/probe"
)

func write(t testing.TB, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// save writes a config, under the extension of its syntax.
func save(t testing.TB, source string) string {
	name := "c.hcl"
	if strings.HasPrefix(source, "{") {
		name = "c.json"
	}
	return write(t, filepath.Join(t.TempDir(), name), source)
}

func tryLoad(t testing.TB, source string) (*config.Config, error) {
	t.Helper()
	return config.Load(save(t, source))
}

func load(t testing.TB, source string) *config.Config {
	t.Helper()
	cfg, err := tryLoad(t, source)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func TestEveryKeyReachesItsSetting(t *testing.T) {
	ca := testbed.NewCA(t)
	cert, key := ca.Issue(t, "client", "localhost")
	t.Setenv("TEST_CA", ca.File)
	t.Setenv("TEST_CERT", cert)
	t.Setenv("TEST_KEY", key)
	cfg, err := config.Load("testdata/full.hcl")
	if err != nil {
		t.Fatal(err)
	}
	secretFile := testbed.Must(filepath.Abs("testdata/secret.txt"))

	wantEqual(t, "log level", cfg.LogLevel, hclog.Debug)
	wantEqual(t, "JSON logs and per-instance metrics", []bool{cfg.LogJSON, cfg.PerInstanceMetrics}, []bool{true, false})
	wantEqual(t, "api", cfg.API, config.API{Listen: "[::]:9000", TokenFile: secretFile, CertFile: cert, KeyFile: key})
	wantEqual(t, "consul", *cfg.Consul, consul.Config{
		Address: "https://consul.test:8501", Token: "s3cret", Datacenter: "dc2", Namespace: "ns", Partition: "part",
		Mode: consul.ModeAgent, OnDaemonLoss: guard.Withhold,
		TLS: consul.TLS{CAFile: ca.File, CertFile: cert, KeyFile: key, ServerName: "server.dc2.consul", InsecureSkipVerify: true},
	})
	wantEqual(t, "etcd", *cfg.Etcd, config.Etcd{
		Config: etcd.Config{
			Endpoints: []string{"a.test:2379", "::1"}, Username: "capsync", Password: "s3cret", LeaseTTL: 5 * time.Second,
			TLS: &etcd.TLS{CAFile: ca.File, ServerName: "etcd.test"},
		},
		Catalogs: []etcd.Catalog{
			{Format: etcd.SkyDNS, Source: "/skydns/", Advertise: "/dns/", LeasedMirror: true, TTL: 3 * time.Second},
			{Format: etcd.GRPC, Source: "/services/"},
		},
	})

	llm := *cfg.Services[0]
	wantEqual(t, "off_peak", []string{llm.Policy.OffPeak.Start.String(), llm.Policy.OffPeak.Zone.String()}, []string{"22h0m0s", "Europe/Berlin"})
	llm.Policy.OffPeak = nil
	wantEqual(t, "service", llm, config.Service{
		Name: "llm-*", Tag: "paid", Observe: true, ReservePriority: 60, Probed: true,
		Policy: guard.Policy{
			MinHeadroomPct: 12.5, RecoverMarginPct: 7, Hold: 3 * time.Second, HoldAfterReset: true, ClientLag: 4 * time.Second, MaxCooldown: time.Hour,
			MinAvailable: guard.MinAvailable{Count: 2}, OnUnknown: guard.Advertise, WhenExhausted: guard.Withhold,
			AcceptRiskPriority: new(80), Interval: time.Minute, MaxQuotaPct: 1,
			Tiers: map[string]guard.Tier{
				"free": {}, "standard": {Cost: 1}, "premium": {Cost: 2, Standby: true}, "gold": {Cost: 9, MinHeadroomPct: new(25.0)},
			},
		},
		Probe: probe.Config{
			Kind: "headers", Scheme: "https", Port: 8443, Method: "POST", Path: "/v1/chat", Body: "{}\n", Timeout: 9 * time.Second,
			Headers: map[string]string{"Authorization": "Bearer s3cret"}, AllowedHosts: []string{"api.example.com", "10.0.0.0/8"}, AllowLinkLocal: true,
			TLS:             probe.TLS{CAFile: ca.File, CertFile: cert, KeyFile: key, ServerName: "api.test"},
			ThrottledStatus: []int{503}, ThrottledBody: "slow down", Limit: map[string]float64{"requests": 4500},
			Instances: []probe.Instance{
				{ID: "us-*", Port: 444},
				{ID: "eu-*", Path: "/eu", Body: "b", Headers: map[string]string{"api-key": "s3cret"}, Limit: map[string]float64{"tokens": 1e6}},
			},
		},
	})
	vllm := cfg.Services[1]
	wantEqual(t, "quotas", vllm.Probe.Quotas, []probe.QuotaSpec{
		{Name: "cache", Unit: "concurrency", Limit: "1000000000", Used: "used", Reset: "0.5", Aggregate: "max"},
		{Name: "requests", Limit: "limit", Remaining: "left"},
	})
	wantEqual(t, "the budget of a probe that spends nothing", vllm.Policy.MaxQuotaPct, 100)
	wantEqual(t, "warnings", cfg.Warnings, nil)
}

func TestDefaults(t *testing.T) {
	wantEqual(t, "a file that sets nothing", load(t, "# nothing"), config.Default())
	wantEqual(t, "nulls", load(t, "listen = null\nconsul { mode = null }"), config.Default())

	cfg := load(t, `service "api" {}`)
	wantEqual(t, "the registry of a file that names none", cfg.Consul, &consul.Config{})
	wantEqual(t, "a bare service", *cfg.Services[0], config.Service{Name: "api", ReservePriority: 80, Policy: guard.DefaultPolicy(), Probed: true, Probe: probe.Config{Kind: "headers"}})

	cfg = load(t, "etcd {\ncatalog \"grpc\" { source = \"/s/\" }\n}\nservice \"api\" {}")
	wantEqual(t, "Consul beside an etcd block", cfg.Consul, nil)

	if none := config.Default(); none.Match("api", []string{"v1"}, false) != nil || none.Match("a/b", []string{"v1", "capsync"}, false) == nil {
		t.Error("with no file, the services tagged capsync must match, and only those")
	}
}

func TestTheFirstMatchWins(t *testing.T) {
	cfg := load(t, `
service "api" { tag = "canary" }
service "api" {}
service "llm-??" {}
service "llm-*" { tag = "paid" }
service "支付[1]" {}
`)
	for _, c := range []struct {
		service, tag string
		want         int
		covered      bool
	}{
		{"api", "canary", 0, true},
		{"api", "", 1, true},
		{"api2", "", -1, false},
		{"llm-eu", "paid", 2, true},
		{"llm-eu/west", "paid", 3, true},
		{"llm-asia", "", -1, true},
		{"支付[1]", "", 4, true},
	} {
		if got := slices.Index(cfg.Services, cfg.Match(c.service, []string{c.tag}, false)); got != c.want || cfg.Covers(c.service, false) != c.covered {
			t.Errorf("%s tagged %q: block %d, covered %v; want %d, %v", c.service, c.tag, got, cfg.Covers(c.service, false), c.want, c.covered)
		}
	}
}

func TestLetterCaseIsIgnoredOnlyWhereNothingMatchesExactly(t *testing.T) {
	cfg := load(t, `
service "billingapi" {}
service "orders" {}
service "Orders" {}
service "llm-*" { tag = "paid" }
service "*-EU" {}
`)
	for _, c := range []struct {
		service, tag  string
		exact, folded int
	}{
		{"BillingApi", "", -1, 0},
		{"Orders", "", 2, 2},
		{"ORDERS", "", -1, 1},
		{"LLM-us", "Paid", -1, 3},
		{"llm-us", "free", -1, -1},
		{"llm-EU", "Paid", 4, 4},
	} {
		for foldCase, want := range map[bool]int{false: c.exact, true: c.folded} {
			if got := slices.Index(cfg.Services, cfg.Match(c.service, []string{c.tag}, foldCase)); got != want {
				t.Errorf("%s tagged %q, foldCase %v: block %d, want %d", c.service, c.tag, foldCase, got, want)
			}
		}
	}
	if cfg.Covers("BillingApi", false) || !cfg.Covers("BillingApi", true) {
		t.Error("BillingApi must be covered only where letter case is ignored")
	}
}

func TestFixedWordsTakeAnyLetterCase(t *testing.T) {
	const source = `
log_level  = "INFO"
log_format = "JSON"
listen     = "HTTP://127.0.0.1:1"
consul {
  mode           = "Agent"
  on_daemon_loss = "WITHHOLD"
}
etcd {
  catalog "SkyDNS" { source = "/s/" }
}
service "api" {
  observe        = "True"
  on_unknown     = "Advertise"
  when_exhausted = "WARN"
  probe "Prometheus" {
    scheme = "HTTPS"
    quota "a" {
      limit     = 1
      used      = "b"
      unit      = "Tokens"
      aggregate = "Sum"
    }
  }
}`
	wantEqual(t, "the config", load(t, source), load(t, strings.ToLower(source)))
}

const plain = `# Überlast
service "api" {
  min_headroom_pct = 20
  probe "headers" {
    body = <<-END
      é
    END
  }
}
`

func TestAFileGivesTheSameHoweverItWasSaved(t *testing.T) {
	encode := func(e encoding.Encoding, s string) string { return testbed.Must(e.NewEncoder().String(s)) }
	windows := strings.ReplaceAll(plain, "\n", "\r\n")
	json := `{"//": "a comment", "service": {"api": {"min_headroom_pct": 20, "probe": {"headers": {"body": "é\n"}}}}}`
	want := load(t, plain)
	wantEqual(t, "body", want.Services[0].Probe.Body, "é\n")
	for name, source := range map[string]string{
		"CRLF":                windows,
		"CR":                  strings.ReplaceAll(plain, "\n", "\r"),
		"BOM":                 "\ufeff" + windows,
		"no final newline":    strings.TrimSpace(plain),
		"UTF-16LE":            encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), windows),
		"UTF-16BE":            encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), plain),
		"a Latin-1 comment":   strings.Replace(plain, "Ü", "\xdc", 1),
		"JSON":                json,
		"JSON, BOM and blank": "\ufeff\r\n" + json + "\r\n",
		"JSON as UTF-16":      encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), json),
	} {
		file := "c.hcl"
		if strings.HasPrefix(name, "JSON") {
			file = "c.json"
		}
		wantEqual(t, name, testbed.Must(config.Load(write(t, filepath.Join(t.TempDir(), file), source))), want)
	}
}

func TestAWordMayHaveSpacesAroundIt(t *testing.T) {
	wantEqual(t, "the config", load(t, `log_level = " debug "`), load(t, `log_level = "debug"`))
}

func TestSecretsLoseWhatEditorsAdd(t *testing.T) {
	dir := t.TempDir()
	path := write(t, filepath.Join(dir, "c.hcl"), `consul { token = file("token") }`)
	for _, saved := range []string{"abc", "abc\n", "abc \t\n  \n", "\ufeffabc\r\n\r\n", "\xff\xfea\x00b\x00c\x00\r\x00\n\x00"} {
		write(t, filepath.Join(dir, "token"), saved)
		wantEqual(t, saved, testbed.Must(config.Load(path)).Consul.Token, "abc")
	}
	t.Setenv("TEST_TOKEN", "abc\r")
	wantEqual(t, "a variable", load(t, `consul { token = env("TEST_TOKEN") }`).Consul.Token, "abc")
}

func TestLoadSharedNeedsNoProbeSecret(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "c.hcl"), `consul { datacenter = "dc2" }
service "api" { tag = env("TEST_NEVER_SET") }`)
	if _, err := config.Load(path); err == nil {
		t.Error("Load accepted a variable that is not set")
	}
	wantEqual(t, "datacenter", testbed.Must(config.LoadShared(path)).Consul.Datacenter, "dc2")
}

func TestNeedsRestart(t *testing.T) {
	for source, want := range map[string][]string{
		"log_level = \"warn\"\nservice \"a\" {}":                    nil,
		"log_format = \"json\"\nper_instance_metrics = false":       {"log_format", "per_instance_metrics"},
		`listen = "127.0.0.1:1"`:                                    {"listen"},
		`api { token = "t" }`:                                       {"api"},
		`consul { mode = "catalog" }`:                               {"consul"},
		"consul {}\netcd {\ncatalog \"grpc\" { source = \"s\" }\n}": {"etcd"},
	} {
		wantEqual(t, source, config.Default().NeedsRestart(load(t, source)), want)
	}
}

func TestListenAddresses(t *testing.T) {
	for given, want := range map[string]string{
		"localhost:1": "localhost:1", "[::1]:1": "[::1]:1", "127.0.0.2:0": "127.0.0.2:0", "http://127.0.0.1:1/": "127.0.0.1:1",
	} {
		wantEqual(t, given, load(t, `listen = "`+given+`"`).API.Listen, want)
	}
}

func TestTheAPICredentialsRotate(t *testing.T) {
	ca := testbed.NewCA(t)
	api := config.API{TokenFile: filepath.Join(t.TempDir(), "token")}
	api.CertFile, api.KeyFile = ca.Issue(t, "old")
	token, serving := api.TokenSource(), testbed.Must(api.TLSConfig())
	for _, want := range []string{"one", "two"} {
		write(t, api.TokenFile, want+"\r\n")
		wantEqual(t, "token", testbed.Must(token()), want)
	}

	served := func() string { return testbed.Must(serving.GetCertificate(nil)).Leaf.Subject.CommonName }
	cert, key := ca.Issue(t, "new")
	write(t, api.CertFile, string(testbed.Must(os.ReadFile(cert))))
	wantEqual(t, "certificate while only half is renewed", served(), "old")
	write(t, api.KeyFile, string(testbed.Must(os.ReadFile(key))))
	wantEqual(t, "renewed certificate", served(), "new")
}
