package worlds

import (
	"fmt"
	"io"
	"strings"

	"github.com/capsync/capsync/guard"
)

// Trace judges one world, and writes each record that is published and what each second brought to each instance.
func Trace(out io.Writer, seed uint64, newSubject func() Subject) Result {
	w := Draw(seed)
	fmt.Fprintf(out, "%v\nEach second, for each instance: routing (+ advertise, ~ warn, - withhold), sent/failed, true headroom, live weight.\n", w)
	result := judge(w, newSubject, out)
	fmt.Fprintln(out, result)
	if s := result.Saturation; s != nil {
		fmt.Fprintf(out, "Greedy callers got %.0f of %.0f.\n", s.Served, s.Due)
	}
	for _, v := range result.Violations {
		fmt.Fprintln(out, v)
	}
	return result
}

func (r *run) traceLine(line string) {
	if r.trace != nil {
		fmt.Fprintf(r.trace, "%8.3f %s\n", r.now.Seconds(), line)
	}
}

func (r *run) traceRecord(record guard.Record) {
	if r.trace == nil {
		return
	}
	line := fmt.Sprintf("%s: %s, %s, %s", record.ResourceID, record.Routing, record.Reason, record.Verdict)
	if record.HeadroomPct != nil {
		line += fmt.Sprintf(", %.1f%% against %.1f%%", *record.HeadroomPct, record.ThresholdPct)
	}
	if record.Weight > 0 {
		line += fmt.Sprintf(", weight %g of %g", record.Weight, record.FullWeight)
	}
	r.traceLine(line)
}

func (r *run) traceSecond() {
	if r.trace == nil {
		return
	}
	marks := map[guard.Routing]string{guard.Advertise: "+", guard.Warn: "~", guard.Withhold: "-"}
	var b strings.Builder
	for i := range r.seen {
		s := &r.seen[i]
		fmt.Fprintf(&b, "| %si%d %3d/%-3d %3.0f%% ", marks[r.routing(i)], i, s.sent-s.tracedSent, s.failed-s.tracedFailed, 100*r.servers[i].headroom(r.now))
		if r.w.setsWeights {
			fmt.Fprintf(&b, "w%-6.3g ", s.liveWeight)
		}
		s.tracedSent, s.tracedFailed = s.sent, s.failed
	}
	r.traceLine(fmt.Sprintf("%s| %d unsent so far", &b, r.tally.TurnedAway))
}
