package etcd_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func TestTheShippedCorefileFallsBackToTheSource(t *testing.T) {
	t.Parallel()
	cluster, ports := etcdbed.Start(t, etcdbed.Options{}), testbed.Must(testbed.FreePorts(2))
	corefile := testbed.TempFile(t, "Corefile", strings.NewReplacer(
		"example.com {", fmt.Sprintf("example.com:%d {\nbind 127.0.0.1", ports[0]), "5301", strconv.Itoa(ports[1]), "127.0.0.1:2379", cluster.Members[0].Addr,
	).Replace(testbed.Shipped("packaging/etcd/leased.Corefile")))
	process := testbed.Run(t, exec.Command(testbed.Must(testbed.Tool("coredns")), "-conf", corefile))
	dns := etcdbed.CoreDNS{Process: process, Addr: testbed.Addr(ports[0])}

	for i, prefix := range []string{"/skydns", "/skydns-live"} {
		port := 8080 + i
		cluster.Put(t, prefix+"/com/example/api/a1", fmt.Sprintf(`{"host":"127.0.0.1","port":%d}`, port))
		testbed.Eventually(t, "the answer is from "+prefix, func() error {
			got, _, err := dns.Lookup("api.example.com")
			if err == nil && !slices.Equal(got, []int{port}) {
				err = fmt.Errorf("the ports are %v", got)
			}
			return err
		})
	}
}
