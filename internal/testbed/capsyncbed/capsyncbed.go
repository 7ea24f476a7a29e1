// Package capsyncbed runs the built capsync binary, for the end-to-end tests,
// the benchmarks and the demo.
package capsyncbed

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/testbed"
)

// Binary is $CAPSYNC_BIN, which the Makefile sets, or else a fresh build in bin/.
var Binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("CAPSYNC_BIN"); path != "" {
		return path, nil
	}
	root, err := testbed.Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "capsync")
	build := exec.Command("go", "build", "-o", path, "./cmd/capsync")
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build capsync: %w\n%s", err, out)
	}
	return path, nil
})

// Daemon is one `capsync run`.
type Daemon struct {
	*testbed.Process
	// Addr is where its API listens.
	Addr string
	// Config is the path of its config file.
	Config string
}

// Launch writes config into dir, with a free listen address added, and starts
// the daemon. It does not wait for readiness.
func Launch(dir, config string, args ...string) (*Daemon, error) {
	bin, err := Binary()
	if err != nil {
		return nil, err
	}
	ports, err := testbed.FreePorts(1)
	if err != nil {
		return nil, err
	}
	d := &Daemon{Addr: testbed.Addr(ports[0]), Config: filepath.Join(dir, "capsync.hcl")}
	if err := d.WriteConfig(config); err != nil {
		return nil, err
	}
	d.Process, err = testbed.Start(exec.Command(bin, append([]string{"run", "--config", d.Config}, args...)...))
	return d, err
}

// Start is Launch for a test: the daemon is killed when the test ends, and its
// log is shown if the test failed.
func Start(t testing.TB, config string, args ...string) *Daemon {
	t.Helper()
	d, err := Launch(t.TempDir(), config, args...)
	testbed.Check(t, err)
	d.KillWith(t)
	return d
}

// StartReady is Start, then a wait until /readyz passes.
func StartReady(t testing.TB, config string, args ...string) *Daemon {
	t.Helper()
	d := Start(t, config, args...)
	testbed.Eventually(t, "capsync is ready", d.Ready)
	return d
}

// WriteConfig replaces the config file, keeping the listen address, which $LISTEN in it stands for.
func (d *Daemon) WriteConfig(config string) error {
	return os.WriteFile(d.Config, fmt.Appendf(nil, "listen = %q\n%s", d.Addr, strings.ReplaceAll(config, "$LISTEN", d.Addr)), 0o600)
}

// Get gives the body of a route, or an error that holds it if the status is not 200.
func (d *Daemon) Get(path string) ([]byte, error) {
	client := http.Client{Timeout: 20 * time.Second}
	resp, err := client.Get("http://" + d.Addr + path)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", path, resp.Status, bytes.TrimSpace(body))
	}
	return body, err
}

// Ready is nil when /readyz passes.
func (d *Daemon) Ready() error {
	_, err := d.Get("/readyz")
	return err
}

// Status is the answer of /v1/status.
func (d *Daemon) Status() (client.Status, error) {
	var status client.Status
	body, err := d.Get("/v1/status")
	if err == nil {
		err = json.Unmarshal(body, &status)
	}
	return status, err
}

// Instance is the live record of the first instance with this id.
func (d *Daemon) Instance(id string) (client.Instance, error) {
	status, err := d.Status()
	if err != nil {
		return client.Instance{}, err
	}
	for _, in := range status.Instances {
		if in.ResourceID == id {
			return in, nil
		}
	}
	return client.Instance{}, fmt.Errorf("the status has no instance %q", id)
}

// Client is a new client of the daemon's API.
func (d *Daemon) Client() *client.Client {
	return testbed.Must(client.New(client.Config{Address: d.Addr}))
}

// ReportOf is the report of a response from addr to a request that was sent at a time.
func ReportOf(addr string, sent time.Time, status int, header http.Header) client.Report {
	r := client.Report{Address: addr, Status: status, At: float64(sent.UnixMicro()) / 1e6, Headers: map[string]string{}}
	for name, values := range header {
		r.Headers[name] = strings.Join(values, ", ")
	}
	return r
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs one capsync command to its end.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	bin, err := Binary()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, bin, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		t.Fatal(err)
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}
