package etcd

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"

	"github.com/capsync/capsync/internal/cluster"
)

// The prefixes that all catalogs share.
const (
	ownPrefix       = "/capsync/"
	verdictsPrefix  = ownPrefix + "verdicts/"
	claimsPrefix    = ownPrefix + "claims/"
	overridesPrefix = ownPrefix + "overrides/"
	catalogsPrefix  = ownPrefix + "catalogs/"
	fleetPrefix     = ownPrefix + "fleet/"
)

// The values of a mark. A mark says that a mirror key is capsync's, and why it
// is missing if it is. It has no lease, so it outlives the record.
const (
	markMirrored = "mirrored"
	markWithheld = "withheld"
)

// layout names the keys of one catalog. Daemons of different releases must agree on it.
// Below /capsync/, and all but marks on their daemon's lease:
//
//	verdicts/<service>/<id>                      a record
//	claims/<service>                             the catalog that those records are from
//	catalogs/<catalog>/verdicts/<service>/<id>   a record of any other catalog
//	catalogs/<catalog>/members/<name>            the source prefix, for each daemon
//	catalogs/<catalog>/membership/<name>         the services that it has a block for
//	catalogs/<catalog>/locks/<service>           the owner's name
//	catalogs/<catalog>/marks/<path>              mirrored or withheld
//
// <catalog> is the first 12 hex digits of the SHA-256 of the source prefix, a NUL byte and the mirror's prefix.
type layout struct {
	Catalog
	id string
	// own is the catalog's prefix, which has roster (the members), locks and marks. It has aside too, for
	// the records of a service whose name another catalog has claimed.
	own, roster, locks, marks, aside string
}

func newLayout(c Catalog) layout {
	c.Source, c.Advertise = withSlash(c.Source), withSlash(c.Advertise)
	sum := sha256.Sum256([]byte(c.Source + "\x00" + c.Advertise))
	id := hex.EncodeToString(sum[:6])
	own := catalogsPrefix + id + "/"
	return layout{Catalog: c, id: id, own: own, roster: own + cluster.MemberPrefix, locks: own + cluster.LockPrefix, marks: own + "marks/", aside: own + "verdicts/"}
}

// freezes is true if the catalog has a mirror that outlasts the daemons.
func (l layout) freezes() bool { return l.Advertise != "" && !l.LeasedMirror }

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

// place is one of the two prefixes that a service's records can be under.
type place int

const (
	placeShared place = iota
	placeAside
)

func (l layout) recordsDir(service string, at place) string {
	if at == placeAside {
		return l.aside + service + "/"
	}
	return verdictsPrefix + service + "/"
}

// grant is the permission that capsync needs on a watched prefix.
func (l layout) grant(prefix string) grant {
	if prefix == l.Source {
		return grant{"read", prefix}
	}
	return grant{"readwrite", prefix}
}

// action describes a call that may touch any watched prefix.
func (l layout) action(what string) action {
	a := action{what: what}
	for _, prefix := range l.watched() {
		a.grants = append(a.grants, l.grant(prefix))
	}
	return a
}

// ownAction describes a call that touches only capsync's own keys.
func ownAction(what string) action { return action{what, []grant{{"readwrite", ownPrefix}}} }
