package config

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/internal/setting"
)

// Peers is how daemons reach each other's API.
type Peers struct {
	// Advertise is this daemon's host:port.
	Advertise string
	// AllowedHosts has the syntax of a probe's.
	AllowedHosts []string
}

// Admits reports whether the API token may go to a peer's host:port: one in
// AllowedHosts, or on loopback if Advertise is.
func (p *Peers) Admits(address string) bool {
	host, port, ok := reachable(address)
	own, _ := hostOf(p.Advertise)
	allowed, _ := setting.ParseHosts(p.AllowedHosts) // a faulty list admits none
	clean, _ := setting.CleanHost(host)
	return ok && (setting.IsLoopback(own) && setting.IsLoopback(host) || allowed.Allows(clean, port))
}

// CheckListen says why peers could not reach an API that listens there, if they could not.
func (p *Peers) CheckListen(listen string) error {
	own, _ := hostOf(p.Advertise)
	if bound, _ := hostOf(listen); setting.IsLoopback(bound) && !setting.IsLoopback(own) {
		return setting.Errorf("advertise", "is not loopback, but the API listens only on %s: set listen to an address that other daemons can reach", listen)
	}
	return nil
}

// peers needs the rest of the file to have been read.
func (d *decoder) peers(block *hcl.Block, cfg *Config, listenIsSound bool) *Peers {
	p := &Peers{}
	at, sound := d.body(block.Body, keys{
		"advertise":     into(&p.Advertise, parsed(peerAddress)),
		"allowed_hosts": into(&p.AllowedHosts, listOf(str)),
	}, nil)
	if cfg.Consul == nil && cfg.Etcd == nil {
		d.failf(block.DefRange, "peers find each other in a registry: add a consul or an etcd block, such as consul {}")
	}
	if !sound {
		return p
	}
	_, badHosts := setting.ParseHosts(p.AllowedHosts)
	switch {
	case p.Advertise == "":
		d.failf(block.DefRange, `peers needs advertise, the address at which other daemons reach this one's API, such as "10.0.0.1:9585"`)
	case badHosts != nil:
		d.check(block, at, setting.Errorf("allowed_hosts", "%w", badHosts))
	case !p.Admits(p.Advertise):
		d.check(block, at, setting.Errorf("allowed_hosts", "must admit every daemon, and so this one's own %s: the API token goes to no other host", p.Advertise))
	case listenIsSound:
		d.check(block, at, p.CheckListen(cfg.API.Listen))
	}
	return p
}

func peerAddress(address string) (string, error) {
	host, port, ok := reachable(strings.TrimSpace(address))
	if !ok {
		return "", fmt.Errorf(`%q is not one host and its port, such as "10.0.0.1:9585": other daemons connect to it`, address)
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

// reachable splits an address that can be connected to: it has no wildcard, and no port 0.
func reachable(address string) (host string, port int, ok bool) {
	host, digits, err := net.SplitHostPort(address)
	n, badPort := strconv.ParseUint(digits, 10, 16)
	ok = err == nil && badPort == nil && n > 0 && isHost(host) && !net.ParseIP(host).IsUnspecified()
	return strings.ToLower(host), int(n), ok
}
