package ops

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestSinceMovesOnlyWithTheRouting(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	config := r.Block() + serviceBlock("api", "reports = true")
	began := time.Now().Truncate(time.Second)
	d := capsyncbed.StartReady(t, config)
	since := func() time.Time { return testbed.Must(d.Instance("api-2")).Since }
	d.AwaitReason(t, "api-2", guard.ReasonLowHeadroom)
	withheld := since()
	if withheld.Before(began) || withheld.After(time.Now()) {
		t.Errorf("since is %v, and the daemon began at %v", withheld, began)
	}
	capsyncbed.Want(t, []string{"status", "--config", d.Config}, 0, "SINCE")
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))

	wantExit(t, d.Stop(syscall.SIGUSR2), 0)
	restarted := time.Now()
	d = capsyncbed.StartReady(t, config)
	d.AwaitReason(t, "api-2", guard.ReasonLowHeadroom)
	adopted := since()
	if adopted.Before(began) || !adopted.Before(restarted) {
		t.Errorf("withheld at %v, and after a restart at %v since is %v", withheld, restarted, adopted)
	}
	if s := summaryOf(t, d, "api"); s.Changes != 0 || s.WithheldS > time.Since(restarted).Seconds() {
		t.Errorf("an adopted withhold gave %+v", s)
	}

	api.Short.SetHeadroom(0)
	sendAndReport(t, d, api.Short.Server, 1)
	if in := testbed.Must(d.Instance("api-2")); in.Reason != guard.ReasonThrottled || !in.Since.Equal(adopted) {
		t.Errorf("a new reason gave %+v, want since to stay %v", in, adopted)
	}
	capsyncbed.Want(t, override(d, "api api-2 advertise"), 0)
	d.AwaitRouting(t, "api-2", guard.Advertise)
	if !since().After(restarted) {
		t.Errorf("since stayed %v after a change of routing", since())
	}
}

func TestStatusShowsWhatAFrozenRegistryStillPublishes(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Agent)
	api := addPair(r, "api")
	api.Short.Refill()
	d := r.Guard(serviceBlock("api"))
	awaitPublished := func(want guard.Routing) {
		testbed.Eventually(t, "published is "+string(want), func() error {
			in, err := d.Instance("api-2")
			if in.Published != "" && time.Since(in.Since) < time.Second {
				t.Fatalf("a write that is under way is told as unpublished: %+v", in)
			}
			if err == nil && (in.Routing != guard.Withhold || in.Published != want) {
				err = fmt.Errorf("it is %+v", in)
			}
			return err
		})
	}
	d.AwaitReason(t, "api-1", guard.ReasonHeadroomOK)
	d.AwaitReason(t, "api-2", guard.ReasonHeadroomOK)

	r.Consul.Signal(syscall.SIGSTOP)
	api.Short.SetHeadroom(2)
	awaitPublished(guard.Advertise)
	if in := testbed.Must(d.Instance("api-1")); in.Published != "" {
		t.Errorf("an instance that has not changed is %+v", in)
	}
	r.Consul.Signal(syscall.SIGCONT)
	awaitPublished("")
	testbed.Eventually(t, "the short instance leaves", r.Guarded(api))
}

func TestStatusAndMetricsShowWeights(t *testing.T) {
	t.Parallel()
	url := limited.Start(t, limited.Config{}).URL("/v1")
	d := capsyncbed.StartReady(t, dataDirKey(t.TempDir())+fmt.Sprintf(`defaults {
  quota "requests" {
    limit  = 600
    window = "1m"
  }
}
service "weighed" {
  weights = true
  endpoint "a" { url = %[1]q }
}
service "plain" {
  endpoint "b" { url = %[1]q }
}`, url))
	d.AwaitText(t, "/metrics", `capsync_instance_weight{node="",registry="endpoints",resource_id="a",service="weighed"} 10`+"\n")
	if metrics := string(testbed.Must(d.Get("/metrics"))); strings.Count(metrics, "\ncapsync_instance_weight{") != 1 {
		t.Errorf("a service without weights has one:\n%s", metrics)
	}
	capsyncbed.Want(t, []string{"status", "--config", d.Config}, 0, "WEIGHT", " 10/s ")
}
