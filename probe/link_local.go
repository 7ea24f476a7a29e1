package probe

import (
	"net/netip"
)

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
