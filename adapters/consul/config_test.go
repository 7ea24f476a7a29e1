package consul

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
)

func TestAddresses(t *testing.T) {
	for _, c := range []struct {
		cfg       Config
		env, want string
	}{
		{Config{}, "", "http://127.0.0.1:8500"},
		{Config{}, "CONSUL_HTTP_ADDR=agent.test:1", "http://agent.test:1"},
		{Config{Address: "mine:2"}, "CONSUL_HTTP_ADDR=agent.test:1", "http://mine:2"},
		{Config{Address: "mine:2"}, "CONSUL_HTTP_SSL=true", "https://mine:2"},
		{Config{Address: " agent.test "}, "", "http://agent.test:8500"},
		{Config{Address: "agent.test", TLS: TLS{CAFile: "ca.pem"}}, "", "https://agent.test:8501"},
		{Config{Address: "HTTPS://agent.test/consul/"}, "", "https://agent.test/consul"},
		{Config{Address: "::1"}, "", "http://[::1]:8500"},
		{Config{Address: "[::1]"}, "", "http://[::1]:8500"},
		{Config{Address: "http://[::1]:85"}, "", "http://[::1]:85"},
		{Config{Address: "unix:///run/consul.sock"}, "", "unix:///run/consul.sock"},
	} {
		t.Run(c.want, func(t *testing.T) {
			setEnv(t, c.env)
			if got, err := c.cfg.endpoint(); err != nil || got.String() != c.want {
				t.Errorf("got %v, %v", got, err)
			}
		})
	}
}

// setEnv leaves only these CONSUL_* variables set.
func setEnv(t *testing.T, settings ...string) {
	for _, inherited := range os.Environ() {
		if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "CONSUL_") {
			t.Setenv(name, "")
		}
	}
	for _, setting := range settings {
		if name, value, ok := strings.Cut(setting, "="); ok {
			t.Setenv(name, value)
		}
	}
}

func tempFile(t *testing.T, data string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(data), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestBadSettingsAreNamed(t *testing.T) {
	setEnv(t)
	for want, cfg := range map[string]Config{
		`mode "server"`:                   {Mode: "server"},
		`on_daemon_loss "warn"`:           {OnDaemonLoss: guard.Warn},
		`needs mode = "agent"`:            {Mode: ModeCatalog, OnDaemonLoss: guard.Withhold},
		"both set":                        {Token: "a", TokenFile: "b"},
		"SecretID alone":                  {Token: "hunter2\nX: y"},
		"together":                        {TLS: TLS{CertFile: "a"}},
		"unix:///path":                    {Address: "ftp://agent.test"},
		"from 1 to 65535":                 {Address: "agent.test:85000"},
		`"agent.test:http" is not a host`: {Address: "agent.test:http"},
		`"http://" is not a host`:         {Address: "http://"},
		"CONSUL_HTTP_AUTH":                {Address: "http://me:hunter2@agent.test"},
		"not encrypted":                   {Address: "http://agent.test", TLS: TLS{ServerName: "a"}},
		"no such file":                    {TokenFile: filepath.Join(t.TempDir(), "none")},
		"the file is empty":               {TokenFile: tempFile(t, "\n")},
		"give the SecretID":               {TokenFile: tempFile(t, "SecretID: hunter2\n")},
		"file holds no PEM certificate":   {TLS: TLS{CAFile: tempFile(t, "text")}},
	} {
		if _, err := New(cfg, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q and without the secret", err, want)
		}
	}
}

func TestWhatEachRequestCarries(t *testing.T) {
	requests := make(chan *http.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r
		_, _ = io.WriteString(w, "[{}]")
	}))
	defer server.Close()
	envFile := "CONSUL_HTTP_TOKEN_FILE=" + tempFile(t, "env-file")
	for name, c := range map[string]struct {
		cfg  Config
		env  []string
		want string
	}{
		"nothing":                {want: "   "},
		"variables":              {env: []string{"CONSUL_HTTP_TOKEN=env", "CONSUL_NAMESPACE=n", "CONSUL_PARTITION=p", "CONSUL_HTTP_AUTH=me:pw"}, want: "env me pw ns=n&partition=p"},
		"a file beats the token": {env: []string{"CONSUL_HTTP_TOKEN=env", envFile}, want: "env-file   "},
		"settings beat variables": {
			cfg: Config{Token: "mine\n", Datacenter: "d", Namespace: "m"}, env: []string{"CONSUL_HTTP_TOKEN_FILE=/none", "CONSUL_NAMESPACE=n"}, want: "mine   dc=d&ns=m",
		},
		"BOM and CRLF": {cfg: Config{TokenFile: tempFile(t, "\ufeffab\r\n")}, env: []string{envFile}, want: "ab   "},
		"UTF-16":       {cfg: Config{TokenFile: tempFile(t, "\xff\xfea\x00b\x00\r\x00\n\x00")}, want: "ab   "},
	} {
		t.Run(name, func(t *testing.T) {
			setEnv(t, c.env...)
			c.cfg.Address = server.URL
			r, err := New(c.cfg, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer r.Close()
			if _, err := r.Lookup(t.Context(), "api"); err != nil {
				t.Fatal(err)
			}
			req := <-requests
			user, password, _ := req.BasicAuth()
			if got := strings.Join([]string{req.Header.Get(tokenHeader), user, password, req.URL.Query().Encode()}, " "); got != c.want {
				t.Errorf("the token, user, password and query are %q, want %q", got, c.want)
			}
		})
	}
}

func TestAnAnswerThatIsNotConsulsIsAnError(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"invalid character": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"not with a list":   func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
		"EOF":               func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "[{}") },
		"502": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat("\x1b[2J\n", 999), http.StatusBadGateway)
		},
		"302": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
	} {
		server := httptest.NewServer(handler)
		r, err := New(Config{Address: server.URL}, nil)
		if err == nil {
			_, err = r.Lookup(t.Context(), "api")
		}
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), server.URL) ||
			strings.ContainsAny(err.Error(), "\x1b\n") || len(err.Error()) > 1000 {
			t.Errorf("got %q, want one short line with %q and the address", err, want)
		}
		server.Close()
	}
}
