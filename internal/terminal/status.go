package terminal

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/api"
)

// A watch runs on a screen of its own, and leaves the user's as it was.
const (
	EnterOwnScreen = "\x1b[?1049h"
	LeaveOwnScreen = "\x1b[?1049l"
)

const (
	barWidth = 10
	// servicesNamed is how many of a member's services a terminal lists.
	servicesNamed = 8
)

// statusView is a status as text.
type statusView struct {
	screen Screen
	status client.Status
	// service, if set, is the one that was asked for.
	service string
	now     time.Time
}

// Status is the whole of a status. A service that is not empty is the one that was asked for.
func (s Screen) Status(status client.Status, service string, now time.Time) []string {
	return statusView{s, status, service, now}.lines(len(status.Instances))
}

// StatusFrame is one frame of a watch, below a heading: as much of the status as fits, or else the fault that kept it away.
// It paints over the last frame without clearing it first, which would flicker.
func (s Screen) StatusFrame(heading string, status client.Status, service string, fault error, now time.Time) string {
	const home, eraseLine, eraseBelow = "\x1b[H", "\x1b[2K", "\x1b[J"
	lines := append(s.Labelled(now.Format("15:04:05 MST"), Bold, heading), "")
	if fault != nil {
		cause, _, _ := strings.Cut(fault.Error(), "\n")
		lines = append(lines, s.Labelled("Retrying", Red, cause)...)
	} else {
		lines = append(lines, statusView{s, status, service, now}.fitted(s.height-len(lines)-1)...)
	}
	return home + eraseLine + strings.Join(lines, "\n"+eraseLine) + "\n" + eraseBelow
}

// lines shows the n instances that most need a look, then the rest of the status.
func (v statusView) lines(n int) []string {
	var lines []string
	if shown := api.Worst(v.status.Instances, n); len(shown) > 0 {
		lines = append(v.table(shown).Lines(v.screen), "")
	}
	lines = append(lines, v.screen.Labelled("Instances", Bold, v.summary(n))...)
	for _, problem := range api.Shortages(v.status.Instances) {
		lines = append(lines, v.screen.Labelled("Problem", Red, problem)...)
	}
	for _, o := range v.status.Overrides {
		lines = append(lines, v.screen.Labelled("Override", Yellow, api.DescribeOverride(o, v.now))...)
	}
	lines = append(lines, v.budgets()...)
	lines = append(lines, v.reports()...)
	lines = append(lines, v.queues()...)
	for _, r := range v.status.Registries {
		lines = append(lines, v.registry(r)...)
	}
	return append(lines, v.peers()...)
}

func (v statusView) peers() []string {
	p := v.status.Peers
	if p == nil {
		return nil
	}
	line, st := p.Granter+" grants", Bold
	switch p.Granter {
	case "":
		line, st = "no daemon grants until one takes over", Yellow
	case p.Self:
		line = "this daemon grants"
	}
	if p.Problem != "" {
		line, st = line+", but: "+p.Problem, Yellow
	}
	others := slices.DeleteFunc(slices.Clone(p.Members), func(m string) bool { return m == p.Self })
	if v.screen.IsTerminal() && len(others) > servicesNamed {
		others = append(others[:servicesNamed], fmt.Sprintf("%d more", len(others)-servicesNamed))
	}
	members := append([]string{p.Self + " (this daemon)"}, others...)
	return append(v.screen.Labelled("Peers", Bold, strings.Join(members, ", ")), v.screen.Labelled("Grants", st, line)...)
}

func (v statusView) budgets() (lines []string) {
	all := v.status.Budgets
	shown := api.DescribeBudgets(all, v.screen.atMost(servicesNamed, len(all)), v.now)
	for _, b := range shown {
		lines = append(lines, v.screen.Labelled("Budget", Bold, b.Name+": "+b.Left+", "+b.Renews)...)
	}
	return append(lines, v.leftOut("Budget", len(all)-len(shown))...)
}

