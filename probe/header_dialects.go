package probe

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
)

// dialect is a shape in which one header holds whole quotas.
type dialect struct {
	name    string
	matches func(h *field, value string) bool
	// read adds a draft, begun as base, for each quota in one line.
	read func(s *scan, base draft, h *field, value string)
}

// dialects is tried in order. A header that fits none is one figure of a family.
var dialects = [...]dialect{
	{"ORCA load report", isLoadReport, (*scan).readLoadReport},
	{"JSON in a header", isJSON, (*scan).readJSON},
	{"IETF RateLimit with named policies", isItemList, (*scan).readItems},
	{"used/limit", isFraction, (*scan).readFractions},
	{"key=value (IETF RateLimit draft 7 and the like)", isDictionary, (*scan).readDictionary},
}

func dialectOf(h *field, line string) *dialect {
	if line == "" || decimal(line).ok {
		return nil
	}
	for i := range dialects {
		if dialects[i].matches(h, line) {
			return &dialects[i]
		}
	}
	return nil
}

func isLoadReport(h *field, _ string) bool { return h.isLoadReport() }

func isJSON(h *field, value string) bool {
	return (h.marked || h.role == roleUsed) && strings.HasPrefix(value, "{")
}

// isItemList matches `"name";r=1`, but not `100;w=60` or `limit=1; remaining=0`.
func isItemList(h *field, value string) bool {
	end := pieceEnd(value, ';', ',')
	return h.marked && h.role == roleLimit && end < len(value) && value[end] == ';' &&
		(value[0] == '"' || !strings.Contains(value[:end], "=") && !decimal(value[:end]).ok)
}

func isFraction(h *field, value string) bool {
	before, after, ok := strings.Cut(value, "/")
	before, after = strings.TrimSpace(before), strings.TrimSpace(after)
	return ok && (h.marked || h.role == roleUsed) && h.role != roleReset &&
		before != "" && after != "" && isDigit(before[len(before)-1]) && isDigit(after[0])
}

func isDictionary(h *field, value string) bool {
	return h.marked && strings.Contains(value[:pieceEnd(value, ';', ',')], "=")
}

// readItems reads `"burst";r=80;t=10, "daily";r=150`. The limits are in the policies, joined by name.
func (s *scan) readItems(base draft, _ *field, value string) {
	for item := range pieces(value, ',', ',') {
		d := base
		names := s.readItem(&d, item)
		d.name = slug(first(names))
		for i := range s.policies {
			p := &s.policies[i]
			if first(names) != "" && slices.Contains(p.names, names[0]) && (p.partition == "" || d.partition == "" || p.partition == d.partition) {
				d.limit, d.window, d.unit = d.limit.or(p.limit), d.window.or(p.window), cmp.Or(d.unit, p.unit)
				break
			}
		}
		if !s.add(d) {
			return
		}
	}
}

// policy is one member of RateLimit-Policy.
type policy struct {
	// names has several where the syntax is bent: `"fixed window";"api";q=500`.
	names []string
	draft
}

func (s *scan) readPolicies(h *field) {
	for _, item := range appendMembers(nil, h.lines) {
		if len(s.policies) == maxDrafts {
			s.overflow = true
			return
		}
		p := policy{draft: draft{vendor: h.vendor}}
		p.names = s.readItem(&p.draft, item)
		p.limit = p.limit.or(decimal(first(p.names))) // until draft 7: 200;w=60
		s.policies = append(s.policies, p)
	}
}

// readItem sets the item's parameters on d and gives its names.
func (s *scan) readItem(d *draft, item string) (names []string) {
	for piece := range pieces(item, ';', ';') {
		if key, value, ok := pair(piece); ok && piece[0] != '"' {
			s.set(d, key, value)
		} else {
			names = append(names, unquote(piece))
		}
	}
	return names
}

// parameterRole is the role of a key in a list of parameters or a JSON object.
func parameterRole(key string) role {
	switch key {
	case "q", "l", "quota":
		return roleLimit
	case "r", "a":
		return roleRemaining
	case "t":
		return roleReset
	case "w":
		return roleWindow
	}
	if r, _ := roleOf(key); r != roleNone {
		return r
	}
	if n := parseHeaderName(key); n.role == roleReset && n.scope == "" && n.scale == 1 {
		return roleReset // reset_at, reset-after
	}
	return roleNone
}

