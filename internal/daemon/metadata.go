package daemon

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/capsync/capsync/guard"
)

// metadata is what a registration says about itself, apart from how to probe it.
type metadata struct {
	tier, quota string
	priority    int
}

// readMetadata gives the default, and a warning, for each value that it can't use.
func readMetadata(meta map[string]string, policy guard.Policy) (m metadata, warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		switch value := strings.TrimSpace(meta[key]); key {
		case "capsync-tier":
			if _, known := policy.Tiers[value]; !known {
				value = strings.ToLower(value)
			}
			if _, known := policy.Tiers[value]; known {
				m.tier = value
			} else {
				warnings = append(warnings, fmt.Sprintf("%s %.64q is not one of %q: using %s",
					key, value, slices.Sorted(maps.Keys(policy.Tiers)), guard.TierStandard))
			}
		case "capsync-priority":
			if n, err := strconv.Atoi(value); err == nil && n >= 0 && n <= 100 {
				m.priority = n
			} else {
				warnings = append(warnings, fmt.Sprintf("%s %.64q is not a whole number from 0 to 100: using 0", key, value))
			}
		case "capsync-quota":
			m.quota = value
		case "capsync-path", "capsync-port": // the probe's
		default:
			warnings = append(warnings, fmt.Sprintf("%.64q is ignored: it is not capsync-path, -port, -tier, -priority or -quota", key))
		}
	}
	return m, warnings
}
