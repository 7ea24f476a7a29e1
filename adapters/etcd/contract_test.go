package etcd_test

import (
	"testing"

	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func TestContract(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		format  etcd.Format
		options etcdbed.Options
		auth    bool
	}{
		{name: "grpc with the shipped role", format: etcd.GRPC, auth: true},
		{name: "grpc with the shipped role on the etcd binary", format: etcd.GRPC, auth: true, options: etcdbed.Options{Binary: true}},
		{name: "skydns", format: etcd.SkyDNS},
		{name: "plain", format: etcd.Plain},
		{name: "kratos", format: etcd.Kratos},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			traits := adaptertest.Traits{Shared: true, Metadata: c.format == etcd.GRPC || c.format == etcd.Kratos}
			adaptertest.Run(t, traits, func(t *testing.T) adaptertest.Bed {
				b := newBed(t, c.format, c.options)
				if c.auth {
					b.enableAuth(t)
				}
				return b
			})
		})
	}
}
