package testbed

import (
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
)

// outputShown is how much of a program's last output a failed test shows.
const outputShown = 16 << 10

// Run is Start for a test. See KillWith.
func Run(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p, err := Start(cmd)
	Check(t, err)
	p.KillWith(t)
	return p
}

// KillWith kills the process when a test ends. A data race in it fails the test, and a test that has failed shows its output.
func (p *Process) KillWith(t testing.TB) {
	t.Cleanup(func() {
		p.Kill()
		output := p.Output()
		if strings.Contains(output, "WARNING: DATA RACE") {
			t.Errorf("%s has a data race", p.cmd.Path)
		}
		if t.Failed() {
			t.Logf("output of %q:\n%s", p.cmd.Args, output[max(0, len(output)-outputShown):])
		}
	})
}

// AwaitOutput waits until the process has written every part.
func (p *Process) AwaitOutput(t testing.TB, parts ...string) {
	t.Helper()
	Eventually(t, "the output has it", func() error { return Holds(p.Output(), parts...) })
}

// AwaitListening waits until the process takes TCP connections.
func (p *Process) AwaitListening(t testing.TB, addr string) {
	t.Helper()
	Eventually(t, fmt.Sprint(p.cmd.Path, " listens"), func() error {
		select {
		case <-p.Done():
			t.Fatalf("%s has ended", p.cmd.Path)
		default:
		}
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
