package probe

import (
	"net/http"
	"strings"

	"github.com/capsync/capsync/guard"
)

// spelling tells apart families of headers that would otherwise share a name,
// such as a gateway's X-RateLimit-* and an application's RateLimit-*.
type spelling uint8

const (
	spelledX spelling = 1 << iota
	spelledApart
	spelledQuota
)

// headerName is a header's name taken apart. In
// anthropic-ratelimit-input-tokens-reset the vendor is anthropic, the scope
// is input_tokens and the role is reset.
type headerName struct {
	// header is the whole name, in lower case.
	header        string
	vendor, scope string
	spelling      spelling
	role          role
	// marked is true when a word such as limit or quota shows what the header is about.
	marked bool
	// scale is the unit of a reset or window in seconds, or of a utilization in percent.
	scale float64
}

// No rate-limit header has a name of more words or bytes.
const maxHeaderWords, maxHeaderNameBytes = 16, 128

// maxCachedNames holds the few names that instances send every time. Parsing them anew would triple the cost of reading an answer.
const maxCachedNames = 1024

// appendFields adds the headers that may state a quota, in no order.
func (p *Prober) appendFields(fields []field, header http.Header) []field {
	for key, lines := range header {
		if len(key) > maxHeaderNameBytes {
			continue
		}
		name, known := p.names.Get(key)
		if !known {
			key = strings.Clone(key) // it may be a part of a whole answer
			name = new(parseHeaderName(strings.ToLower(key)))
			p.names.Add(key, name)
		}
		if name.role != roleNone || name.isLoadReport() {
			fields = append(fields, field{headerName: name, lines: lines})
		}
	}
	return fields
}

func (n *headerName) isLoadReport() bool { return strings.Contains(n.header, "load-metrics") }

// parseHeaderName takes apart a name in lower case.
func parseHeaderName(header string) headerName {
	var buffer [maxHeaderWords + 4]string
	words := splitWords(buffer[:0], header)
	if len(words) > maxHeaderWords {
		return headerName{}
	}
	n := headerName{header: header, scale: 1}
	if len(words) > 0 && words[0] == "x" {
		n.spelling, words = spelledX, words[1:]
	}
	words = n.takeMarker(words)
	at := n.findRole(words)
	counts := at >= 0 && (words[at] == "count" || words[at] == "current")
	scope := words[:0]
	for i, word := range words {
		switch {
		case word == "quota":
			n.marked, n.spelling = true, n.spelling|spelledQuota
		case word == "limit" || word == "limits" || word == "rate" || word == "throttle" || word == "throttling":
			n.marked = true
		case i == at || n.takeModifier(word, i > at):
		default:
			scope = append(scope, word)
		}
	}
	// X-Count beside X-Limit describes a page of results too.
	if counts && !n.marked || n.role != roleUsed && len(scope) > 0 && isPaging(scope[0]) {
		return headerName{}
	}
	n.scope = strings.Join(scope, "_")
	if n.marked && n.role == roleNone {
		n.role = roleLimit // X-Rate-Limit, X-HubSpot-RateLimit-Daily
	}
	return n
}

// isPaging spots the limit and remainder of a page of results, which are no quota.
func isPaging(word string) bool { return word == "pagination" || word == "paging" || word == "page" }

func splitWords(words []string, header string) []string {
	start := 0
	for i := 0; i <= len(header) && len(words) <= maxHeaderWords; i++ {
		if i < len(header) && isAlphanumeric(rune(header[i])) {
			continue
		}
		if i > start {
			words = appendUnglued(words, header[start:i])
		}
		start = i + 1
	}
	return words
}

// appendUnglued splits words such as ConcurrentRemaining and ResetTime, whose capitals are lost on the way.
func appendUnglued(words []string, word string) []string {
	if word == "ratelimit" || word == "ratelimits" {
		return append(words, "ratelimit")
	}
	if len(word) <= len("limits") || len(words) > maxHeaderWords {
		return append(words, word)
	}
	for _, head := range [...]string{"ratelimit", "remaining", "reset"} {
		if rest, ok := strings.CutPrefix(word, head); ok && rest != "" {
			return appendUnglued(append(words, head), rest)
		}
	}
	if at := strings.Index(word, "ratelimit"); at > 0 {
		return appendUnglued(append(words, word[:at]), word[at:])
	}
	for _, tail := range [...]string{"remaining", "limit", "reset", "used"} {
		if rest, ok := strings.CutSuffix(word, tail); ok && rest != "" {
			return append(words, rest, tail)
		}
	}
	return append(words, word)
}

// takeMarker gives the words after "ratelimit" or "rate-limit". Those before it name the vendor.
func (n *headerName) takeMarker(words []string) []string {
	for i, word := range words {
		apart := word == "rate" && i+1 < len(words) && strings.HasPrefix(words[i+1], "limit")
		if !apart && word != "ratelimit" {
			continue
		}
		rest := words[i+1:]
		if apart {
			n.spelling, rest = n.spelling|spelledApart, rest[1:]
		}
		n.marked = true
		if i == 0 {
			return rest
		}
		// What says something of the quota is no vendor: X-Token-RateLimit-*, X-Remaining-RateLimit.
		if r, _ := roleOf(words[i-1]); r != roleNone || isDescriptive(words[i-1]) {
			return append(words[:i], rest...)
		}
		n.vendor = strings.Join(words[:i], "_")
		return rest
	}
	return words
}

func isDescriptive(word string) bool {
	unit, window := describe(word)
	return unit != guard.UnitRequests || window.ok
}

// findRole sets the role and gives the index of the word that states it, or -1.
func (n *headerName) findRole(words []string) int {
	at, weakAt, weakRole := -1, -1, roleNone
	for i, word := range words {
		switch r, weak := roleOf(word); {
		case weak && r > weakRole:
			weakAt, weakRole = i, r
		case !weak && r > n.role:
			at, n.role = i, r
		}
	}
	// In X-Concurrency-Limit-Current, limit only marks the family.
	if weakAt >= 0 && (at < 0 || n.role == roleLimit && weakAt == at+1) {
		at, n.role = weakAt, weakRole
	}
	if n.role == roleUtilization {
		n.scale = 100
	}
	return at
}

// takeModifier reports whether a word only says in what form the value comes.
func (n *headerName) takeModifier(word string, afterRole bool) bool {
	if (word == "percent" || word == "pct") && (n.role == roleUsed || n.role == roleUtilization) {
		n.role, n.scale, n.marked = roleUtilization, 1, true
		return true
	}
	if n.role != roleReset && n.role != roleWindow {
		return false
	}
	switch word {
	case "after", "in", "at", "time", "timestamp", "epoch", "unix", "date", "utc":
		return true
	case "ms", "msec", "millis", "milliseconds", "s", "secs", "seconds", "minutes", "hours":
		if afterRole {
			n.scale = lengthOf(word)
		}
		return afterRole
	}
	return false
}
