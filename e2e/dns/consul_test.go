package dns

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
)

// The daemon here guards nothing and has no service block: every weight is from a record.
func TestConsul(t *testing.T) {
	t.Parallel()
	agent := consulbed.Start(t, consulbed.Options{Config: `alt_domain = "corp.example"`})
	f := startFront(t, agent, `domains = ["consul", "corp.example"]`, "")
	run := func(name string, test func(*testing.T)) { t.Run(name, func(t *testing.T) { t.Parallel(); test(t) }) }

	run("every form of a name has the weights", func(t *testing.T) {
		register(t, agent, "Api",
			instance{"127.1.0.1:1", 15, []string{"Blue", "v1.2"}}, instance{"[::1]:2", 5, []string{"blue", "v1.2"}},
			instance{":3", 3, nil}, instance{"Api.Invalid:4", 5, nil}, instance{"127.1.0.5:5", 0, nil})
		// The client library's own type has fields that old agents refuse.
		created, err := http.Post("http://"+agent.Addr+"/v1/query", "application/json", strings.NewReader(`{"Name":"nearby","Service":{"Service":"Api","Tags":["blue"]}}`))
		testbed.Check(t, err)
		testbed.Check(t, created.Body.Close())
		all, blue := map[uint16]uint16{1: full, 2: third, 3: fifth, 4: third, 5: third}, map[uint16]uint16{1: full, 2: third}
		for name, want := range map[string]map[uint16]uint16{
			"api.service.consul": all, "aPI.SerVice.CONSUL": all, "_api._tcp.service.consul": all, "_api._tcp.consul": all,
			"api.service.dc1.consul": all, "_api._tcp.dc1.consul": all, "api.service.corp.example": all,
			"blue.api.service.consul": blue, "v1.2.api.service.consul": blue, "_api._blue.service.consul": blue,
			"nearby.query.dc1.consul": blue, "nearby.query.consul": blue,
		} {
			if reply := testbed.Must(tcp.ask(agent.DNSAddr, name, dns.TypeSRV)); len(reply.Answer) != len(want) {
				t.Fatalf("Consul itself answers\n%v", reply)
			}
			testbed.Eventually(t, "it is weighted", srvWeights(f.dns, name, want))
			if reply := testbed.Must(plain.ask(f.dns, name, dns.TypeSRV)); reply.Question[0].Name != name+"." || reply.IsEdns0() != nil {
				t.Errorf("the reply to a plain query for %s is\n%v", name, reply)
			}
		}
		// Old agents, such as 1.7, don't know this form of a prepared query. The front then adds no answer.
		const rfc2782 = "_nearby._tcp.query.consul"
		want := blue
		if testbed.Must(tcp.ask(agent.DNSAddr, rfc2782, dns.TypeSRV)).Rcode == dns.RcodeNameError {
			want = nil
		}
		testbed.Eventually(t, "it has weights if it has answers", srvWeights(f.dns, rfc2782, want))
	})

	run("addresses are drawn by weight", func(t *testing.T) {
		register(t, agent, "four", uneven(12)...)
		register(t, agent, "six", instance{addr: "[fd00::1]:1", weight: 9}, instance{addr: "[fd00::2]:1", weight: 1})
		testbed.Eventually(t, "A is drawn", comesFirst(f.dns, "four.service.consul", dns.TypeA, "127.1.0.1", 0.5))
		testbed.Eventually(t, "AAAA is drawn", comesFirst(f.dns, "six.service.consul", dns.TypeAAAA, "fd00::1", 0.9))
	})

	run("instances on one address add up, if the answer stands for them", func(t *testing.T) {
		tag := []string{"t"}
		register(t, agent, "twin", instance{"127.1.0.1:1", 1, tag}, instance{"127.1.0.1:2", 15, nil}, instance{"127.1.0.2:1", 4, tag})
		testbed.Eventually(t, "both count", comesFirst(f.dns, "twin.service.consul", dns.TypeA, "127.1.0.1", 0.8))
		testbed.Eventually(t, "the tagged one counts", comesFirst(f.dns, "t.twin.service.consul", dns.TypeA, "127.1.0.1", 0.2))
		testbed.Check(t, agent.PutWeight("twin1", "twin1", guard.Withhold, 15))
		testbed.Eventually(t, "a withheld one doesn't", comesFirst(f.dns, "twin.service.consul", dns.TypeA, "127.1.0.1", 0.2))
	})

	run("max_addresses keeps the first draws, of addresses with weights alone", func(t *testing.T) {
		agent := consulbed.Start(t, consulbed.Options{}) // an agent has one daemon
		one := startFront(t, agent, "max_addresses = 1", "")
		register(t, agent, "one", uneven(12)...)
		register(t, agent, "two", instance{addr: "127.1.0.1:1"}, instance{addr: "127.1.0.2:1"})
		testbed.Eventually(t, "it is drawn", comesFirst(one.dns, "one.service.consul", dns.TypeA, "127.1.0.1", 0.5))
		for _, c := range []struct {
			name string
			kind uint16
			want int
		}{{"one", dns.TypeA, 1}, {"one", dns.TypeSRV, 12}, {"two", dns.TypeA, 2}} {
			if reply := testbed.Must(edns.ask(one.dns, c.name+".service.consul", c.kind)); len(reply.Answer) != c.want || reply.Truncated {
				t.Errorf("want %d answers, got\n%v", c.want, reply)
			}
		}
	})

	run("an answer with no weights is the upstream's", func(t *testing.T) {
		pool := uneven(12)
		for i := range pool {
			pool[i].weight = 0
		}
		register(t, agent, "bare", pool...)
		shape := func(c client, server, name string, kind uint16) string {
			r := testbed.Must(c.ask(server, name, kind))
			r.Id = 0
			return fmt.Sprint(r.MsgHdr, len(r.Answer), len(r.Ns), len(r.Extra))
		}
		for _, name := range []string{"bare.service.consul", "none.service.consul", "bare0.node.consul", "7f000001.addr.dc1.consul", "bare.service.dc9.consul", "consul"} {
			for _, kind := range []uint16{dns.TypeA, dns.TypeSRV, dns.TypeTXT, dns.TypeSOA, dns.TypeANY} {
				for _, c := range []client{plain, edns, tcp} {
					if got, want := shape(c, f.dns, name, kind), shape(c, agent.DNSAddr, name, kind); got != want {
						t.Errorf("%s %s by %v:\n%s\nwant\n%s", name, dns.TypeToString[kind], c, got, want)
					}
				}
			}
		}
	})

	run("a dead daemon's weights go", func(t *testing.T) {
		register(t, agent, "dead", instance{addr: "127.1.0.1:1", weight: 3}, instance{addr: "127.1.0.2:2", weight: 1})
		testbed.Eventually(t, "it is weighted", srvWeights(f.dns, "dead.service.consul", map[uint16]uint16{1: full, 2: third}))
		die := func(node string) {
			testbed.Check(t, agent.RegisterExternal(consulbed.Service{Name: consulbed.Heartbeat, Node: node}))
			testbed.Check(t, agent.PutCheck(consulbed.Check{Node: node, CheckID: "capsync:daemon:alive", Name: "heartbeat", ServiceID: consulbed.Heartbeat, Status: api.HealthCritical}))
		}
		die("dead0")
		testbed.Eventually(t, "one has the median", srvWeights(f.dns, "dead.service.consul", map[uint16]uint16{1: full, 2: full}))
		die("dead1")
		testbed.Eventually(t, "they are Consul's", srvWeights(f.dns, "dead.service.consul", map[uint16]uint16{1: 1, 2: 1}))
	})

	run("other domains are refused", func(t *testing.T) {
		for _, name := range []string{"example.invalid", "notconsul", "consul.invalid", `api\.consul`} {
			if reply := testbed.Must(plain.ask(f.dns, name, dns.TypeA)); reply.Rcode != dns.RcodeRefused {
				t.Errorf("%s:\n%v", name, reply)
			}
		}
		if metrics := string(testbed.Must(f.Get("/metrics"))); !strings.Contains(metrics, `capsync_dns_queries_total{outcome="refused"} 4`+"\n") {
			t.Errorf("the metrics don't count them:\n%s", metrics)
		}
	})
}

