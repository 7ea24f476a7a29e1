package probe

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
)

// maxDrafts bounds the work on one answer. It leaves room for each of
// guard.MaxQuotas to be reported twice.
const maxDrafts = 2 * guard.MaxQuotas

// copySlackS is how far apart two reports of one reset may be: an epoch and
// the Date that it is counted from are both rounded to seconds.
const copySlackS = 2

// headersKind reads the rate-limit headers of a served request.
type headersKind struct{}

func (headersKind) read(a *answer) (guard.Reading, *failure) {
	found := a.scanHeaders()
	if found.exhausted && !slices.ContainsFunc(found.quotas, func(q guard.Quota) bool { return q.Remaining == 0 }) {
		a.emptyWait = found.reset
		a.emptyWait.sent = true
	}
	return guard.Reading{Quotas: found.quotas}, found.failure
}

// scan is the reading of one answer's headers.
type scan struct {
	clock  clock
	limits limits
	notes  *notes

	fields   []field
	families []family
	policies []policy
	drafts   []draft
	// tried counts drafts, usable or not.
	tried    int
	overflow bool
	findings
}

// findings is what an answer's headers say.
type findings struct {
	quotas []guard.Quota
	// failure says why there is no quota.
	failure *failure
	// exhausted is true when some quota has nothing left, and reset is the latest reset of those.
	exhausted bool
	reset     figure
	// strayReset is the latest reset that is no usable quota's.
	strayReset figure
}

func (a *answer) scanHeaders() findings {
	s, ok := a.prober.scans.Get().(*scan)
	if !ok {
		s = new(scan)
	}
	defer a.prober.scans.Put(s)
	*s = scan{
		clock: a.clock, limits: a.limits, notes: a.notes,
		fields: a.prober.appendFields(s.fields[:0], a.header), families: s.families[:0], policies: s.policies[:0], drafts: s.drafts[:0],
	}
	fields := s.fields
	if s.overflow = len(fields) > maxDrafts*int(roleCount); s.overflow {
		fields = nil
	}
	// Sorted, so that names come out the same every time.
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.header, b.header) })
	for i := range fields {
		if fields[i].role == rolePolicy {
			s.readPolicies(&fields[i])
		}
	}
	for i := range fields {
		s.readField(&fields[i])
	}
	s.readFamilies()
	s.readStrays()
	s.mergeCopies()
	switch {
	case s.overflow || len(s.drafts) > guard.MaxQuotas:
		s.failure = tooManyQuotas()
	case len(s.drafts) > 0:
		s.quotas, s.failure = s.named(), nil
	case s.failure == nil:
		s.failure = &failure{reasonNoSignal, "the answer has no rate-limit header with a remainder"}
	}
	return s.findings
}

// readField reads each line of a header in its own dialect: a gateway may add one to an application's.
func (s *scan) readField(h *field) {
	if h.role == rolePolicy {
		return
	}
	whole := false
	for _, line := range h.lines {
		if d := dialectOf(h, line); d != nil {
			d.read(s, draft{header: h.header, dialect: d.name, vendor: h.vendor, name: h.scope}, h, line)
			whole = true
		}
	}
	if !whole && h.role != roleNone {
		s.join(h)
	}
}

// add keeps a draft if it is usable, and reports whether there is room for more.
func (s *scan) add(d draft) bool {
	if s.overflow = s.overflow || s.tried == maxDrafts; s.overflow {
		return false
	}
	s.tried++
	if d.name == "default" {
		d.name = ""
	}
	d.name = d.name[:min(len(d.name), maxNameLength)]
	s.applyUnnamedPolicy(&d)
	fault := d.settle(s.limits)
	if d.remaining.ok && d.remaining.value == 0 && (fault == nil || fault.reason == reasonNoLimit) {
		s.exhausted = true
		s.reset = later(s.reset, d.reset)
	}
	if fault != nil {
		s.notes.ignore(d.header, fault.detail)
		if d.reset.value > 0 { // Azure's -1 comes with a reset of 0, which is no wait
			s.strayReset = later(s.strayReset, d.reset)
		}
		if s.failure == nil || fault.reason == reasonNoLimit {
			s.failure = &failure{fault.reason, "the rate-limit headers give no headroom: " + fault.detail}
		}
		return true
	}
	if d.reset.sent && !d.reset.ok {
		s.notes.ignore("the reset of "+d.header, "not a time within ten years")
	}
	s.notes.sawDialect(d.dialect)
	s.drafts = append(s.drafts, d)
	return true
}

