package rivals

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

// figure is a row of the table.
type figure struct {
	name     string
	decimals int
	// of measures a trial. The first contender's is the baseline.
	of func(t, baseline *trial) float64
	// target is what capsync is held to, if anything.
	target string
	met    func(float64) bool
}

func (f figure) none() figure {
	f.target, f.met = "0", func(v float64) bool { return v == 0 }
	return f
}

func (f figure) atLeast(least float64) figure {
	f.target, f.met = fmt.Sprint("≥ ", least), func(v float64) bool { return v >= least }
	return f
}

func (f figure) atMost(most float64) figure {
	f.target, f.met = fmt.Sprint("≤ ", most), func(v float64) bool { return v <= most }
	return f
}

func (f figure) under(limit float64) figure {
	f.target, f.met = fmt.Sprint("< ", limit), func(v float64) bool { return v < limit }
	return f
}

func pct(part, whole int) float64 { return 100 * float64(part) / float64(whole) }

// quantile is NaN, which meets no target, if there are no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return values[int(q*float64(len(values)-1))]
}

func (t *trial) calls() []result { return slices.Concat(t.results...) }

// lateness is the p95 of how many seconds after their time the calls began.
func (t *trial) lateness() float64 {
	var late []float64
	for _, r := range t.calls() {
		late = append(late, r.Late)
	}
	return quantile(late, 0.95)
}

func served(calls []result) []result {
	return slices.DeleteFunc(slices.Clone(calls), func(r result) bool { return r.Error != "" })
}

var (
	failedPct = figure{name: "Failed calls, %", decimals: 1, of: func(t, _ *trial) float64 {
		return pct(len(t.calls())-len(served(t.calls())), len(t.calls()))
	}}
	refusals = figure{name: "Upstream 429s", of: func(t, _ *trial) float64 { return float64(t.counts().Refused) }}

	refusedPct = figure{name: "Refused upstream, %", decimals: 1, of: func(t, _ *trial) float64 {
		return pct(t.counts().Refused, t.counts().Refused+t.counts().Admitted)
	}}
	refusedLaterPct = figure{name: "The same, in the second half", decimals: 1, of: func(t, _ *trial) float64 {
		refused := t.atEnd.Refused - t.halfway.Refused
		return pct(refused, refused+t.atEnd.Admitted-t.halfway.Admitted)
	}}
	// usedPct is of what the quotas refilled, so spending what the buckets began with can take it over 100.
	usedPct = figure{name: "Tokens used, %", decimals: 1, of: func(t, _ *trial) float64 {
		return pct(t.atEnd.Tokens, int(tokensPerMinute*t.plan.length.Minutes()))
	}}
	// delay is how much longer a call that was served took than its answer did.
	delay = figure{name: "Delay, p95, s", decimals: 1, of: func(t, _ *trial) float64 {
		var delays []float64
		for _, r := range served(t.calls()) {
			delays = append(delays, r.Ended-r.Began-(time.Duration(r.Call.answer())*t.perToken).Seconds())
		}
		return quantile(delays, 0.95)
	}}
	// stayedPct is of the turns that were served after another of their conversation.
	stayedPct = figure{name: "Turns that stay, %", decimals: 1, of: func(t, _ *trial) float64 {
		stayed, later, last := 0, 0, map[string]string{}
		for _, r := range served(t.calls()) {
			if before, ok := last[r.Call.Topic]; ok {
				later++
				if before == r.AnswerID {
					stayed++
				}
			}
			last[r.Call.Topic] = r.AnswerID
		}
		return pct(stayed, later)
	}}
	cachedPct = figure{name: "Input from the cache, %", decimals: 1, of: func(t, _ *trial) float64 {
		cached, input := 0, 0
		for _, r := range served(t.calls()) {
			cached += r.Cached
			input += r.Call.prompt()
		}
		return pct(cached, input)
	}}
	// leastShare is of the tokens of the calls that were served before the load ended.
	leastShare = figure{name: "Least share, %", decimals: 1, of: func(t, _ *trial) float64 {
		shares, total := make([]int, len(t.results)), 0
		for i, calls := range t.results {
			for _, r := range served(calls) {
				if r.Ended <= t.plan.length.Seconds() {
					shares[i] += r.Call.charge()
					total += r.Call.charge()
				}
			}
		}
		return pct(slices.Min(shares), total)
	}}
)

// added is how much longer the median call takes than the baseline's.
func added(name string, stream bool) figure {
	median := func(t *trial) float64 {
		var took []float64
		for _, r := range served(t.calls()) {
			if r.Call.Stream == stream {
				took = append(took, 1000*(r.Ended-r.Began))
			}
		}
		return quantile(took, 0.5)
	}
	return figure{name: name, decimals: 2, of: func(t, baseline *trial) float64 { return median(t) - median(baseline) }}
}

// table gives the figures as Markdown, and the targets that capsync missed.
func table(contenders []contender, trials [][]*trial) (markdown string, missed []string) {
	var out strings.Builder
	out.WriteString("| Case | Figure |")
	for _, who := range contenders {
		fmt.Fprintf(&out, " %s |", who.name)
	}
	fmt.Fprintf(&out, " Target |\n|---|---|%s---|\n", strings.Repeat("--:|", len(contenders)))
	for _, row := range trials {
		label := row[0].name
		for _, f := range row[0].figures {
			fmt.Fprintf(&out, "| %s | %s |", label, f.name)
			label = ""
			verdict := ""
			for i, t := range row {
				value := f.of(t, row[0])
				fmt.Fprintf(&out, " %.*f |", f.decimals, value)
				switch {
				case f.met == nil || contenders[i].library != "capsync":
				case f.met(value):
					verdict = ": met"
				default:
					verdict = ": **missed**"
					missed = append(missed, fmt.Sprintf("%s: %s is %.2f, and the target %s", t.name, f.name, value, f.target))
				}
			}
			fmt.Fprintf(&out, " %s%s |\n", f.target, verdict)
		}
	}
	return out.String(), missed
}

func TestTheTableHoldsOnlyCapsyncToTheTargets(t *testing.T) {
	turn := func(topic, endpoint string) result { return result{Call: call{Topic: topic}, AnswerID: endpoint} }
	failed := result{Call: call{Topic: "a"}, Error: "RateLimitError"}
	s := scenario{name: "Talk", figures: []figure{failedPct.none(), stayedPct.atLeast(80)}}
	got, missed := table([]contender{{name: "SDK"}, {name: "capsync", library: "capsync"}}, [][]*trial{{
		{scenario: s, results: [][]result{{turn("a", "small"), failed, turn("a", "small")}, {turn("b", "large")}}},
		{scenario: s, results: [][]result{{turn("a", "small"), turn("a", "large"), turn("a", "large")}, {turn("b", "small")}}},
	}})
	want := `| Case | Figure | SDK | capsync | Target |
|---|---|--:|--:|---|
| Talk | Failed calls, % | 25.0 | 0.0 | 0: met |
|  | Turns that stay, % | 100.0 | 50.0 | ≥ 80: **missed** |
`
	if got != want || len(missed) != 1 {
		t.Errorf("missed %q, in:\n%s", missed, got)
	}
}
