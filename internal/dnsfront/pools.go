package dnsfront

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

const (
	// maxNames is how many names have their pool kept. A further one is answered unchanged.
	maxNames = 1024
	// forgetAfter is how long a name is kept after its last query.
	forgetAfter = time.Minute
	// While a name is asked for, its pool is read again after rereadAfter, or after rereadIdle if it has no weights.
	rereadAfter, rereadIdle = time.Second, 5 * time.Second
	// staleAfter is the age at which a read's weights no longer count.
	staleAfter = 10 * time.Second
	// rebuildAfter is how far an answer may lag this daemon's live weights.
	rebuildAfter = 100 * time.Millisecond
	// patience is how long queries wait for the registry, or for the daemon. They then go by what is in hand.
	patience    = 50 * time.Millisecond
	readTimeout = 5 * time.Second
	// maxReads is how many reads run at once. Consul limits the connections of all of localhost together.
	maxReads = 4
)

// consulRegistry is a registry that knows what the names of Consul's DNS stand for.
type consulRegistry interface {
	Name() string
	LookupDNS(ctx context.Context, name, datacenter string, prepared bool) (adapters.Pool, error)
}

// pools keeps the weights of the names that are being asked for. Only a query starts a read, so a name at rest costs nothing.
type pools struct {
	consul consulRegistry
	skyDNS []adapters.Registry
	live   func(registry, service string) map[guard.Key]*guard.Record
	log    hclog.Logger
	// Tests replace these two.
	now      func() time.Time
	patience time.Duration

	work               sync.WaitGroup
	readers            chan struct{}
	sweeps, complaints rate.Sometimes

	mu     sync.Mutex
	byName map[name]*pool
}

// reading is a pool as a registry had it.
type reading struct {
	adapters.Pool
	registry string
	at       time.Time
}

type pool struct {
	last                      reading
	askedAt, triedAt, builtAt time.Time
	// reading and building are nil unless that work is under way, and are closed once it is not worth waiting for.
	reading, building <-chan struct{}
	failing           bool
	weights           *table
}

func newPools(o Options) *pools {
	p := &pools{
		live: o.Live, log: o.Logger, now: time.Now, patience: patience, byName: map[name]*pool{}, readers: make(chan struct{}, maxReads),
		sweeps: rate.Sometimes{Interval: time.Second}, complaints: rate.Sometimes{Interval: time.Minute},
	}
	for _, r := range o.Registries {
		if consul, ok := r.(consulRegistry); ok {
			p.consul = consul
		} else if r.FoldsCase() {
			p.skyDNS = append(p.skyDNS, r) // only a catalog that is served by DNS folds case
		}
	}
	return p
}

func (p *pools) hadWeights(n name) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byName[n] != nil && p.byName[n].weights != nil
}

// find gives a name's pool, or a new one, or nil if there is no room. The caller holds the lock.
func (p *pools) find(n name, now time.Time) *pool {
	if p.byName[n] != nil {
		return p.byName[n]
	}
	p.sweeps.Do(func() {
		maps.DeleteFunc(p.byName, func(_ name, e *pool) bool { return now.Sub(e.askedAt) > forgetAfter })
	})
	if len(p.byName) >= maxNames {
		p.complaints.Do(func() { p.log.Warn("too many names are being asked for: new ones get no weights", "limit", maxNames) })
		return nil
	}
	p.byName[n] = &pool{}
	return p.byName[n]
}

// weights gives a name's weights, nil if it has none, and starts a read of its pool if one is due.
func (p *pools) weights(ctx context.Context, n name) *table {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	e := p.find(n, now)
	if e == nil {
		return nil
	}
	e.askedAt = now
	if age := now.Sub(e.triedAt); e.reading == nil && (age >= rereadIdle || age >= rereadAfter && e.weights != nil) {
		e.triedAt, e.reading = now, p.start(func() { p.refresh(ctx, n, e) })
	}
	if outdated := now.Sub(e.last.at) > rereadIdle+rereadAfter; outdated && !e.failing {
		p.await(e.reading)
	}
	if last := e.last; e.building == nil && now.Sub(e.builtAt) >= rebuildAfter {
		e.builtAt, e.building = now, p.start(func() { p.rebuild(e, last, now) })
	}
	p.await(e.building)
	return e.weights
}

// start does some work in the background. The channel is closed when that ends, or patience does.
func (p *pools) start(work func()) <-chan struct{} {
	waiting, stop := context.WithTimeout(context.Background(), p.patience)
	p.work.Go(func() {
		defer stop()
		work()
	})
	return waiting.Done()
}

// await lets go of the lock while it waits for work, if there is any.
func (p *pools) await(work <-chan struct{}) {
	if work != nil {
		p.mu.Unlock()
		<-work
		p.mu.Lock()
	}
}

func (p *pools) rebuild(e *pool, last reading, now time.Time) {
	weights := newTable(last.Instances, now.Sub(last.at) < staleAfter, p.live(last.registry, last.Service))
	p.mu.Lock()
	defer p.mu.Unlock()
	e.weights, e.building = weights, nil
}

func (p *pools) refresh(ctx context.Context, n name, e *pool) {
	got, err := p.read(ctx, n)
	if err != nil && ctx.Err() == nil {
		p.complaints.Do(func() {
			p.log.Warn("weights can't be read: answers will go out without them", "name", text.Clean(cmp.Or(n.service, n.host)), "error", text.Clean(err.Error()))
		})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.failing = err != nil; err == nil {
		e.last, e.builtAt = got, time.Time{}
	}
	e.reading = nil
}

func (p *pools) read(ctx context.Context, n name) (reading, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	select {
	case p.readers <- struct{}{}:
		defer func() { <-p.readers }()
	case <-ctx.Done():
		return reading{}, ctx.Err()
	}
	if n.service != "" {
		found, err := p.consul.LookupDNS(ctx, n.service, n.datacenter, n.prepared)
		return reading{found, p.consul.Name(), p.now()}, err
	}
	var errs []error
	// A catalog's source may be the folder of the domain, and its services then lack that part.
	for _, service := range []string{n.host, strings.TrimSuffix(n.host, "."+n.domain)} {
		for _, r := range p.skyDNS {
			found, err := r.Lookup(ctx, service)
			if len(found.Instances) > 0 {
				return reading{found, r.Name(), p.now()}, nil
			}
			errs = append(errs, err)
		}
	}
	return reading{at: p.now()}, errors.Join(errs...)
}
