package probe

import (
	"cmp"
	"strings"

	"github.com/capsync/capsync/guard"
)

// role is what a header or a parameter says about its quota. Where a name has
// words for several, the later one in this list wins.
type role uint8

const (
	roleNone role = iota
	roleLimit
	roleWindow
	rolePolicy
	roleUsed
	roleUtilization
	roleRemaining
	roleReset
	roleCount
)

// roleOf gives the role that a word states. A weak word may also be part of a
// quota's name, as in x-ratelimit-limit-tokens_usage_based.
func roleOf(word string) (r role, weak bool) {
	switch word {
	case "limit", "limits":
		return roleLimit, false
	case "max", "maximum", "total", "allowed", "allotted", "allowance", "capacity":
		return roleLimit, true
	case "remaining", "remain", "remains", "left", "available":
		return roleRemaining, false
	case "used":
		return roleUsed, false
	case "usage", "count", "current", "consumed", "observed":
		return roleUsed, true
	case "utilization":
		return roleUtilization, false
	case "reset", "resets":
		return roleReset, false
	case "expiry", "expires":
		return roleReset, true
	case "window", "interval", "period", "renewalperiod":
		return roleWindow, true
	case "policy":
		return rolePolicy, false
	}
	return roleNone, false
}

// lengthOf gives the seconds in a unit of time, or 0.
func lengthOf(word string) float64 {
	switch word {
	case "ms", "msec", "millis", "millisecond", "milliseconds":
		return 1e-3
	case "s", "sec", "secs", "second", "seconds", "secondly", "rps", "qps":
		return 1
	case "m", "min", "mins", "minute", "minutes", "minutely", "rpm", "tpm", "itpm", "otpm":
		return minuteS
	case "h", "hr", "hour", "hours", "hourly", "rph", "tph":
		return hourS
	case "d", "day", "days", "daily", "rpd", "tpd":
		return dayS
	case "week", "weeks", "weekly":
		return 7 * dayS
	case "month", "months", "monthly":
		return 30 * dayS
	case "year", "yearly":
		return yearS
	}
	return 0
}

// vendorAI marks X-AI-RateLimit-*, in which AI gateways count tokens under the name of a model or a provider.
const vendorAI = "ai"

// describe infers a quota's unit and window from its name, such as input_tokens or user_24hour.
func describe(name string) (unit string, window figure) {
	var direction, count, previous string
	for word := range strings.SplitSeq(name, "_") {
		switch word {
		case "input", "prompt":
			direction = "input_"
		case "output", "completion":
			direction = "output_"
		case "token":
			if !isCredential(previous) {
				unit = guard.UnitTokens
			}
		case "tokens", "tpm", "tph", "tpd", "bysize": // Mistral's size is in tokens
			unit = guard.UnitTokens
		case "itpm":
			direction, unit = "input_", guard.UnitTokens
		case "otpm":
			direction, unit = "output_", guard.UnitTokens
		case "concurrent", "concurrency", "parallel", "inflight", "connections":
			unit = guard.UnitConcurrency
		case "bytes", "images", "credits", "points", "characters", "complexity", "cost", guard.UnitUtilization:
			unit = cmp.Or(unit, word)
		}
		letters := strings.TrimLeft(word, "0123456789")
		if letters != word {
			count = word[:len(word)-len(letters)]
		}
		if length := lengthOf(letters); length >= 1 && (count != "" || len(letters) > 1) {
			window = wait(length * decimal(cmp.Or(count, "1")).value)
		}
		if letters != "" {
			count = ""
		}
		previous = word
	}
	if unit == guard.UnitTokens && direction != "" {
		unit = direction + unit
	}
	return cmp.Or(unit, guard.UnitRequests), window
}

// isCredential reports whether "token" after this word says whose quota it is, not what it counts.
func isCredential(word string) bool {
	return word == "api" || word == "access" || word == "auth" || word == "oauth" || word == "per"
}

// maxNameLength bounds a name that an instance chooses.
const maxNameLength = 64

// slug turns outside text into a quota's name: lower-case words joined by underscores.
func slug(s string) string {
	name := guard.Unit(s)
	return name[:min(len(name), maxNameLength)]
}

func isAlphanumeric(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9'
}
