package consulbed_test

import (
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

func TestDNSFollowsRegistrationAndLiveness(t *testing.T) {
	a := consulbed.Start(t, consulbed.Options{})
	if err := a.Register(consulbed.Service{Name: "api", ID: "a", Addr: "127.0.0.2:80"}); err != nil {
		t.Fatal(err)
	}
	if err := a.RegisterExternal(consulbed.Service{Name: "api", ID: "b", Addr: "[::1]:81"}); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "both are served", a.Serves("api", "127.0.0.2:80", "[::1]:81"))
	if err := a.SetLive("a", false); err != nil {
		t.Fatal(err)
	}
	if err := a.SetExternalLive("external", "b", false); err != nil {
		t.Fatal(err)
	}
	testbed.Eventually(t, "neither is served", a.Serves("api"))
}
