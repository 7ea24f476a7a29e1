package manual

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/testbed"
)

var update = flag.Bool("update", false, "redraw the picture of the worked example")

// The worked example of how-it-decides.md.
const (
	exampleLimit  = 1000
	examplePerS   = 25
	exampleWindow = time.Minute
	exampleLag    = 2 * time.Second
	exampleEnd    = 72 * time.Second
	exampleStep   = 10 * time.Millisecond
	picture       = "docs/how-it-decides.svg"
)

// moment is api-1 at one step of the example.
type moment struct {
	at        time.Duration
	remaining float64
	probed    bool
	record    guard.Record
}

// replay drains api-1 beside an instance with plenty of room, which takes over its traffic, and probes both when the guard says to.
func replay() (moments []moment) {
	start, policy := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), guard.DefaultPolicy()
	policy.ClientLag, policy.MaxQuotaPct = exampleLag, 100
	small, large := guard.Key{ID: "api-1"}, guard.Key{ID: "api-2"}
	view := []guard.Instance{{Key: small, Live: true, Owned: true, Policy: &policy}, {Key: large, Live: true, Owned: true, Policy: &policy}}
	c := core.New(start)
	pool := c.NewPool("", "api", time.Time{})
	pool.Sync(view, start)

	var used [2]float64
	each := examplePerS * exampleStep.Seconds()
	for at := time.Duration(0); at <= exampleEnd; at += exampleStep {
		known := len(moments) - int(exampleLag/exampleStep) - 1
		switch {
		case at%exampleWindow == 0:
			clear(used[:])
		case known < 0 || moments[known].record.Routing != guard.Withhold:
			used[0], used[1] = used[0]+each, used[1]+each
		default:
			used[1] += 2 * each
		}
		now, m := start.Add(at), moment{at: at, remaining: exampleLimit - used[0]}
		for i, limit := range []float64{exampleLimit, 10 * exampleLimit} {
			if key := view[i].Key; !now.Before(c.Pacer(pool.Instance(key).Account).Plan().Next) {
				m.probed = m.probed || key == small
				pool.Probed(key, guard.Reading{State: guard.Measured, At: now, Quotas: []guard.Quota{{
					Name: "requests", Unit: guard.UnitRequests, Limit: limit, Remaining: limit - used[i],
					ResetS: new((exampleWindow - at%exampleWindow).Seconds()), WindowS: new(exampleWindow.Seconds()),
				}}})
			}
		}
		for due := c.Due(now); !due.IsZero() && !due.After(now); due = c.Due(now) {
			for _, decision := range c.Tick(now).Decisions {
				for _, change := range decision.Changes {
					view[slices.IndexFunc(view, func(in guard.Instance) bool { return in.Key == change.Record.Key() })].Record = &change.Record
					pool.Sync(view, now)
				}
			}
		}
		m.record, _ = pool.Routing.Record(small, now)
		moments = append(moments, m)
	}
	return moments
}

// turns gives the steps at which api-1 leaves and returns.
func turns(t *testing.T, moments []moment) (out, back int) {
	t.Helper()
	var changes []int
	for i := 1; i < len(moments); i++ {
		if moments[i].record.Routing != moments[i-1].record.Routing {
			changes = append(changes, i)
		}
	}
	if len(changes) != 2 {
		t.Fatalf("the routing changes at the steps %v, and not twice", changes)
	}
	return changes[0], changes[1]
}

func TestTheWorkedExampleIsWhatTheGuardDoes(t *testing.T) {
	t.Parallel()
	moments, page := replay(), testbed.Shipped("docs/how-it-decides.md")
	out, back := turns(t, moments)
	want := []string{
		fmt.Sprintf("allows %d,%03d requests a minute, and gets %d a second", exampleLimit/1000, exampleLimit%1000, examplePerS),
		fmt.Sprintf("`client_lag = %q`", exampleLag),
		fmt.Sprintf("the last %.0f requests", moments[back-int(time.Second/exampleStep)].remaining),
	}
	for _, i := range []int{int(10 * time.Second / exampleStep), out, int(40 * time.Second / exampleStep), back} {
		// A row shows what the last probe found.
		for !moments[i].probed {
			i--
		}
		m := moments[i]
		want = append(want, fmt.Sprintf("| %.3g s | %.1f%% | %.0f%% | `%s` |", m.at.Seconds(), *m.record.HeadroomPct, m.record.ThresholdPct, m.record.Routing))
	}
	for _, text := range want {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %q", text)
		}
	}

	drawn := draw(moments, out, back)
	if *update {
		if err := os.WriteFile(fromRoot(picture), []byte(drawn), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if testbed.Shipped(picture) != drawn {
		t.Errorf("%s is out of date: run this test with -update", picture)
	}
}