func (v statusView) leftOut(label string, n int) []string {
	if n == 0 {
		return nil
	}
	return v.screen.Labelled(label, Bold, fmt.Sprintf("and %d more: a pipe gets them all", n))
}

// reports begins with the warnings, which a short screen must not cut off.
func (v statusView) reports() (lines []string) {
	services := v.status.Services
	for _, warning := range api.Warnings(v.status) {
		lines = append(lines, v.screen.Labelled("Warning", Yellow, warning)...)
	}
	if v.screen.IsTerminal() && len(services) > servicesNamed {
		all := client.Service{Service: fmt.Sprintf("%d services", len(services))}
		for _, s := range services {
			all.Requests, all.Refusals = all.Requests+s.Requests, all.Refusals+s.Refusals
		}
		services = []client.Service{all}
	}
	for _, s := range services {
		lines = append(lines, v.screen.Labelled("Requests", Bold, s.Service+": "+api.DescribeTraffic(s))...)
	}
	for _, line := range api.DescribeReports(v.status.Reports) {
		lines = append(lines, v.screen.Labelled("Reports", Bold, line)...)
	}
	return lines
}

// fitted shows as many instances as fit in height lines.
func (v statusView) fitted(height int) []string {
	for n := max(min(height, len(v.status.Instances)), 0); ; n-- {
		if lines := v.lines(n); len(lines) <= height || n == 0 {
			return lines[:max(min(len(lines), height), 0)]
		}
	}
}

// instanceColumn is a column of the table, and how to fill it.
type instanceColumn struct {
	Column
	cell func(*client.Instance) Cell
	// unused leaves out a column that no instance has a value for.
	unused bool
}

func (v statusView) columns() []instanceColumn {
	type in = *client.Instance
	none := func(has func(client.Instance) bool) bool { return !slices.ContainsFunc(v.status.Instances, has) }
	return slices.DeleteFunc([]instanceColumn{
		{Column: Column{Title: "SERVICE", Shrinks: true}, cell: func(i in) Cell { return Cell{Text: i.Service} }},
		{Column: Column{Title: "INSTANCE", Shrinks: true}, cell: func(i in) Cell { return Cell{Text: i.Key().String()} }},
		{Column: Column{Title: "VERDICT", Worth: Extra}, cell: func(i in) Cell { return Cell{Text: string(i.Verdict)} }},
		{Column: Column{Title: "ROUTING"}, cell: routing},
		{
			Column: Column{Title: "SINCE", Right: true, Worth: Useful}, cell: func(i in) Cell { return Cell{Text: age(i.Since, v.now)} },
			unused: none(func(i client.Instance) bool { return !i.Since.IsZero() }),
		},
		{Column: Column{Worth: Useful}, cell: func(i in) Cell { return Cell{v.bar(i), routing(i).Style} }},
		{Column: Column{Title: "HEADROOM", Right: true}, cell: headroom},
		{Column: Column{Title: "NEEDS", Right: true, Worth: Useful}, cell: func(i in) Cell { return Cell{Text: fmt.Sprintf("%.1f%%", i.ThresholdPct)} }},
		{
			Column: Column{Title: "WEIGHT", Right: true, Worth: Useful}, cell: weight,
			unused: none(func(i client.Instance) bool { return i.Weight > 0 }),
		},
		{
			Column: Column{Title: "EVIDENCE", Worth: Extra}, cell: func(i in) Cell { return Cell{Text: cmp.Or(string(i.Evidence), "none")} },
			unused: len(v.status.Services) == 0, // with no reports, all evidence is a probe's
		},
		{Column: Column{Title: "REASON"}, cell: v.reason},
	}, func(c instanceColumn) bool { return c.unused })
}

