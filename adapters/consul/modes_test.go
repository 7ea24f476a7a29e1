package consul_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/adapters/consul"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/adaptertest"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

func inBothModes(t *testing.T, opts consulbed.Options, test func(*testing.T, *bed)) {
	t.Parallel()
	for _, mode := range bothModes() {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			test(t, newBed(t, mode, opts))
		})
	}
}

func TestWhatIsStored(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(t *testing.T, b *bed) {
		const id = "a//b"
		b.add(t, instance("api", id))
		d := b.start(t)
		record := adaptertest.NextRecord("api", d.Await(t, "api", id, adaptertest.Owned), guard.Withhold)
		record.Manifest = guard.Manifest{Verdict: guard.InsufficientHeadroom, Directive: "THROTTLE: 2.0% headroom < 10.0%."}
		record.Receipt = strings.Repeat("x", 5000)
		d.Publish(record)
		testbed.Eventually(t, "the check is stored", func() error {
			checks, err := b.Checks("api")
			c := checks[record.Key().String()]
			if c == nil {
				return fmt.Errorf("the checks are %v: %w", checks, err)
			}
			directive, line, _ := strings.Cut(c.Output, "\n")
			stored, err := guard.ParseRecord([]byte(line))
			if c.Name != "capsync" || c.Status != api.HealthCritical || c.Notes != "INSUFFICIENT_HEADROOM" || directive != record.Directive ||
				!stored.Truncated || stored.ResourceID != id || c.Definition.DeregisterCriticalServiceAfterDuration != 0 {
				return fmt.Errorf("it is %+v", *c)
			}
			return err
		})
		d.Route(t, "api", id, guard.Advertise)
		d.Stop()
		must(t, d.Release(t.Context()))
		b.awaitChecks(t, "api", 0)
	})
}

func TestMoreNamesThanWatches(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(t *testing.T, b *bed) {
		const names = 120
		var services []consulbed.Service
		for i := range names {
			services = append(services, instance(fmt.Sprint("s", i), fmt.Sprint("i", i)))
		}
		b.add(t, services...)
		p := b.behindProxy(t)
		d := b.start(t)
		// More services than there are watches, so some of these have none.
		sample := services[:40]

		testbed.Eventually(t, "once the reads of the start are over, a write costs few", func() error {
			before := p.poolReads()
			d.Route(t, "s0", "i0", guard.Withhold)
			time.Sleep(500 * time.Millisecond) // the window in which reads are counted
			if reads := p.poolReads() - before; reads > 5 {
				return fmt.Errorf("it cost %d", reads)
			}
			return nil
		})
		for _, s := range sample {
			b.SetLive(t, s.Name, s.ID, false)
			b.add(t, instance(s.Name, s.ID+"-new"))
		}
		for _, s := range sample {
			d.Await(t, s.Name, s.ID, notLive)
			d.Route(t, s.Name, s.ID+"-new", guard.Withhold)
		}
		// What happens on other nodes shows in no list that the daemon follows.
		for _, s := range sample {
			_, err := b.Client.Catalog().Register(&api.CatalogRegistration{
				Node: "elsewhere", Address: "127.0.0.9", Service: &api.AgentService{Service: s.Name, ID: s.ID + "-remote"},
			}, nil)
			must(t, err)
		}
		for _, s := range sample {
			d.Await(t, s.Name, s.ID+"-remote", func(in adapters.Instance) bool { return !in.Owned && in.Host == "127.0.0.9" })
		}
		if conns := p.peakConns(); conns >= 50 {
			t.Errorf("%d connections were open at once", conns)
		}
	})
}

func TestANearlyEmptyPoolIsGivenAWatch(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	var names []string
	for i := range 33 {
		names = append(names, fmt.Sprint("s", i))
		b.add(t, instance(names[i], names[i]))
	}
	p := b.behindProxy(t)
	d := b.start(t)
	watched := func(name string) bool {
		return p.count("/v1/health/service/"+name+"?filter=Node.Node+%3D%3D+%22%22&index=") > 0
	}
	var left []string
	testbed.Eventually(t, "all but one have a watch", func() error {
		if left = slices.DeleteFunc(slices.Clone(names), watched); len(left) != 1 {
			return fmt.Errorf("%q have none", left)
		}
		return nil
	})
	d.Route(t, left[0], left[0], guard.Withhold)
	// This ends another pool's query, which would otherwise take its 25 s.
	b.SetLive(t, "", names[slices.IndexFunc(names, watched)], false)
	testbed.Eventually(t, "that one has a watch", func() error {
		if !watched(left[0]) {
			return errors.New("not yet")
		}
		return nil
	})
}

func TestABadOverrideIsSkippedWithOneWarning(t *testing.T) {
	t.Parallel()
	b := newBed(t, consul.ModeAgent, consulbed.Options{})
	put := func(key, value string) {
		_, err := b.Client.KV().Put(&api.KVPair{Key: "capsync/overrides/" + key, Value: []byte(value)}, nil)
		must(t, err)
	}
	put("broken", "{")
	var log testbed.Buffer
	r, err := consul.New(b.cfg, hclog.New(&hclog.LoggerOptions{Output: &log}))
	must(t, err)
	defer r.Close()
	d := adaptertest.Start(t, r, adaptertest.GuardAll)
	d.AwaitReady(t)
	put("api", `{"v":1,"service":"api","routing":"withhold","until":"2100-01-01T00:00:00Z"}`)
	testbed.Eventually(t, "the good override is reported", func() error {
		if got := d.LastOverrides(); len(got) != 1 {
			return fmt.Errorf("they are %v", got)
		}
		return nil
	})
	if n := strings.Count(log.String(), "capsync/overrides/broken"); n != 1 {
		t.Errorf("%d warnings:\n%s", n, log.String())
	}
}
