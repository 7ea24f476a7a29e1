package probe

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/internal/testbed"
)

const apiKey = "sk-live-Zebra7Quartz9Mango"

func withKey(allowed ...string) Config {
	return Config{Headers: map[string]string{"Authorization": "Bearer " + apiKey}, AllowedHosts: allowed}
}

// The rule is tested as a function: nothing here is dialled.
func TestLinkLocalRule(t *testing.T) {
	for address, refused := range map[string]bool{
		"169.254.169.254:80": true, "169.254.0.1:443": true, "[::ffff:169.254.169.254]:80": true, "[fe80::1%eth0]:80": true,
		"[64:ff9b::a9fe:a9fe]:80": true, "[fd00:ec2::254]:80": true, "100.100.100.200:80": true, "[ff02::1]:80": true, "unresolved:80": true,
		"127.0.0.1:80": false, "10.0.0.1:80": false, "169.255.0.1:80": false, "[::1]:80": false, "[fd00::1]:80": false, "[64:ff9b::a00:1]:80": false,
	} {
		err := testbed.Must(New(Config{})).transport.dialer.Control("tcp", address, nil)
		if (err != nil) != refused || refused && new(exchange).failure(fmt.Errorf("dial: %w", err)).reason != reasonLinkLocal {
			t.Errorf("%s: %v", address, err)
		}
	}
	if testbed.Must(New(Config{AllowLinkLocal: true})).transport.dialer.Control != nil {
		t.Error("allow_link_local leaves the rule in force")
	}
}

// The endpoints are only prepared, never probed.
func TestWhereAProbeMayGo(t *testing.T) {
	keyed := withKey("API.example.com", "*.llm.example", "10.0.0.0/8", "[2001:db8::1]", "one.example:443", "localhost", "127.0.0.1")
	plain := keyed
	plain.Scheme = "http"
	for _, c := range []struct {
		cfg            Config
		host           string
		port           int
		metaPort, want string
	}{
		{keyed, "api.example.com", 443, "", "GET https://api.example.com:443/"},
		{keyed, "Api.Example.Com.", 443, "", "GET https://api.example.com.:443/"},
		{keyed, "api.example.com", 443, "8443", "GET https://api.example.com:443/"},
		{keyed, "eu.llm.example", 443, "", "GET https://eu.llm.example:443/"},
		{keyed, "::ffff:10.1.2.3", 443, "", "GET https://10.1.2.3:443/"},
		{keyed, "[2001:db8::1]", 443, "", "GET https://[2001:db8::1]:443/"},
		{keyed, "localhost", 80, "", "GET http://localhost:80/"},
		{plain, "10.1.2.3", 80, "", "GET http://10.1.2.3:80/"},
		{keyed, "10.1.2.3", 80, "", "plain_http_refused"},
		{keyed, "llm.example", 443, "", "host_not_allowed"},
		{keyed, "evilllm.example", 443, "", "host_not_allowed"},
		{keyed, "api.example.com.evil.test", 443, "", "host_not_allowed"},
		{keyed, "10.0.0.1.evil.test", 443, "", "host_not_allowed"},
		{keyed, "11.0.0.1", 443, "", "host_not_allowed"},
		{plain, "one.example", 80, "", "host_not_allowed"},
		{keyed, "evil.test/.llm.example", 443, "", "bad_address"},
		{keyed, "evil.test#.llm.example", 443, "", "bad_address"},
		{keyed, "user@api.example.com", 443, "", "bad_address"},
		{Config{}, "", 80, "", "bad_address"},
		{Config{}, "h", 0, "", "bad_address"},
		{Config{}, "h", 70000, "", "bad_address"},
		{Config{Scheme: "https"}, "h", 0, "", "GET https://h:443/"},
		{Config{Port: 9000}, "h", 80, "", "GET http://h:9000/"},
		{Config{}, "h", 80, "443", "GET http://h:443/"},
		{Config{}, "h", 443, "80", "GET https://h:80/"},
		{Config{}, "h", 80, "-1", "GET http://h:80/"},
	} {
		e := endpointOf(t, c.cfg, Target{Host: c.host, Port: c.port, Meta: map[string]string{metaPort: c.metaPort}})
		got := e.describe()
		if e.refusal != nil {
			got = string(e.refusal.reason)
		}
		if got != c.want {
			t.Errorf("%s:%d, %s %q: got %s, want %s", c.host, c.port, metaPort, c.metaPort, got, c.want)
		}
	}
}

