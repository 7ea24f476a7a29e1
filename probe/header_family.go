package probe

import (
	"cmp"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
)

// family is the headers that describe one quota between them, one role each:
// X-RateLimit-Limit, X-RateLimit-Remaining and so on.
type family struct {
	vendor, scope string
	spelling      spelling
	marked        bool
	fields        [roleCount]*field
}

// field is one header.
type field struct {
	*headerName
	lines []string
}

func (f *family) hasFigure() bool {
	return f.fields[roleRemaining] != nil || f.fields[roleUsed] != nil || f.fields[roleUtilization] != nil
}

// join adds a header to its family.
func (s *scan) join(h *field) {
	n := h.headerName
	i := slices.IndexFunc(s.families, func(f family) bool {
		return f.scope == n.scope && f.vendor == n.vendor && f.spelling == n.spelling
	})
	if i < 0 {
		i, s.families = len(s.families), append(s.families, family{vendor: n.vendor, scope: n.scope, spelling: n.spelling})
	}
	f := &s.families[i]
	f.marked = f.marked || n.marked
	if old := f.fields[n.role]; old == nil || s.outranks(h, old) {
		f.fields[n.role] = h
	}
}

// maxFigureLength is more than the longest number or date.
const maxFigureLength = 100

// outranks chooses between two headers with one role: the usable one, and of
// two resets the relative one, which no clock can skew.
func (s *scan) outranks(h, old *field) bool {
	merit := func(h *field) int {
		value := first(h.lines)
		value = value[:pieceEnd(value[:min(len(value), maxFigureLength)], ',', ';')]
		f, relative := decimal(value), false
		if h.role == roleReset {
			f, relative = s.clock.until(value, h.scale)
		}
		_, weak := roleOf(h.header[strings.LastIndexByte(h.header, '-')+1:])
		switch {
		case !f.ok:
			return 0
		case weak:
			return 1
		case relative:
			return 3
		}
		return 2
	}
	return merit(h) > merit(old)
}

// readFamilies turns each family that states a remainder or a use into drafts.
func (s *scan) readFamilies() {
	for i := range s.families {
		if f := &s.families[i]; f.hasFigure() {
			s.borrow(f)
			s.readFamily(f)
		}
	}
}

// borrow completes a family from strays of the same scope, as where
// X-Rate-Limit-Remaining comes with RateLimit-Reset. A family with a
// remainder of its own lends nothing: it is another quota.
func (s *scan) borrow(f *family) {
	for i := range s.families {
		stray := &s.families[i]
		if stray.hasFigure() || stray.vendor != f.vendor || cmp.Or(stray.scope, guard.UnitRequests) != cmp.Or(f.scope, guard.UnitRequests) {
			continue
		}
		for r, h := range stray.fields {
			f.fields[r] = cmp.Or(f.fields[r], h)
		}
	}
}

// readFamily pairs the members of the family's headers by position.
func (s *scan) readFamily(f *family) {
	var buffers [roleCount][2]string
	var members [roleCount][]string
	for r, h := range f.fields {
		if h != nil {
			members[r] = appendMembers(buffers[r][:0], h.lines)
		}
	}
	lead := cmp.Or(f.fields[roleRemaining], f.fields[roleUsed], f.fields[roleUtilization])
	if !f.marked && !s.limits.has(f.scope) && (f.fields[roleRemaining] == nil || f.fields[roleUsed] == nil) {
		s.notes.ignore(lead.header, "no header with a limit goes with it")
		return
	}
	for _, r := range [...]role{roleLimit, roleUsed, roleRemaining} {
		if hasThousands(members[r]) {
			members[r] = []string{strings.Join(members[r], ",")} // one figure, and no plain decimal
		}
	}
	count := len(members[lead.role])
	limits := currentLimits(members[roleLimit], count)
	for i := range min(count, maxDrafts) {
		d := draft{header: lead.header, dialect: f.dialect(), vendor: f.vendor, name: f.scope}
		d.limit = d.member(limits, i)
		d.remaining = d.member(members[roleRemaining], i)
		d.used = d.member(members[roleUsed], i)
		if lead.role == roleUtilization {
			d.setUtilization(d.member(members[roleUtilization], i), lead.scale)
		}
		if i < len(members[roleReset]) {
			value, _, _ := strings.Cut(members[roleReset][i], ";")
			d.reset, d.relative = s.clock.until(value, f.fields[roleReset].scale)
		}
		if i < len(members[roleWindow]) {
			d.window = span(members[roleWindow][i], f.fields[roleWindow].scale)
		}
		if !d.window.ok {
			d.window = windowOf(members[roleLimit], d.limit)
		}
		s.add(d)
	}
}

func (f *family) dialect() string {
	if f.spelling == 0 && f.vendor == "" && f.scope == "" {
		return "IETF RateLimit-Limit, -Remaining and -Reset"
	}
	return "a header for each figure (X-RateLimit-* and the like)"
}

// hasThousands spots "5,000" split at its comma: no member of a list begins with a needless zero.
func hasThousands(members []string) bool {
	return len(members) > 1 && slices.ContainsFunc(members[1:], func(m string) bool {
		return len(m) == len("000") && m[0] == '0' && isDigit(m[1]) && isDigit(m[2])
	})
}

// currentLimits leaves the policies out of "100, 20;w=1, 100;w=60", where
// that leaves a limit for each remainder.
func currentLimits(members []string, count int) []string {
	if len(members) <= count {
		return members
	}
	bare := slices.DeleteFunc(slices.Clone(members), func(m string) bool { return strings.Contains(m, ";") })
	if len(bare) < count {
		return members
	}
	return bare
}

// member reads the number at a position, and notes the window that it states.
func (d *draft) member(members []string, i int) figure {
	if i >= len(members) {
		return figure{}
	}
	n, window := numberWithWindow(members[i])
	d.window = d.window.or(window)
	return n
}

// numberWithWindow reads "100", "100;w=60" or "100:60".
func numberWithWindow(member string) (n, window figure) {
	number, parameters, _ := strings.Cut(member, ";")
	if count, length, ok := strings.Cut(number, ":"); ok {
		if window = span(length, 1); window.ok {
			number = count
		}
	}
	for parameter := range pieces(parameters, ';', ';') {
		if key, value, _ := pair(parameter); key == "w" || key == "window" {
			window = span(value, 1)
		}
	}
	return decimal(number), window
}

// windowOf finds the window of the policy that has this limit.
func windowOf(policies []string, limit figure) figure {
	for _, policy := range policies {
		if n, window := numberWithWindow(policy); window.ok && n == limit {
			return window
		}
	}
	return figure{}
}
