package dnsfront

import (
	"cmp"
	"math"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sort"
	"strings"

	"github.com/miekg/dns"
)

// An SRV weight is from 1 to srvSteps times srvStep, unless it is registered as 0. HAProxy divides it by 256, and so loses nothing.
const srvStep, srvSteps = 256, 255

// lot is one answer in a draw.
type lot struct {
	rr       dns.RR
	priority uint16
	weight   float64
	// key is an exponential variate over the weight. To sort by it is to draw by weight without replacement.
	key float64
}

// draw puts a reply's answers in a random order by weight. It gives nil
// if none has a weight, or if they are not plain addresses or SRV records.
func draw(reply *dns.Msg, weights *table, tag string) []lot {
	lots := make([]lot, len(reply.Answer))
	var extras map[string][]dns.RR
	anyKnown := false
	for i, rr := range reply.Answer {
		l := lot{rr: rr}
		var known bool
		switch rr := rr.(type) {
		case *dns.A:
			l.weight, known = weights.ofAddress(ipHost(rr.A), tag)
		case *dns.AAAA:
			l.weight, known = weights.ofAddress(ipHost(rr.AAAA), tag)
		case *dns.SRV:
			if extras == nil {
				extras = byOwner(reply.Extra)
			}
			l.priority = rr.Priority
			l.weight, known = srvWeight(rr, extras, weights)
		default:
			return nil
		}
		l.key = rand.ExpFloat64() / l.weight
		lots[i], anyKnown = l, anyKnown || known
	}
	if !anyKnown {
		return nil
	}
	slices.SortFunc(lots, func(a, b lot) int { return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.key, b.key)) })
	return lots
}

func ipHost(ip net.IP) host {
	addr, _ := netip.AddrFromSlice(ip) // an empty record matches no instance
	return host{ip: addr.Unmap()}
}

func byOwner(records []dns.RR) map[string][]dns.RR {
	owners := make(map[string][]dns.RR, len(records))
	for _, rr := range records {
		owner := strings.ToLower(rr.Header().Name)
		owners[owner] = append(owners[owner], rr)
	}
	return owners
}

// srvWeight finds the instance by the target's additional records, or by the target itself.
func srvWeight(srv *dns.SRV, extras map[string][]dns.RR, weights *table) (weight float64, known bool) {
	target := strings.ToLower(srv.Target)
	for _, rr := range extras[target] {
		var h host
		switch rr := rr.(type) {
		case *dns.A:
			h = ipHost(rr.A)
		case *dns.AAAA:
			h = ipHost(rr.AAAA)
		case *dns.CNAME:
			h = hostOf(rr.Target)
		default:
			continue
		}
		if weight, known := weights.ofInstance(h, int(srv.Port)); known {
			return weight, true
		}
	}
	return weights.ofInstance(hostOf(target), int(srv.Port))
}

// fill makes the first n lots the reply's answers, and writes the weights of SRV records.
func fill(reply *dns.Msg, lots []lot, n int) *dns.Msg {
	// Where some are cut off, the draw has favoured the heavy already, and a client would do so again.
	// Dividing by the chance of being drawn keeps each instance's share over many answers.
	share := func(l lot) float64 {
		if n == len(lots) || lots[n].priority != l.priority || lots[n].weight == 0 {
			return l.weight
		}
		return l.weight / -math.Expm1(-l.weight*lots[n].key)
	}
	var most float64
	for _, l := range lots[:n] {
		most = max(most, share(l))
	}
	reply.Answer, reply.Compress = reply.Answer[:0], true
	for _, l := range lots[:n] {
		if srv, ok := l.rr.(*dns.SRV); ok {
			srv.Weight = 0
			if l.weight > 0 {
				srv.Weight = srvStep * uint16(max(1, math.Round(srvSteps*share(l)/most)))
			}
		}
		reply.Answer = append(reply.Answer, l.rr)
	}
	return reply
}

// cut keeps as many of the first lots as fit in size, and at least one, each with the records that give its target's address.
func cut(reply *dns.Msg, lots []lot, size int) *dns.Msg {
	extras, opt := byOwner(reply.Extra), reply.IsEdns0()
	keep := func(n int) *dns.Msg {
		reply.Ns, reply.Extra = nil, nil
		var targets []string
		for _, l := range lots[:n] {
			if srv, ok := l.rr.(*dns.SRV); ok {
				targets = append(targets, srv.Target)
			}
		}
		seen := map[string]bool{}
		for i := 0; i < len(targets); i++ {
			target := strings.ToLower(targets[i])
			if seen[target] {
				continue
			}
			seen[target] = true
			var kept []dns.RR
			for _, rr := range extras[target] {
				// Consul repeats a target's address for each instance on it.
				if rr.Header().Rrtype == dns.TypeTXT || slices.ContainsFunc(kept, func(had dns.RR) bool { return dns.IsDuplicate(had, rr) }) {
					continue
				}
				if alias, ok := rr.(*dns.CNAME); ok {
					targets = append(targets, alias.Target)
				}
				kept = append(kept, rr)
			}
			reply.Extra = append(reply.Extra, kept...)
		}
		if opt != nil {
			reply.Extra = append(reply.Extra, opt)
		}
		return fill(reply, lots, n)
	}
	const smallestRecord = 16
	return keep(max(1, sort.Search(min(len(lots), size/smallestRecord), func(i int) bool { return keep(i+1).Len() > size })))
}
