package terminal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
)

// Route is the grants of an answer, and what to do about the rest.
func (s Screen) Route(answer client.RouteAnswer, now time.Time) []string {
	var lines []string
	if len(answer.Grants) > 0 {
		grants := Table{Columns: []Column{{Title: "INSTANCE", Shrinks: true}, {Title: "ADDRESS"}, {Title: "TIER", Worth: Extra}, {Title: "GRANT"}}}
		for _, g := range answer.Grants {
			name := guard.Key{Node: g.Node, ID: g.ResourceID}.String()
			amount := formatAmounts(g.Amount)
			if g.Unverified {
				amount += " (unverified)"
			}
			grants.Add(Cell{Text: name}, Cell{Text: cmp.Or(g.URL, g.Address)}, Cell{Text: g.Tier}, Cell{Text: amount})
		}
		lines = append(grants.Lines(s), "")
	}
	if len(answer.Unplaced) > 0 {
		lines = append(lines, s.Labelled("Unplaced", Red, formatAmounts(answer.Unplaced))...)
	}
	if len(answer.Largest) > 0 {
		lines = append(lines, s.Labelled("Largest that fits", Red, formatAmounts(answer.Largest))...)
	}
	for _, u := range answer.Unreported {
		name := guard.Key{Node: u.Node, ID: u.ResourceID}.String()
		lines = append(lines, s.Labelled("Unreported", Yellow, name+" gives no figure for "+strings.Join(u.Units, ", "))...)
	}
	lines = append(lines, s.Labelled("Directive", Bold, formatDirective(answer.Directive, now))...)
	if why := answer.Directive.Why; why != "" {
		lines = append(lines, s.Labelled("Why", Bold, why)...)
	}
	if id := answer.Reservation; id != "" {
		lines = append(lines, s.Labelled("Reserved", Bold, "until "+formatDeadline(answer.ExpiresAt, now))...)
		lines = append(lines, s.Labelled("To give back", Bold, "capsync route --release "+id)...)
	}
	return lines
}

func formatAmounts(amounts guard.Amounts) string {
	var parts []string
	for _, unit := range slices.Sorted(maps.Keys(amounts)) {
		parts = append(parts, unit+"="+strconv.FormatFloat(amounts[unit], 'f', -1, 64))
	}
	return strings.Join(parts, " ")
}

func formatDirective(d guard.Directive, now time.Time) string {
	line := string(d.Action)
	if len(d.Instances) > 0 {
		line += " " + strings.Join(d.Instances, ", ")
	}
	if d.MaxPerS != nil {
		line += " to " + strconv.FormatFloat(*d.MaxPerS, 'f', 2, 64) + " a second"
	}
	if !d.Until.IsZero() {
		line += " until " + formatDeadline(d.Until, now)
	}
	return line
}

func formatDeadline(t, now time.Time) string {
	return fmt.Sprintf("%s (in %v)", t.Format(time.RFC3339), max(t.Sub(now), 0).Round(time.Second))
}
