package worlds

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
)

// targetShare is what callers that saturate a known quota must get of it.
const targetShare = 0.95

// Report is the judgement of many worlds. It prints as a page of text.
type Report []Result

// Score sums up some worlds.
type Score struct {
	// Worlds counts those that are scored.
	Worlds int
	// Passed have no Excess, and FarWorse more than 2 points of it. RawWorse failed 2 points more, with nothing allowed.
	Passed, FarWorse, RawWorse int
	// PassedAsAsked and FarWorseUnasked also allow for what the config holds back.
	PassedAsAsked, FarWorseUnasked int
	MeanGain                       float64
	// Saturated counts the worlds with a Saturation, and Starved those of them that got less than 95%.
	Saturated, Starved int
	MeanShare          float64
}

// Score sums up the results.
func (rs Report) Score() (s Score) {
	count := func(n *int, holds bool) {
		if holds {
			*n++
		}
	}
	for _, r := range rs {
		if r.Saturation != nil {
			s.Saturated++
			s.MeanShare += r.Saturation.Share()
			count(&s.Starved, r.Saturation.Share() < targetShare)
		}
		if r.Scored() {
			s.Worlds++
			s.MeanGain += r.Gain()
			count(&s.Passed, r.Excess() <= 0)
			count(&s.FarWorse, r.Excess() > 2)
			count(&s.RawWorse, r.Gain() < -2)
			count(&s.PassedAsAsked, r.Unasked() <= 0)
			count(&s.FarWorseUnasked, r.Unasked() > 2)
		}
	}
	s.MeanGain /= float64(max(1, s.Worlds))
	s.MeanShare /= float64(max(1, s.Saturated))
	return s
}

// Violations gives all that were found, in the order of the worlds.
func (rs Report) Violations() (all []Violation) {
	for _, r := range rs {
		all = append(all, r.Violations...)
	}
	return all
}

func (rs Report) where(keep func(Result) bool) Report {
	return slices.DeleteFunc(slices.Clone(rs), func(r Result) bool { return !keep(r) })
}

func (r Result) String() string {
	return fmt.Sprintf("%+.1f: %.1f%% of %d failed against %.1f%% (unsent %.1f, batch %.1f against %.1f, probes %.1f, held back %.1f). %v",
		r.Unasked(), r.points(float64(r.With.Failed)), r.Twin.Calls, r.points(float64(r.Twin.Failed)), r.points(float64(r.With.TurnedAway)),
		r.points(float64(r.With.BatchFailed)), r.points(float64(r.Twin.BatchFailed)), r.points(r.With.ProbesSpent), r.points(r.HeldBack), r.World)
}

func (rs Report) String() string {
	var b strings.Builder
	s := rs.Score()
	pct := func(n int) float64 { return 100 * float64(n) / float64(max(1, s.Worlds)) }
	fmt.Fprintf(&b, "%d worlds, of which %d are not scored, as their callers ask under a budget.\n", len(rs), len(rs)-s.Worlds)
	fmt.Fprintf(&b, "No worse than the twin: %d (%.1f%%). Over 2 points worse: %d, or %d with nothing allowed. Mean gain: %+.2f points.\n",
		s.Passed, pct(s.Passed), s.FarWorse, s.RawWorse, s.MeanGain)
	fmt.Fprintf(&b, "Allowing also for the reserve and the standby that the config holds back: %d (%.1f%%) no worse, %d over 2 points worse.\n",
		s.PassedAsAsked, pct(s.PassedAsAsked), s.FarWorseUnasked)
	fmt.Fprintf(&b, "Greedy callers got %.1f%% of a known quota on average, and under 95%% in %d of %d worlds.\n\n", 100*s.MeanShare, s.Starved, s.Saturated)
	rs.printKinds(&b)
	rs.printWorst(&b)
	rs.printViolations(&b)
	return b.String()
}

func (rs Report) printKinds(b *strings.Builder) {
	table := tabwriter.NewWriter(b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "kind\tworlds\tworse\tover 2\traw over 2\tworse, unasked\tover 2, unasked\tmean gain\tgreedy under 95%")
	for _, kindOf := range []func(*World) string{
		func(w *World) string { return "clients: " + string(w.clients) },
		func(w *World) string { return "figures: " + string(w.figures) },
		func(w *World) string { return "limiter: " + string(w.limiter) },
	} {
		kinds := map[string]Report{}
		for _, r := range rs {
			kinds[kindOf(r.World)] = append(kinds[kindOf(r.World)], r)
		}
		for _, kind := range slices.Sorted(maps.Keys(kinds)) {
			s := kinds[kind].Score()
			fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%+.2f\t%d of %d\n", kind, s.Worlds, s.Worlds-s.Passed, s.FarWorse, s.RawWorse,
				s.Worlds-s.PassedAsAsked, s.FarWorseUnasked, s.MeanGain, s.Starved, s.Saturated)
		}
	}
	_ = table.Flush() // a Builder takes all
}

func (rs Report) printWorst(b *strings.Builder) {
	worst := rs.where(Result.Scored)
	slices.SortStableFunc(worst, func(x, y Result) int { return cmp.Compare(y.Unasked(), x.Unasked()) })
	fmt.Fprintln(b, "\nThe worst, by points beyond every allowance:")
	for _, r := range worst[:min(10, len(worst))] {
		fmt.Fprintln(b, r)
	}
	starved := rs.where(func(r Result) bool { return r.Saturation != nil && r.Saturation.Share() < targetShare })
	slices.SortStableFunc(starved, func(x, y Result) int { return cmp.Compare(x.Saturation.Share(), y.Saturation.Share()) })
	fmt.Fprintln(b, "\nThe least that greedy callers got:")
	for _, r := range starved[:min(10, len(starved))] {
		fmt.Fprintf(b, "%.0f%%: %.0f of %.0f. %v\n", 100*r.Saturation.Share(), r.Saturation.Served, r.Saturation.Due, r.World)
	}
}

func (rs Report) printViolations(b *strings.Builder) {
	all, byCheck := rs.Violations(), map[Check][]Violation{}
	for _, v := range all {
		byCheck[v.Check] = append(byCheck[v.Check], v)
	}
	fmt.Fprintf(b, "\nBroken promises: %d.\n", len(all))
	for _, check := range slices.Sorted(maps.Keys(byCheck)) {
		found := byCheck[check]
		fmt.Fprintf(b, "Promise %s, in %d worlds:\n", check, len(found))
		for _, v := range found[:min(3, len(found))] {
			fmt.Fprintf(b, "  seed %d at %.1fs: %s\n", v.Seed, v.At.Seconds(), v.Detail)
		}
	}
}
