// Package proxybed runs HAProxy and nginx on loopback, with the snippets that packaging/ ships.
package proxybed

import (
	"cmp"
	"fmt"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// Config says what a proxy stands in front of.
type Config struct {
	// Servers are fixed addresses, tried in order. With none, it follows the service "api" in the Consul DNS at Resolver.
	Servers  []string
	Resolver string
	// Syslog is where it reports, as in capsync's config. With none, it doesn't.
	Syslog string
	// Hold is one more line for HAProxy's resolvers, such as "hold obsolete 30s".
	Hold string
	// Backend is more lines for HAProxy's backend, such as "balance leastconn".
	Backend string
	// NoRetry has nginx pass a 429 on to its client, as it does by default.
	NoRetry bool
}

// shippedResolver is the resolver's address in the files of packaging/.
const shippedResolver = "127.0.0.1:8053"

// HAProxy starts HAProxy, and gives its address.
func HAProxy(t testing.TB, cfg Config) string {
	t.Helper()
	addr := testbed.FreeAddr()
	backend := Shipped("haproxy/discovery.cfg", shippedResolver, cfg.Resolver, "hold valid", cfg.Hold+"\n  hold valid")
	if cfg.Resolver == "" {
		backend = "backend api\n  balance first\n"
		for i, server := range cfg.Servers {
			backend += fmt.Sprintf("  server s%d %s\n", i, server)
		}
	}
	Run(t, addr, "haproxy", "-db", "-f", testbed.TempFile(t, "proxy.conf", fmt.Sprintf(`
global
  maxconn 2000
  nbthread 1
defaults
  mode http
  retries 0
  timeout connect 30s
  timeout client 60s
  timeout server 60s
frontend web
  bind %s
  default_backend api
%s
%s
`, addr, snippet("haproxy/reports.cfg", cfg.Syslog, "unix@"), backend+cfg.Backend)))
	return addr
}

// Nginx starts an nginx that tries the next instance after a 429 unless told not to, and gives its address.
func Nginx(t testing.TB, cfg Config) string {
	t.Helper()
	addr := testbed.FreeAddr()
	upstream := Shipped("nginx/discovery.conf", shippedResolver, cfg.Resolver)
	if cfg.Resolver == "" {
		servers := "server " + strings.Join(cfg.Servers, " max_fails=0; server ") + " max_fails=0"
		if len(cfg.Servers) > 1 {
			servers += " backup"
		}
		upstream = "upstream api { " + servers + "; }"
	}
	log := cmp.Or(snippet("nginx/reports.conf", cfg.Syslog, "unix:"), "access_log off;")
	retry := "proxy_next_upstream error http_429;"
	if cfg.NoRetry {
		retry = ""
	}
	RunNginx(t, addr, fmt.Sprintf(`
%s
%s
server {
  listen %s;
  location / { proxy_pass http://api; %s }
}`, log, upstream, addr, retry))
	return addr
}

// RunNginx starts nginx with the contents of an http block, and waits until it listens on addr.
func RunNginx(t testing.TB, addr, http string) *testbed.Process {
	t.Helper()
	// Its default group, which it looks up even with no workers, is not on Debian.
	me := testbed.Must(user.Current())
	config := testbed.TempFile(t, "proxy.conf", "user "+me.Username+" "+testbed.Must(user.LookupGroupId(me.Gid)).Name+`;
daemon off;
master_process off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
`+http+"\n}")
	return Run(t, addr, "nginx-mainline", "-e", "stderr", "-p", filepath.Dir(config), "-c", config)
}

// Run starts a program that is killed when the test ends, and waits until it listens on addr.
func Run(t testing.TB, addr, program string, args ...string) *testbed.Process {
	t.Helper()
	path, err := testbed.Tool(program)
	if err != nil {
		// Debian keeps servers off the PATH of ordinary users.
		if path, _ = exec.LookPath(filepath.Join("/usr/sbin", program)); path == "" {
			t.Fatalf("%v (or run e2e/interop/install.sh)", err)
		}
	}
	process := testbed.Run(t, exec.Command(path, args...))
	process.AwaitListening(t, addr)
	return process
}

// snippet is a file of packaging/ that reports to syslog, with a proxy's own prefix for a Unix socket.
func snippet(name, syslog, unixPrefix string) string {
	if syslog == "" {
		return ""
	}
	return Shipped(name, "127.0.0.1:9586", strings.Replace(syslog, "unix://", unixPrefix, 1))
}

// Shipped is a file of packaging/, with each pair of old and new text replaced.
func Shipped(name string, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(testbed.Shipped("packaging/" + name))
}
