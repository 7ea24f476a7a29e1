package cluster

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// longList is the length past which an offer may name the services that it leaves out instead.
// The list is written whole, so a config for nearly all services must not rewrite it for each new one.
const longList = 256

// Interest is what a daemon has to do with a service.
type Interest int

// The interests.
const (
	// Look asks only whether the service falls to this daemon.
	Look Interest = iota + 1
	// Keep has no block for it, but has work that needs its lock: a mirror to keep, or records to remove.
	Keep
	// Guard has a block for it.
	Guard
)

// offer is the services that a member has a block for. Its V is 0 if the member doesn't say.
type offer struct {
	V int `json:"v"`
	// Services is sorted. With AllBut, it is those that the member has no block for.
	Services []string `json:"services,omitempty"`
	AllBut   bool     `json:"all_but,omitempty"`
}

func newOffer(interests map[string]Interest) offer {
	var guarded, others []string
	for service, interest := range interests {
		if interest == Guard {
			guarded = append(guarded, service)
		} else {
			others = append(others, service)
		}
	}
	o := offer{V: formatVersion, Services: guarded}
	if len(guarded) > max(longList, len(others)) {
		o.Services, o.AllBut = others, true
	}
	slices.Sort(o.Services)
	return o
}

func (o offer) guards(service string) bool {
	_, named := slices.BinarySearch(o.Services, service)
	return named != o.AllBut
}

// fallsTo picks a service's owner among the members that have a block for it, or among all if none has.
// A member that makes no offer is of an earlier release. It picks among all, so what it picks for itself is left to it.
func fallsTo(service string, members []string, offers map[string]offer) string {
	first := Owner(service, members)
	if o := offers[first]; o.V == 0 || o.guards(service) {
		return first
	}
	able := slices.DeleteFunc(slices.Clone(members), func(m string) bool { return !offers[m].guards(service) })
	if len(able) == 0 {
		return first
	}
	return Owner(service, able)
}

// Owner picks one of the members for a service, by rendezvous hashing: a join or
// a leave moves only that member's share. It is "" if there are no members.
// Daemons of different releases must agree on it, so the hash can't change.
func Owner(service string, members []string) string {
	var owner string
	var best uint64
	for _, m := range members {
		sum := sha256.Sum256([]byte(m + "\x00" + service))
		if score := binary.BigEndian.Uint64(sum[:]); owner == "" || score > best || score == best && m < owner {
			owner, best = m, score
		}
	}
	return owner
}
