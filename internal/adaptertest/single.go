package adaptertest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
)

// This file has the cases for one daemon at a time.

func modes(byService map[string]adapters.Mode) adapters.Selector {
	return func(service string, _ []string) adapters.Mode { return byService[service] }
}

func followsRegistrations(s scene) {
	s.register("api", "a")
	d := s.start(GuardAll)
	a, err := d.Instance("api", "a") // ready means that it has been reported
	s.must(err)
	if a.Address() != "127.0.0.1:8001" || !a.Live || !a.Owned || a.Record != nil {
		s.Fatalf("a is %+v, want it live and owned at 127.0.0.1:8001, with no record", a)
	}
	s.bed.Register(s.T, Registration{Service: "api", ID: "b", Host: "127.0.0.1", Port: 8002})
	d.Await(s, "api", "b", Owned)
	s.awaitServed("api", "a", "b")

	s.bed.Register(s.T, Registration{Service: "api", ID: "a", Host: "127.0.0.2", Port: 9001})
	d.Await(s, "api", "a", func(in adapters.Instance) bool { return in.Address() == "127.0.0.2:9001" })

	s.bed.Deregister(s.T, "api", "a")
	d.AwaitGone(s, "api", "a")
	s.awaitServed("api", "b")
	s.bed.Deregister(s.T, "api", "b")
	d.AwaitGone(s, "api", "b")
	s.awaitServed("api")
}

func routingReachesClients(s scene) {
	s.register("api", "a", "b")
	before := s.bed.Registrations(s.T)
	d := s.start(GuardAll)
	for _, routing := range []guard.Routing{guard.Withhold, guard.Warn, guard.Advertise, guard.Advertise, guard.Withhold, guard.Withhold} {
		want := d.Route(s, "api", "a", routing)
		if got := d.Await(s, "api", "a", Routed(routing)).Record; !reflect.DeepEqual(*got, want) {
			s.Fatalf("the record came back as\n%+v, want\n%+v", *got, want)
		}
		if routing == guard.Withhold {
			s.awaitServed("api", "b")
		} else {
			s.awaitServed("api", "a", "b")
		}
	}
	if after := s.bed.Registrations(s.T); after != before {
		s.Errorf("the owners' registrations went from\n%s\nto\n%s", before, after)
	}
	if d.Written() == 0 {
		s.Error("no write was reported")
	}
}

func lastRecordWins(s scene) {
	d := s.startWithholding()
	a := d.Await(s, "api", "a", Owned)
	for i := range 100 {
		a.Record = new(NextRecord("api", a, []guard.Routing{guard.Withhold, guard.Advertise}[i%2]))
		d.Publish(*a.Record)
	}
	d.Await(s, "api", "a", func(in adapters.Instance) bool { return Routed(guard.Advertise)(in) && in.Record.Seq == a.Record.Seq })
	s.awaitServed("api", "a", "b")
	s.staysServed("api", "a", "b")
}

func oddIDs(s scene) {
	ids := []string{"a b", "a_b", "a%20b", "サービス", "10.0.0.5:80"}
	s.register("api", ids...)
	s.bed.Register(s.T, Registration{Service: "api", ID: "v6", Host: "::1", Port: 8000})
	d := s.start(GuardAll)
	d.Await(s, "api", "v6", func(in adapters.Instance) bool { return in.Host == "::1" && in.Port == 8000 })
	for i, id := range ids {
		d.Route(s, "api", id, guard.Withhold)
		s.awaitServed("api", append([]string{"v6"}, ids[i+1:]...)...)
	}
}

func quietAtRest(s scene) {
	d := s.startWithholding()
	record := d.Route(s, "api", "a", guard.Withhold)
	unwritten := s.unwritten()
	testbed.Throughout(s, 2*quiet, "the same record and selector again write nothing", func() error {
		d.Publish(record)
		d.Select(GuardAll)
		return unwritten()
	})
}

func forgetsRemoved(s scene) {
	d := s.startWithholding()
	late := NextRecord("api", d.Await(s, "api", "a", Owned), guard.Withhold)
	s.bed.Deregister(s.T, "api", "a")
	d.AwaitGone(s, "api", "a")
	before := s.bed.Registrations(s.T)
	d.Publish(late)
	s.staysServed("api", "b")
	if after := s.bed.Registrations(s.T); after != before {
		s.Fatalf("a late record revived its instance:\n%s", after)
	}
	s.register("api", "a")
	d.Await(s, "api", "a", func(in adapters.Instance) bool { return in.Record == nil })
	s.awaitServed("api", "a", "b")
	s.staysServed("api", "a", "b")
}