func (v statusView) table(instances []*client.Instance) *Table {
	t, columns := &Table{}, v.columns()
	for _, c := range columns {
		t.Columns = append(t.Columns, c.Column)
	}
	for _, in := range instances {
		cells := make([]Cell, len(columns))
		for i, c := range columns {
			cells[i] = c.cell(in)
		}
		t.Add(cells...)
	}
	return t
}

func (v statusView) reason(in *client.Instance) Cell {
	reason, notes := api.Explain(in, v.now)
	return Cell{Text: strings.Join(append([]string{reason}, notes...), "; ")}
}

func routing(in *client.Instance) Cell {
	if in.Reason == guard.ReasonStandbyIdle {
		return Cell{Text: "standby"}
	}
	return Cell{string(in.Routing), map[guard.Routing]Style{guard.Advertise: Green, guard.Warn: Yellow, guard.Withhold: Red}[in.Routing]}
}

func headroom(in *client.Instance) Cell {
	if in.HeadroomPct == nil {
		return Cell{Text: "unknown"}
	}
	return Cell{Text: fmt.Sprintf("%.1f%%", *in.HeadroomPct)}
}

func weight(in *client.Instance) Cell {
	switch {
	case in.Weight == 0:
		return Cell{Text: "-"}
	case in.Weight < 100:
		return Cell{Text: fmt.Sprintf("%.3g/s", in.Weight)}
	}
	return Cell{Text: fmt.Sprintf("%.0f/s", in.Weight)}
}

// age is a time in the past, in the largest unit of which it is at least two.
func age(since, now time.Time) string {
	const day = 24 * time.Hour
	switch d := max(now.Sub(since), 0); {
	case since.IsZero():
		return "-"
	case d >= 2*day:
		return fmt.Sprintf("%dd", d/day)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%dm", d/time.Minute)
	default:
		return fmt.Sprintf("%ds", d/time.Second)
	}
}

// bar draws headroom with a mark at the threshold. The fill passes the mark
// exactly when the headroom is enough, whatever rounding would say.
func (v statusView) bar(in *client.Instance) string {
	full, empty, mark := "#", ".", "|"
	if v.screen.IsTerminal() {
		full, empty, mark = "█", "░", "│"
	}
	if in.HeadroomPct == nil {
		return strings.Repeat("?", barWidth+1)
	}
	cells := func(pct float64) int { return int(math.Round(pct * barWidth / 100)) }
	filled, markAt := cells(*in.HeadroomPct), min(max(cells(in.ThresholdPct), 0), barWidth-1)
	if *in.HeadroomPct >= in.ThresholdPct {
		filled = max(filled, markAt+1)
	} else {
		filled = min(filled, markAt)
	}
	bar := slices.Repeat([]string{empty}, barWidth)
	for i := range min(filled, barWidth) {
		bar[i] = full
	}
	return strings.Join(slices.Insert(bar, markAt, mark), "")
}

func (v statusView) summary(shown int) string {
	total := len(v.status.Instances)
	if total == 0 {
		return "none that this daemon guards"
	}
	line := api.DescribeStates(v.status.Instances)
	if shown < total {
		line += fmt.Sprintf(" (the worst %d are shown)", shown)
	}
	return line
}

func (v statusView) registry(r client.Registry) []string {
	state, st := "ready", Bold
	switch {
	case !r.Ready:
		state, st = "NOT READY: "+cmp.Or(r.Problem, "starting"), Red
	case r.Problem != "":
		state, st = "ready, but: "+r.Problem, Yellow
	}
	lines := v.screen.Labelled("Registry", st, r.Name+" is "+state)
	if v.service != "" {
		owner := r.Owners[v.service]
		if owner == "" {
			return lines
		}
		r.Members, r.Owners = []string{owner}, map[string]string{v.service: owner}
	}
	for _, line := range api.DescribeOwners(r, v.screen.atMost(servicesNamed, len(r.Owners))) {
		lines = append(lines, v.screen.Labelled("Member", Bold, line)...)
	}
	return lines
}
