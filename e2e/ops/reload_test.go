package ops

import (
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestAReloadTakesEffectWithoutABlip(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	kept, dropped, added := addPair(r, "kept"), addPair(r, "dropped"), addPair(r, "added")
	consul := r.Block()
	d := capsyncbed.StartReady(t, "log_level = \"error\"\n"+consul+serviceBlock("kept")+serviceBlock("dropped"))
	testbed.Eventually(t, "kept is guarded", r.Guarded(kept))
	testbed.Eventually(t, "dropped is guarded", r.Guarded(dropped))
	defer neverServed(r, kept)()

	d.Reload(t, "per_instance_metrics = false\n"+consul+serviceBlock("kept", "min_headroom_pct = 42")+serviceBlock("added"))
	testbed.Eventually(t, "added is guarded", r.Guarded(added))
	testbed.Eventually(t, "dropped is back in DNS", r.Unguarded(dropped))
	testbed.Eventually(t, "dropped is released", r.NoChecks("dropped"))
	d.AwaitText(t, "/v1/status", `"threshold_pct":42`)
	// That these lines show at all is the new log level.
	d.AwaitOutput(t, "reloaded the config", "only after a restart", "per_instance_metrics")
	d.AwaitText(t, "/metrics", `capsync_config_reloads_total{result="success"} 1`)
}

func TestABadReloadLeavesTheOldConfigRunning(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	d := r.Guard(serviceBlock("api"))
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))
	stop := neverServed(r, api)

	d.Reload(t, `servce "other" {}`)
	d.AwaitOutput(t, "reload failed", "capsync.hcl:2:", "Did you mean")
	d.AwaitText(t, "/metrics", `capsync_config_reloads_total{result="failure"} 1`, "capsync_config_last_reload_successful 0")
	stop()

	api.Short.Refill()
	testbed.Eventually(t, "the old config still decides", r.Unguarded(api))
}

func TestObserveIsADryRunOfOneService(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	watched, other := addPair(r, "watched"), addPair(r, "other")
	config := func(observe string) string {
		return r.Block() + serviceBlock("watched", "observe = "+observe) + serviceBlock("other")
	}
	d := capsyncbed.StartReady(t, config("true"))
	d.Await(t, "watched-2", "would be withheld", capsyncbed.WouldWithhold)
	testbed.Eventually(t, "the other service is guarded", r.Guarded(other))
	testbed.Check(t, r.NoChecks("watched")())

	d.Reload(t, config("false"))
	testbed.Eventually(t, "it is guarded", r.Guarded(watched))

	d.Reload(t, config("true"))
	testbed.Eventually(t, "it is released", r.NoChecks("watched"))
	d.Await(t, "watched-2", "would be withheld", capsyncbed.WouldWithhold)
}
