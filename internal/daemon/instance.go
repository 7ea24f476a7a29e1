package daemon

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/capsync/capsync/adapters"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/config"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/text"
	"github.com/capsync/capsync/probe"
)

// instance is what the daemon keeps for one registration that the config covers.
type instance struct {
	journal.Instance
	pool     *pool
	block    *config.Service
	policy   *guard.Policy
	target   probe.Target
	address  string
	endpoint *probe.Endpoint
	meta     metadata
	job      *job
	// original is the same for all the registrations that get its very probe.
	original guard.Key

	live, owned, observe bool
	// saidCapped is whether the log has told of its capped threshold.
	saidCapped bool
	// record is what the registry's view shows.
	record *guard.Record
	// warned is what has been said about its metadata.
	warned []string
	// checkedBlock is the block whose limits have been checked against an answer.
	checkedBlock *config.Service
}

// update takes the instance's entry in a new view, and reports whether that bears on its probes.
func (d *Daemon) update(in *instance, v adapters.Instance, block *config.Service, now time.Time) bool {
	changed := in.live != v.Live || in.owned != v.Owned
	observe := d.dryRun || block.Observe
	if in.owned != v.Owned || in.observe != observe {
		var shown guard.Record
		if v.Owned && v.Record != nil {
			shown = *v.Record
		}
		in.Adopt(shown, now)
	}
	in.live, in.owned, in.observe, in.record = v.Live, v.Owned, observe, v.Record
	if !changed && in.block == block && in.target.Host == v.Host && in.target.Port == v.Port && in.target.TLS == v.TLS && maps.Equal(in.target.Meta, v.Meta) {
		in.target.Meta = v.Meta // the same, but the view keeps this copy anyway
		return false
	}
	if in.block != block {
		in.policy = block.PolicyOf(v.ID)
	}
	in.block, in.address = block, v.Address()
	in.target = probe.Target{Key: v.Key, Host: v.Host, Port: v.Port, TLS: v.TLS, Meta: v.Meta}
	var ofProbe, warnings []string
	in.endpoint, ofProbe = d.settings.blocks[block].prober.Endpoint(in.target)
	in.meta, warnings = readMetadata(v.Meta, block.Policy)
	if !in.owned {
		return true // its own daemon warns
	}
	warnings = append(warnings, ofProbe...)
	for _, w := range warnings {
		if !slices.Contains(in.warned, w) {
			in.Log().Warn("bad metadata", "problem", text.Clean(w))
		}
	}
	in.warned = warnings
	return true
}

// findCopies sets each instance's original, and gives the originals that have
// several registrations. One that is known keeps its name, and so its evidence.
func findCopies(instances []*instance) (copied map[guard.Key]bool) {
	originals, taken, copied := map[probe.Fingerprint]guard.Key{}, map[guard.Key]bool{}, map[guard.Key]bool{}
	known := slices.DeleteFunc(slices.Clone(instances), func(in *instance) bool { return in.original == guard.Key{} })
	added := slices.DeleteFunc(slices.Clone(instances), func(in *instance) bool { return in.original != guard.Key{} })
	for _, in := range append(known, added...) {
		fingerprint := in.endpoint.Fingerprint()
		original, isCopy := originals[fingerprint]
		// Two endpoints with one URL are two keys.
		if isCopy && fingerprint != (probe.Fingerprint{}) && !in.pool.registry.listed() {
			copied[original] = true
		} else {
			for original = cmp.Or(in.original, in.target.Key); taken[original]; {
				original.ID += "'"
			}
			originals[fingerprint], taken[original] = original, true
		}
		in.original = original
	}
	return copied
}
