package setting

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Hosts is an allowed_hosts setting: the hosts to which a secret may go.
type Hosts []hostRule

// ParseHosts reads names, "*.suffix", addresses and CIDR ranges. All but a range may carry a port.
// Its error reads on from the key, and quotes no entry.
func ParseHosts(entries []string) (Hosts, error) {
	hosts := make(Hosts, len(entries))
	for i, entry := range entries {
		var err error
		if hosts[i], err = parseHostRule(entry); err != nil {
			return nil, fmt.Errorf("entry %d %w", i+1, err)
		}
	}
	return hosts, nil
}

// Allows reports whether some entry admits a host, as CleanHost spells it.
func (h Hosts) Allows(host string, port int) bool {
	return slices.ContainsFunc(h, func(r hostRule) bool { return r.allows(host, port) })
}

// hostRule is one entry of allowed_hosts: a name, a "*.suffix" or a range.
type hostRule struct {
	name   string
	prefix netip.Prefix
	// port is 0 for any.
	port int
}

func parseHostRule(entry string) (hostRule, error) {
	entry = strings.TrimSpace(entry)
	if prefix, err := netip.ParsePrefix(entry); err == nil {
		return hostRule{prefix: prefix.Masked()}, nil
	}
	var rule hostRule
	if host, port, err := net.SplitHostPort(entry); err == nil {
		if rule.port, err = strconv.Atoi(port); err != nil || rule.port < 1 || rule.port > math.MaxUint16 {
			return hostRule{}, errors.New("is not a host, with a port from 1 to 65535 or none: leave out any scheme and path")
		}
		entry = host
	}
	suffix, wild := strings.CutPrefix(entry, "*.")
	host, ok := CleanHost(suffix)
	addr, err := netip.ParseAddr(host)
	switch {
	case !ok || wild && err == nil:
		return hostRule{}, errors.New(`is not a host name, "*.suffix", an address or a CIDR range`)
	case err == nil:
		rule.prefix = netip.PrefixFrom(addr, addr.BitLen())
	case wild:
		rule.name = "." + strings.TrimSuffix(host, ".")
	default:
		rule.name = strings.TrimSuffix(host, ".")
	}
	return rule, nil
}

// allows judges a clean host as it is registered. A range never admits a name:
// whoever owns the name could point it at a shared proxy inside the range.
func (r hostRule) allows(host string, port int) bool {
	if r.port != 0 && r.port != port {
		return false
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		return r.prefix.Contains(addr.WithZone(""))
	}
	host = strings.TrimSuffix(host, ".")
	return host == r.name || strings.HasPrefix(r.name, ".") && strings.HasSuffix(host, r.name)
}

// CleanHost gives an address or a host name in one spelling, and false for anything else.
func CleanHost(host string) (string, bool) {
	host = strings.TrimSpace(host)
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return addr.Unmap().String(), isHostText(addr.Zone())
	}
	const longestName = 254
	return strings.ToLower(host), host != "" && host[0] != '.' && len(host) <= longestName && isHostText(host)
}

func isHostText(s string) bool {
	return strings.Trim(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.") == ""
}

// IsLoopback reports whether a host is this machine, without looking it up.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && addr.IsLoopback()
}

// ParseAddress reads a host, host:port or a URL. The result has a host, and its port is 0 if it names none.
// The error reads on from the address's name, and never quotes it: a secret may have strayed into it.
func ParseAddress(address string) (u *url.URL, port int, err error) {
	address = strings.TrimSpace(address)
	if ip, err := netip.ParseAddr(address); err == nil && ip.Is6() {
		return &url.URL{Host: "[" + address + "]"}, 0, nil
	}
	if beforeQuery, _, _ := strings.Cut(address, "?"); !strings.Contains(beforeQuery, "://") {
		address = "//" + address
	}
	if u, err = url.Parse(address); err != nil || u.Hostname() == "" || strings.ContainsAny(u.Host, `,;"<>`) {
		return nil, 0, errors.New("is not a host, host:port or a URL")
	}
	if port, _ = strconv.Atoi(u.Port()); u.Port() != "" && (port < 1 || port > math.MaxUint16) {
		return nil, 0, errors.New("must have a port from 1 to 65535, or none")
	}
	return u, port, nil
}

// DefaultPort is that of an http or https URL that names none.
func DefaultPort(scheme string) int {
	if scheme == "https" {
		return 443
	}
	return 80
}

// IsWeb reports whether a scheme is http or https, or is left out.
func IsWeb(scheme string) bool { return scheme == "" || scheme == "http" || scheme == "https" }
