package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/text"
)

// The limits on many reports. docs/openapi.yaml states them.
const (
	// MaxBodyBytes is the most that a caller of Body should read.
	MaxBodyBytes = 1 << 20
	maxLines     = 10_000
	// maxLinesPerS holds for bodies and for datagrams apart, so that a flood of one leaves room for the other.
	maxLinesPerS = 100_000
	// yieldEvery is how many lines take about a millisecond.
	yieldEvery = 64
	// maxNameShown is how much of the name of an instance a detail repeats.
	maxNameShown = 100
)

// Why a whole body is refused.
var (
	ErrTooManyLines = fmt.Errorf("the body has more than the limit of %d lines", maxLines)
	ErrRateLimited  = fmt.Errorf("reports come faster than the limit of %d a second", maxLinesPerS)
)

// Intake passes reports to a Sink, and counts what becomes of them. It is safe for concurrent use.
type Intake struct {
	sink     Sink
	relay    Relay
	log      hclog.Logger
	bodyRate *rate.Limiter

	mu       sync.Mutex
	outcomes map[string]uint64
	// dropped asks the syslog socket, once there is one.
	dropped func() uint64
}

// NewIntake makes an Intake. Its log hears why datagrams are ignored, since their senders can't.
func NewIntake(sink Sink, log hclog.Logger) *Intake {
	relay, ok := sink.(Relay)
	if !ok {
		relay = direct{sink}
	}
	return &Intake{sink: sink, relay: relay, log: log, bodyRate: newRateLimit(), dropped: func() uint64 { return 0 }}
}

func newRateLimit() *rate.Limiter { return rate.NewLimiter(maxLinesPerS, 2*maxLines) }

// Counts is what has become of all lines so far.
func (in *Intake) Counts() client.ReportCounts {
	in.mu.Lock()
	defer in.mu.Unlock()
	return client.ReportCounts{Outcomes: maps.Clone(in.outcomes), DatagramsDropped: in.dropped()}
}

func (in *Intake) count(outcome Outcome, n int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.outcomes == nil {
		in.outcomes = map[string]uint64{} // not before, so that a status with no reports has no such field
	}
	in.outcomes[string(outcome)] += uint64(n)
}

// Body takes one JSON object, or one on each line. With an error, it has taken none.
func (in *Intake) Body(body []byte, now time.Time) (*Taken, error) {
	body = text.Decode(body)
	all := strings.TrimRight(string(body), " \t\r\n")
	n := strings.Count(all, "\n") + 1
	if n > maxLines {
		return nil, ErrTooManyLines
	}
	lines := strings.Lines(all)
	if n > 1 && json.Valid(body) {
		n, lines = 1, func(yield func(string) bool) { yield(all) }
	}
	if !in.bodyRate.AllowN(time.Now(), n) {
		in.count(RateLimited, n)
		return nil, ErrRateLimited
	}
	taken := &Taken{sink: in.sink, answer: client.ReportAnswer{Ignored: []client.Ignored{}}, open: 1, complete: make(chan struct{})}
	reader, number := in.newReader(), 0
	for line := range lines {
		number++
		if line = strings.TrimSpace(line); line != "" {
			reader.take(line, now, taken.expect(number))
		}
	}
	taken.end(func() {})
	return taken, nil
}

// Taken is a body whose reports have been handed to the Sink.
type Taken struct {
	sink     Sink
	complete chan struct{}

	mu     sync.Mutex
	answer client.ReportAnswer
	// open counts the lines that have no outcome yet, and one more until all are read.
	open int
}

// expect gives the function that notes what became of a line.
func (t *Taken) expect(line int) func(*fault) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.open++
	return func(failed *fault) {
		t.end(func() {
			if failed == nil {
				t.answer.Accepted++
			} else {
				t.answer.Ignored = append(t.answer.Ignored, client.Ignored{Line: line, Reason: string(failed.outcome), Detail: failed.detail})
			}
		})
	}
}

func (t *Taken) end(note func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	note()
	if t.open--; t.open == 0 {
		slices.SortFunc(t.answer.Ignored, func(a, b client.Ignored) int { return a.Line - b.Line })
		close(t.complete)
	}
}

// Answer returns once the Sink has applied the reports.
func (t *Taken) Answer(ctx context.Context) (client.ReportAnswer, error) {
	select {
	case <-t.complete:
		return t.answer, t.sink.Settle(ctx)
	case <-ctx.Done():
		return client.ReportAnswer{}, ctx.Err()
	}
}

// reader takes lines for one goroutine, and reuses its memory from each to the next.
type reader struct {
	*Intake
	header   http.Header
	attempts []Report
	taken    int
}

func (in *Intake) newReader() *reader { return &reader{Intake: in, header: http.Header{}} }

// take passes on each attempt in a line, and then calls done: with nil if any of them is accepted.
func (r *reader) take(text string, now time.Time, done func(*fault)) {
	// Left alone, a goroutine keeps its core for 10 ms, and a probe or a health check waits that long at each step.
	if r.taken++; r.taken%yieldEvery == 0 {
		runtime.Gosched()
	}
	l, failed := parse(text, r.header, now)
	if failed == nil {
		r.attempts, failed = l.appendAttempts(r.attempts[:0])
	}
	if failed != nil {
		r.count(failed.outcome, 1)
		done(failed)
		return
	}
	var mu sync.Mutex
	open, accepted := len(r.attempts), false
	for i := range r.attempts {
		name := strings.Clone(shownName(&r.attempts[i]))
		r.relay.Pass(r.attempts[i], now, func(outcome Outcome) {
			r.count(outcome, 1)
			mu.Lock()
			defer mu.Unlock()
			if open, accepted = open-1, accepted || outcome == Accepted; open == 0 && accepted {
				done(nil)
			} else if open == 0 {
				done(ignored(name, outcome))
			}
		})
	}
}

func shownName(r *Report) string {
	name := cmp.Or(r.Reservation, r.Address, r.ID)
	return name[:min(len(name), maxNameShown)]
}

// ignored says which instance a Sink's outcome is about.
func ignored(name string, outcome Outcome) *fault {
	return &fault{outcome, text.Clean(name) + ": " + outcome.Text()}
}
