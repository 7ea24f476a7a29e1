package capsyncbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

// Await waits until an instance's live record is as a test wants it, and gives that record.
func (d *Daemon) Await(t testing.TB, id, what string, ok func(client.Instance) bool) (in client.Instance) {
	t.Helper()
	testbed.Eventually(t, id+" "+what, func() (err error) {
		if in, err = d.Instance(id); err == nil && !ok(in) {
			err = fmt.Errorf("it is %s", testbed.Must(json.Marshal(in)))
		}
		return err
	})
	return in
}

// Known is a condition for Await that any record meets.
func Known(client.Instance) bool { return true }

// HeadroomIs is a condition for Await.
func HeadroomIs(pct float64) func(client.Instance) bool {
	return func(in client.Instance) bool { return in.HeadroomPct != nil && *in.HeadroomPct == pct }
}

// WouldWithhold is a condition for Await: the instance is withheld in a record that is not published.
func WouldWithhold(in client.Instance) bool { return in.Routing == guard.Withhold && in.Observe }

// AwaitVerdict is Await for a verdict.
func (d *Daemon) AwaitVerdict(t testing.TB, id string, want guard.Verdict) client.Instance {
	t.Helper()
	return d.Await(t, id, "is "+string(want), func(in client.Instance) bool { return in.Verdict == want })
}

// AwaitRouting is Await for a routing.
func (d *Daemon) AwaitRouting(t testing.TB, id string, want guard.Routing) {
	t.Helper()
	d.Await(t, id, "has the routing "+string(want), func(in client.Instance) bool { return in.Routing == want })
}

// AwaitReason is Await for a reason.
func (d *Daemon) AwaitReason(t testing.TB, id string, want guard.Reason) {
	t.Helper()
	d.Await(t, id, "has the reason "+string(want), func(in client.Instance) bool { return in.Reason == want })
}

// AwaitText waits until the body of a route has every part.
func (d *Daemon) AwaitText(t testing.TB, path string, parts ...string) {
	t.Helper()
	testbed.Eventually(t, path+" has it", func() error {
		body, err := d.Get(path)
		if err != nil {
			return err
		}
		return testbed.Holds(string(body), parts...)
	})
}

// AwaitNotReady waits until /readyz fails, and says some text.
func (d *Daemon) AwaitNotReady(t testing.TB, text string) {
	t.Helper()
	testbed.Eventually(t, "/readyz fails", func() error {
		if err := d.Ready(); err != nil {
			return testbed.Holds(err.Error(), text)
		}
		return errors.New("it passes")
	})
}

// Reload gives the daemon a new config. It doesn't wait for that to take effect.
func (d *Daemon) Reload(t testing.TB, config string) {
	t.Helper()
	testbed.Check(t, d.WriteConfig(config))
	d.Signal(syscall.SIGHUP)
}

// Report sends reports that must all be accepted.
func (d *Daemon) Report(t testing.TB, reports ...client.Report) {
	t.Helper()
	if answer, err := d.Client().Report(t.Context(), reports...); err != nil || answer.Accepted != len(reports) {
		t.Fatalf("the answer to %d reports is %+v, %v", len(reports), answer, err)
	}
}

// Ignores is nil if a daemon ignores a report for a reason.
func Ignores(t testing.TB, daemon *client.Client, report client.Report, reason string) error {
	answer, err := daemon.Report(t.Context(), report)
	if err == nil && (len(answer.Ignored) != 1 || answer.Ignored[0].Reason != reason) {
		err = fmt.Errorf("%+v gives %+v, want %s", report, answer, reason)
	}
	return err
}

// Call sends a server a real request, and gives its report.
func Call(t testing.TB, server *limited.Server) client.Report {
	t.Helper()
	sent := time.Now()
	resp, err := http.Get(server.URL("/work"))
	testbed.Check(t, err)
	defer resp.Body.Close()
	return ReportOf(server.Addr(), sent, resp.StatusCode, resp.Header)
}

// Figures is a report of what an address has left of 1,000 requests until a reset.
func Figures(addr string, remaining int, reset time.Duration) client.Report {
	return client.Report{Address: addr, Status: http.StatusOK, Headers: map[string]string{
		"x-ratelimit-limit": "1000", "x-ratelimit-remaining": fmt.Sprint(remaining), "x-ratelimit-reset": fmt.Sprint(reset.Seconds()),
	}}
}

// Want runs a command, and checks its exit status and what it says on either stream.
func Want(t testing.TB, args []string, code int, parts ...string) Result {
	t.Helper()
	got := Run(t, args...)
	if got.Code != code {
		t.Fatalf("capsync %q exited %d, not %d:\n%s%s", args, got.Code, code, got.Stdout, got.Stderr)
	}
	testbed.WantText(t, got.Stdout+got.Stderr, parts...)
	return got
}
