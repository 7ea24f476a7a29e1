package consulbed

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/miekg/dns"
)

// LookupA gives the sorted IP addresses of <service>.service.consul, none for NXDOMAIN.
func (a *Agent) LookupA(service string) ([]string, error) {
	reply, err := a.ask(service, dns.TypeA)
	if err != nil {
		return nil, err
	}
	var ips []string
	for _, rr := range reply.Answer {
		if record, ok := rr.(*dns.A); ok {
			ips = append(ips, record.A.String())
		}
	}
	slices.Sort(ips)
	return ips, nil
}

// LookupSRV gives the sorted host:port addresses of <service>.service.consul, none for NXDOMAIN.
func (a *Agent) LookupSRV(service string) ([]string, error) {
	reply, err := a.ask(service, dns.TypeSRV)
	if err != nil {
		return nil, err
	}
	ips := map[string]net.IP{}
	for _, rr := range reply.Extra {
		switch record := rr.(type) {
		case *dns.A:
			ips[record.Hdr.Name] = record.A
		case *dns.AAAA:
			ips[record.Hdr.Name] = record.AAAA
		}
	}
	var addrs []string
	for _, rr := range reply.Answer {
		if record, ok := rr.(*dns.SRV); ok {
			host := record.Target
			if ip, ok := ips[host]; ok {
				host = ip.String()
			}
			addrs = append(addrs, net.JoinHostPort(host, strconv.Itoa(int(record.Port))))
		}
	}
	slices.Sort(addrs)
	return addrs, nil
}

// SRVWeights gives the weights of <service>.service.consul, by port.
func (a *Agent) SRVWeights(service string) (map[int]int, error) {
	reply, err := a.ask(service, dns.TypeSRV)
	if err != nil {
		return nil, err
	}
	weights := map[int]int{}
	for _, rr := range reply.Answer {
		if record, ok := rr.(*dns.SRV); ok {
			weights[int(record.Port)] = int(record.Weight)
		}
	}
	return weights, nil
}

// Serves is a check for testbed.Eventually: nil when the SRV answer is exactly these addresses.
func (a *Agent) Serves(service string, addrs ...string) func() error {
	want := slices.Sorted(slices.Values(addrs))
	return func() error {
		got, err := a.LookupSRV(service)
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("DNS has %v for %s, want %v", got, service, want)
		}
		return err
	}
}

func (a *Agent) ask(service string, kind uint16) (*dns.Msg, error) {
	question := new(dns.Msg).SetQuestion(service+".service.consul.", kind).SetEdns0(dns.MaxMsgSize/4, false)
	client := dns.Client{Timeout: 20 * time.Second}
	reply, _, err := client.Exchange(question, a.DNSAddr)
	if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		err = fmt.Errorf("look up %s: %s", service, dns.RcodeToString[reply.Rcode])
	}
	return reply, err
}
