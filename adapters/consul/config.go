package consul

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
)

// Mode says which instances a daemon guards, and how it writes their checks.
type Mode string

// The modes.
const (
	// ModeAgent guards the services of one agent, with TTL checks.
	ModeAgent Mode = "agent"
	// ModeCatalog guards the services of agentless nodes, through transactions.
	ModeCatalog Mode = "catalog"
)

// Config says how to reach Consul and what to do there. The zero value is
// agent mode on the local agent. A field left empty is taken from the CONSUL_*
// variable that Consul's CLI reads for it.
type Config struct {
	// Address is host, host:port, an http or https URL, or unix:///path.
	Address string
	// Token is an ACL token. TokenFile names a file that holds one, and is read
	// again when it changes. Set at most one of them.
	Token     string
	TokenFile string
	// Datacenter defaults to the agent's own. Namespace and Partition need Consul Enterprise.
	Datacenter string
	Namespace  string
	Partition  string
	TLS        TLS
	// Mode defaults to ModeAgent.
	Mode Mode
	// OnDaemonLoss is guard.Advertise, the default, or in agent mode guard.Withhold.
	OnDaemonLoss guard.Routing
	// DryRun writes nothing, joins nothing, and owns all that the mode could own.
	DryRun bool
	// KeepHeartbeat makes Cleanup leave a lost daemon's expired heartbeat, so that others go on not counting on its instances.
	KeepHeartbeat bool
}

// TLS secures the connection. Setting any field makes https the scheme of an address that has none.
type TLS = setting.TLS

// Validate says what is wrong with the settings, if anything. It reads no file.
func (c Config) Validate() error {
	switch {
	case c.Mode != "" && c.Mode != ModeAgent && c.Mode != ModeCatalog:
		return setting.Errorf("mode", `%q is not "agent" or "catalog"`, c.Mode)
	case c.OnDaemonLoss != "" && c.OnDaemonLoss != guard.Advertise && c.OnDaemonLoss != guard.Withhold:
		return setting.Errorf("on_daemon_loss", `%q is not "advertise" or "withhold"`, c.OnDaemonLoss)
	case c.Mode == ModeCatalog && c.OnDaemonLoss == guard.Withhold:
		return setting.Errorf("on_daemon_loss", `= "withhold" needs mode = "agent": a check in the catalog has no TTL that could expire`)
	case c.Token != "" && c.TokenFile != "":
		return setting.Errorf("token", "and token_file are both set: keep one")
	case (c.TLS.CertFile == "") != (c.TLS.KeyFile == ""):
		return setting.Errorf("tls", "needs cert_file and key_file together")
	}
	if err := checkToken(strings.TrimSpace(c.Token)); err != nil {
		return err
	}
	_, err := c.endpoint()
	return err
}

// endpoint is where the HTTP API listens.
type endpoint struct {
	url url.URL
	// socket is the path of a unix socket, in which case url has a made-up host.
	socket string
}

func (e endpoint) String() string {
	if e.socket != "" {
		return "unix://" + e.socket
	}
	return e.url.String()
}

func (c Config) endpoint() (endpoint, error) {
	name, address := "address", strings.TrimSpace(c.Address)
	if address == "" {
		name, address = api.HTTPAddrEnvName, cmp.Or(strings.TrimSpace(os.Getenv(api.HTTPAddrEnvName)), "127.0.0.1:8500")
	}
	ssl, err := strconv.ParseBool(cmp.Or(os.Getenv(api.HTTPSSLEnvName), "false"))
	if err != nil {
		return endpoint{}, fmt.Errorf("%s is %q, not true or false", api.HTTPSSLEnvName, os.Getenv(api.HTTPSSLEnvName))
	}
	u, port, err := setting.ParseAddress(address)
	given, socket, _ := strings.Cut(address, "://")
	isSocket := strings.EqualFold(given, "unix") && socket != ""
	switch {
	case !isSocket && strings.Contains(address, "@"):
		return endpoint{}, setting.Errorf(name, "must not hold a user name or password: set %s instead", api.HTTPAuthEnvName)
	case c.TLS != TLS{} && (isSocket || err == nil && u.Scheme == "http"):
		return endpoint{}, setting.Errorf(name, "%q is not encrypted, but tls is set: use https, or remove tls", address)
	case isSocket:
		return endpoint{url: url.URL{Scheme: "http", Host: "localhost"}, socket: socket}, nil
	case err != nil:
		return endpoint{}, setting.Errorf(name, "%q %w", address, err)
	case !setting.IsWeb(u.Scheme) || u.RawQuery != "" || u.Fragment != "":
		return endpoint{}, setting.Errorf(name, "%q: want host:port, an http or https URL with no query, or unix:///path", address)
	}
	scheme, ownPort := cmp.Or(u.Scheme, "http"), "8500"
	if ssl || c.TLS != (TLS{}) {
		scheme, ownPort = "https", "8501"
	}
	// A URL without a port means 80 or 443, as behind a proxy. A bare host means Consul's own port.
	if port == 0 && u.Scheme == "" {
		u.Host = net.JoinHostPort(u.Hostname(), ownPort)
	}
	return endpoint{url: url.URL{Scheme: scheme, Host: u.Host, Path: strings.TrimRight(u.Path, "/")}}, nil
}

// checkToken refuses what can't go in a header. It never shows the token.
func checkToken(token string) error {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return setting.Errorf("token", "holds a space, a line break or a character that is not ASCII: give the SecretID alone")
	}
	return nil
}
