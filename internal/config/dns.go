package config

import (
	"fmt"
	"math"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/setting"
)

// DNS is the front that puts weights into a registry's DNS answers.
type DNS struct {
	// Listen and each Upstream are a host:port.
	Listen   string
	Upstream []string
	// Domains are in lower case, with no dot at either end.
	Domains []string
	// MaxAddresses is the most A or AAAA records in an answer, and 0 for all.
	MaxAddresses int
}

const consulDomain = "consul"

var domainName = regexp.MustCompile(`^[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)

func (d *decoder) dns(block *hcl.Block) *DNS {
	front := &DNS{Listen: "127.0.0.1:8653", Upstream: []string{"127.0.0.1:8600"}, Domains: []string{consulDomain}}
	at, sound := d.body(block.Body, keys{
		"listen":        into(&front.Listen, parsed(dnsListen)),
		"upstream":      into(&front.Upstream, someOf(parsed(dnsUpstream))),
		"domains":       into(&front.Domains, someOf(parsed(dnsDomain))),
		"max_addresses": into(&front.MaxAddresses, whole(0, math.MaxUint16)),
	}, nil)
	for _, upstream := range front.Upstream {
		if sound && reaches(upstream, front.Listen) {
			d.failf(at.of("upstream", block.DefRange), "upstream: %s is where dns itself listens, so each query would go round in a loop", upstream)
		}
	}
	return front
}

// checkDNS warns of a front that could only pass answers on, or refuse them.
func (d *decoder) checkDNS(at hcl.Range, cfg *Config) {
	skyDNS := cfg.Etcd != nil && slices.ContainsFunc(cfg.Etcd.Catalogs, func(c etcd.Catalog) bool { return c.Format == etcd.SkyDNS })
	switch {
	case cfg.Consul != nil:
	case !skyDNS:
		d.warnf(at, `dns has no registry to take weights from, so it changes no answer: it needs a consul block, or etcd's catalog "skydns"`)
	case slices.Equal(cfg.DNS.Domains, []string{consulDomain}):
		d.warnf(at, `dns answers only for %q, and Consul is not in use: set domains to CoreDNS's zone, and upstream to its address`, consulDomain)
	}
}

func dnsListen(address string) (string, error) {
	address = strings.TrimSpace(address)
	if host, ok := hostOf(address); !ok || host != "" && !isHost(host) {
		return "", fmt.Errorf(`%q is not a host and a port, such as "127.0.0.1:8653"`, address)
	}
	return address, nil
}

func dnsUpstream(given string) (string, error) {
	address := strings.TrimSpace(given)
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(strings.Trim(address, "[]"), "53")
	}
	host, port, ok := reachable(address)
	if !ok {
		return "", fmt.Errorf(`%q is not a DNS server's host, with a port or none, such as "127.0.0.1:8600"`, given)
	}
	return net.JoinHostPort(host, strconv.Itoa(port)), nil
}

func dnsDomain(given string) (string, error) {
	domain := strings.Trim(strings.ToLower(strings.TrimSpace(given)), ".")
	if !domainName.MatchString(domain) {
		return "", fmt.Errorf(`%q is not a domain, such as "consul" or "skydns.local"`, given)
	}
	return domain, nil
}

// reaches reports whether what is sent to an address is sure to arrive at a listener.
func reaches(address, listen string) bool {
	host, port, _ := reachable(address)
	bound, boundPort, _ := reachable(listen)
	ip := func(host string) net.IP { return net.ParseIP(strings.Replace(host, "localhost", "127.0.0.1", 1)) }
	everywhere := bound == "" || ip(bound).IsUnspecified()
	return port == boundPort && (host == bound || ip(host) != nil && ip(host).Equal(ip(bound)) || everywhere && setting.IsLoopback(host))
}