func hostilePaths(host string) []string {
	return []string{
		"//" + host + "/", "http://" + host + "/", "@" + host, "." + host, ":1@" + host + "/", `/\` + host, "/#@" + host,
		"/ HTTP/1.1\r\nHost: " + host + "\r\n\r\nGET /", "/%zz?token=" + apiKey, "/\x00", "*", "/" + strings.Repeat("a", maxPathLength),
	}
}

func TestNeitherMetadataNorARedirectMovesAProbe(t *testing.T) {
	decoy := serve(t, sayHalfLeft)
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI == "/" {
			sayHalfLeft(w, r)
		} else {
			http.Redirect(w, r, decoy.URL, http.StatusTemporaryRedirect)
		}
	})
	p := endpointOf(t, withKey("127.0.0.1"), s.target).prober
	for _, path := range hostilePaths(decoy.Listener.Addr().String()) {
		s.target.Meta = map[string]string{metaPath: path, metaPort: strconv.Itoa(decoy.target.Port)}
		e, warnings := p.Endpoint(s.target)
		if expect(t, e, halfLeft); len(warnings) != 2 || strings.Contains(fmt.Sprint(warnings), apiKey) {
			t.Errorf("%q: warnings %q", path, warnings)
		}
	}
	s.target.Meta = map[string]string{metaPath: "/moved"}
	expect(t, endpointOf(t, withKey("127.0.0.1"), s.target), "redirect")
	expect(t, endpointOf(t, withKey("127.0.0.1:"+strconv.Itoa(s.target.Port)), decoy.target), "host_not_allowed")
	if n := decoy.conns.Load(); n != 0 {
		t.Errorf("the decoy got %d connections", n)
	}
}

func FuzzMetadata(f *testing.F) {
	for _, path := range append(hostilePaths("evil.test"), "/a b?c=ä", "/a/../b;c") {
		f.Add("api.example.com", path, "81")
	}
	p := testbed.Must(New(withKey("api.example.com")))
	f.Fuzz(func(t *testing.T, host, path, port string) {
		e, _ := p.Endpoint(Target{Host: host, Port: 443, Meta: map[string]string{metaPath: path, metaPort: port}})
		if e.refusal != nil {
			return
		}
		var sent bytes.Buffer
		if err := e.request(t.Context(), "").Write(&sent); err != nil {
			t.Fatal(err)
		}
		wire := bufio.NewReader(bytes.NewReader(sent.Bytes()))
		r, err := http.ReadRequest(wire)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := wire.ReadByte(); !errors.Is(err, io.EOF) || strings.TrimSuffix(r.Host, ".") != "api.example.com" ||
			r.URL.Host != "" || len(r.Header) != 3 || e.url.Host != r.Host+":443" || e.url.Scheme != "https" {
			t.Errorf("to %v: %q", e.url, &sent)
		}
	})
}

func TestEchoedSecretsStayOut(t *testing.T) {
	const queryKey, bodyKey = "Walrus4Nectar", "Falcon2Velvet"
	cfg := withKey("127.0.0.1")
	cfg.Path, cfg.Body = "/?key="+queryKey, `{"password":"`+bodyKey+`"}`
	asJSON := cfg
	asJSON.Kind, asJSON.Quotas = KindJSON, []QuotaSpec{{Name: "q", Limit: "limit", Used: "used"}}
	asMetrics := asJSON
	asMetrics.Kind = KindPrometheus
	const ok, end = "HTTP/1.1 200 OK\r\n", "Content-Length: 0\r\n\r\n"
	for _, secret := range []string{apiKey, queryKey, bodyKey} {
		body := func(s string) string { return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", ok, len(s), s) }
		for _, raw := range []string{
			secret + "\r\n", ok + secret + "\r\n" + end, "HTTP/1.1 401 " + secret + "\r\n" + end,
			"HTTP/1.1 302 X\r\nLocation: /" + secret + "\r\n" + end, ok + "Content-Length: " + secret + "\r\n\r\n",
			ok + "Transfer-Encoding: chunked\r\n\r\n" + secret + "\r\n", ok + "Content-Encoding: " + secret + "\r\n" + end,
			ok + `RateLimit: "` + secret + `";q=9;r=1;qu="` + secret + `", "x` + secret + `";q=9;r=2` + "\r\n" + end,
			ok + `RateLimit: "a";r=1;qu="` + secret + "\"\r\n" + end,
			ok + "X-RateLimit-Remaining-" + secret + ": 1\r\n" + end,
			ok + "X-RateLimit-Limit-" + secret + ": 5\r\nX-RateLimit-Remaining-" + secret + ": 1\r\n" + end,
			ok + "X-RateLimit-Limit: " + secret + "\r\nX-RateLimit-Remaining: 1\r\n" + end,
			ok + "Endpoint-Load-Metrics: TEXT " + secret + "=1\r\n" + end,
			body(`{"limit":"` + secret + `","used":1}`), body("limit " + secret + "\n"),
		} {
			target := serveRaw(t, func(int) string { return raw })
			for _, cfg := range []Config{cfg, asJSON, asMetrics} {
				got := endpointOf(t, cfg, target).Explain(t.Context())
				if checkReading(t, got.Reading); strings.Contains(squash(fmt.Sprintf("%+v", got)), squash(secret)) {
					t.Errorf("%s probe of %q gave %+v", cfg.kind(), raw, got)
				}
			}
		}
	}
}