func (s *scan) set(d *draft, key, value string) {
	switch r := parameterRole(key); {
	case r == roleLimit:
		d.limit = decimal(value)
	case r == roleRemaining:
		// The IETF's draft says to ignore a negative r.
		if d.remaining = decimal(value); key == "r" && d.remaining.value < 0 {
			d.remaining.ok = false
		}
	case r == roleUsed:
		d.used = decimal(value)
	case r == roleReset:
		d.reset, d.relative = s.clock.until(value, 1)
	case r == roleWindow:
		d.window = span(value, 1)
	case key == "pk":
		d.partition = value
	case key == "qu":
		d.unit = slug(value)
		if unit, _ := describe(d.unit); unit != guard.UnitRequests || d.unit == "request" {
			d.unit = unit
		}
	}
}

// readDictionary reads `limit=200, remaining=70, reset=12`. A repeated key begins the next quota.
func (s *scan) readDictionary(base draft, _ *field, value string) {
	d, seen := base, [roleCount]bool{}
	for piece := range pieces(value, ',', ';') {
		key, value, _ := pair(piece)
		r := parameterRole(key)
		if r != roleNone && seen[r] {
			s.add(d)
			d, seen = base, [roleCount]bool{}
		}
		seen[r] = true
		s.set(&d, key, value)
	}
	s.add(d)
}

// readFractions reads `32/40` and `api-usage=10/50; per-app-api-usage=2/25(appName=a)`.
func (s *scan) readFractions(base draft, h *field, value string) {
	for piece := range pieces(value, ',', ';') {
		d := base
		piece, _, _ = strings.Cut(piece, "(")
		if name, fraction, ok := pair(piece); ok {
			d.name, piece = slug(name), fraction
		}
		count, limit, ok := strings.Cut(piece, "/")
		if !ok {
			continue
		}
		if d.limit = decimal(limit); h.role == roleRemaining {
			d.remaining = decimal(count)
		} else {
			d.used = decimal(count)
		}
		s.add(d)
	}
}

// readJSON reads percentages used, as in {"call_count":28}, or else one quota's figures.
func (s *scan) readJSON(base draft, _ *field, value string) {
	whole := base
	s.walkJSON(base.header, value, func(path, key, value string) {
		if key == "call_count" || strings.HasPrefix(key, "total_") && strings.HasSuffix(key, "time") || strings.HasSuffix(key, "_pct") {
			d := base
			d.name = slug(path)
			d.setUtilization(decimal(value), 1)
			s.add(d)
		} else if path == key {
			s.set(&whole, key, value)
		}
	})
	if whole.remaining.sent || whole.used.sent {
		s.add(whole)
	}
}

// readLoadReport reads the utilizations of an ORCA report, which run from 0 to 1.
func (s *scan) readLoadReport(base draft, _ *field, value string) {
	metric := func(path, _, value string) {
		name := strings.TrimPrefix(strings.TrimPrefix(slug(path), "named_metrics_"), "namedmetrics_")
		if !strings.Contains(name, "utilization") && !strings.HasSuffix(name, "usage_perc") {
			s.notes.ignore(base.header+" "+name, "not a utilization")
			return
		}
		d := base
		d.name = name
		d.setUtilization(scientific(value), 100)
		s.add(d)
	}
	format, report, _ := strings.Cut(value, " ")
	switch {
	case strings.EqualFold(format, "BIN") || strings.HasSuffix(base.header, "-bin"):
		s.notes.ignore(base.header, "only the TEXT and JSON forms are read")
		return
	case !strings.EqualFold(format, "TEXT") && !strings.EqualFold(format, "JSON"):
		report = value
	}
	if report = strings.TrimSpace(report); strings.HasPrefix(report, "{") {
		s.walkJSON(base.header, report, metric)
		return
	}
	for piece := range pieces(report, ',', ',') {
		if at := strings.LastIndexAny(piece, "=:"); at >= 0 {
			metric(piece[:at], "", piece[at+1:])
		}
	}
}

// maxHeaderJSONDepth reaches {"id":[{"call_count":1}]}.
const maxHeaderJSONDepth = 3

// walkJSON visits each number or string with its dotted path and its own key, in lower case.
func (s *scan) walkJSON(header, document string, visit func(path, key, value string)) {
	if !json.Valid([]byte(document)) {
		s.notes.ignore(header, "not valid JSON")
		return
	}
	var walk func(parent gjson.Result, prefix string, depth int)
	walk = func(parent gjson.Result, prefix string, depth int) {
		parent.ForEach(func(k, v gjson.Result) bool {
			key := strings.ToLower(k.String())
			key = key[:min(len(key), maxNameLength)]
			if v.Type != gjson.JSON {
				visit(prefix+key, key, v.Raw)
			} else if depth < maxHeaderJSONDepth {
				walk(v, prefix+key+".", depth+1)
			}
			return !s.overflow
		})
	}
	walk(gjson.Parse(document), "", 1)
}
