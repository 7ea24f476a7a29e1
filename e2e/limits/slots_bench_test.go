package limits

import (
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/limited"
)

var longStream = flag.Duration("stream", 7*time.Minute, "how long the stream lasts that must keep its slot")

func slotsQuota(n int) string { return fmt.Sprintf(`quota "concurrency" { limit = %d }`, n) }

func slotted(n int) limited.Config {
	return limited.Config{Slots: n, Limit: 1_000_000, NoFigures: true}
}

func slotCases() []scenario {
	return []scenario{
		{Result: report.Result{Section: report.Streams, Case: "Streams"}, name: "six", setups: []setup{backoff, adaptive, declared, withPeers, learning}, run: streams},
		{Result: report.Result{Section: report.Holding, Case: "One slot"}, name: "one", setups: []setup{declared, withPeers}, run: holding},
	}
}

// streams takes a mean stream for its window.
func streams(t *trial) {
	const from, until = warmUp * 11 * time.Second, 6 * time.Minute
	settings, refusals, refused, busy := slotsQuota(3), none, noTarget, atLeast(95)
	if t.setup == learning {
		settings, refusals, refused, busy = "", noTarget, atMost(3), atLeast(85)
	}
	t.startFleet(settings, slotted(3), slotted(3)).run(crew{agents: 10, shortest: 2 * time.Second, longest: 20 * time.Second, stream: true, until: until})
	measured := t.sent(from, until)
	t.figure("Streams", 0, float64(len(measured.served())), noTarget)
	t.figure("Refusals", 0, float64(measured.refused()), noTarget)
	t.figure(refusedPct, 1, measured.refusedPct(), refused)
	t.figure("Slots busy, %", 1, t.busyPct(6, from, until), busy)
	t.figure("Refusals from the start", 0, float64(t.sent(0, until).refused()), refusals)
}

// holding has a caller take the one slot and vanish. Then a long stream takes it, while another agent keeps asking.
// With peers, those that hold it ask the daemon that doesn't grant.
func holding(t *trial) {
	f := t.startFleet(slotsQuota(1), slotted(1))
	testbed.Must((&agent{fleet: f, number: 1}).ask(t.Context()))

	// The stream comes first, and the other agent once it has surely begun.
	const vanished, patience = client.DefaultReserve, 10 * time.Second
	other := slow(1, vanished+*longStream+2*patience)
	other.from = vanished + patience
	f.run(other, crew{agents: 1, shortest: *longStream, longest: *longStream, stream: true, until: other.from})

	all := t.sent(0, other.until)
	i := slices.IndexFunc(all, func(c call) bool { return c.ended-c.sent >= *longStream })
	if i < 0 {
		t.Fatalf("the slot was not free %v after its caller had vanished", other.from)
	}
	stream := all[i]
	t.figure("Seconds until a vanished caller's slot is free", 1, stream.sent.Seconds(), atMost((vanished + time.Second).Seconds()))
	t.figure("Minutes of one stream", 0, (stream.ended - stream.sent).Minutes(), noTarget)
	t.figure("Other calls sent meanwhile", 0, float64(len(t.sent(stream.sent, stream.ended))-1), none)
	t.figure("Other calls served after it", 0, float64(len(t.sent(stream.ended, other.until).served())), atLeast(1))
}
