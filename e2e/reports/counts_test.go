package reports

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// quota declares a limit for a day.
func quota(unit string, limit int, scope string) string {
	return fmt.Sprintf("quota %q {\nlimit = %d\nwindow = \"24h\"\nscope = %q\n}\n", unit, limit, scope)
}

// served is n reports of requests to an instance that sends no figures.
func (r scene) served(id string, n int) []client.Report {
	return slices.Repeat([]client.Report{{Address: r.Servers[id].Addr(), Status: http.StatusOK}}, n)
}

func TestACountTakesAnInstanceOutOfDNSAndSurvivesACrash(t *testing.T) {
	r := inConsul(t, rig.NoProbe+quota("requests", 1000, "instance"))
	r.report(r.served("b", 1)...)
	r.report(r.served("a", 950)...)
	if in := r.Await("a", "has 5%", capsyncbed.HeadroomIs(5)); in.Evidence != guard.EvidenceCount {
		t.Errorf("the evidence is %q", in.Evidence)
	}
	r.AwaitServing("api", "b")

	r.crash()
	r.report(r.served("b", 1)...)
	r.Await("a", "is still short", func(in client.Instance) bool {
		return in.HeadroomPct != nil && *in.HeadroomPct <= 5 && in.Routing == guard.Withhold
	})
	r.Await("b", "has lost at most 5%", func(in client.Instance) bool { return in.HeadroomPct != nil && *in.HeadroomPct >= 94.8 })
	r.AwaitServing("api", "b")
}

// spend takes grants of $10 until it has most dollars or is refused, and reports every other one.
func (r scene) spend(most int) (granted int) {
	for granted < most {
		answer := r.route(guard.Amounts{"usd": 10})
		if len(answer.Grants) == 0 {
			break
		}
		if granted += 10; granted%20 == 0 {
			r.report(client.Report{Reservation: answer.Reservation, Status: http.StatusOK})
		}
	}
	return granted
}

func TestABudgetIsGrantedOnceAcrossCrashes(t *testing.T) {
	const budget, crashes = 1000, 3
	r := asEndpoints(t, "min_headroom_pct = 0\n"+quota("usd", budget, "service"))
	granted := 0
	for range crashes {
		granted += r.spend(170)
		r.crash()
	}
	granted += r.spend(2 * budget)
	if least := budget - crashes*budget*5/100 - 10; granted > budget || granted < least {
		t.Errorf("$%d was granted, want from %d to %d", granted, least, budget)
	}
	if r.crash(); r.spend(10) > 0 {
		t.Error("a crash gave a spent budget room")
	}
}

func TestUsedSettlesAGrant(t *testing.T) {
	r := asEndpoints(t, quota("usd", 100, "service"))
	answer := r.route(guard.Amounts{"usd": 80})
	if len(answer.Grants) != 1 || len(r.route(guard.Amounts{"usd": 50}).Grants) > 0 {
		t.Fatalf("of $100, $80 gave %+v, or $50 more was granted", answer.Placement)
	}
	r.report(client.Report{Reservation: answer.Reservation, Status: http.StatusOK, Used: guard.Amounts{"usd": 5}})
	if again := r.route(guard.Amounts{"usd": 50}); len(again.Grants) != 1 {
		t.Errorf("with $5 used, $50 gave %+v", again.Placement)
	}
}

func TestADamagedDataDirIsNeverAFreshBudget(t *testing.T) {
	r := asEndpoints(t, quota("usd", 1000, "service"))
	r.spend(500)
	r.Daemon.Kill()
	path := filepath.Join(r.DataDir, "counts.json")
	whole := testbed.Must(os.ReadFile(path))
	for name, damage := range map[string]func() error{
		"cut short": func() error { return os.WriteFile(path, whole[:len(whole)/2], 0o600) },
		"emptied":   func() error { return os.WriteFile(path, nil, 0o600) },
		"a folder":  func() error { return os.Mkdir(path, 0o700) },
	} {
		testbed.Check(t, errors.Join(os.Remove(path), damage()))
		d := capsyncbed.Start(t, r.Config())
		if code := d.Wait(testbed.Patience); code <= 0 || !strings.Contains(d.Output(), r.DataDir) {
			t.Errorf("%s: the daemon ended with %d:\n%s", name, code, d.Output())
		}
	}
	testbed.Check(t, errors.Join(os.Remove(path), os.WriteFile(path, whole, 0o600)))
	if r.start(); r.spend(1000) > 500 {
		t.Error("the restored file gave more than was left")
	}
}

func TestACountThatCannotBeStoredIsNotGranted(t *testing.T) {
	r := asEndpoints(t, quota("usd", 1000, "service"))
	// A file in the folder's place stops root too.
	testbed.Check(t, errors.Join(os.RemoveAll(r.DataDir), os.WriteFile(r.DataDir, nil, 0o600)))
	answer, err := r.Daemon.Client().Route(t.Context(), client.RouteRequest{Service: "api", Task: guard.Task{Need: guard.Amounts{"usd": 500}}})
	if err == nil || !strings.Contains(err.Error(), r.DataDir) {
		t.Errorf("got %+v, %v", answer.Placement, err)
	}
}
