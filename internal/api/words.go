package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/internal/text"
)

// Explain says why an instance is routed as it is, and what else an operator
// should know about it. The page and `capsync status` both show these words.
func Explain(in *client.Instance, now time.Time) (reason string, notes []string) {
	reason = in.Reason.Text()
	if !in.OverrideUntil.IsZero() {
		reason += ", " + timeLeft(in.OverrideUntil, now)
	}
	if in.Override != nil {
		notes = append(notes, text.Clean(in.Override.Credit()))
	}
	for _, q := range in.Quotas {
		switch limit := text.Amount(q.Limit); {
		case q.Evidence == guard.EvidenceLearned && q.WindowS != nil && *q.WindowS > 0:
			notes = append(notes, text.Clean(fmt.Sprintf("learned limit: %s %s a second", text.Amount(q.Limit / *q.WindowS), q.Unit)))
		case q.Evidence == guard.EvidenceLearned:
			notes = append(notes, fmt.Sprintf("learned limit: %s calls at once, %s now", limit, text.Amount(max(0, q.Limit-q.Remaining))))
		case q.Unit == guard.UnitConcurrency:
			notes = append(notes, fmt.Sprintf("%s of %s slots busy", text.Amount(max(0, q.Limit-q.Remaining)), limit))
		}
	}
	switch {
	case in.Detail != "":
		notes = append(notes, text.Clean(in.Detail))
	case in.UnknownReason != "":
		notes = append(notes, text.Clean(in.UnknownReason.Text()))
	}
	if in.Observe {
		notes = append(notes, "observed only: not published")
	}
	if stateOf(in) == unpublished {
		notes = append(notes, "not published yet: clients still see it "+string(stateFor(in.Published, "")))
	}
	if in.Leaving {
		notes = append(notes, "leaving")
	}
	if in.IntervalStretched {
		interval := time.Duration(in.ProbeIntervalS * float64(time.Second))
		notes = append(notes, fmt.Sprintf("probe interval stretched to %v by max_quota_pct", interval.Round(100*time.Millisecond)))
	}
	if in.ThresholdCapped {
		notes = append(notes, "probes are too slow for this quota")
	}
	return text.Clean(reason), notes
}

// DescribeOverride is an override in one line.
func DescribeOverride(o guard.Override, now time.Time) string {
	target := "every instance"
	if o.Instance != "" {
		target = o.Instance
	}
	return text.Clean(fmt.Sprintf("%s %s of %s, %s: %s", o.Routing, target, o.Service, timeLeft(o.Until, now), o.Credit()))
}

// DescribeOwners says who owns what in a registry, in a line for each member
// that names at most limit services.
func DescribeOwners(r client.Registry, limit int) []string {
	owned := servicesByOwner(r)
	var lines []string
	for _, member := range r.Members {
		list := cmp.Or(listOf(owned[member], limit), "nothing")
		if member == r.Member {
			member += " (this daemon)"
		}
		lines = append(lines, text.Clean(member+" owns "+list))
	}
	return lines
}

// DescribeTraffic is what the reports for a service have shown.
func DescribeTraffic(s client.Service) string {
	return fmt.Sprintf("%d reported, %d refused", s.Requests, s.Refusals)
}

// DescribeReports says what has become of all reports, in a line for each outcome.
func DescribeReports(counts client.ReportCounts) []string {
	var lines []string
	for _, code := range slices.Sorted(maps.Keys(counts.Outcomes)) {
		line := fmt.Sprintf("%d %s", counts.Outcomes[code], code)
		if outcome := report.Outcome(code); outcome != report.Accepted {
			line += " (" + outcome.Text() + ")"
		}
		lines = append(lines, text.Clean(line))
	}
	if counts.DatagramsDropped > 0 {
		lines = append(lines, fmt.Sprintf("%d dropped (datagrams came faster than they were read)", counts.DatagramsDropped))
	}
	return lines
}

// Warnings says what the traffic shows to be set up wrong, in a line for each kind of fault.
func Warnings(status client.Status) []string {
	var silent, bypassed, bare, uncharged []string
	for _, s := range status.Services {
		if s.Silent {
			silent = append(silent, s.Service)
		}
		for _, instance := range s.Bypassed {
			bypassed = append(bypassed, instance+" of "+s.Service)
		}
		if s.Bare503s > 0 {
			bare = append(bare, fmt.Sprintf("%s (%d)", s.Service, s.Bare503s))
		}
	}
	for _, b := range status.Budgets {
		if b.NoAmounts {
			uncharged = append(uncharged, b.Unit+" for "+budgetOwner(b))
		}
	}
	return slices.Concat(
		naming("no reports are arriving for %s: if there is traffic, check what sends them", silent),
		naming("traffic still reaches %s, withheld long ago: a client ignores the registry", bypassed),
		naming("many 503s with no sign of a rate limit come from %s: if that is how it refuses, set throttled_status = [503] in its probe block", bare),
		naming("a budget has seen traffic but no amount of %s: send that unit in needs and reports, or for usd set price_per_million", uncharged),
	)
}

// Shortages says which services have no instance that serves, and which have too few with room.
func Shortages(instances []client.Instance) (problems []string) {
	var empty, exhausted []string
	for _, pool := range pools(instances) {
		switch {
		case pool[0].ServingElsewhere == 0 && !slices.ContainsFunc(pool, func(in client.Instance) bool { return serves(&in) }):
			empty = append(empty, pool[0].Service)
		case slices.ContainsFunc(pool, func(in client.Instance) bool { return !in.Observe && in.Reason == guard.ReasonLastResort }):
			exhausted = append(exhausted, pool[0].Service)
		}
	}
	return slices.Concat(naming("no instance is serving in %s", empty), naming("too few instances have room in %s", exhausted))
}

// naming is a line about some names, or no line if there are none.
func naming(format string, names []string) []string {
	if len(names) == 0 {
		return nil
	}
	return []string{text.Clean(fmt.Sprintf(format, listOf(names, servicesNamed)))}
}

// DescribeStates counts instances as the page does.
func DescribeStates(instances []client.Instance) string {
	t := count(instances)
	line := fmt.Sprintf("%d advertised, %d warned, %d withheld", t[advertised], t[warned], t[withheld])
	for _, rare := range []state{unpublished, standby, observed} {
		if t[rare] > 0 {
			line += fmt.Sprintf(", %d %s", t[rare], rare)
		}
	}
	return line
}

// listOf joins at most limit names, and counts the rest.
func listOf(names []string, limit int) string {
	if len(names) > limit {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
	}
	return strings.Join(names, ", ")
}

func timeLeft(until, now time.Time) string {
	return text.Span(until.Sub(now).Round(time.Second)) + " left"
}
