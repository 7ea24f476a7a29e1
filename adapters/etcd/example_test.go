package etcd_test

import (
	"fmt"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters/etcd"
)

func ExampleNew() {
	registry, err := etcd.New(
		etcd.Config{Endpoints: []string{"127.0.0.1:2379"}},
		etcd.Catalog{Format: etcd.GRPC, Source: "/services/", Advertise: "/available/"},
		hclog.Default(),
	)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer registry.Close()
	fmt.Println(registry.Name())
	// Output: etcd:/services/
}

func ExampleValidateCatalogs() {
	fmt.Println(etcd.ValidateCatalogs([]etcd.Catalog{{Format: etcd.SkyDNS, Source: "/skydns", Advertise: "/skydns/live"}}))
	// Output: source "/skydns/" and advertise "/skydns/live/" overlap: choose prefixes so that neither is inside the other
}
