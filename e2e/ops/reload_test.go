package ops

import (
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

func awaitMetric(t *testing.T, d *capsyncbed.Daemon, lines ...string) {
	t.Helper()
	testbed.Eventually(t, "the metrics have it", func() error {
		metrics, err := d.Get("/metrics")
		if err != nil {
			return err
		}
		return holds(string(metrics), lines...)
	})
}

func TestAReloadTakesEffectWithoutABlip(t *testing.T) {
	t.Parallel()
	kept, dropped, added := newPool(t, "kept"), newPool(t, "dropped"), newPool(t, "added")
	agent := startAgent(t, kept, dropped, added)
	consul := consulBlock(agent.Addr)
	d := capsyncbed.StartReady(t, "log_level = \"error\"\n"+consul+serviceBlock("kept")+serviceBlock("dropped"))
	testbed.Eventually(t, "kept is guarded", kept.guarded(agent))
	testbed.Eventually(t, "dropped is guarded", dropped.guarded(agent))
	defer kept.neverServed(t, agent)()

	rewrite(t, d, "per_instance_metrics = false\n"+consul+serviceBlock("kept", "min_headroom_pct = 42")+serviceBlock("added"))
	d.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "added is guarded", added.guarded(agent))
	testbed.Eventually(t, "dropped is back in DNS", dropped.unguarded(agent))
	testbed.Eventually(t, "dropped is released", noChecks(agent, "dropped"))
	testbed.Eventually(t, "the new threshold is in force", func() error {
		status, err := d.Get("/v1/status")
		if err != nil {
			return err
		}
		return holds(string(status), `"threshold_pct":42`)
	})
	// That these lines show at all is the new log level.
	awaitLog(t, d.Process, "reloaded the config", "only after a restart", "per_instance_metrics")
	awaitMetric(t, d, `capsync_config_reloads_total{result="success"} 1`)
}

func TestABadReloadLeavesTheOldConfigRunning(t *testing.T) {
	t.Parallel()
	api := newPool(t, "api")
	agent := startAgent(t, api)
	d := capsyncbed.StartReady(t, consulBlock(agent.Addr)+serviceBlock("api"))
	testbed.Eventually(t, "the short instance leaves", api.guarded(agent))
	stop := api.neverServed(t, agent)

	rewrite(t, d, `servce "other" {}`)
	d.Signal(syscall.SIGHUP)
	awaitLog(t, d.Process, "reload failed", "capsync.hcl:2:", "Did you mean")
	awaitMetric(t, d, `capsync_config_reloads_total{result="failure"} 1`, "capsync_config_last_reload_successful 0")
	stop()

	api.short.Refill()
	testbed.Eventually(t, "the old config still decides", api.unguarded(agent))
}

func TestObserveIsADryRunOfOneService(t *testing.T) {
	t.Parallel()
	watched, other := newPool(t, "watched"), newPool(t, "other")
	agent := startAgent(t, watched, other)
	config := func(observe string) string {
		return consulBlock(agent.Addr) + serviceBlock("watched", "observe = "+observe) + serviceBlock("other")
	}
	d := capsyncbed.StartReady(t, config("true"))
	testbed.Eventually(t, "the daemon says what it would do", wouldWithhold(d, "watched-2"))
	testbed.Eventually(t, "the other service is guarded", other.guarded(agent))
	if err := noChecks(agent, "watched")(); err != nil {
		t.Fatal(err)
	}

	rewrite(t, d, config("false"))
	d.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "it is guarded", watched.guarded(agent))

	rewrite(t, d, config("true"))
	d.Signal(syscall.SIGHUP)
	testbed.Eventually(t, "it is released", noChecks(agent, "watched"))
	testbed.Eventually(t, "it is still judged", wouldWithhold(d, "watched-2"))
}