func TestTLS(t *testing.T) {
	ca := testbed.NewCA(t)
	start := func(clients tls.ClientAuthType) *server {
		s := newServer(t, sayHalfLeft)
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		s.TLS = &tls.Config{
			Certificates: []tls.Certificate{testbed.Must(tls.LoadX509KeyPair(ca.Issue(t, "api", "api.test")))},
			ClientCAs:    ca.Pool, ClientAuth: clients,
		}
		s.StartTLS()
		return s
	}
	open, mutual := start(tls.NoClientCert), start(tls.RequireAndVerifyClientCert)
	cert, key := ca.Issue(t, "capsync")
	over := func(s *server, settings TLS) *Endpoint {
		return endpointOf(t, Config{Scheme: "https", TLS: settings}, s.target)
	}
	trusting := over(open, TLS{CAFile: ca.File, ServerName: "api.test"})
	expect(t, trusting, halfLeft)
	if expect(t, trusting, halfLeft); open.conns.Load() != 1 {
		t.Errorf("two probes took %d connections", open.conns.Load())
	}
	expect(t, over(open, TLS{ServerName: "api.test"}), "tls_failed")
	expect(t, over(open, TLS{CAFile: ca.File}), "tls_failed")
	expect(t, over(serve(t, sayHalfLeft), TLS{}), "tls_failed")
	expect(t, over(mutual, TLS{CAFile: ca.File, ServerName: "api.test", CertFile: cert, KeyFile: key}), halfLeft)
	// The server's alert and its reset of the connection race, so the reason varies.
	if got := over(mutual, TLS{CAFile: ca.File, ServerName: "api.test"}).Probe(t.Context()); got.State != guard.Unknown {
		t.Errorf("without a client certificate: %s", summary(got))
	}
}

