package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/probe"
)

// warnOfUnusedLimits tells of each limit that the file alone shows to be in vain.
func (b probeBlocks) warnOfUnusedLimits() {
	b.warnOfLimitNames(b.spots[""].of("limit"), b.service.Probe.Limit)
	all := b.service.Probe.Instances
	for i, in := range all {
		at := b.spots[setting.BlockName("instance", in.ID)].of("limit")
		b.warnOfLimitNames(at, in.Limit)
		first := slices.IndexFunc(all[:i], func(earlier probe.Instance) bool { return hides(setting.MatchInstance, earlier.ID, in.ID) })
		if first >= 0 && len(in.Limit) > 0 {
			b.warnf(at, "limit is never used: instance %q comes before this block, and the first match wins", all[first].ID)
		}
	}
}

func (b probeBlocks) warnOfLimitNames(at hcl.Range, limits map[string]float64) {
	const longestSlip = 2
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		lower := strings.ToLower(name)
		if !strings.ContainsAny(lower, "abcdefghijklmnopqrstuvwxyz0123456789") {
			b.warnf(at, "limit: no quota can be named %q: give a quota's name or its unit, such as requests", name)
		}
		for _, unit := range []string{guard.UnitRequests, guard.UnitTokens, guard.UnitConcurrency} {
			if lower != unit && levenshtein.Distance(lower, unit, nil) <= longestSlip {
				b.warnf(at, "limit: %q is not a unit, so only a quota of that very name will use it. Did you mean %q?", name, unit)
			}
		}
	}
}
