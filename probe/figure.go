package probe

import (
	"iter"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A number that states a time is seconds from now, epoch seconds or epoch
// milliseconds, by its size.
const (
	firstEpochS  = 1e9
	firstEpochMs = 1e12
	lastEpochMs  = 1e13
)

const (
	minuteS = 60
	hourS   = 60 * minuteS
	dayS    = 24 * hourS
	yearS   = 365 * dayS
	// longestWaitS is the most that a guard.Quota takes as a reset or a window.
	longestWaitS = 10 * yearS
)

// figure is a number that an answer may have left out or garbled.
type figure struct {
	value    float64
	sent, ok bool
}

func known(v float64) figure {
	return figure{value: v, sent: true, ok: !math.IsNaN(v) && !math.IsInf(v, 0)}
}

// or gives f, or other if f is not usable and other was sent.
func (f figure) or(other figure) figure {
	if f.ok || !other.sent {
		return f
	}
	return other
}

func (f figure) pointer() *float64 {
	if !f.ok {
		return nil
	}
	return new(f.value)
}

// decimal reads a plain decimal. ParseFloat alone would take NaN, Inf, hex and exponents.
func decimal(s string) figure {
	s = unquote(s)
	for i := range len(s) {
		if c := s[i]; !isDigit(c) && c != '.' && (c != '-' || i > 0) {
			return figure{sent: true}
		}
	}
	v, err := strconv.ParseFloat(s, 64)
	if v == 0 {
		v = 0 // not minus zero
	}
	return figure{value: v, sent: true, ok: err == nil}
}

// wait is a span of seconds, if it is one that a reading can hold.
func wait(s float64) figure {
	return figure{value: s, sent: true, ok: s >= 0 && s <= longestWaitS}
}

// span reads a length of time: a number of units of scale seconds, or a duration such as 6m0s or 1d2h.
func span(s string, scale float64) figure {
	if n := decimal(s); n.ok {
		return wait(round(n.value * scale))
	}
	s = unquote(s)
	if count, unit, ok := strings.Cut(s, " "); ok {
		if n, length := decimal(count), lengthOf(strings.ToLower(unit)); n.ok && length > 0 {
			return wait(round(n.value * length))
		}
	}
	s = strings.ToLower(s)
	days := 0.0
	if count, rest, ok := strings.Cut(s, "d"); ok {
		n := decimal(count)
		if !n.ok {
			return n
		}
		if days, s = n.value, rest; s == "" {
			s = "0"
		}
	}
	d, err := time.ParseDuration(s)
	if err != nil {
		return figure{sent: true}
	}
	return wait(days*dayS + d.Seconds())
}

// round drops the noise that binary fractions leave in the ninth decimal.
func round(v float64) float64 {
	if math.Abs(v) > 1e6 {
		return v
	}
	return math.Round(v*1e9) / 1e9
}

// clock turns the times of one answer into seconds from now. It counts from
// the answer's Date, so that a server's wrong clock cancels out.
type clock struct {
	now time.Time
	// date is parsed on first need: most answers state no absolute time.
	date string
}

func newClock(h http.Header, now time.Time) clock {
	return clock{now: now, date: first(h["Date"])}
}

// until reads a time in any form, and says whether it was relative.
func (c *clock) until(s string, scale float64) (f figure, relative bool) {
	if n := decimal(s); n.ok {
		return c.untilNumber(n.value, scale)
	}
	if s = unquote(s); strings.Contains(s, ":") {
		if t, ok := parseDate(s); ok {
			return c.untilEpoch(float64(t.Unix()), float64(t.Nanosecond())/1e9), false
		}
		return figure{sent: true}, false
	}
	return span(s, scale), true
}

func (c *clock) untilNumber(n, scale float64) (f figure, relative bool) {
	switch {
	case n >= firstEpochMs && n < lastEpochMs:
		return c.untilEpoch(math.Floor(n/1e3), math.Mod(n, 1e3)/1e3), false
	case n*scale >= firstEpochS && n < firstEpochMs:
		return c.untilEpoch(n, 0), false
	}
	return wait(round(n * scale)), true
}

func (c *clock) untilEpoch(seconds, fraction float64) figure {
	if c.date != "" {
		if t, ok := parseDate(c.date); ok {
			c.now = t
		}
		c.date = ""
	}
	left := seconds - float64(c.now.Unix()) + fraction - float64(c.now.Nanosecond())/1e9
	return wait(max(0, math.Round(left*1e6)/1e6))
}

// parseDate reads HTTP and ISO 8601 dates. One without a zone is UTC.
func parseDate(s string) (time.Time, bool) {
	layouts := []string{
		http.TimeFormat, time.RFC1123Z, "Mon, 2 Jan 2006 15:04:05 GMT", "Mon, 2 Jan 2006 15:04:05 UTC",
		"Monday, 02-Jan-06 15:04:05 GMT", time.ANSIC, "Mon Jan 02 2006 15:04:05 GMT-0700",
	}
	if s != "" && isDigit(s[0]) {
		s = strings.ToUpper(strings.Replace(s, " ", "T", 1))
		layouts = []string{
			time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z0700", "2006-01-02T15:04:05Z07",
			"2006-01-02T15:04:05", "2006-01-02T15:04", "2006-01-02T15:04:05 UTC", "2006-01-02T15:04:05 -0700", "2006-01-02T15:04:05 -0700 MST",
		}
	}
	s, _, _ = strings.Cut(s, " (")
	for _, layout := range layouts {
		if t, err := time.Parse(layout, s); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

// pieces yields the trimmed parts of s between separators, skipping empty
// ones. A separator inside quotes, or a date's comma, does not count.
func pieces(s string, separator, other byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		for s != "" {
			end := pieceEnd(s, separator, other)
			if piece := strings.TrimSpace(s[:end]); piece != "" && !yield(piece) {
				return
			}
			s = s[min(end+1, len(s)):]
		}
	}
}

func pieceEnd(s string, separator, other byte) int {
	quoted := false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case !quoted && (c == separator || c == other) && (c != ',' || !isWeekday(s[:i])):
			return i
		}
	}
	return len(s)
}

// isWeekday reports whether s, or its part after "=", is the name of a day.
func isWeekday(s string) bool {
	s = s[max(0, len(s)-len("=Wednesday")):]
	switch strings.TrimSpace(s[strings.IndexByte(s, '=')+1:]) {
	case "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun",
		"Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday":
		return true
	}
	return false
}

// appendMembers adds the members of a list header, whether repeated or joined by commas.
func appendMembers(to, lines []string) []string {
	for _, line := range lines {
		for member := range pieces(line, ',', ',') {
			to = append(to, member)
		}
	}
	return to
}

// pair splits key=value, with the key in lower case.
func pair(s string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(s, "=")
	return strings.ToLower(strings.TrimSpace(key)), unquote(value), ok
}

func unquote(s string) string {
	if s = strings.TrimSpace(s); len(s) >= 2 && s[0] == '"' && s[len(s)-1] == '"' {
		return s[1 : len(s)-1]
	}
	return s
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// scientific reads a decimal that may have an exponent, as programs print small floats.
func scientific(s string) figure {
	s = unquote(s)
	v, err := strconv.ParseFloat(s, 64)
	if err != nil || strings.ContainsAny(s, "xX_") {
		return figure{sent: true}
	}
	return known(v)
}
