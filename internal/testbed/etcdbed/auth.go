package etcdbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
)

// bcryptCost is the lowest there is, so that logging in is quick under the race detector.
const bcryptCost = 4

// EnableAuth adds the user root, turns auth on, and logs Client in as root.
func (c *Cluster) EnableAuth(t testing.TB) {
	t.Helper()
	const password = "root's password"
	testbed.Must(c.Client.UserAdd(t.Context(), "root", password))
	testbed.Must(c.Client.RoleAdd(t.Context(), "root"))
	testbed.Must(c.Client.UserGrantRole(t.Context(), "root", "root"))
	testbed.Must(c.Client.AuthEnable(t.Context()))
	if err := c.connect(password); err != nil {
		t.Fatal(err)
	}
}

// AddCapsyncUser adds the user capsync with the role that packaging/etcd/role.sh
// makes for these prefixes. Call it before EnableAuth, on a cluster without TLS.
func (c *Cluster) AddCapsyncUser(t testing.TB, password string, prefixes ...string) {
	t.Helper()
	// etcdctl is installed beside etcd.
	tools := filepath.Dir(testbed.Must(filepath.EvalSymlinks(testbed.Must(testbed.Tool("etcd")))))
	script := exec.CommandContext(t.Context(), filepath.Join(testbed.Must(testbed.Root()), "packaging", "etcd", "role.sh"), prefixes...)
	script.Env = []string{
		"PATH=" + tools + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"ETCDCTL_ENDPOINTS=" + c.Members[0].Addr, "ETCDCTL_DIAL_TIMEOUT=30s", "ETCDCTL_COMMAND_TIMEOUT=30s",
	}
	if out, err := script.CombinedOutput(); err != nil {
		t.Fatalf("role.sh: %v\n%s", err, out)
	}
	testbed.Must(c.Client.UserAdd(t.Context(), "capsync", password))
	testbed.Must(c.Client.UserGrantRole(t.Context(), "capsync", "capsync"))
}
