package etcd

import (
	"sync"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

// inbox carries the daemon's wishes to the engine without ever blocking the daemon.
type inbox struct {
	wake chan struct{}

	mu         sync.Mutex
	selector   adapters.Selector
	reselected bool
	records    map[recordID]*guard.Record
}

type recordID struct{ service, id string }

// Select implements adapters.Registry.
func (r *Registry) Select(selector adapters.Selector) {
	r.inbox.update(func(in *inbox) { in.selector, in.reselected = selector, true })
}

// Publish implements adapters.Registry.
func (r *Registry) Publish(record guard.Record) {
	if r.conn.config.DryRun {
		return
	}
	r.inbox.update(func(in *inbox) {
		if in.records == nil {
			in.records = map[recordID]*guard.Record{}
		}
		in.records[recordID{record.Service, record.ResourceID}] = &record
	})
}

func (in *inbox) update(edit func(*inbox)) {
	in.mu.Lock()
	defer in.mu.Unlock()
	edit(in)
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

func (in *inbox) current() adapters.Selector {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reselected = false
	return in.selector
}

// take empties the inbox. The selector is nil unless there is a new one.
func (in *inbox) take() (selector adapters.Selector, records map[recordID]*guard.Record) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.reselected {
		selector = in.selector
	}
	records, in.records, in.reselected = in.records, nil, false
	return selector, records
}
