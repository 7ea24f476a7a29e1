// Package adapters is the contract between the daemon and a service registry.
// Each sub-package implements it for one registry, and passes the suite in
// internal/adaptertest.
package adapters

import (
	"context"
	"errors"
	"net"
	"strconv"

	"github.com/capsync/capsync/guard"
)

// ErrMembersRemain is why Cleanup left things as they are.
var ErrMembersRemain = errors.New("another capsync daemon still guards this registry")

// Registry is one service registry as capsync uses it. Its methods are safe
// for concurrent use, and those without a context never block.
//
// It is declarative: the daemon says what each instance's record should be,
// and Run keeps the registry equal to that, whatever fails or is erased.
// The owner's registration is never edited or removed.
type Registry interface {
	// Name is a short, stable label for logs and metrics, such as "consul".
	Name() string

	// FoldsCase is true if letter case makes no difference to service names
	// and tags. A pool is then reported under one of its spellings.
	FoldsCase() bool

	// Select says which instances concern capsync. It is called before Run,
	// and again on a reload. Whatever capsync holds for an instance that is
	// not (or no longer) Guard is removed; the rest stays without a blip.
	Select(Selector)

	// Run watches and writes until ctx ends, then returns nil with all its
	// goroutines stopped, having left any membership. What was published stays.
	// Faults are retried with backoff and told to the observer: Run returns an
	// error only for a set-up that must not go on, before it has written anything.
	Run(ctx context.Context, o Observer) error

	// Publish sets the record of an owned instance. A later call replaces an
	// earlier one that is not yet written. Until the first call, what the
	// registry already holds for the instance is kept as it is. The record is
	// forgotten when the instance is reported gone or no longer owned.
	Publish(guard.Record)

	// Lookup reads one pool once, whether or not it is watched. It needs no Run.
	Lookup(ctx context.Context, service string) (Pool, error)

	// SetOverride stores an override for every daemon to obey, ClearOverride
	// removes one, and ListOverrides reads all that are valid. They need no Run.
	SetOverride(ctx context.Context, o guard.Override) error
	ClearOverride(ctx context.Context, service, instance string) error
	ListOverrides(ctx context.Context) ([]guard.Override, error)

	// Release is the end of an orderly stop, called after Run has returned:
	// Cleanup, unless a setting says to keep the verdicts or another daemon remains.
	Release(ctx context.Context) error

	// Cleanup hands routing back to plain liveness. It needs no Run. While
	// another daemon is a member it does nothing and returns ErrMembersRemain,
	// unless force is set.
	Cleanup(ctx context.Context, force bool) error

	// Close frees the connections.
	Close() error
}

// Mode is what capsync does about an instance.
type Mode int

// The modes.
const (
	// Ignore leaves it alone.
	Ignore Mode = iota
	// Observe probes and judges it, but publishes nothing.
	Observe
	// Guard publishes its record.
	Guard
)

// Selector gives the mode of an instance from its service name and tags.
type Selector func(service string, tags []string) Mode

// IgnoreAll is the selector of a registry that has not been given one.
func IgnoreAll(string, []string) Mode { return Ignore }

// Instance is one registration.
type Instance struct {
	guard.Key
	// Service is the name as this registration spells it, in a registry that folds
	// case, and else empty. It is what the Selector was asked about, and can differ from the Pool's.
	Service string
	// URL is where callers send, if the instance has one of its own.
	URL string
	// Host is a name or an IP address, without brackets. Port is 0 if none is registered.
	Host string
	Port int
	// TLS is true when the registration says that Port speaks TLS.
	TLS  bool
	Tags []string
	// Meta holds only the keys that begin "capsync-".
	Meta map[string]string
	// Weight is the share of traffic that its owner has registered, relative to the pool's others.
	// It is the registry's default where none is given, and capsync's routing has no part in it.
	Weight float64
	// Live is false when a check of the instance or its node is critical, capsync's left out.
	Live bool
	// Owned is true when this daemon probes the instance and decides for it.
	// An instance that the selector ignores is never owned.
	Owned bool
	// Record is what clients of the registry can see now, nil if there is none.
	// Its Routing is the one in force, should the two differ.
	Record *guard.Record
	// Orphaned is true when the daemon that guarded it is known to be dead or hung. Record may be gone by then.
	Orphaned bool
}

// Address is host:port, or the host alone if there is no port.
func (i Instance) Address() string {
	if i.Port == 0 {
		return i.Host
	}
	return net.JoinHostPort(i.Host, strconv.Itoa(i.Port))
}

// Pool is every instance of one service name, owned or not. The records in it
// come from one consistent read: a view that shows a write also shows every
// write to the pool that came before it.
type Pool struct {
	Service   string
	Instances []Instance
}

// Status is how an adapter is doing.
type Status struct {
	// Ready is true once every pool has been reported, for as long as watching and writing work.
	Ready bool
	// Problem says what is wrong and what to do about it. A ready adapter can have one too.
	Problem string
	// Member is this daemon's name among Members, and Owners maps each
	// selected service to its member. All are empty where work is not shared out.
	Member  string
	Members []string
	Owners  map[string]string
}

// Observer hears what a Registry sees. Its methods return at once and may be
// called from several goroutines, but in order for any one service. It keeps
// what it is given, so the caller must not change that afterwards.
type Observer interface {
	// Pool reports a pool with an owned instance, at the start and after each
	// change, this daemon's own writes included. When a pool is gone or has
	// nothing owned any more, it is reported once with no instances.
	Pool(Pool)
	// Overrides reports all stored overrides, at the start and after each change.
	Overrides([]guard.Override)
	// Status reports each change of status.
	Status(Status)
	// Wrote reports an attempt to write so many records or keys.
	Wrote(n int, err error)
}
