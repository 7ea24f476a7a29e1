package adapters

import (
	"crypto/sha256"
	"encoding/binary"
)

// Owner picks the member that owns a service, by rendezvous hashing: a join or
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
