package consul_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

func TestSpellingsAreOnePool(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(t *testing.T, b *bed) {
		b.add(t, instance("Orders", "upper"))
		d := b.start(t)
		d.Route(t, "Orders", "upper", guard.Withhold)
		b.add(t, instance("orders", "lower"))
		record := d.Route(t, "Orders", "lower", guard.Warn)
		if upper := d.Await(t, "Orders", "upper", adaptertest.Owned); upper.Service != "Orders" || !adaptertest.Routed(guard.Withhold)(upper) {
			t.Errorf("the first instance is now %+v", upper)
		}
		record.Service, record.Routing = "ORDERS", guard.Advertise
		d.Publish(record)
		d.Await(t, "Orders", "lower", adaptertest.Routed(guard.Advertise))
		if n := d.Reports("orders"); n > 0 {
			t.Errorf("the pool was also reported %d times under its second spelling", n)
		}
		for _, c := range testbed.Must(b.Checks("orders")) {
			if want := map[string]string{"upper": "Orders", "lower": "orders"}[c.ServiceID]; !strings.Contains(c.Output, `"service":"`+want+`"`) {
				t.Errorf("the record of %s has lost its spelling %q: %s", c.ServiceID, want, c.Output)
			}
		}

		// The next daemon names the pool otherwise, and has no record to change for that.
		d.Stop()
		next := b.start(t)
		next.Publish(*next.Await(t, "orders", "upper", adaptertest.Owned).Record)
		next.Route(t, "orders", "lower", guard.Warn)
		testbed.Eventually(t, "only that one record was written", func() error {
			if n := next.Written(); n != 1 {
				return fmt.Errorf("%d were", n)
			}
			return nil
		})
	})
}

// Daemons of the last release share out each spelling by itself, so all must.
func TestEachSpellingKeepsItsLockAndOwner(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	spellings := []string{"orders", "Orders", "ORDERS", "oRders", "orDers", "ordErs", "ordeRs", "orderS"}
	for i, name := range spellings {
		b.add(t, instance(name, fmt.Sprint("i", i)))
	}
	daemons := []*adaptertest.Daemon{b.start(t), b.start(t)}
	testbed.Eventually(t, "each instance is owned by the daemon that its spelling falls to", func() error {
		for _, d := range daemons {
			status := d.LastStatus()
			owned := map[string]bool{}
			for _, name := range spellings {
				for _, in := range d.Instances(name) {
					owned[in.Service] = owned[in.Service] || in.Owned
				}
			}
			for _, name := range spellings {
				owner := adapters.Owner(name, status.Members)
				lock, _, err := b.Client.KV().Get("capsync/fleet/locks/"+name, nil)
				if len(status.Members) != 2 || lock == nil || string(lock.Value) != owner || owned[name] != (owner == status.Member) {
					return fmt.Errorf("%s has the lock %+v, and %s owns %v: %w", name, lock, status.Member, owned, err)
				}
			}
		}
		return nil
	})
}

func TestLookupIgnoresCase(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	b.add(t, instance("BillingApi", "a"), instance("billingApi", "b"))
	for asked, want := range map[string]string{"BillingApi": "BillingApi", "billingapi": "billingApi", "BILLINGAPI": "billingApi"} {
		if pool, err := open(t, b.cfg).Lookup(t.Context(), asked); err != nil || pool.Service != want || len(pool.Instances) != 2 {
			t.Errorf("%s gave %+v, %v, want both instances as %s", asked, pool, err, want)
		}
	}
}

func TestAnOverrideIsReplacedAndClearedInAnyCase(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	r := open(t, b.cfg)
	set := func(service, instance string, routing guard.Routing) {
		must(t, r.SetOverride(t.Context(), guard.Override{Service: service, Instance: instance, Routing: routing, Until: time.Now().Add(time.Hour)}))
	}
	expect := func(want map[string]string) {
		t.Helper()
		pairs, _, err := b.Client.KV().List("capsync/overrides/", nil)
		must(t, err)
		for _, pair := range pairs {
			if text, ok := want[strings.TrimPrefix(pair.Key, "capsync/overrides/")]; !ok || !strings.Contains(string(pair.Value), text) {
				t.Errorf("%s is %s, want %q", pair.Key, pair.Value, text)
			}
		}
		if len(pairs) != len(want) {
			t.Errorf("there are %d keys, want %q", len(pairs), slices.Sorted(maps.Keys(want)))
		}
	}
	set("Orders", "", guard.Withhold)
	set("Orders", "a", guard.Withhold)
	set("orders", "", guard.Advertise)
	expect(map[string]string{
		"Orders": `"service":"Orders","routing":"advertise"`, "orders": `"service":"orders","routing":"advertise"`, "Orders/a": "withhold",
	})
	must(t, r.ClearOverride(t.Context(), "ORDERS", ""))
	expect(map[string]string{"Orders/a": "withhold"})
}
