package reports

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

const (
	targetPerS    = 50_000
	phase         = 6 * time.Second
	endpoints     = 100
	probeInterval = 100 * time.Millisecond
)

// proxyLines is a line for each endpoint, with three figures and a date. The other headers that it names are empty.
func proxyLines(names ...string) (lines []string) {
	values := map[string]string{
		"X-Ratelimit-Limit": "1000000", "X-Ratelimit-Remaining": "900000", "X-Ratelimit-Reset": "60", "Date": time.Now().UTC().Format(http.TimeFormat),
	}
	var headers []string
	for _, name := range names {
		headers = append(headers, fmt.Sprintf("%q:%q", name, values[name]))
	}
	for i := range endpoints {
		lines = append(lines, fmt.Sprintf(`{"address":"127.0.0.1:%d","status":"200","age_s":"0.001","headers":{%s}}`, 1+i, strings.Join(headers, ",")))
	}
	return lines
}

// haproxyLines is what HAProxy's snippet writes, which leaves out the quotas that a response lacks.
func haproxyLines() []string {
	return proxyLines("Retry-After", "Retry-After-Ms", "Date", "Age", "Ratelimit", "Ratelimit-Policy", "X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset")
}

// nginxLines is what nginx's snippet writes, which names every header of every dialect.
func nginxLines() []string {
	var names []string
	for _, found := range regexp.MustCompile(`"([\w-]+)":"\$upstream_http_`).FindAllSubmatch(testbed.Must(os.ReadFile("../../packaging/nginx/reports.conf")), -1) {
		names = append(names, string(found[1]))
	}
	return proxyLines(names...)
}

// sendDatagrams sends perS a second for one phase, or as many as it can, and gives how many.
func sendDatagrams(addr string, lines []string, perS float64) (sent int) {
	conn := testbed.Must(net.Dial("udp", addr))
	defer conn.Close()
	var datagrams [][]byte
	for _, line := range lines {
		datagrams = append(datagrams, []byte("<134>Jan  1 00:00:00 proxy[1]: "+line+"\n"))
	}
	for start := time.Now(); time.Since(start) < phase; time.Sleep(time.Millisecond) {
		for due := min(int(time.Since(start).Seconds()*perS), sent+2000); sent < due; sent++ {
			testbed.Must(conn.Write(datagrams[sent%endpoints]))
		}
	}
	return sent
}

// onlyRead is the processor time that reading one phase's datagrams takes, and no more.
func onlyRead() time.Duration {
	conn := testbed.Must(net.ListenPacket("udp", "127.0.0.1:0")).(*net.UDPConn)
	defer conn.Close()
	_ = conn.SetReadBuffer(4 << 20)
	file := testbed.Must(conn.File())
	defer file.Close()
	fd := int(file.Fd())
	// Blocking keeps all of the work on one thread. A quiet second ends it.
	_ = unix.SetNonblock(fd, false)
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 1})
	go sendDatagrams(conn.LocalAddr().String(), haproxyLines(), targetPerS)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	for buffer, err := make([]byte, 32<<10), error(nil); !errors.Is(err, unix.EAGAIN); {
		_, err = unix.Read(fd, buffer)
	}
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after)
	return time.Duration(after.Nano() - before.Nano())
}

// floodRig is a daemon on one core, with a service that takes reports and one that is probed.
type floodRig struct {
	*capsyncbed.Daemon
	syslog string
	probed *limited.Server
}

func startFloodRig(b *testing.B) floodRig {
	testbed.Must(capsyncbed.Binary())
	b.Setenv("GOMAXPROCS", "1")
	r := floodRig{syslog: testbed.FreeAddr(), probed: limited.Start(b, limited.Config{})}
	config := fmt.Sprintf(`data_dir = %q
syslog { listen = %q }
service "probed" {
  endpoint "a" { url = %q }
  probe "headers" {
    interval      = %q
    max_quota_pct = 100
  }
}
service "api" {
`, b.TempDir(), r.syslog, r.probed.URL(limited.QuotaPath), probeInterval)
	for i := range endpoints {
		config += fmt.Sprintf("endpoint \"e%d\" { url = \"http://127.0.0.1:%d\" }\n", i, 1+i)
	}
	r.Daemon = capsyncbed.StartReady(b, config+"}\n")
	return r
}

