package etcd

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
)

// The prefixes that all catalogs share.
const (
	ownPrefix       = "/capsync/"
	verdictsPrefix  = ownPrefix + "verdicts/"
	claimsPrefix    = ownPrefix + "claims/"
	overridesPrefix = ownPrefix + "overrides/"
	catalogsPrefix  = ownPrefix + "catalogs/"
)

// The values of a mark. A mark says that a mirror key is capsync's, and why it
// is missing if it is. It has no lease, so it outlives the record.
const (
	markMirrored = "mirrored"
	markWithheld = "withheld"
)

// layout names the keys of one catalog. Daemons of different releases must agree on it.
type layout struct {
	Catalog
	id string
	// members, locks and marks are the catalog's own prefixes. So is aside, for
	// the records of a service whose name another catalog has claimed.
	members, locks, marks, aside string
}

func newLayout(c Catalog) layout {
	c.Source, c.Advertise = withSlash(c.Source), withSlash(c.Advertise)
	sum := sha256.Sum256([]byte(c.Source + "\x00" + c.Advertise))
	id := hex.EncodeToString(sum[:6])
	own := catalogsPrefix + id
	return layout{Catalog: c, id: id, members: own + "/members/", locks: own + "/locks/", marks: own + "/marks/", aside: own + "/verdicts/"}
}

// watched is every prefix that the catalog reads.
func (l layout) watched() []string {
	if l.Advertise == "" {
		return []string{l.Source, ownPrefix}
	}
	return []string{l.Source, l.Advertise, ownPrefix}
}

func overrideKey(service, instance string) string {
	return overridesPrefix + url.PathEscape(service) + "/" + url.PathEscape(instance)
}
