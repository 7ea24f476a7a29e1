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

func TestAllSpellingsHaveOneLockAndOwner(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeCatalog, consulbed.Options{})
	spellings := []string{"ORDERS", "Orders", "oRders", "orderS", "orders"}
	daemons := []*adaptertest.Daemon{b.start(t), b.start(t)}
	for i, latest := range spellings {
		b.add(t, instance(latest, fmt.Sprint("i", i)))
		testbed.Eventually(t, "one daemon owns every instance", func() error {
			locks, _, err := b.Client.KV().List("capsync/fleet/locks/", nil)
			if len(locks) != 1 {
				return fmt.Errorf("the locks are %v: %w", locks, err)
			}
			for _, d := range daemons {
				var owned []adapters.Instance
				for _, name := range spellings {
					owned = append(owned, slices.DeleteFunc(slices.Clone(d.Instances(name)), func(in adapters.Instance) bool { return !in.Owned })...)
				}
				if status := d.LastStatus(); (status.Member == string(locks[0].Value)) != (len(owned) == i+1) || len(owned)%(i+1) != 0 {
					return fmt.Errorf("%s has the lock, and %s owns %d", locks[0].Value, status.Member, len(owned))
				}
			}
			return nil
		})
	}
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
