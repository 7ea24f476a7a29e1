package supervise

import (
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"
)

// UnderSystemd reports whether systemd watches this very process. A program that a unit starts inherits its socket.
func UnderSystemd() bool {
	pid := os.Getenv("SYSTEMD_EXEC_PID")
	return os.Getenv("NOTIFY_SOCKET") != "" && (pid == "" || pid == strconv.Itoa(os.Getpid()))
}

// LeaveBehind starts this program again, with arguments that make it call AwaitLoss.
// An orderly exit calls dismiss. That must not be deferred, since a panic is a loss.
func LeaveBehind(log hclog.Logger, args ...string) (dismiss func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	wait, err := startBehind(ctx, args)
	go func() {
		defer close(ended)
		if err == nil {
			err = wait()
		}
		if ctx.Err() == nil {
			log.Warn("no cleanup is waiting: after a crash, run `capsync cleanup`", "error", err)
		}
	}()
	return func() { cancel(); <-ended }
}

func startBehind(ctx context.Context, args []string) (wait func() error, err error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, program, args...)
	// What ends the daemon's terminal or process group must not end it too.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// Whoever reads the log from a pipe would take the daemon for alive while that stays open.
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0 {
		cmd.Stderr = os.Stderr
	}
	// Nothing is written to it. The kernel closes it when this process ends.
	if _, err := cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return cmd.Wait, cmd.Start()
}

// AwaitLoss returns when the process that left this one behind has ended without dismissing it.
func AwaitLoss() {
	signal.Ignore(syscall.SIGHUP) // a reload may be sent by the program's name
	_, _ = io.Copy(io.Discard, os.Stdin)
}
