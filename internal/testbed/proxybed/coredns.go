package proxybed

import (
	"strconv"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// CoreDNS starts the shipped resolver that asks capsync's DNS front first and Consul second, and gives its address.
func CoreDNS(t testing.TB, front, consul string) string {
	t.Helper()
	port := testbed.Must(testbed.FreePorts(1))[0]
	config := Shipped("coredns/Corefile", "8053", strconv.Itoa(port), "127.0.0.1:8653", front, "127.0.0.1:8600", consul)
	Run(t, testbed.Addr(port), "coredns", "-conf", testbed.TempFile(t, "proxy.conf", config))
	return testbed.Addr(port)
}