// applyUnnamedPolicy takes the window from the RateLimit-Policy that has the draft's limit.
// A bare remainder takes its limit too, if there is one policy and that has no name.
func (s *scan) applyUnnamedPolicy(d *draft) {
	for i := range s.policies {
		p := &s.policies[i]
		if d.name != "" || p.vendor != d.vendor {
			continue
		}
		if len(s.policies) == 1 && !d.limit.sent && !d.used.sent && decimal(first(p.names)).ok {
			d.limit = p.limit
		}
		if d.limit.ok && p.limit == d.limit {
			d.window = d.window.or(p.window)
		}
	}
}

func later(a, b figure) figure {
	if b.ok && (!a.ok || b.value > a.value) {
		return b
	}
	return a
}

// readStrays goes through the rate-limit headers that went into no quota.
func (s *scan) readStrays() {
	for i := range s.families {
		f := &s.families[i]
		if !f.marked || f.hasFigure() {
			continue
		}
		for _, h := range f.fields {
			if h == nil || slices.ContainsFunc(s.families, func(g family) bool { return g.hasFigure() && g.fields[h.role] == h }) {
				continue
			}
			s.notes.ignore(h.header, "no remainder goes with it")
			if h.role == roleReset {
				for _, member := range appendMembers(nil, h.lines) {
					reset, _ := s.clock.until(member, h.scale)
					s.strayReset = later(s.strayReset, reset)
				}
			}
		}
	}
}

// mergeCopies folds an unnamed quota into another with the same figures, for
// gateways that report one quota in two dialects. Two named quotas stay apart
// even while their figures agree, or their names would come and go.
func (s *scan) mergeCopies() {
	for i := len(s.drafts) - 1; i >= 0; i-- {
		d := &s.drafts[i]
		for j := range s.drafts {
			if kept := &s.drafts[j]; j != i && d.isCopyOf(kept) {
				if !kept.reset.ok || d.reset.ok && d.relative && !kept.relative {
					kept.reset, kept.relative = d.reset, d.relative
				}
				kept.window = kept.window.or(d.window)
				s.notes.ignore(d.header, "the same quota as "+kept.header)
				s.drafts = slices.Delete(s.drafts, i, i+1)
				break
			}
		}
	}
}

func (d *draft) isCopyOf(other *draft) bool {
	agree := func(a, b figure, slack float64) bool { return !a.ok || !b.ok || math.Abs(a.value-b.value) <= slack }
	return d.name == "" && d.header != other.header && d.unit == other.unit &&
		d.limit == other.limit && d.remaining == other.remaining &&
		agree(d.window, other.window, 0) && agree(d.reset, other.reset, copySlackS)
}

// named gives the quotas. A vendor's name is added only where it tells two apart.
func (s *scan) named() []guard.Quota {
	slices.SortStableFunc(s.drafts, func(a, b draft) int { return cmp.Compare(a.vendor, b.vendor) })
	quotas := make([]guard.Quota, len(s.drafts))
	for i := range s.drafts {
		quotas[i] = s.drafts[i].quota()
		if vendor := s.drafts[i].vendor; vendor != s.drafts[0].vendor && isTaken(quotas[:i], quotas[i].Name) {
			quotas[i].Name = slug(vendor + "_" + quotas[i].Name)
		}
	}
	numberRepeats(quotas)
	return quotas
}