func TestLargePoolIsCutToTheClientsSize(t *testing.T) {
	t.Parallel()
	const n = 150
	for _, flagsCuts := range []bool{false, true} {
		t.Run(fmt.Sprint("enable_truncate=", flagsCuts), func(t *testing.T) {
			t.Parallel()
			agent := consulbed.Start(t, consulbed.Options{Config: fmt.Sprintf("dns_config { enable_truncate = %t }", flagsCuts)})
			register(t, agent, "big", uneven(n)...)
			// By name, it is not known to be on loopback: datagrams are small, and the whole set comes over TCP.
			far := *agent
			far.DNSAddr = strings.Replace(agent.DNSAddr, "127.0.0.1", "localhost", 1)
			for _, upstream := range []*consulbed.Agent{agent, &far} {
				f := startFront(t, upstream, "", "")
				testbed.Eventually(t, "the draw is from all", comesFirst(f.dns, "big.service.consul", dns.TypeA, "127.1.0.1", 0.5))
				for _, kind := range []uint16{dns.TypeA, dns.TypeSRV} {
					for _, c := range []client{plain, {"udp", 100}, {"udp", 1232}, edns, tcp} {
						got, direct := testbed.Must(c.ask(f.dns, "big.service.consul", kind)), testbed.Must(c.ask(agent.DNSAddr, "big.service.consul", kind))
						if cut := len(got.Answer) < n; got.Truncated != (cut && flagsCuts) || cut && c == tcp || len(got.Answer) < len(direct.Answer) {
							t.Errorf("%s by %v: %d answers and TC %t, where Consul has %d and %t", dns.TypeToString[kind], c, len(got.Answer), got.Truncated, len(direct.Answer), direct.Truncated)
						}
						if (got.IsEdns0() != nil) != (c.size > 0) {
							t.Errorf("%v got the OPT record %v", c, got.IsEdns0())
						}
						checkTargets(t, got)
					}
				}
				f.Kill() // an agent has one daemon
			}
		})
	}
}

// checkTargets fails unless the additional addresses are exactly those of the SRV records' targets.
func checkTargets(t *testing.T, reply *dns.Msg) {
	t.Helper()
	var targets, given []string
	for _, rr := range reply.Answer {
		if srv, ok := rr.(*dns.SRV); ok {
			targets = append(targets, srv.Target)
		}
	}
	for _, rr := range reply.Extra {
		if rr.Header().Rrtype == dns.TypeA {
			given = append(given, rr.Header().Name)
		}
	}
	if !slices.Equal(slices.Sorted(slices.Values(targets)), slices.Sorted(slices.Values(given))) {
		t.Errorf("the targets are %v, and there are addresses for %v", targets, given)
	}
}
