package etcdbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/capsync/capsync/internal/testbed"
)

// CoreDNS is a running CoreDNS.
type CoreDNS struct {
	*testbed.Process
	// Addr is where it answers.
	Addr string
}

// LaunchCoreDNS serves the skydns keys under the first path. A name that has
// none there falls through to the next path.
func (c *Cluster) LaunchCoreDNS(dir string, paths ...string) (*CoreDNS, error) {
	program, err := testbed.Tool("coredns")
	if err != nil {
		return nil, err
	}
	ports, err := testbed.FreePorts(len(paths))
	if err != nil {
		return nil, err
	}
	var corefile strings.Builder
	for i, path := range paths {
		fallThrough, forward := "", ""
		if i+1 < len(paths) {
			fallThrough, forward = "fallthrough", "forward . "+testbed.Addr(ports[i+1])
		}
		fmt.Fprintf(&corefile, ".:%d {\nbind 127.0.0.1\netcd {\npath %s\nendpoint http://%s\n%s\n}\n%s\n}\n",
			ports[i], strings.TrimSuffix(path, "/"), c.Members[0].Addr, fallThrough, forward)
	}
	file := filepath.Join(dir, "Corefile")
	if err := os.WriteFile(file, []byte(corefile.String()), 0o600); err != nil {
		return nil, err
	}
	d := &CoreDNS{Addr: testbed.Addr(ports[0])}
	if d.Process, err = testbed.Start(exec.Command(program, "-conf", file)); err != nil {
		return nil, err
	}
	err = testbed.Await(testbed.Patience, func() error {
		_, _, err := d.Lookup("ready.test")
		return err
	})
	if err != nil {
		d.Kill()
		return nil, fmt.Errorf("start CoreDNS: %w\n%s", err, d.Output())
	}
	return d, nil
}

// StartCoreDNS is LaunchCoreDNS for a test: CoreDNS stops when the test ends.
func (c *Cluster) StartCoreDNS(t testing.TB, paths ...string) *CoreDNS {
	t.Helper()
	d, err := c.LaunchCoreDNS(t.TempDir(), paths...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Kill)
	return d
}

// Lookup gives the sorted ports of a name's SRV records, and their longest TTL.
// A name that doesn't exist has none.
func (d *CoreDNS) Lookup(name string) (ports []int, ttl uint32, err error) {
	answer, err := dns.Exchange(new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeSRV).SetEdns0(4096, false), d.Addr)
	if err != nil {
		return nil, 0, err
	}
	if answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError {
		return nil, 0, fmt.Errorf("look up %s: %s", name, dns.RcodeToString[answer.Rcode])
	}
	for _, rr := range answer.Answer {
		if srv, ok := rr.(*dns.SRV); ok {
			ports, ttl = append(ports, int(srv.Port)), max(ttl, srv.Hdr.Ttl)
		}
	}
	slices.Sort(ports)
	return ports, ttl, nil
}
