package etcd_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
)

// crowdSize is enough instances for many leases, and crowdKeys is their leased keys: a record and a
// mirror key for each, a lock and a claim for each of 50 services, and the member's two.
const (
	crowdSize = 100
	crowdKeys = 2*crowdSize + 2*50 + 2
)

func crowdName(i int) (service, id string) { return fmt.Sprint("service-", i%50), fmt.Sprint("i-", i) }

// crowdBed has auth on, and a leased mirror.
func crowdBed(t *testing.T) *bed {
	b := plainBed(t)
	b.catalog.LeasedMirror = true
	for i := range crowdSize {
		service, id := crowdName(i)
		b.Put(t, source+service+"/"+id, "127.0.0.1:80")
	}
	b.enableAuth(t)
	return b
}

func routeCrowd(t *testing.T, d *adaptertest.Daemon, routing guard.Routing) {
	t.Helper()
	for i := range crowdSize {
		service, id := crowdName(i)
		d.Publish(adaptertest.NextRecord(service, d.Await(t, service, id, adaptertest.Owned), routing))
	}
	for i := range crowdSize {
		service, id := crowdName(i)
		d.Await(t, service, id, adaptertest.Routed(routing))
	}
}

// keysOnLeases counts the keys on each lease.
func (b *bed) keysOnLeases(t *testing.T) (on map[clientv3.LeaseID]int, total int) {
	on = map[clientv3.LeaseID]int{}
	for _, kv := range b.List(t, "/").Kvs {
		if kv.Lease != 0 {
			on[clientv3.LeaseID(kv.Lease)]++
			total++
		}
	}
	return on, total
}

func (b *bed) leases(t *testing.T, keys int) func() error {
	return func() error {
		if _, total := b.keysOnLeases(t); total != keys {
			return fmt.Errorf("%d keys have a lease, want %d", total, keys)
		}
		return nil
	}
}

// With auth on, each put costs etcd a check of every key on its lease.
func TestNoLeaseHoldsManyKeysAndChurnAddsNoLease(t *testing.T) {
	b := crowdBed(t)
	d := b.start(t)
	for _, routing := range []guard.Routing{guard.Advertise, guard.Withhold, guard.Warn, guard.Withhold, guard.Advertise} {
		routeCrowd(t, d, routing)
	}
	on, total := b.keysOnLeases(t)
	granted := len(testbed.Must(b.Client.Leases(t.Context())).Leases)
	if most := slices.Max(slices.Collect(maps.Values(on))); total != crowdKeys || most > 33 || granted != 10 {
		t.Errorf("%d keys are on %d leases, up to %d on one; want %d on 10, and up to 33", total, granted, most, crowdKeys)
	}
}

func TestEveryLeaseIsRenewedAndLapsesWithItsDaemon(t *testing.T) {
	b := crowdBed(t)
	b.config.LeaseTTL = 6 * time.Second
	d := b.start(t)
	routeCrowd(t, d, guard.Advertise)
	before := b.Revision(t)
	testbed.Throughout(t, b.config.LeaseTTL+2*quiet, "no key lapses", func() error {
		if now := b.Revision(t); now != before {
			return fmt.Errorf("the revision went from %d to %d", before, now)
		}
		return nil
	})
	d.Stop()
	testbed.Eventually(t, "every leased key is gone", b.leases(t, 0))
}

func TestTheLossOfAnyOneLeaseIsMended(t *testing.T) {
	b := crowdBed(t)
	d := b.start(t)
	routeCrowd(t, d, guard.Advertise)
	// A daemon that loses a lease of its locks replaces the others too, so each is found by one of its keys.
	keyOn := map[int64]string{}
	for _, kv := range b.List(t, "/").Kvs {
		if kv.Lease != 0 && keyOn[kv.Lease] == "" {
			keyOn[kv.Lease] = string(kv.Key)
		}
	}
	for _, key := range keyOn {
		testbed.Must(b.Client.Revoke(t.Context(), clientv3.LeaseID(b.List(t, key).Kvs[0].Lease)))
		// A daemon publishes again when it is told that a pool is its own again.
		testbed.Eventually(t, "every key is back", func() error {
			for i := range crowdSize {
				service, id := crowdName(i)
				if in, err := d.Instance(service, id); err == nil && !adaptertest.Routed(guard.Advertise)(in) {
					d.Publish(adaptertest.NextRecord(service, in, guard.Advertise))
				}
			}
			return b.leases(t, crowdKeys)()
		})
	}
}

func TestTheNextOwnerAdoptsTheKeysOfEveryLease(t *testing.T) {
	b := crowdBed(t)
	first := b.start(t)
	routeCrowd(t, first, guard.Advertise)
	first.Stop()
	old, _ := b.keysOnLeases(t)
	want := b.Values(t, records)
	b.start(t)
	for lease := range old {
		testbed.Must(b.Client.Revoke(t.Context(), lease))
	}
	must(t, b.leases(t, crowdKeys)())
	if got := b.Values(t, records); !maps.Equal(got, want) {
		t.Errorf("the records are %v, want %v", got, want)
	}
}
