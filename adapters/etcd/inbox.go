package etcd

import (
	"sync"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/cluster"
	"github.com/capsync/capsync/internal/pause"
)

// inbox carries the daemon's wishes, and its shares, to the engine without ever blocking the sender.
type inbox struct {
	wake pause.Signal

	mu         sync.Mutex
	selector   adapters.Selector
	reselected bool
	records    map[recordID]*guard.Record
	shares     *cluster.Shares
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
	in.wake.Raise()
}

// take empties the inbox. The selector and the shares are nil unless there are new ones.
func (in *inbox) take() (selector adapters.Selector, records map[recordID]*guard.Record, shares *cluster.Shares) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.reselected {
		selector = in.selector
	}
	records, in.records, in.reselected = in.records, nil, false
	shares, in.shares = in.shares, nil
	return selector, records, shares
}
