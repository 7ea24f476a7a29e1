package etcdbed

import (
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
