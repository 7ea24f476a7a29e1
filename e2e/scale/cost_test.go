package scale

import (
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed"
)

// cpuTime is the user and system time that a process has used.
func cpuTime(pid int) time.Duration {
	stat := testbed.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	const tick = 10 * time.Millisecond // USER_HZ
	return time.Duration(testbed.Must(strconv.Atoi(fields[11]))+testbed.Must(strconv.Atoi(fields[12]))) * tick
}

// memoryMiB reads VmRSS, the resident memory now, or VmHWM, the most there has been.
func memoryMiB(pid int, field string) float64 {
	_, rest, _ := strings.Cut(testbed.ReadFile(fmt.Sprintf("/proc/%d/status", pid)), field+":")
	return testbed.Must(strconv.ParseFloat(strings.Fields(rest)[0], 64)) / 1024
}

func descriptors(pid int) int {
	return len(testbed.Must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))))
}

// cost is what a process took over some time. Memory and descriptors are the most seen.
type cost struct {
	corePct, microsPerProbe, rssMiB, onTimePct float64
	descriptors                                int
}

func measure(pid int, f *fleet, interval time.Duration) cost {
	var c cost
	from, cpu := time.Now(), cpuTime(pid)
	for time.Since(from) < span {
		time.Sleep(time.Second)
		c.rssMiB, c.descriptors = max(c.rssMiB, memoryMiB(pid, "VmRSS")), max(c.descriptors, descriptors(pid))
	}
	to, cpu := time.Now(), cpuTime(pid)-cpu
	probes, onTime := f.punctuality(from, to, interval)
	c.corePct, c.onTimePct = 100*cpu.Seconds()/to.Sub(from).Seconds(), onTime
	c.microsPerProbe = float64(cpu.Microseconds()) / float64(probes)
	return c
}

func (c cost) report(b *testing.B) {
	report(b, c.corePct, "%core")
	report(b, c.microsPerProbe, "µs/probe")
	report(b, c.rssMiB, "MiB")
	report(b, c.onTimePct, "%on-time")
	report(b, float64(c.descriptors), "fds")
}

// report gives a figure, also if the benchmark fails, when Go would print none.
func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
	b.Cleanup(func() {
		if b.Failed() {
			fmt.Printf("%s: %.1f %s\n", b.Name(), value, unit)
		}
	})
}

// tap stands between the daemon and its registry, and counts.
type tap struct {
	addr            string
	open, peak, got atomic.Int64
}

func startTap(t testing.TB, registry string) *tap {
	l := testbed.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	p := &tap{addr: l.Addr().String()}
	go func() {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			p.peak.Store(max(p.peak.Load(), p.open.Add(1)))
			go p.relay(client, registry)
		}
	}()
	return p
}

func (p *tap) relay(client net.Conn, registry string) {
	defer p.open.Add(-1)
	defer client.Close()
	server, err := net.Dial("tcp", registry)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, io.TeeReader(server, p))
}

// Write counts what the registry sends, as it goes over the wire.
func (p *tap) Write(b []byte) (int, error) {
	p.got.Add(int64(len(b)))
	return len(b), nil
}
