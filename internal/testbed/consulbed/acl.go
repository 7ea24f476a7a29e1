package consulbed

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
)

const anonymousToken = "00000000-0000-0000-0000-000000000002"

// Policy is the text of one of the ACL policies that capsync ships.
func Policy(t testing.TB, name string) string {
	t.Helper()
	rules, err := os.ReadFile(filepath.Join(testbed.Must(testbed.Root()), "packaging", "consul", name+".hcl"))
	if err != nil {
		t.Fatal(err)
	}
	return string(rules)
}

// NewToken makes an ACL token with a policy for each set of rules.
func (a *Agent) NewToken(rules ...string) (*api.ACLToken, error) {
	var token api.ACLToken
	for _, r := range rules {
		policy, _, err := a.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: r}, nil)
		if err != nil {
			return nil, err
		}
		token.Policies = append(token.Policies, &api.ACLTokenPolicyLink{ID: policy.ID})
	}
	made, _, err := a.Client.ACL().TokenCreate(&token, nil)
	return made, err
}

// CheckHasToken is nil if the agent syncs a check with this token. Only its files show that.
func (a *Agent) CheckHasToken(checkID, token string) error {
	paths, _ := filepath.Glob(filepath.Join(a.dir, "data", "checks", "*"))
	for _, path := range paths {
		var saved struct {
			Check struct{ CheckID string }
			Token string
		}
		if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &saved) == nil && saved.Check.CheckID == checkID && saved.Token == token {
			return nil
		}
	}
	return fmt.Errorf("none of the agent's %d files has check %s with that token", len(paths), checkID)
}

// OpenDNS lets requests without a token read the catalog, as DNS needs under ACLs.
func (a *Agent) OpenDNS() error {
	reader, err := a.NewToken(`node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`)
	if err == nil {
		_, _, err = a.Client.ACL().TokenUpdate(&api.ACLToken{AccessorID: anonymousToken, Policies: reader.Policies}, nil)
	}
	return err
}
