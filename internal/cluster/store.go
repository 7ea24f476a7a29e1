// Package cluster says which daemons are alive, which owns each service, and which grants.
// The rules are written once, on a Store that Consul and etcd each implement.
package cluster

import (
	"context"
	"errors"
	"time"
)

// The keys, below a store's own prefix. Daemons of different releases must agree on them.
const (
	// MemberPrefix has a key for each daemon that shares out the services, and LockPrefix one for each service, with its owner's name.
	MemberPrefix = "members/"
	LockPrefix   = "locks/"

	// offerPrefix has each member's offer. It begins as MemberPrefix does, so that one read of memberKeys shows both.
	offerPrefix = "membership/"
	memberKeys  = "members"

	rosterPrefix = "election/"
	peerPrefix   = rosterPrefix + "peers/"
	termKey      = rosterPrefix + "term"
	// stateKey is outside rosterPrefix, so that storing wakes no campaign.
	stateKey = "grants"
)

// formatVersion is that of the keys' JSON values. A later one may only add fields.
const formatVersion = 1

var (
	// ErrLapsed says that a session is gone.
	ErrLapsed = errors.New("the session has ended")
	// ErrChanged says that a key is no longer as it was read.
	ErrChanged = errors.New("the key has changed")
)

// Entry is one key. Created and Modified are the registry's indexes, which are 0 for a key that doesn't exist.
type Entry struct {
	Key               string
	Value             []byte
	Created, Modified uint64
	// Held is true if the key ends with a session.
	Held bool
}

// Store is the keys and sessions of one registry. Its errors say what to do about them.
type Store interface {
	// List reads the keys under a prefix. It shows every write that came before.
	List(ctx context.Context, prefix string) ([]Entry, error)
	// Watch calls changed when a key under the prefix may have changed, until ctx ends. It may miss a change.
	Watch(ctx context.Context, prefix string, changed func())
	// Open starts a session, and TTL is the least time that one stands after a renewal.
	Open(ctx context.Context) (Session, error)
	TTL() time.Duration
	// EndedEarly is true if a session that stood on this host at this index may have been ended ahead of its TTL.
	EndedEarly(ctx context.Context, host string, index uint64) (bool, error)
}

// Session is a daemon's sign of life: a Consul session, or etcd leases.
type Session interface {
	// ID is never used again, and Host is what the session can't outlive, if anything.
	ID() string
	Host() string
	// Keep renews the session until ctx ends. It tells when a renewal was sent, and how it went.
	Keep(ctx context.Context, renewed func(sent time.Time, err error))
	// Lock writes keys that end with the session, or returns ErrLapsed, and Unlock deletes some.
	// Each is given as it was read, and is left out if another session has taken it since.
	Lock(ctx context.Context, keys ...Entry) error
	Unlock(ctx context.Context, keys ...Entry) error
	// Put writes a key that outlasts the session, and always raises its index. It writes nothing and returns
	// ErrChanged unless the session holds the key held, and each of unchanged still has its Modified.
	Put(ctx context.Context, key string, value []byte, held string, unchanged ...Entry) error
	// Close ends the session, and with it its keys.
	Close(ctx context.Context) error
}

// find gives a key that doesn't exist with no value and no index.
func find(entries []Entry, key string) Entry {
	for _, e := range entries {
		if e.Key == key {
			return e
		}
	}
	return Entry{Key: key}
}
