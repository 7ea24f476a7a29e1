package rig

import (
	"fmt"
	"strings"

	"github.com/capsync/capsync/internal/testbed/limited"
)

// NoProbe is the probe block of a service that learns from reports alone.
const NoProbe = "probe \"none\" {}\n"

// ConsulBlock is the block for an agent, with more lines.
func ConsulBlock(addr string, lines ...string) string {
	return fmt.Sprintf("consul {\naddress = %q\n%s\n}\n", addr, strings.Join(lines, "\n"))
}

// DNSBlock is the block of a DNS front, with more lines.
func DNSBlock(listen, upstream string, lines ...string) string {
	return fmt.Sprintf("dns {\nlisten = %q\nupstream = [%q]\n%s\n}\n", listen, upstream, strings.Join(lines, "\n"))
}

// Service is a service block.
func Service(name string, lines ...string) string {
	return fmt.Sprintf("service %q {\n%s\n}\n", name, strings.Join(lines, "\n"))
}

// FreeProbe is a probe block that spends no quota, so a headroom stays where a test puts it.
// Evidence lasts three intervals, which a loaded machine must not outlast.
func FreeProbe(interval string) string {
	return fmt.Sprintf("probe \"headers\" {\npath = %q\ninterval = %q\ntimeout = \"20s\"\nmax_quota_pct = 100\n}\n", limited.QuotaPath, interval)
}

// EndpointBlocks lists servers as a service's endpoints, by id.
func EndpointBlocks(servers map[string]*limited.Server) string {
	var blocks strings.Builder
	for id, s := range servers {
		fmt.Fprintf(&blocks, "endpoint %q { url = %q }\n", id, s.URL("/v1"))
	}
	return blocks.String()
}
