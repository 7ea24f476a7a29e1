package testbed

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a child process whose output is kept.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	out  Buffer
}

// Start runs cmd in the background.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.out, &p.out
	cmd.WaitDelay = time.Second
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	go func() {
		_ = cmd.Wait() // Wait gives the exit code
		close(p.done)
	}()
	return p, nil
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output is what the process has written so far, both streams together.
func (p *Process) Output() string { return p.out.String() }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends sig, unless the process has ended. SIGKILL ends its children too, as the loss of
// a machine or a container does: a daemon would else leave its cleanup behind. Crash spares them.
func (p *Process) Signal(sig syscall.Signal) {
	if sig == syscall.SIGKILL {
		killAll(p.freeze())
	}
	_ = p.cmd.Process.Signal(sig)
}

// Crash is kill -9 of the process alone. Its children go on until the test ends.
func (p *Process) Crash(t testing.TB) (children []*os.Process) {
	children = p.freeze()
	t.Cleanup(func() { killAll(children) })
	_ = p.cmd.Process.Kill()
	<-p.done
	return children
}

// Children is the processes that this one has started, and that are still there.
func (p *Process) Children() []*os.Process { return childrenOf(p.Pid()) }

// freeze keeps the process from starting more children, and lists them.
func (p *Process) freeze() []*os.Process {
	if p.cmd.Process.Signal(syscall.SIGSTOP) != nil {
		return nil // it has ended, and its id may be another's
	}
	return p.Children()
}

func killAll(processes []*os.Process) {
	for _, p := range processes {
		_ = p.Kill()
	}
}

// Wait gives the exit code, or -1 if a signal ended the process. A process
// that outlasts the limit is killed.
func (p *Process) Wait(limit time.Duration) int {
	select {
	case <-p.done:
	case <-time.After(limit):
		p.Signal(syscall.SIGKILL)
		<-p.done
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends sig and waits for the exit code.
func (p *Process) Stop(sig syscall.Signal) int {
	p.Signal(sig)
	return p.Wait(30 * time.Second)
}

// Kill ends the process at once.
func (p *Process) Kill() { p.Stop(syscall.SIGKILL) }

// Buffer is a bytes.Buffer that one goroutine can read while others write.
type Buffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