func restartAdopts(s scene) {
	first := s.startWithholding()
	want := first.Route(s, "api", "a", guard.Withhold)
	first.Stop()
	s.staysServed("api", "b")

	second := Start(s, s.open(false), GuardAll)
	testbed.Eventually(s, "the second daemon owns a", func() error {
		s.must(s.serves("api", "b")())
		_, err := second.Instance("api", "a")
		return err
	})
	if got := second.Await(s, "api", "a", Owned); !Routed(guard.Withhold)(got) || got.Record.Seq != want.Seq {
		s.Fatalf("the second daemon found the record %+v, want %+v", got.Record, want)
	}
	s.staysServed("api", "b")
	second.Route(s, "api", "a", guard.Advertise)
	s.awaitServed("api", "a", "b")
}

func writesOnlyGuarded(s scene) {
	s.register("watched", "w")
	s.register("other", "o")
	d := s.start(modes(map[string]adapters.Mode{"watched": adapters.Observe}))
	w := d.Await(s, "watched", "w", Owned)
	s.awaitServed("watched", "w")
	s.awaitServed("other", "o")
	unwritten := s.unwritten()
	d.Publish(NextRecord("watched", w, guard.Withhold))
	w.ID = "o"
	d.Publish(NextRecord("other", w, guard.Withhold))
	testbed.Throughout(s, quiet, "nothing is written", unwritten)
	if got := d.Instances("other"); len(got) != 0 {
		s.Errorf("an ignored service was reported as %+v", got)
	}
}

func reselect(s scene) {
	s.register("web", "w1", "w2")
	s.register("db", "d1", "d2")
	d := s.startWithholding()
	d.Route(s, "web", "w1", guard.Withhold)
	d.Route(s, "db", "d1", guard.Withhold)

	d.Select(modes(map[string]adapters.Mode{"api": adapters.Guard, "db": adapters.Observe}))
	s.staysServed("api", "b")
	s.awaitServed("web", "w1", "w2")
	s.awaitServed("db", "d1", "d2")
	s.awaitNoRecords("web")
	s.awaitNoRecords("db")
	d.AwaitGone(s, "web", "w1")
	d.Await(s, "db", "d1", func(in adapters.Instance) bool { return in.Owned && in.Record == nil })

	d.Select(GuardAll)
	d.Await(s, "web", "w1", Owned)
	s.staysServed("web", "w1", "w2")
	d.Route(s, "web", "w2", guard.Withhold)
	s.awaitServed("web", "w1")
}

func releaseHandsBack(s scene) {
	s.register("api", "a", "b")
	before := s.bed.Registrations(s.T)
	d := s.start(GuardAll)
	d.Route(s, "api", "a", guard.Withhold)
	d.Stop()
	s.must(d.Release(s.Context()))
	s.awaitServed("api", "a", "b")
	s.awaitNoRecords("api")
	if after := s.bed.Registrations(s.T); after != before {
		s.Errorf("the owners' registrations went from\n%s\nto\n%s", before, after)
	}
}

func cleanupWithoutRun(s scene) {
	s.startWithholding().Stop()
	s.bed.Deregister(s.T, "api", "b")
	s.register("api", "c")
	r := s.open(false)
	s.must(r.Cleanup(s.Context(), false))
	s.awaitServed("api", "a", "c")
	s.awaitNoRecords("api")

	unwritten := s.unwritten()
	s.must(r.Cleanup(s.Context(), false))
	s.must(unwritten())
}

func lookupWithoutRun(s scene) {
	s.register("api-2", "x")
	s.startWithholding()
	r := s.open(false)
	pool, err := r.Lookup(s.Context(), "api")
	s.must(err)
	got := map[string]string{}
	for _, in := range pool.Instances {
		if in.Record != nil && in.Live {
			got[in.ID] = in.Address() + " " + string(in.Record.Routing)
		}
	}
	want := map[string]string{"a": "127.0.0.1:8001 withhold", "b": "127.0.0.1:8002 advertise"}
	if pool.Service != "api" || len(pool.Instances) != len(want) || !maps.Equal(got, want) {
		s.Errorf("the pool is %+v, want %v", pool, want)
	}
	if pool, err := r.Lookup(s.Context(), "ap"); err != nil || len(pool.Instances) != 0 {
		s.Errorf("a service that doesn't exist gave %+v, %v", pool, err)
	}
}

