package reports

import (
	"errors"
	"fmt"
	"io/fs"
	"log/syslog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
)

func TestAUnixSocketIsOneDaemonsAndOutlivesNone(t *testing.T) {
	r := asEndpoints(t, "")
	dir := testbed.Must(os.MkdirTemp("", "syslog")) // a test's own folder may be too long for a socket
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "s")
	r.Services += fmt.Sprintf("syslog { listen = \"unix://%s\" }\n", path)
	r.crash()
	r.crash() // which leaves a stale socket

	second := capsyncbed.Start(t, r.Config())
	if code := second.Wait(testbed.Patience); code != 1 || !strings.Contains(second.Output(), path) {
		t.Errorf("a second daemon ended with %d:\n%s", code, second.Output())
	}
	sender := testbed.Must(syslog.Dial("unixgram", path, syslog.LOG_INFO, "app"))
	defer sender.Close()
	testbed.Must(fmt.Fprintf(sender, `{"address":%q,"status":"200","headers":{"X-RateLimit-Limit":"10","X-RateLimit-Remaining":"7"}}`, r.Servers["a"].Addr()))
	r.Await("a", "has 70%", capsyncbed.HeadroomIs(70))

	if code := r.Daemon.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the exit status is %d", code)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after a stop, the socket gives %v", err)
	}
}
