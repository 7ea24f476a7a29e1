package probe

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const maxPort = 65535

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
		if rule.port, err = strconv.Atoi(port); err != nil || rule.port < 1 || rule.port > maxPort {
			return hostRule{}, errors.New("is not a host, with a port from 1 to 65535 or none: leave out any scheme and path")
		}
		entry = host
	}
	suffix, wild := strings.CutPrefix(entry, "*.")
	host, ok := cleanHost(suffix)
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

// cleanHost gives an address or a host name in one spelling, and false for anything else.
func cleanHost(host string) (string, bool) {
	host = strings.TrimSpace(host)
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return addr.Unmap().String(), isHostText(addr.Zone())
	}
	const longestName = 254
	return strings.ToLower(host), host != "" && host[0] != '.' && len(host) <= longestName && isHostText(host)
}

func isHostText(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !isAlphanumeric(r) && r != '-' && r != '_' && r != '.' })
}

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// isLinkLocal reports whether a resolved address is link-local, in any of its
// spellings, or one of the cloud metadata services that lie outside that range.
func isLinkLocal(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	if b := addr.As16(); addr.Is6() && b[0] == 0 && b[1] == 0x64 && b[2] == 0xff && b[3] == 0x9b { // NAT64
		addr = netip.AddrFrom4([4]byte(b[12:]))
	}
	awsIPv6 := netip.AddrFrom16([16]byte{0xfd, 0x00, 0x0e, 0xc2, 14: 0x02, 15: 0x54})
	alibaba := netip.AddrFrom4([4]byte{100, 100, 100, 200})
	return addr.IsLinkLocalUnicast() || addr.IsLinkLocalMulticast() || addr == awsIPv6 || addr == alibaba
}

// refuseLinkLocal judges the address that a dialer is about to connect to.
func refuseLinkLocal(address string) error {
	resolved, err := netip.ParseAddrPort(address)
	if err != nil || isLinkLocal(resolved.Addr()) {
		return linkLocalRefusal()
	}
	return nil
}

func linkLocalRefusal() *failure {
	return &failure{reasonLinkLocal, "the address is link-local or a cloud metadata service: set allow_link_local to probe it"}
}
