package etcd

import (
	"cmp"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

// pool is the keys of one service name.
type pool struct {
	service string
	entries map[string]*entry
	lock    stamp
	// claim gives one catalog the use of the name under verdictsPrefix. The
	// others' place is aside.
	claim stamp
	place place

	// changed means that the observer's copy is out of date, and reported that its copy has instances.
	changed, reported bool
	// emptyingSince is when a plan first would have left the mirror with none of the pool.
	emptyingSince time.Time
	// lastStep is the step that last visited it. The pool that has waited longest goes first.
	lastStep uint64
}

// entry is the keys of one id.
type entry struct {
	pool                 *pool
	id                   string
	source, mirror, mark stamp
	records              [2]storedRecord

	// value is nil unless the source key exists and is valid.
	value []byte
	registration
	broken      bool
	mode        adapters.Mode
	mirrorValue []byte
	mirrorSum   uint64

	// withheld is what the mark says. ours is true if the mirror key, should there be one, is capsync's.
	withheld, ours bool
	warnedForeign  bool

	// want is the record that the daemon published, nil until it has.
	want    *guard.Record
	wantSum uint64
}

// storedRecord is parsed when it is first needed: most daemons never read those of others' pools.
type storedRecord struct {
	stamp
	raw    []byte
	parsed *guard.Record
}

func (e *entry) isInstance() bool { return e.host != "" && e.pool.service != "" }

func (e *entry) foreign() bool { return e.mirror.exists() && !e.ours }

// noteOurs remembers a mirror key as capsync's even if somebody deletes its mark.
func (e *entry) noteOurs() { e.ours = e.mark.exists() || e.ours && e.mirror.exists() }

// inUse is false if the catalog has no key for the entry. Another catalog's record doesn't count.
func (e *entry) inUse() bool {
	return e.source.exists() || e.mirror.exists() || e.mark.exists() || e.records[placeAside].exists() || e.records[e.pool.place].exists()
}

// record is the stored record, nil if there is none that can be read.
func (e *entry) record() *guard.Record {
	stored := &e.records[e.pool.place]
	if stored.raw != nil {
		if r, err := guard.ParseRecord(stored.raw); err == nil {
			r.Service, r.ResourceID, r.Node = e.pool.service, e.id, ""
			stored.parsed = &r
		}
		stored.raw = nil
	}
	return stored.parsed
}

// inForce is the record with the routing that the mirror's clients see.
func (e *entry) inForce() *guard.Record {
	r := e.record()
	routing := guard.Withhold
	switch {
	case r == nil && (e.mirror.exists() || !e.withheld):
		return nil
	case r == nil: // it lapsed with its owner's lease
		return &guard.Record{V: guard.RecordVersion, Service: e.pool.service, ResourceID: e.id, Routing: guard.Withhold}
	case e.mirror.exists() != (r.Routing == guard.Withhold):
		return r
	case e.mirror.exists():
		routing = guard.Warn
	}
	corrected := *r
	corrected.Routing = routing
	return &corrected
}

// prune forgets the entries that have no key left, and reports whether any is in use.
func (p *pool) prune() (inUse bool) {
	for id, e := range p.entries {
		if e.inUse() {
			inUse = true
		} else if !e.records[placeShared].exists() {
			delete(p.entries, id)
		}
	}
	return inUse
}

func (p *pool) selected() bool {
	for _, e := range p.entries {
		if e.mode != adapters.Ignore {
			return true
		}
	}
	return false
}

// snapshot is the pool as the daemon is told of it.
func (v *view) snapshot(p *pool) adapters.Pool {
	instances := make([]adapters.Instance, 0, len(p.entries))
	for _, e := range p.entries {
		if !e.isInstance() {
			continue
		}
		in := adapters.Instance{
			Key: guard.Key{ID: e.id}, Host: e.host, Port: e.port, TLS: e.tls, Tags: e.tags, Meta: e.meta,
			Weight: e.weightOrDefault(), Live: true, Owned: e.mode != adapters.Ignore, Record: e.record(),
		}
		if v.Advertise != "" {
			in.Record = e.inForce()
		}
		instances = append(instances, in)
	}
	slices.SortFunc(instances, func(a, b adapters.Instance) int { return cmp.Compare(a.ID, b.ID) })
	return adapters.Pool{Service: p.service, Instances: instances}
}