func (r floodRig) metric(series string) float64 {
	_, rest, _ := strings.Cut(string(testbed.Must(r.Get("/metrics"))), "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return testbed.Must(strconv.ParseFloat(value, 64))
}

// strain is how the daemon fared during some load.
type strain struct {
	accepted, cpuS, mostMiB  float64
	slowestHealthz, probeGap time.Duration
}

func (r floodRig) during(ctx context.Context, load func()) (s strain) {
	const accepted, cpu = `capsync_reports_total{outcome="accepted"}`, "process_cpu_seconds_total"
	s.accepted, s.cpuS = -r.metric(accepted), -r.metric(cpu)
	var mu sync.Mutex
	last, gap := time.Now(), time.Duration(0)
	r.probed.OnProbe(func(int) {
		mu.Lock()
		defer mu.Unlock()
		last, gap = time.Now(), max(gap, time.Since(last))
	})
	ctx, stop := context.WithCancel(ctx)
	go func() { load(); stop() }()
	for ; ctx.Err() == nil; time.Sleep(probeInterval) {
		asked := time.Now()
		testbed.Must(r.Get("/healthz"))
		s.slowestHealthz = max(s.slowestHealthz, time.Since(asked))
		pages := strings.Fields(testbed.ReadFile(fmt.Sprintf("/proc/%d/statm", r.Pid())))[1]
		s.mostMiB = max(s.mostMiB, testbed.Must(strconv.ParseFloat(pages, 64))*float64(os.Getpagesize())/(1<<20))
	}
	s.accepted, s.cpuS = s.accepted+r.metric(accepted), s.cpuS+r.metric(cpu)
	mu.Lock()
	defer mu.Unlock()
	s.probeGap = max(gap, time.Since(last))
	return s
}

// flood sends all that one sender can over syslog, and full bodies from 16 callers.
func (r floodRig) flood(b *testing.B) {
	body := bytes.Repeat([]byte(strings.Join(nginxLines(), "\n")+"\n"), 8)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for start := time.Now(); time.Since(start) < phase; {
				resp, err := http.Post("http://"+r.Addr+"/v1/reports", "application/json", bytes.NewReader(body))
				if err != nil {
					b.Error(err)
					return
				}
				_ = resp.Body.Close()
			}
		})
	}
	sendDatagrams(r.syslog, nginxLines(), 20*targetPerS)
	callers.Wait()
}

// BenchmarkFlood sends 50,000 reports a second to a daemon on one core, then floods it twice.
func BenchmarkFlood(b *testing.B) {
	r := startFloodRig(b)
	fmt.Printf("\n| Load | Taken a second | Of one core | Slowest `/healthz` | Longest between probes | Memory |\n|---|--:|--:|--:|--:|--:|\n")
	fmt.Printf("| A loop that only reads 50,000 a second | – | %.0f%% | – | – | – |\n", 100*onlyRead().Seconds()/phase.Seconds())
	measure := func(name string, load func()) strain {
		start := time.Now()
		s := r.during(b.Context(), load)
		took := time.Since(start).Seconds()
		fmt.Printf("| %s | %.0f | %.0f%% | %d ms | %d ms | %.0f MiB |\n", name, s.accepted/took, 100*s.cpuS/took, s.slowestHealthz.Milliseconds(), s.probeGap.Milliseconds(), s.mostMiB)
		if s.slowestHealthz > 250*time.Millisecond || s.probeGap > probeInterval+250*time.Millisecond {
			b.Errorf("%s: /healthz or a probe was more than 250 ms late", name)
		}
		return s
	}
	measure("At rest", func() { time.Sleep(phase / 2) })
	for _, proxy := range []struct {
		name  string
		lines []string
	}{{"HAProxy", haproxyLines()}, {"nginx", nginxLines()}} {
		sent, name := 0, fmt.Sprintf("50,000 a second of %s's lines, of %d bytes", proxy.name, len(proxy.lines[0]))
		if s := measure(name, func() { sent = sendDatagrams(r.syslog, proxy.lines, targetPerS) }); s.accepted < 0.999*targetPerS*phase.Seconds() {
			b.Errorf("%s: %.0f of %d reports were taken", proxy.name, s.accepted, sent)
		}
	}
	first := measure("A flood over syslog and HTTP", func() { r.flood(b) })
	if second := measure("The same again", func() { r.flood(b) }); second.mostMiB > 1.2*first.mostMiB {
		b.Errorf("memory grew from %.0f to %.0f MiB", first.mostMiB, second.mostMiB)
	}
	b.ReportMetric(0, "ns/op")
}
