package cluster

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/capsync/capsync/adapters"
)

// listing is the value of a peer's key.
type listing struct {
	V       int    `json:"v"`
	Address string `json:"address"`
	Member  string `json:"member,omitempty"`
	Node    string `json:"node,omitempty"`
}

// claim is the value of termKey. It has no session, so the next granter can still see who came before.
type claim struct {
	V int `json:"v"`
	// Term is random, and tells the terms of one session apart.
	Term    string `json:"term"`
	Session string `json:"session"`
	// Host is the session's.
	Host string `json:"host,omitempty"`
}

// snapshot is the election's keys at one index.
type snapshot struct {
	// sessions has the key of each listed daemon, by its session.
	sessions map[string]listed
	term     Entry
	claim    claim
}

type listed struct {
	listing
	created uint64
}

// newSnapshot takes a value that can't be read as empty: its daemon has no address, and its claim no session.
func newSnapshot(entries []Entry) snapshot {
	s := snapshot{sessions: map[string]listed{}, term: Entry{Key: termKey}}
	for _, e := range entries {
		// A key that was imported from a backup has lost its session, and would never go.
		if session, ok := strings.CutPrefix(e.Key, peerPrefix); ok && e.Held {
			l := listed{created: e.Created}
			_ = json.Unmarshal(e.Value, &l.listing)
			s.sessions[session] = l
		} else if e.Key == termKey {
			s.term = e
			_ = json.Unmarshal(e.Value, &s.claim)
		}
	}
	return s
}

// roster lists each address once, by its latest session: an earlier one is that of a daemon that was killed.
// It names a granter only if that is another daemon, and the latest at its address.
func (s snapshot) roster(address string) adapters.Roster {
	latest := map[string]listed{}
	for _, l := range s.sessions {
		if l.Address != "" && l.created > latest[l.Address].created {
			latest[l.Address] = l
		}
	}
	var r adapters.Roster
	for _, l := range slices.SortedFunc(maps.Values(latest), func(a, b listed) int { return cmp.Compare(a.Address, b.Address) }) {
		r.Peers = append(r.Peers, adapters.Peer{Address: l.Address, Member: l.Member, Node: l.Node})
	}
	if granter := s.sessions[s.claim.Session]; granter.Address != address && granter == latest[granter.Address] {
		r.Granter = granter.Address
	}
	return r
}

// shared is true if more than one session is listed at the address.
func (s snapshot) shared(address string) bool {
	n := 0
	for _, l := range s.sessions {
		if l.Address == address {
			n++
		}
	}
	return n > 1
}
