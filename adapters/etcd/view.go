package etcd

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// These keep one huge key or value from making a whole transaction too large.
const maxKeyBytes, maxValueBytes = 2 << 10, 256 << 10

// view is what etcd holds for one catalog, by pool. It is fed keys, and notes what they change.
type view struct {
	layout
	log      hclog.Logger
	seed     maphash.Seed
	selector adapters.Selector
	// listing counts the times that everything was listed.
	listing   uint32
	pools     map[string]*pool
	overrides map[string]storedOverride
	// keysOn counts the pools' keys on each lease.
	keysOn map[clientv3.LeaseID]int

	dirty            map[*pool]struct{}
	overridesChanged bool
}

// stamp is what the view keeps of any key. The zero value is a key that doesn't exist.
type stamp struct {
	rev     int64
	lease   clientv3.LeaseID
	sum     uint64
	listing uint32
}

func (s stamp) exists() bool { return s.rev != 0 }

type storedOverride struct {
	stamp
	override guard.Override
	// fault says why the value is not usable.
	fault error
}

func newView(l layout, log hclog.Logger) *view {
	return &view{
		layout: l, log: log, seed: maphash.MakeSeed(), selector: adapters.IgnoreAll,
		pools: map[string]*pool{}, overrides: map[string]storedOverride{},
		keysOn: map[clientv3.LeaseID]int{}, dirty: map[*pool]struct{}{}, overridesChanged: true,
	}
}

func (v *view) sum(value []byte) uint64 { return maphash.Bytes(v.seed, value) }

// apply takes in the state of one key. A nil kv means that it is gone.
func (v *view) apply(key string, kv *mvccpb.KeyValue) {
	var s stamp
	if kv != nil {
		s = stamp{rev: kv.ModRevision, lease: clientv3.LeaseID(kv.Lease), sum: v.sum(kv.Value), listing: v.listing}
	}
	value := kv.GetValue()
	var rest string
	under := func(prefix string) (ok bool) {
		rest, ok = strings.CutPrefix(key, prefix)
		return ok && prefix != ""
	}
	switch {
	case under(v.Source) && len(rest) > maxKeyBytes:
		v.log.Warn("skipping a key that is too long", "begins", text.Clean(key[:100]), "limit_bytes", maxKeyBytes)
	case under(v.Source):
		v.applySource(v.entry(v.Format.split(rest)), s, value)
	case under(v.Advertise):
		e := v.entry(v.Format.split(rest))
		v.restamp(e.pool, &e.mirror, s)
		e.noteOurs()
	case under(v.marks):
		e := v.entry(v.Format.split(rest))
		v.restamp(e.pool, &e.mark, s)
		e.withheld = string(value) == markWithheld
		e.noteOurs()
	case under(verdictsPrefix):
		v.applyRecord(rest, placeShared, s, value)
	case under(v.aside):
		v.applyRecord(rest, placeAside, s, value)
	case under(v.locks):
		p := v.pool(rest)
		v.restamp(p, &p.lock, s)
	case under(claimsPrefix):
		p := v.pool(rest)
		v.restamp(p, &p.claim, s)
		p.place = placeShared
		if s.exists() && string(value) != v.id {
			p.place = placeAside
		}
	case under(overridesPrefix):
		v.applyOverride(key, s, value)
	}
}

// restamp stores a key's new stamp, and reports whether the key has changed.
func (v *view) restamp(p *pool, old *stamp, s stamp) bool {
	changed := old.rev != s.rev || old.sum != s.sum || old.lease != s.lease
	v.countKey(old.lease, -1)
	v.countKey(s.lease, 1)
	if *old = s; changed {
		p.changed = true
		v.dirty[p] = struct{}{}
	}
	return changed
}

func (v *view) countKey(lease clientv3.LeaseID, n int) {
	if v.keysOn[lease] += n; v.keysOn[lease] == 0 {
		delete(v.keysOn, lease)
	}
}

func (v *view) applySource(e *entry, s stamp, value []byte) {
	if !v.restamp(e.pool, &e.source, s) {
		return
	}
	wasValid, wasBroken := e.value != nil, e.broken
	e.value, e.registration, e.broken = nil, registration{}, false
	if s.exists() {
		r, err := v.decode(value)
		if e.broken = err != nil; !e.broken {
			e.value, e.registration = value, r
		}
		key := text.Clean(v.Source + v.path(e))
		switch {
		case e.broken && !wasBroken:
			v.log.Warn("skipping a key whose value is not valid", "key", key, "format", v.Format, "error", text.Clean(err.Error()))
		case e.pool.service == "" && e.host != "" && !wasValid:
			v.log.Warn("not guarding a key that doesn't end in <service>/<id>", "key", key)
		case v.Format == SkyDNS && e.pool.service != strings.ToLower(e.pool.service) && !wasValid:
			v.log.Warn("CoreDNS can't find a key by its name, which has a capital letter: register it in lower case", "key", key)
		}
	}
	v.classify(e)
}

