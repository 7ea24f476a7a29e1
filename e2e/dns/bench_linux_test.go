package dns

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// BenchmarkFront asks for a weighted pool of twelve, through a daemon that is held to one core, and of Consul alone.
// "added" is the difference of the median times of single queries, taken in turns. The rates are with 16 clients, which
// share the machine with both servers: so "front-qps/core" is the queries answered for each second of the front's own CPU.
// The "replayed" upstream gives Consul's answer from memory, for a rate that Consul doesn't limit.
func BenchmarkFront(b *testing.B) {
	agent := consulbed.Start(b, consulbed.Options{})
	register(b, agent, "api", uneven(12)...)
	b.Setenv("GOMAXPROCS", "1")
	for _, kind := range []uint16{dns.TypeA, dns.TypeSRV} {
		query := testbed.Must(new(dns.Msg).SetQuestion("api.service.consul.", kind).SetEdns0(4096, false).Pack())
		for _, source := range []string{"consul", "replayed"} {
			b.Run(dns.TypeToString[kind]+"/"+source, func(b *testing.B) {
				upstream := *agent
				if source == "replayed" {
					upstream.DNSAddr = replay(b, testbed.Must(dial(b, agent.DNSAddr, query).ask()))
				}
				f := startFront(b, &upstream, "", "")
				testbed.Eventually(b, "it has the weights", func() error {
					if _, err := dial(b, f.dns, query).ask(); err != nil || weightedCount(f) == 0 {
						return fmt.Errorf("no answer is weighted: %w", err)
					}
					return nil
				})
				direct, through := medians(b, dial(b, upstream.DNSAddr, query), dial(b, f.dns, query))
				alone := flood(b, upstream.DNSAddr, query)
				before, frontCPU, consulCPU := weightedCount(f), cpuTime(f.Pid()), cpuTime(agent.Pid())
				answered := flood(b, f.dns, query)
				frontCPU, consulCPU = cpuTime(f.Pid())-frontCPU, cpuTime(agent.Pid())-consulCPU
				if n := weightedCount(f) - before; n != answered {
					b.Errorf("%v of %v answers were weighted", n, answered)
				}
				added, perCore := through-direct, answered/frontCPU.Seconds()
				b.ReportMetric(0, "ns/op")
				for unit, value := range map[string]float64{
					"upstream-µs": float64(direct.Microseconds()), "added-µs": float64(added.Microseconds()),
					"upstream-qps": alone / floodLasts.Seconds(), "qps": answered / floodLasts.Seconds(), "front-qps/core": perCore,
					"front-cpu-µs": float64(frontCPU.Microseconds()) / answered, "consul-cpu-µs": float64(consulCPU.Microseconds()) / answered,
				} {
					b.ReportMetric(value, unit)
				}
				if added > 300*time.Microsecond || perCore < 10_000 {
					b.Errorf("the front adds %v to %v, and answers %.0f queries for a second of CPU: the targets are 0.3 ms and 10,000", added, direct, perCore)
				}
			})
		}
	}
}

// BenchmarkServfail times the answer to a query whose upstream is down or silent. A resolver waits 2 s at the least.
func BenchmarkServfail(b *testing.B) {
	agent := consulbed.Start(b, consulbed.Options{})
	silent := testbed.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	defer silent.Close()
	for fault, address := range map[string]string{"down": testbed.FreeAddr(), "silent": silent.LocalAddr().String()} {
		b.Run(fault, func(b *testing.B) {
			upstream := *agent
			upstream.DNSAddr = address
			f := startFront(b, &upstream, "", "")
			for b.Loop() {
				began := time.Now()
				reply := testbed.Must(plain.ask(f.dns, "api.service.consul", dns.TypeA))
				if took := time.Since(began); reply.Rcode != dns.RcodeServerFailure || took > 2*time.Second {
					b.Errorf("after %v came\n%v", took, reply)
				}
			}
		})
	}
}

const floodLasts = 2 * time.Second

// asker repeats one query on one socket, and reads no more of an answer than its header.
type asker struct {
	net.Conn
	query, reply []byte
}

func dial(b *testing.B, server string, query []byte) *asker {
	conn := testbed.Must(net.Dial("udp", server))
	b.Cleanup(func() { conn.Close() })
	testbed.Check(b, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return &asker{conn, query, make([]byte, 4096)}
}

func (a *asker) ask() ([]byte, error) {
	if _, err := a.Write(a.query); err != nil {
		return nil, err
	}
	n, err := a.Read(a.reply)
	if answers := a.reply[7]; err == nil && answers != 12 {
		err = fmt.Errorf("the reply has %d answers", answers)
	}
	return a.reply[:n], err
}

func medians(b *testing.B, one, other *asker) (time.Duration, time.Duration) {
	const samples = 2000
	var times [2][]time.Duration
	for range samples {
		for i, a := range []*asker{one, other} {
			began := time.Now()
			_, err := a.ask()
			testbed.Check(b, err)
			times[i] = append(times[i], time.Since(began))
		}
	}
	slices.Sort(times[0])
	slices.Sort(times[1])
	return times[0][samples/2], times[1][samples/2]
}

func flood(b *testing.B, server string, query []byte) (answered float64) {
	var clients errgroup.Group
	counts, end := make([]float64, 16), time.Now().Add(floodLasts)
	for i := range counts {
		a := dial(b, server, query)
		clients.Go(func() (err error) {
			for ; err == nil && time.Now().Before(end); counts[i]++ {
				_, err = a.ask()
			}
			return err
		})
	}
	testbed.Check(b, clients.Wait())
	for _, n := range counts {
		answered += n
	}
	return answered
}

// replay serves one reply to every query, under the query's id.
func replay(b *testing.B, reply []byte) string {
	conn := testbed.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	b.Cleanup(func() { conn.Close() })
	go func() {
		for query := make([]byte, 512); ; {
			_, from, err := conn.ReadFrom(query)
			if err != nil {
				return
			}
			copy(reply, query[:2])
			_, _ = conn.WriteTo(reply, from) // a lost reply fails its client
		}
	}()
	return conn.LocalAddr().String()
}

func weightedCount(f front) float64 {
	_, rest, _ := strings.Cut(string(testbed.Must(f.Get("/metrics"))), `capsync_dns_queries_total{outcome="weighted"}`)
	return testbed.Must(strconv.ParseFloat(strings.Fields(rest)[0], 64))
}

// cpuTime is the user and system time that a process has used.
func cpuTime(pid int) time.Duration {
	stat := testbed.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	const tick = 10 * time.Millisecond // USER_HZ
	return time.Duration(testbed.Must(strconv.Atoi(fields[11]))+testbed.Must(strconv.Atoi(fields[12]))) * tick
}
