package etcd_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/etcd"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/etcdbed"
)

func plainBed(t *testing.T) *bed {
	t.Helper()
	t.Parallel()
	return newBed(t, etcd.Plain, etcdbed.Options{})
}

func TestABrokenValueIsSkippedWithOneWarning(t *testing.T) {
	b := plainBed(t)
	b.Put(t, source+"api/bad\x1b[2J", "not an address")
	b.Put(t, source+"api/huge", "http://a/"+strings.Repeat("x", 300<<10))
	b.Put(t, "/capsync/overrides/api/", "{")
	b.Put(t, records+"api/b", "not a record")
	d := b.startWithholding(t)
	b.awaitMirror(t, "b")

	b.Put(t, source+"api/bad\x1b[2J", "still not an address")
	b.Put(t, source+"api/b", "")
	b.add(t, "c")
	b.awaitMirror(t, "c")
	d.AwaitGone(t, "api", "b")
	testbed.Eventually(t, "only a has a record", b.Holds(t, records, "api/a"))
	for _, key := range []string{"api/bad", "api/huge", "api/b ", "overrides/api/"} {
		if n := b.warnings(key); n != 1 {
			t.Errorf("%d warnings name %s, want 1", n, key)
		}
	}
	if strings.Contains(b.log.String(), "\x1b") || len(d.LastOverrides()) != 0 {
		t.Errorf("the log holds an escape character, or the overrides %+v hold a broken one", d.LastOverrides())
	}
}

func TestAPrefixWithoutItsSlashLeavesItsNeighboursAlone(t *testing.T) {
	b := plainBed(t)
	b.catalog.Source, b.catalog.Advertise = "/services", "/available"
	b.Put(t, "/services/api/a", "a:1")
	b.Put(t, "/services-old/api/b", "b:1")
	b.Put(t, "/available-old/api/c", "c:1")
	b.start(t)
	must(t, b.Holds(t, "/available", "/api/a", "-old/api/c")())
}

func TestOnlyGuardedDNSRecordsGetAShortTTL(t *testing.T) {
	t.Parallel()
	b := newBed(t, etcd.SkyDNS, etcdbed.Options{})
	b.catalog.TTL = 5 * time.Second
	values := map[string]string{"local/api/a": `{"host":"a"}`, "local/api/txt": `{"text":"t"}`, "local/db/a": `{"host":"a"}`, "apex": `{"host":"a"}`}
	for path, value := range values {
		b.Put(t, source+path, value)
	}
	d := adaptertest.Start(t, b.open(t), func(service string, _ []string) adapters.Mode {
		return map[string]adapters.Mode{"api.local": adapters.Guard}[service]
	})
	d.AwaitReady(t)
	want := maps.Clone(values)
	want["local/api/a"] = `{"host":"a","ttl":5}`
	if got := b.Values(t, mirror); !maps.Equal(got, want) || len(d.Instances("api.local")) != 1 {
		t.Errorf("the mirror is %v, want %v; the instances are %+v", got, want, d.Instances("api.local"))
	}
	d.Stop()
	must(t, d.Release(t.Context()))
	if got := b.Values(t, mirror); !maps.Equal(got, values) {
		t.Errorf("after the release the mirror is %v, want %v", got, values)
	}
}

func TestOnlyDNSNamesAreLookedUpInAnyCase(t *testing.T) {
	t.Parallel()
	b := newBed(t, etcd.SkyDNS, etcdbed.Options{})
	for _, path := range []string{"local/api/a", "local/Api/b"} {
		b.Put(t, source+path, `{"host":"a"}`)
	}
	d := b.start(t)
	for asked, want := range map[string]string{"api.local": "a", "API.Local": "a", "Api.local": "b"} {
		if got := testbed.Must(d.Lookup(t.Context(), asked)).Instances; len(got) != 1 || got[0].ID != want {
			t.Errorf("%s has the instances %+v, want %s", asked, got, want)
		}
	}
	if b.warnings("capital letter") != 1 || b.warnings("local/Api/b") != 1 {
		t.Error("want one warning, of the key that CoreDNS can't find")
	}

	b.catalog.Format = etcd.Plain
	b.add(t, "a")
	if r := b.open(t); r.FoldsCase() || len(testbed.Must(r.Lookup(t.Context(), "API")).Instances) != 0 {
		t.Error("a plain catalog took API for api")
	}
}

