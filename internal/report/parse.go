package report

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
)

// The limits on one report. docs/openapi.yaml states them.
const (
	maxLineBytes = 16 << 10
	maxHeaders   = 128
	maxUnitBytes = 64
	// maxSeconds is more than any time in epoch seconds, and less than today's in milliseconds.
	maxSeconds = 1e11
	// maxAgeS is older than any window, and keeps an age within a time.Duration.
	maxAgeS = 1e9
)

// fault is why a report was ignored. Its detail never quotes a header.
type fault struct {
	outcome Outcome
	detail  string
}

func malformed(format string, args ...any) *fault {
	return &fault{Malformed, fmt.Sprintf(format, args...)}
}

func tooLong() *fault {
	return &fault{TooLong, fmt.Sprintf("the line is longer than the limit of %d KiB", maxLineBytes>>10)}
}

// line is a parsed line. Its Address and status may be a proxy's lists of attempts.
type line struct {
	Report
	status string
	// proxied is true when the address or the status is marked as absent: a proxy answered by itself.
	proxied bool
}

// parse reads one JSON object, and puts its headers in header. It skips the fields
// that it doesn't know, which may be a later release's, or a proxy's own log's.
func parse(text string, header http.Header, now time.Time) (line, *fault) {
	switch {
	case len(text) > maxLineBytes:
		return line{}, tooLong()
	case !strings.HasPrefix(text, "{"):
		return line{}, malformed("the line is not a JSON object: send one object, or one on each line")
	case !gjson.Valid(text):
		return line{}, malformed("the line is not valid JSON, or was cut short")
	}
	clear(header)
	l := line{Report: Report{Header: header}}
	var failed *fault
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		if !isAbsent(value) {
			failed = l.set(key.Str, value, now)
		} else if key.Str == "address" || key.Str == "status" {
			l.proxied = l.proxied || value.Type == gjson.String
		}
		return failed == nil
	})
	return l, failed
}

// isAbsent knows how JSON, nginx and HAProxy each write a value that they lack.
func isAbsent(v gjson.Result) bool {
	return v.Type == gjson.Null || v.Type == gjson.String && (v.Str == "" || v.Str == "-")
}

func (l *line) set(field string, value gjson.Result, now time.Time) (failed *fault) {
	switch field {
	case "address":
		l.Address, failed = scalar(field, value)
	case "service":
		l.Service, failed = scalar(field, value)
	case "node":
		l.Node, failed = scalar(field, value)
	case "resource_id":
		l.ID, failed = scalar(field, value)
	case "reservation":
		l.Reservation, failed = scalar(field, value)
	case "status":
		l.status, failed = scalar(field, value)
	case "at", "age_s":
		failed = l.setSentAt(field, value, now)
	case "headers":
		failed = l.setHeaders(value)
	case "used":
		failed = l.setUsed(value)
	case "body":
		l.Body = value.String() // a body that is JSON may be given as it is
	case "open":
		l.Open, failed = boolean(field, value)
	case "unsent":
		l.Unsent, failed = boolean(field, value)
	case "inconclusive":
		l.Inconclusive, failed = boolean(field, value)
	}
	return failed
}

// scalar is a string, or a number as it was written. A proxy quotes every value.
func scalar(field string, v gjson.Result) (string, *fault) {
	switch v.Type {
	case gjson.String:
		return strings.TrimSpace(v.Str), nil
	case gjson.Number:
		return v.Raw, nil
	default:
		return "", malformed("%s must be a string or a number", field)
	}
}

func boolean(field string, v gjson.Result) (bool, *fault) {
	if !v.IsBool() {
		return false, malformed("%s must be true or false", field)
	}
	return v.Bool(), nil
}

// number reads a value from 0 to most.
func number(v gjson.Result, most float64) (float64, bool) {
	text, _ := scalar("", v) // any other type is no number either
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && n <= most
}

// setSentAt keeps the earlier of at and age_s: an old figure must not pass for a new one.
func (l *line) setSentAt(field string, value gjson.Result, now time.Time) *fault {
	seconds, ok := number(value, maxSeconds)
	if !ok {
		return malformed("%s must be a number of seconds, not of milliseconds, and not negative", field)
	}
	if field == "at" {
		if seconds == 0 {
			return nil
		}
		seconds = float64(now.UnixMicro())/1e6 - seconds
	}
	// Counting back from now keeps its monotonic clock.
	sent := now.Add(-time.Duration(min(max(seconds, 0), maxAgeS) * float64(time.Second)))
	if l.SentAt.IsZero() || sent.Before(l.SentAt) {
		l.SentAt = sent
	}
	return nil
}

// setHeaders takes each header as one value, or as a list of them.
func (l *line) setHeaders(headers gjson.Result) (failed *fault) {
	if !headers.IsObject() {
		return malformed("headers must be an object of names and values")
	}
	count := 0
	add := func(name string, value gjson.Result) bool {
		if count++; count > maxHeaders {
			failed = &fault{TooManyHeaders, fmt.Sprintf("the report has more than the limit of %d headers", maxHeaders)}
		} else if !isAbsent(value) {
			var text string
			text, failed = scalar("each header", value)
			l.Header.Add(name, text)
		}
		return failed == nil
	}
	headers.ForEach(func(name, value gjson.Result) bool {
		if !value.IsArray() {
			return add(name.Str, value)
		}
		value.ForEach(func(_, item gjson.Result) bool { return add(name.Str, item) })
		return failed == nil
	})
	return failed
}

func (l *line) setUsed(used gjson.Result) (failed *fault) {
	if !used.IsObject() {
		return malformed(`used must be an object of units and amounts, such as {"tokens": 812}`)
	}
	used.ForEach(func(unit, value gjson.Result) bool {
		n, ok := number(value, guard.MaxNeed)
		name := guard.Unit(unit.Str)
		switch {
		case isAbsent(value):
		case name == "" || len(unit.Str) > maxUnitBytes:
			failed = malformed("used has a unit whose name is empty, has no letter from a to z or digit, or is longer than %d bytes", maxUnitBytes)
		case !ok:
			failed = malformed("used %q must be a number from 0 to %g", unit.Str, float64(guard.MaxNeed))
		case len(l.Used) == guard.MaxUnits:
			failed = malformed("used has more than the limit of %d units", guard.MaxUnits)
		case l.Used == nil:
			l.Used = guard.Amounts{name: n}
		default:
			l.Used[name] = min(l.Used[name]+n, guard.MaxNeed)
		}
		return failed == nil
	})
	return failed
}

// namesInstance reports whether the line says which instance it is about.
func (l *line) namesInstance() bool {
	return cmp.Or(l.Address, l.Reservation) != "" || l.Service != "" && l.ID != ""
}
