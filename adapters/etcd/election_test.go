package etcd_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func (b *bed) OpenVia(t *testing.T, dryRun bool, via func(string) string) adapters.Registry {
	b.config.Endpoints = []string{via(b.Members[0].Addr)}
	return b.Open(t, dryRun)
}

func (b *bed) RaftIndex(t *testing.T) uint64 {
	return testbed.Must(b.Client.Status(t.Context(), b.Members[0].Addr)).RaftIndex
}

// TestElection runs the suite under the shipped role.
func TestElection(t *testing.T) {
	t.Parallel()
	for _, binary := range []bool{false, true} {
		t.Run(fmt.Sprint("binary=", binary), func(t *testing.T) {
			t.Parallel()
			adaptertest.RunElection(t, func(t *testing.T) adaptertest.ElectionBed {
				b := newBed(t, etcd.GRPC, etcdbed.Options{Binary: binary})
				b.config.LeaseTTL = 8 * time.Second
				b.enableAuth(t)
				return b
			})
		})
	}
}

func TestElectionIsOneForAllCatalogs(t *testing.T) {
	t.Parallel()
	b := newBed(t, etcd.GRPC, etcdbed.Options{})
	adaptertest.Campaign(t, b.open(t), "127.0.0.1:1").AwaitTerm(t)
	b.catalog = etcd.Catalog{Format: etcd.Plain, Source: "/other/"}
	adaptertest.Campaign(t, b.open(t), "127.0.0.1:2").Await(t, "the first grants", func(r adapters.Roster) bool {
		return r.Granter == "127.0.0.1:1" && len(r.Peers) == 2
	})
}

func TestElectionNamesAMissingPermission(t *testing.T) {
	t.Parallel()
	b := newBed(t, etcd.GRPC, etcdbed.Options{})
	b.enableAuth(t)
	testbed.Must(b.Client.RoleRevokePermission(t.Context(), "capsync", "/capsync/", "/capsync0"))
	adaptertest.Campaign(t, b.open(t), "127.0.0.1:1").Await(t, "the problem names the command", func(r adapters.Roster) bool {
		return strings.Contains(r.Problem, "grant-permission capsync --prefix=true readwrite /capsync/")
	})
}
