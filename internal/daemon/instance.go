package daemon

import (
	"maps"
	"math"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/probe"
)

// historyLength is how many readings a sparkline shows.
const historyLength = 30

// instance is what the daemon keeps for one registration that the config covers.
type instance struct {
	pool     *pool
	block    *config.Service
	target   probe.Target
	address  string
	endpoint *probe.Endpoint
	meta     metadata
	job      *job

	live, owned, observe bool
	// routing is the last one reported.
	routing guard.Routing
	// warned is what has been said about its metadata, and saidCapped whether its cap has.
	warned     []string
	saidCapped bool
	history    []int8
}

// update takes the instance's entry in a new view, and reports whether that bears on its probes.
func (d *Daemon) update(in *instance, v adapters.Instance, block *config.Service) bool {
	changed := in.live != v.Live || in.owned != v.Owned
	observe := d.dryRun || block.Observe
	if in.owned != v.Owned || in.observe != observe {
		in.routing = ""
	}
	in.live, in.owned, in.observe = v.Live, v.Owned, observe
	if !changed && in.block == block && in.target.Host == v.Host && in.target.Port == v.Port && maps.Equal(in.target.Meta, v.Meta) {
		return false
	}
	in.block, in.address = block, v.Address()
	in.target = probe.Target{Service: in.pool.service, Key: v.Key, Host: v.Host, Port: v.Port, Meta: v.Meta}
	var ofProbe, warnings []string
	in.endpoint, ofProbe = d.settings.probers[block].Endpoint(in.target)
	in.meta, warnings = readMetadata(v.Meta, block.Policy)
	if !in.owned {
		return true // its own daemon warns
	}
	warnings = append(warnings, ofProbe...)
	for _, w := range warnings {
		if !slices.Contains(in.warned, w) {
			in.logger(d.log).Warn("bad metadata", "problem", text.Clean(w))
		}
	}
	in.warned = warnings
	return true
}

// observeReading passes a reading to the guard.
func (in *instance) observeReading(r guard.Reading) {
	in.pool.Observe(in.target.Key, r)
	pct := int8(-1)
	if h := r.HeadroomPct(); h != nil {
		pct = int8(math.Round(*h))
	}
	if len(in.history) == historyLength {
		in.history = slices.Delete(in.history, 0, 1)
	}
	in.history = append(in.history, pct)
}

func (in *instance) schedule() guard.Schedule { return in.pool.Schedule(in.target.Key) }

func (in *instance) logger(log hclog.Logger) hclog.Logger {
	return log.With("service", text.Clean(in.pool.service), "instance", text.Clean(in.target.String()))
}
