package grants

import (
	"fmt"
	"net/http"
	"os/exec"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func onEtcd(t *testing.T) string { return rig.New(t, rig.Etcd).Block() }

// join starts a daemon that has stopped again, with peers. It keeps its address, which it must advertise.
func (c *caller) join(config string) {
	c.Helper()
	d := c.Daemon
	c.Must(d.WriteConfig(c.Block() + config + fmt.Sprintf("peers { advertise = %q }\n", d.Addr)))
	d.Process = testbed.Run(c, exec.Command(testbed.Must(capsyncbed.Binary()), "run", "--config", d.Config))
	testbed.Eventually(c, "it is ready among its peers", d.Ready)
}

// startPeers gives a granter and another daemon, which have each spent so much alone.
func startPeers(t *testing.T, config string, alone float64) (granter, other *caller) {
	t.Helper()
	both := []*caller{start(t, config), start(t, config)}
	for _, c := range both {
		if alone > 0 {
			c.spend(alone)
		}
		c.stop()
	}
	for _, c := range both {
		c.join(config)
	}
	return both[0], both[1]
}

func TestAddingAndRemovingPeersKeepsWhatWasSpentOnce(t *testing.T) {
	t.Parallel()
	for _, limiter := range []string{"sliding", "fixed"} {
		t.Run(limiter, func(t *testing.T) {
			t.Parallel()
			config := onEtcd(t) +
				llm(endpoint("a"), quota("usd", 100, "720h", wholeService, fmt.Sprintf("limiter = %q", limiter)))
			granter, other := startPeers(t, config, 10)
			other.wantLeft("usd", 80)
			other.spend(20)

			// Each leaves with all that was spent, and goes on alone.
			for _, c := range []*caller{other, granter} {
				c.restart(config)
				c.wantLeft("usd", 60)
				c.spend(5)
				c.restart(config)
				c.wantLeft("usd", 55)
			}
			for range 2 {
				granter.stop()
				other.stop()
				granter.join(config)
				other.join(config)
				other.wantLeft("usd", 50)
			}
			granter.restart(config)
			granter.wantLeft("usd", 50)
		})
	}
}

func TestAGranterThatCrashedKeepsWhatWasSpentWithoutPeers(t *testing.T) {
	t.Parallel()
	config := onEtcd(t) + llm(endpoint("a"), budget(100))
	granter, other := startPeers(t, config, 0)
	other.spend(40)
	granter.Daemon.Kill()
	granter.launch(config)
	granter.wantNoGrant(usd(51))
	granter.grant(usd(45))
}

func TestARenameKeepsWhatPeersSpent(t *testing.T) {
	t.Parallel()
	registry := onEtcd(t)
	c := start(t, registry+llm(endpoint("a"), quota("usd", 100, "24h")))
	c.spend(10)
	for i, edited := range []string{llm(endpoint("b"), quota("usd_per_day", 100, "24h")), llm(endpoint("c"), budget(100))} {
		c.stop()
		c.join(registry + edited)
		c.wantLeft("usd", float64(90-10*i))
		c.spend(10)
	}
}

func TestPeersChargeACallByItsOutcomeAndOnce(t *testing.T) {
	t.Parallel()
	config := onEtcd(t) + llm(endpoint("a"), budget(100))
	granter, other := startPeers(t, config, 0)
	for range 4 {
		other.done(other.grant(usd(10)), client.Report{Unsent: true, Inconclusive: true})
	}
	if reason := granter.reason("a"); reason == "failing" {
		t.Error("grants that were turned down count against the endpoint")
	}
	other.done(other.grant(usd(10)), client.Report{Status: http.StatusInternalServerError})
	stream := other.grant(usd(1))
	if stream.Budget == nil || !*stream.Budget {
		t.Errorf("the answer doesn't tell of the budget: %s", stream.Raw)
	}
	other.done(stream, served)
	other.done(stream, costing(29))
	open := other.grant(usd(20))
	other.wantLeft("usd", 51)

	granter.stop()
	other.wantLeft("usd", 51)
	for range 2 {
		other.done(stream, costing(29))
		other.done(open, costing(5))
		other.wantLeft("usd", 66)
	}
}
