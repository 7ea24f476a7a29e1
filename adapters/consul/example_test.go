package consul_test

import (
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
)

func ExampleNew() {
	registry, err := consul.New(consul.Config{Address: "127.0.0.1:8500", Mode: consul.ModeCatalog}, hclog.Default())
	if err != nil {
		fmt.Println(err)
		return
	}
	defer registry.Close()

	// Nothing reaches Consul before Run, which then reports the pools of these services.
	registry.Select(func(service string, _ []string) adapters.Mode {
		if service == "llm" {
			return adapters.Guard
		}
		return adapters.Ignore
	})
	fmt.Println(registry.Name())
	// Output: consul
}

func ExampleConfig_Validate() {
	fmt.Println(consul.Config{Mode: consul.ModeCatalog, OnDaemonLoss: guard.Withhold}.Validate())
	// Output: on_daemon_loss = "withhold" needs mode = "agent": a check in the catalog has no TTL that could expire
}
