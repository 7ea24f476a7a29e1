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
	// readPatience is how long after its start a read is waited for, by queries that have nothing fresh to go by.
	readPatience = 50 * time.Millisecond
	readTimeout  = 5 * time.Second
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
	now    func() time.Time

	reads              sync.WaitGroup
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
	// done is closed when the read under way ends, and is nil if there is none.
	done    chan struct{}
	failing bool
	weights *table
}

func newPools(o Options) *pools {
	p := &pools{
		live: o.Live, log: o.Logger, now: time.Now, byName: map[name]*pool{}, readers: make(chan struct{}, maxReads),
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
	if age := now.Sub(e.triedAt); e.done == nil && (age >= rereadIdle || age >= rereadAfter && e.weights != nil) {
		e.triedAt, e.done = now, make(chan struct{})
		p.reads.Go(func() { p.refresh(ctx, n, e) })
	}
	outdated := now.Sub(e.last.at) > rereadIdle+rereadAfter
	if done, left := e.done, readPatience-now.Sub(e.triedAt); done != nil && left > 0 && outdated && !e.failing {
		p.mu.Unlock()
		select {
		case <-done:
		case <-time.After(left):
		}
		p.mu.Lock()
	}
	if now.Sub(e.builtAt) >= rebuildAfter {
		e.weights, e.builtAt = newTable(e.last.Instances, now.Sub(e.last.at) < staleAfter, p.live(e.last.registry, e.last.Service)), now
	}
	return e.weights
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
	close(e.done)
	e.done = nil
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
