package adaptertest

import (
	"fmt"
	"slices"
	"sync"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
)

// Recorder is an adapters.Observer that keeps the latest of all that it hears.
// The zero value is ready.
type Recorder struct {
	mu        sync.Mutex
	pools     map[string]adapters.Pool
	reports   map[string]int
	overrides []guard.Override
	status    adapters.Status
	written   int
}

// Pool implements adapters.Observer.
func (r *Recorder) Pool(p adapters.Pool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pools == nil {
		r.pools, r.reports = map[string]adapters.Pool{}, map[string]int{}
	}
	r.pools[p.Service] = p
	r.reports[p.Service]++
}

// Overrides implements adapters.Observer.
func (r *Recorder) Overrides(all []guard.Override) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.overrides = all
}

// Status implements adapters.Observer.
func (r *Recorder) Status(s adapters.Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = s
}

// Wrote implements adapters.Observer.
func (r *Recorder) Wrote(n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		r.written += n
	}
}

// Instances is a service's pool as last reported.
func (r *Recorder) Instances(service string) []adapters.Instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pools[service].Instances
}

// Instance is the first instance with this id in the pool as last reported.
func (r *Recorder) Instance(service, id string) (adapters.Instance, error) {
	all := r.Instances(service)
	i := slices.IndexFunc(all, func(in adapters.Instance) bool { return in.ID == id })
	if i < 0 {
		return adapters.Instance{}, fmt.Errorf("%q is not among the %d reported instances of %s; the status is %+v", id, len(all), service, r.LastStatus())
	}
	return all[i], nil
}

// Reports is how often a service's pool has been reported.
func (r *Recorder) Reports(service string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reports[service]
}

// LastOverrides is the overrides as last reported.
func (r *Recorder) LastOverrides() []guard.Override {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.overrides
}

// LastStatus is the status as last reported.
func (r *Recorder) LastStatus() adapters.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

// Written is the sum of the writes that were reported to have worked.
func (r *Recorder) Written() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written
}
