package consulbed

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/internal/testbed"
)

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