func TestValidateNamesTheKey(t *testing.T) {
	mapped := func(kind string, q QuotaSpec) Config {
		q.Name = "q"
		return Config{Kind: kind, Quotas: []QuotaSpec{q}}
	}
	for want, cfg := range map[string]Config{
		`"ping" is not a kind`:                     {Kind: "ping"},
		"scheme must be":                           {Scheme: "ftp"},
		"port must be":                             {Port: 65536},
		"method must be":                           {Method: "G T"},
		"path must start":                          {Path: "http://h/?key=" + apiKey},
		"proxy must be":                            {Proxy: "socks5://user:" + apiKey + "@h:1080"},
		"timeout must be":                          {Timeout: -1},
		"headers needs allowed_hosts":              withKey(),
		"allowed_hosts entry 1":                    withKey("https://user:" + apiKey + "@h"),
		"allowed_hosts entry 2":                    withKey("h", "*"),
		"headers has a line break":                 {Headers: map[string]string{"A": apiKey + "\nB: c"}, AllowedHosts: []string{"h"}},
		"headers has a name":                       {Headers: map[string]string{"A: " + apiKey: ""}, AllowedHosts: []string{"h"}},
		"headers has A twice":                      {Headers: map[string]string{"A": "1", "a": "2"}, AllowedHosts: []string{"h"}},
		`instance "a*": headers needs`:             {Instances: []Instance{{ID: "a*", Headers: withKey().Headers}}},
		"throttled_status has 42":                  {ThrottledStatus: []int{42}},
		"throttled_body cannot match":              {Method: "HEAD", ThrottledBody: "x"},
		`limit of "requests" must be`:              {Limit: limits{"requests": 0}},
		"tls: ca_file cannot be read":              {TLS: TLS{CAFile: "testdata/missing"}},
		"tls: ca_file testdata/header-shapes.txt":  {TLS: TLS{CAFile: "testdata/header-shapes.txt"}},
		"tls: cert_file needs key_file":            {TLS: TLS{CertFile: "c"}},
		"tls: cert_file and key_file are not":      {TLS: TLS{CertFile: "c", KeyFile: "k"}},
		"jwks_file is for receipt":                 {JWKSFile: "k"},
		"jwks_file is not usable":                  {Kind: KindReceipt, JWKSFile: "testdata/header-shapes.txt"},
		"a receipt probe needs jwks_file":          {Kind: KindReceipt},
		"a json probe needs at least one":          {Kind: KindJSON},
		"quota blocks are for":                     mapped(KindHeaders, QuotaSpec{}),
		`quota "q": needs exactly two`:             mapped(KindJSON, QuotaSpec{Limit: "a"}),
		`quota "q": limit must be a number above`:  mapped(KindJSON, QuotaSpec{Limit: "0", Used: "a"}),
		`quota "q": used must be a gjson path`:     mapped(KindJSON, QuotaSpec{Limit: "1", Used: "$.a"}),
		`quota "q": aggregate must be`:             mapped(KindJSON, QuotaSpec{Limit: "1", Used: "a", Aggregate: "avg"}),
		`quota "q": used must be a number or a se`: mapped(KindPrometheus, QuotaSpec{Limit: "1", Used: "sum(a)"}),
		`quota "q": used has a bad value`:          mapped(KindPrometheus, QuotaSpec{Limit: "1", Used: `a{b=~"("}`}),
		`quota "q": used has "b=c"`:                mapped(KindPrometheus, QuotaSpec{Limit: "1", Used: `a{b=c}`}),
	} {
		err := cfg.Validate()
		if _, ok := errors.AsType[*setting.Error](err); !ok || !strings.HasPrefix(err.Error(), want) || strings.ContainsAny(err.Error(), "\n") || strings.Contains(err.Error(), apiKey) {
			t.Errorf("got %v, want only %s", err, want)
		}
	}
}

func TestConfiguredQuotaNamesAreNoSecret(t *testing.T) {
	const want = "search[queries] 5/10"
	for kind, body := range map[string]string{KindJSON: `{"left": 5}`, KindPrometheus: "left 5\n"} {
		s := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
		cfg := Config{
			Kind: kind, Path: "/limits?resource=search&in=queries",
			Quotas: []QuotaSpec{{Name: "search", Unit: "queries", Limit: "10", Remaining: "left"}},
		}
		if got := summary(endpointOf(t, cfg, s.target).Probe(t.Context())); got != want {
			t.Errorf("%s: got %s, want %s", kind, got, want)
		}
	}
}