func overrides(s scene) {
	s.register("api", "a")
	cli := s.open(false)
	until := time.Now().Add(time.Hour).Truncate(time.Second)
	set := func(instance string, routing guard.Routing) {
		s.must(cli.SetOverride(s.Context(), guard.Override{V: 1, Service: "api", Instance: instance, Routing: routing, Until: until}))
	}
	set("", guard.Advertise)
	if all, err := cli.ListOverrides(s.Context()); err != nil || len(all) != 1 || all[0].Routing != guard.Advertise || !all[0].Until.Equal(until) {
		s.Fatalf("with no daemon, the overrides are %+v, %v", all, err)
	}
	d := s.start(GuardAll)
	await := func(want ...string) {
		s.Helper()
		testbed.Eventually(s, "the overrides are reported", func() error {
			var got []string
			for _, o := range d.LastOverrides() {
				if o.Service == "api" && o.Until.Equal(until) {
					got = append(got, o.Instance+"="+string(o.Routing))
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("they are %+v, want %q", d.LastOverrides(), want)
			}
			return nil
		})
	}
	await("=advertise")
	set("n1/a b", guard.Advertise)
	set("n1/a b", guard.Withhold)
	await("=advertise", "n1/a b=withhold")
	s.must(cli.ClearOverride(s.Context(), "api", ""))
	await("n1/a b=withhold")
	s.must(cli.ClearOverride(s.Context(), "api", "n1/a b"))
	await()
	s.must(cli.ClearOverride(s.Context(), "api", "never set"))
	if cli.SetOverride(s.Context(), guard.Override{V: 1, Service: "api", Routing: guard.Warn, Until: until}) == nil {
		s.Error("an override that no daemon would obey was stored")
	}
}

func dryRun(s scene) {
	s.startWithholding()
	unwritten := s.unwritten()
	d := Start(s, s.open(true), GuardAll)
	d.AwaitReady(s)
	d.Publish(NextRecord("api", d.Await(s, "api", "a", Owned), guard.Advertise))
	testbed.Throughout(s, quiet, "nothing is written", unwritten)
	d.Stop()
	s.must(d.Release(s.Context()))
	s.must(unwritten())
	s.staysServed("api", "b")
}

func tagsAndMetadata(s scene) {
	s.register("api", "untagged")
	s.bed.Register(s.T, Registration{
		Service: "api", ID: "tagged", Host: "127.0.0.1", Port: 8002,
		Tags: []string{"v2", "capsync"}, Meta: map[string]string{"capsync-tier": "premium", "team": "search"},
	})
	d := s.start(func(_ string, tags []string) adapters.Mode {
		if slices.Contains(tags, "capsync") {
			return adapters.Guard
		}
		return adapters.Ignore
	})
	in := d.Await(s, "api", "tagged", Owned)
	if !slices.Equal(in.Tags, []string{"v2", "capsync"}) || !maps.Equal(in.Meta, map[string]string{"capsync-tier": "premium"}) {
		s.Errorf("the tags are %q and the metadata %v", in.Tags, in.Meta)
	}
	d.Await(s, "api", "untagged", func(in adapters.Instance) bool { return !in.Owned })
	d.Route(s, "api", "tagged", guard.Withhold)
	s.awaitServed("api", "untagged")

	s.bed.Register(s.T, Registration{Service: "api", ID: "tagged", Host: "127.0.0.1", Port: 8002})
	s.awaitServed("api", "tagged", "untagged")
	d.AwaitGone(s, "api", "tagged")
}

func liveness(s scene) {
	bed, ok := s.bed.(CheckedBed)
	if !ok {
		s.Fatal("Traits.Checks is set, but the bed is no CheckedBed")
	}
	d := s.startWithholding()
	d.Await(s, "api", "a", func(in adapters.Instance) bool { return in.Live && Routed(guard.Withhold)(in) })
	bed.SetLive(s.T, "api", "b", false)
	d.Await(s, "api", "b", func(in adapters.Instance) bool { return !in.Live && in.Owned })
	s.awaitServed("api")
	bed.SetLive(s.T, "api", "b", true)
	d.Await(s, "api", "b", func(in adapters.Instance) bool { return in.Live })
}
