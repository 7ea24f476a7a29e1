package rivals

import (
	"flag"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed/openaimock"
)

var (
	columns = flag.String("columns", "sdk,simple-shuffle,simple-shuffle+loop,capsync", "the contenders: sdk, capsync, or a strategy of LiteLLM's with any of +checks, +enforce, +loop, +nocooldown, +redis and +retries")
	cases   = flag.String("cases", "", "run only the cases whose names match this")
)

// routerOptions are the settings of LiteLLM's Router that were tried.
var routerOptions = map[string]map[string]any{
	"checks":     {"enable_pre_call_checks": true},
	"enforce":    {"optional_pre_call_checks": []string{"enforce_model_rate_limits"}},
	"loop":       {},
	"nocooldown": {"disable_cooldowns": true},
	"redis":      {"redis_host": "127.0.0.1"},
	// Only a policy makes it retry while every endpoint is cooling down.
	"retries": {"num_retries": 15, "retry_policy": map[string]int{"RateLimitErrorRetries": 15}},
}

func contenderOf(b *testing.B, column string) contender {
	switch column {
	case "sdk":
		return contender{name: "SDK alone", library: column}
	case "capsync":
		return contender{name: column, library: column}
	}
	words := strings.Split(column, "+")
	who := contender{name: "LiteLLM, " + column, library: "litellm", router: map[string]any{"routing_strategy": words[0]}}
	who.loop = slices.Contains(words, "loop")
	for _, word := range words[1:] {
		if routerOptions[word] == nil {
			b.Fatalf("-columns: %q is not an option of the Router", word)
		}
		maps.Copy(who.router, routerOptions[word])
	}
	return who
}

// sleepers are the scenarios whose calls mostly sleep, and so can run side by side.
func sleepers() []scenario {
	const length, outageRun = 3 * time.Minute, 2 * time.Minute
	noFailure := failedPct.none()
	return []scenario{
		{
			name: "120% of three quotas", plan: singleCalls(120, length), perToken: perToken, low: true,
			figures: []figure{noFailure, refusals.none(), usedPct.atLeast(95), delay},
		},
		{
			name: "One endpoint gives 500s", plan: singleCalls(60, outageRun), perToken: perToken, outage: (*openaimock.Server).Fail,
			figures: []figure{noFailure, delay},
		},
		{
			name: "One refuses connections", plan: singleCalls(60, outageRun), perToken: perToken, outage: (*openaimock.Server).Refuse,
			figures: []figure{noFailure, delay},
		},
		{
			name: "No figures, at 80%", plan: singleCalls(80, length), perToken: perToken, low: true, noFigures: true,
			figures: []figure{noFailure, refusedPct.atMost(2), delay},
		},
		{
			name: "No figures, at 120%", plan: singleCalls(120, length), perToken: perToken, low: true, noFigures: true,
			figures: []figure{noFailure, refusedPct.atMost(2), refusedLaterPct, usedPct, delay},
		},
		{
			name: "Conversations, at 60%", plan: conversations(60, length), perToken: perToken, sessions: true,
			figures: []figure{failedPct, stayedPct.atLeast(95), cachedPct},
		},
		{
			name: "Conversations, at 120%", plan: conversations(120, length), perToken: perToken, sessions: true, low: true,
			figures: []figure{failedPct, stayedPct.atLeast(80), cachedPct, usedPct},
		},
	}
}

func BenchmarkRivals(b *testing.B) {
	var contenders []contender
	for column := range strings.SplitSeq(*columns, ",") {
		contenders = append(contenders, contenderOf(b, column))
	}
	// Answers are quick, so that the quotas hold back the small callers, and not their own calls. That keeps the CPU busy.
	shares := scenario{
		name: "Callers with 2, 2 and 8 at once", plan: greedy(20*time.Second, 2, 2, 8), perToken: perToken / 100, low: true,
		figures: []figure{leastShare.atLeast(30)},
	}
	overhead := scenario{
		name: "Added to a call, with room", plan: evenCalls(200, time.Duration(len(contenders))*stagger), scale: 100,
		figures: []figure{added("Whole answer, median, ms", false).under(2), added("Stream, median, ms", true).under(2)},
	}
	wanted := regexp.MustCompile(*cases)
	var trials [][]*trial
	for _, together := range [][]scenario{sleepers(), {shares}, {overhead}} {
		if together = slices.DeleteFunc(together, func(s scenario) bool { return !wanted.MatchString(s.name) }); len(together) > 0 {
			trials = append(trials, run(b, contenders, together)...)
		}
	}
	late := 0.0
	for _, row := range trials {
		for i, t := range row {
			explainFailures(contenders[i], t)
			late = max(late, t.lateness())
		}
	}
	markdown, missed := table(contenders, trials)
	fmt.Printf("\n%s\n", markdown) // b.Log would cut it short
	if late > 0.25 {
		b.Fatalf("the figures are void: in some case, one call in twenty began over %.2f s late. Run this on an idle machine", late)
	}
	for _, miss := range missed {
		b.Error(miss)
	}
}

// explainFailures prints how many calls ended in each kind of error, with an example.
func explainFailures(who contender, t *trial) {
	byKind := map[string][]string{}
	for _, r := range t.calls() {
		if kind, message, failed := strings.Cut(r.Error, ": "); failed {
			byKind[kind] = append(byKind[kind], message)
		}
	}
	for kind, messages := range byKind {
		fmt.Printf("%s; %s: %d of %s, such as %.120q\n", t.name, who.name, len(messages), kind, messages[0])
	}
}