func TestTheOwnersLeaseIsNeverUsed(t *testing.T) {
	b := plainBed(t)
	lease := testbed.Must(b.Client.Grant(t.Context(), 600)).ID
	b.Put(t, source+"api/a", "a:1", clientv3.WithLease(lease))
	b.start(t).Route(t, "api", "a", guard.Advertise)
	if keys := testbed.Must(b.Client.TimeToLive(t.Context(), lease, clientv3.WithAttachedKeys())).Keys; len(keys) != 1 {
		t.Errorf("the owner's lease holds %q", keys)
	}
	if b.List(t, mirror).Kvs[0].Lease != 0 || b.List(t, records).Kvs[0].Lease == 0 {
		t.Errorf("want no lease on the mirror and one on the record:\n%s%s", b.Dump(t, mirror), b.Dump(t, records))
	}
	testbed.Must(b.Client.Revoke(t.Context(), lease))
	testbed.Eventually(t, "nothing is left of the service", func() error {
		if dump := b.Dump(t, "/"); strings.Contains(dump, "api") {
			return fmt.Errorf("etcd holds\n%s", dump)
		}
		return nil
	})
}

func TestAnOwnerThatPutsItsKeyAgainCausesNoWrite(t *testing.T) {
	b := plainBed(t)
	d := b.startWithholding(t)
	before := b.Dump(t, mirror+"api/b") + b.Dump(t, records)
	b.add(t, "a", "b", "c")
	b.awaitMirror(t, "b", "c")
	d.Await(t, "api", "a", adaptertest.Routed(guard.Withhold))
	if after := b.Dump(t, mirror+"api/b") + b.Dump(t, records); after != before {
		t.Errorf("the keys went from\n%sto\n%s", before, after)
	}
}

func TestErasedAndEditedKeysAreMended(t *testing.T) {
	b := plainBed(t)
	d := b.startWithholding(t)
	d.Route(t, "api", "b", guard.Advertise)
	want := b.Values(t, mirror)
	for _, damage := range []clientv3.Op{
		clientv3.OpDelete(mirror, clientv3.WithPrefix()),
		clientv3.OpPut(mirror+"api/a", "a:1"),
		clientv3.OpPut(mirror+"api/b", "elsewhere:1"),
		clientv3.OpDelete(records, clientv3.WithPrefix()),
	} {
		b.Do(t, damage)
		testbed.Eventually(t, "the mirror and the records are mended", func() error {
			if got := b.Values(t, mirror); !maps.Equal(got, want) {
				return fmt.Errorf("the mirror is %v, want %v", got, want)
			}
			return b.Holds(t, records, "api/a", "api/b")()
		})
	}

	b.Delete(t, "/capsync/", clientv3.WithPrefix())
	d.Await(t, "api", "b", func(in adapters.Instance) bool { return in.Record == nil })
	d.Route(t, "api", "b", guard.Withhold)
	b.awaitMirror(t, "a")
}

