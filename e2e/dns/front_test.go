package dns

import (
	"fmt"
	"math"
	"strconv"
	"testing"

	"github.com/miekg/dns"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/rig"
)

// front is a daemon, and the address of its DNS.
type front struct {
	*capsyncbed.Daemon
	dns string
}

// startFront starts a daemon on a Consul agent, with more settings for its dns block and its file.
func startFront(t testing.TB, agent *consulbed.Agent, inBlock, inFile string) front {
	t.Helper()
	addr := testbed.FreeAddr()
	return front{capsyncbed.StartReady(t, rig.ConsulBlock(agent.Addr)+rig.DNSBlock(addr, agent.DNSAddr, inBlock)+inFile), addr}
}

// instance is one that a daemon on another node guards. It has no record if its weight is 0.
type instance struct {
	addr   string
	weight float64
	tags   []string
}

// register puts each instance on a node of its own, with the id <service><index>.
func register(t testing.TB, agent *consulbed.Agent, service string, instances ...instance) {
	t.Helper()
	for i, in := range instances {
		id := service + strconv.Itoa(i)
		testbed.Check(t, agent.RegisterExternal(consulbed.Service{Name: service, ID: id, Node: id, Addr: in.addr, Tags: in.tags}))
		if in.weight > 0 {
			testbed.Check(t, agent.PutWeight(id, id, guard.Advertise, in.weight))
		}
	}
}

// uneven is n instances on addresses of their own, of which the first has half of the weight.
func uneven(n int) []instance {
	pool := make([]instance, n)
	for i := range pool {
		pool[i] = instance{addr: fmt.Sprintf("127.1.%d.%d:%d", i/250, i%250+1, 1+i), weight: 1}
	}
	pool[0].weight = float64(n - 1)
	return pool
}

// client is a way to ask: over UDP or TCP, and with EDNS if it has a size.
type client struct {
	network string
	size    uint16
}

var plain, edns, tcp = client{"udp", 0}, client{"udp", 4096}, client{"tcp", 0}

// ask fails on a reply that is too large for the client, since it reads no more than that.
func (c client) ask(server, name string, kind uint16) (*dns.Msg, error) {
	query := new(dns.Msg).SetQuestion(name+".", kind)
	if c.size > 0 {
		query.SetEdns0(c.size, false)
	}
	reply, _, err := (&dns.Client{Net: c.network, Timeout: testbed.Patience}).Exchange(query, server)
	return reply, err
}

// srvWeights is a check that an SRV answer has exactly these weights, by port.
func srvWeights(server, name string, want map[uint16]uint16) func() error {
	return func() error {
		reply, err := edns.ask(server, name, dns.TypeSRV)
		if err != nil {
			return err
		}
		got := map[uint16]uint16{}
		for _, rr := range reply.Answer {
			got[rr.(*dns.SRV).Port] = rr.(*dns.SRV).Weight
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			return fmt.Errorf("%s has the weights %v, want %v", name, got, want)
		}
		return nil
	}
}

// The SRV weights of the heaviest instance, and of those with a third and a fifth of its weight.
const full, third, fifth = 255 * 256, 85 * 256, 51 * 256

// A right share is within tolerance 39 times in 40, and the check is repeated. One that is off by a quarter misses by nearly five standard deviations.
const draws, tolerance = 200, 0.08

// comesFirst is a check that an address is the first of a share of the answers.
func comesFirst(server, name string, kind uint16, address string, share float64) func() error {
	return func() error {
		first := 0.0
		for range draws {
			reply, err := plain.ask(server, name, kind)
			if err != nil || len(reply.Answer) == 0 {
				return fmt.Errorf("no address in %v: %w", reply, err)
			}
			if dns.Field(reply.Answer[0], 1) == address {
				first++
			}
		}
		if math.Abs(first/draws-share) > tolerance {
			return fmt.Errorf("%s is first in %.2f of the answers for %s, want %.2f", address, first/draws, name, share)
		}
		return nil
	}
}