func (v *view) decode(value []byte) (registration, error) {
	if len(value) > maxValueBytes {
		return registration{}, fmt.Errorf("it has %d bytes, and the limit is %d", len(value), maxValueBytes)
	}
	return v.Format.decoder()(value)
}

// classify works out what follows from an entry's value and the selector.
func (v *view) classify(e *entry) {
	e.mode = adapters.Ignore
	if e.isInstance() {
		e.mode = v.selector(e.pool.service, e.tags)
	}
	// CoreDNS gives a record with no ttl five minutes, or takes its lease's id for one.
	e.mirrorValue = e.value
	if v.Format == SkyDNS && e.value != nil && (e.mode == adapters.Guard || v.LeasedMirror) {
		e.mirrorValue = capDNSTTL(e.value, v.dnsTTL())
	}
	e.mirrorSum = v.sum(e.mirrorValue)
}

func (v *view) reselect(selector adapters.Selector) {
	v.selector = selector
	for _, p := range v.pools {
		for _, e := range p.entries {
			before := e.mode
			if v.classify(e); e.mode != before {
				p.changed = true
				v.dirty[p] = struct{}{}
			}
		}
	}
}

func (v *view) applyRecord(path string, at place, s stamp, value []byte) {
	service, id := cutLast(path)
	if service == "" {
		return
	}
	e := v.entry(service, id)
	stored := &e.records[at]
	if before := stored.sum; !v.restamp(e.pool, &stored.stamp, s) || before == s.sum {
		return
	}
	stored.raw, stored.parsed = value, nil
	if e.want != nil && e.wantSum == s.sum {
		stored.raw, stored.parsed = nil, e.want
	}
}

func (v *view) applyOverride(key string, s stamp, value []byte) {
	changed := v.overrides[key].sum != s.sum
	v.overridesChanged = v.overridesChanged || changed
	if !s.exists() {
		delete(v.overrides, key)
		return
	}
	o, fault := guard.ParseOverride(value)
	if fault != nil && changed {
		v.log.Warn("skipping an override that is not valid", "key", text.Clean(key), "error", text.Clean(fault.Error()))
	}
	v.overrides[key] = storedOverride{s, o, fault}
}

// validOverrides is in the order of their keys.
func (v *view) validOverrides() (all []guard.Override) {
	for _, key := range slices.Sorted(maps.Keys(v.overrides)) {
		if stored := v.overrides[key]; stored.fault == nil {
			all = append(all, stored.override)
		}
	}
	return all
}

// sweep forgets every key that the latest listing didn't show.
func (v *view) sweep() {
	drop := func(s stamp, prefix, rest string) {
		if s.exists() && s.listing != v.listing {
			v.apply(prefix+rest, nil)
		}
	}
	for _, p := range v.pools {
		drop(p.lock, v.locks, p.service)
		drop(p.claim, claimsPrefix, p.service)
		for _, e := range p.entries {
			path := v.path(e)
			drop(e.source, v.Source, path)
			drop(e.mirror, v.Advertise, path)
			drop(e.mark, v.marks, path)
			for at, stored := range e.records {
				drop(stored.stamp, "", v.recordKey(e, place(at)))
			}
		}
	}
	for key, stored := range v.overrides {
		drop(stored.stamp, "", key)
	}
}

func (v *view) dirtyAll() {
	for _, p := range v.pools {
		v.dirty[p] = struct{}{}
	}
}

func (v *view) pool(service string) *pool {
	p := v.pools[service]
	if p == nil {
		p = &pool{service: strings.Clone(service), entries: map[string]*entry{}}
		v.pools[p.service] = p
	}
	return p
}

func (v *view) entry(service, id string) *entry {
	p := v.pool(service)
	e := p.entries[id]
	if e == nil {
		e = &entry{pool: p, id: strings.Clone(id)}
		p.entries[e.id] = e
	}
	return e
}

// path is an entry's key below the source, the mirror and the marks.
func (v *view) path(e *entry) string { return v.Format.dir(e.pool.service) + e.id }

func (v *view) recordKey(e *entry, at place) string { return v.recordsDir(e.pool.service, at) + e.id }