func TestForeignKeysInTheMirrorAreRefusedAndKept(t *testing.T) {
	b := plainBed(t)
	b.add(t, "a", "b")
	b.Put(t, mirror+"api/a", "127.0.0.1:8000") // equal to the source, as when the prefixes are swapped
	before := b.Revision(t)
	r := b.open(t)
	r.Select(adaptertest.GuardAll)
	for name, err := range map[string]error{
		"run": r.Run(t.Context(), &adaptertest.Recorder{}), "release": r.Release(t.Context()), "cleanup": r.Cleanup(t.Context(), true),
	} {
		if err == nil || !strings.Contains(err.Error(), `didn't write (1, such as "/available/api/a")`) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if b.Revision(t) != before {
		t.Errorf("something was written:\n%s", b.Dump(t, "/"))
	}
}

func TestAForeignKeyThatComesLaterIsLeftAlone(t *testing.T) {
	b := plainBed(t)
	d := b.startWithholding(t)
	b.Put(t, mirror+"api/theirs", "theirs:1")
	testbed.Eventually(t, "there is one warning", func() error {
		if n := b.warnings("api/theirs"); n != 1 {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
	d.Stop()
	must(t, d.Release(t.Context()))
	must(t, b.mirrors(t, "a", "b", "theirs")())
}

func TestAStaleMirrorIsAdoptedAfterItsRecordsHaveLapsed(t *testing.T) {
	b := plainBed(t)
	b.startWithholding(t).Stop()
	testbed.Must(b.Client.Revoke(t.Context(), clientv3.LeaseID(b.List(t, records).Kvs[0].Lease)))
	b.Deregister(t, "api", "b")
	b.add(t, "c")

	d := b.start(t)
	b.awaitMirror(t, "c")
	d.Await(t, "api", "a", adaptertest.Routed(guard.Withhold))
	d.Await(t, "api", "c", func(in adapters.Instance) bool { return in.Record == nil })
	testbed.Throughout(t, quiet, "a stays out until the daemon decides", b.mirrors(t, "c"))
	d.Route(t, "api", "a", guard.Warn)
	must(t, b.mirrors(t, "a", "c")())
}

func TestAdoptedKeysOutliveTheLastOwnersLease(t *testing.T) {
	b := plainBed(t)
	b.catalog.LeasedMirror = true
	b.startWithholding(t).Stop()
	old, want := clientv3.LeaseID(b.List(t, mirror).Kvs[0].Lease), b.Values(t, records)
	d := b.start(t)
	testbed.Must(b.Client.Revoke(t.Context(), old))
	must(t, b.mirrors(t, "b")())
	if got := b.Values(t, records); len(got) != 1 || !maps.Equal(got, want) {
		t.Errorf("the records are %v, want %v", got, want)
	}
	d.Stop()
	must(t, d.Release(t.Context()))
	must(t, b.mirrors(t)())
}

func TestTheLastKeyOfAPoolWaitsOnlyAMomentForItsReplacement(t *testing.T) {
	b := plainBed(t)
	b.startWithholding(t)
	start := time.Now()
	b.Deregister(t, "api", "b")
	b.awaitMirror(t)
	if waited := time.Since(start); waited < 500*time.Millisecond {
		t.Errorf("the mirror was empty after %v, too soon for the daemon to bring a back", waited)
	}
}

func TestACatalogWithoutAMirrorWritesOnlyRecords(t *testing.T) {
	b := plainBed(t)
	b.catalog.Advertise = ""
	d := b.startWithholding(t)
	record, err := guard.ParseRecord([]byte(b.Values(t, records)["api/a"]))
	if err != nil || record.Routing != guard.Withhold {
		t.Errorf("the stored record is %+v, %v", record, err)
	}
	d.Stop()
	must(t, d.Release(t.Context()))
	must(t, b.Holds(t, "/", "services/api/a", "services/api/b")())
}

func TestTwoCatalogsWithOneServiceNameKeepApart(t *testing.T) {
	b := plainBed(t)
	first := b.startWithholding(t)
	want := b.Dump(t, records) + b.Dump(t, mirror)

	b.catalog.Source, b.catalog.Advertise = "/staging/", "/live/"
	b.add(t, "a", "b")
	b.Put(t, "/staging/web/w", "w:1")
	second := b.start(t)
	second.Await(t, "api", "a", func(in adapters.Instance) bool { return in.Record == nil })
	second.Route(t, "api", "a", guard.Advertise)
	second.Route(t, "api", "b", guard.Withhold)
	second.Route(t, "web", "w", guard.Advertise)
	must(t, b.mirrors(t, "a")())
	must(t, b.Holds(t, records, "api/a", "web/w")())
	if first.Name() == second.Name() || len(second.LastStatus().Members) != 1 {
		t.Errorf("%s and %s share a name or the members %q", first.Name(), second.Name(), second.LastStatus().Members)
	}

	second.Stop()
	must(t, second.Release(t.Context()))
	must(t, b.mirrors(t, "a", "b")())
	if got := b.Dump(t, records) + b.Dump(t, mirror); got != want {
		t.Errorf("the first catalog's keys went from\n%sto\n%s", want, got)
	}
}

func TestAChangeReportsOnlyItsOwnPool(t *testing.T) {
	b := plainBed(t)
	b.Put(t, source+"web/w", "w:1")
	d := b.startWithholding(t)
	d.Route(t, "web", "w", guard.Advertise)
	before := d.Reports("web")
	d.Route(t, "api", "a", guard.Advertise)
	b.add(t, "c")
	d.Await(t, "api", "c", adaptertest.Owned)
	if after := d.Reports("web"); after != before {
		t.Errorf("web was reported %d more times", after-before)
	}
}
