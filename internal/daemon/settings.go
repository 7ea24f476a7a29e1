package daemon

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/probe"
)

// settings is one version of the config, and how its service blocks are faring.
type settings struct {
	*config.Config
	blocks map[*config.Service]*blockState
	// readySweeps counts the sweeps at which every registry had been read.
	readySweeps int
	// leftBehind holds the services whose spend the log has named.
	leftBehind map[string]bool
}

type blockState struct {
	prober *probe.Prober
	// matched is set once a registry has had an instance for the block, whichever daemon owns it.
	matched atomic.Bool
	// checkedLimits holds the keys of limit that a reading has been searched for.
	checkedLimits map[string]bool
}

func newSettings(cfg *config.Config, parsers *probe.Group) (*settings, error) {
	s := &settings{Config: cfg, blocks: map[*config.Service]*blockState{}, leftBehind: map[string]bool{}}
	for _, block := range cfg.Services {
		prober, err := parsers.New(block.Probe)
		if err != nil {
			s.close()
			return nil, fmt.Errorf("probe of service %q: %w", block.Name, err)
		}
		s.blocks[block] = &blockState{prober: prober, checkedLimits: map[string]bool{}}
	}
	return s, nil
}

// match gives the block for an instance of a registry, or nil. Any goroutine may call it.
func (s *settings) match(r *registry, service string, tags []string) *config.Service {
	block := s.Match(service, tags, r.foldsCase)
	if r.listed() {
		block = s.WithEndpoints(service)
	}
	if block != nil {
		s.blocks[block].matched.Store(true)
	}
	return block
}

func (s *settings) selector(r *registry) adapters.Selector {
	return func(service string, tags []string) adapters.Mode {
		switch block := s.match(r, service, tags); {
		case block == nil:
			return adapters.Ignore
		case block.Observe:
			return adapters.Observe
		}
		return adapters.Guard
	}
}

func (s *settings) close() {
	for _, b := range s.blocks {
		b.prober.Close()
	}
}

// warnOfIdleBlocks names, once, each block that the registries have had a whole sweep to match.
func (d *Daemon) warnOfIdleBlocks() {
	s := d.settings
	if d.Ready() != nil {
		return
	}
	s.readySweeps++
	for _, block := range s.Services {
		if s.readySweeps == 2 && !s.blocks[block].matched.Load() {
			d.log.Warn("a service block matches nothing: no instance has its name and tag, an earlier block takes them, "+
				"or, in Consul's agent mode, none is registered with this agent", "service", text.Clean(block.Name), "tag", text.Clean(block.Tag))
		}
	}
}

// warnOfUnusedLimits names, once, each key of limit that the first answer had no use for.
func (d *Daemon) warnOfUnusedLimits(in *instance, r guard.Reading) {
	checked := d.settings.blocks[in.block].checkedLimits
	if !r.Answered || in.checkedBlock == in.block {
		return
	}
	in.checkedBlock = in.block
	limits := in.block.LimitsOf(in.target.ID)
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		if !checked[name] && !slices.ContainsFunc(r.Quotas, func(q guard.Quota) bool { return q.Limit == limits[name] }) {
			in.Log().Warn("no quota uses this limit: it needs the name or unit of one that is sent without its own; "+
				"`capsync probe` lists them", "limit", text.Clean(name))
		}
		checked[name] = true
	}
}
