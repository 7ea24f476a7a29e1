package limits

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/load"
)

const (
	service = "api"
	seed    = 1
)

// setup is one way to deal with a limit. Its id selects it with -bench.
type setup struct{ id, name string }

var (
	backoff      = setup{"backoff", "Back-off"}
	adaptive     = setup{"aws", "AWS adaptive"}
	equal        = setup{"equal", "Equal weights"}
	retries      = setup{"retries", "HAProxy's retries"}
	leastConn    = setup{"leastconn", "`leastconn`"}
	fixedWeights = setup{"weights", "Fixed weights"}
	defaults     = setup{"capsync", "capsync"}
	learning     = setup{"capsync-learned", "capsync, learned"}
	declared     = setup{"capsync-declared", "capsync, declared"}
	withPeers    = setup{"capsync-peers", "capsync, declared, two peers"}
)

func (s setup) hasCapsync() bool { return strings.HasPrefix(s.id, defaults.id) }

// trial is one case under one set-up, with servers and daemons of its own.
type trial struct {
	testing.TB
	setup
	daemons []*capsyncbed.Daemon
	// askers has a client of each daemon.
	askers []*client.Client
	// start is when its load begins. Its other times count from then.
	start time.Time

	mu    sync.Mutex
	calls calls
	// late counts the calls that the machine held up.
	late atomic.Int64

	figures  []report.Figure
	finished bool
}

func (t *trial) add(d *capsyncbed.Daemon) {
	t.daemons = append(t.daemons, d)
	t.askers = append(t.askers, d.Client())
}

// starting lets one trial start its programs at a time, which would otherwise stall those that run.
var starting sync.Mutex

// prepare starts a trial's programs, and then its clock.
func (t *trial) prepare(start func()) {
	starting.Lock()
	defer starting.Unlock()
	start()
	t.start = time.Now()
	t.keepCourse()
}

func (t *trial) now() time.Duration { return time.Since(t.start) }

func (t *trial) sleepUntil(at time.Duration) {
	load.SleepUntil(t.Context(), t.start.Add(at))
}

// at calls f at a time, unless the trial has ended.
func (t *trial) at(at time.Duration, f func()) {
	timer := time.AfterFunc(at-t.now(), f)
	t.Cleanup(func() { timer.Stop() })
}

// target is what a figure of capsync's must be.
type target struct {
	text string
	met  func(float64) bool
}

func atMost(most float64) target {
	return target{fmt.Sprint("≤ ", most), func(v float64) bool { return v <= most }}
}

func atLeast(least float64) target {
	return target{fmt.Sprint("≥ ", least), func(v float64) bool { return v >= least }}
}

var (
	none     = target{"0", func(v float64) bool { return v == 0 }}
	noTarget target
)

func (t *trial) figure(name string, decimals int, value float64, want target) {
	f := report.Figure{Setup: t.name, Name: name, Decimals: decimals, Value: value}
	if t.hasCapsync() && want.met != nil {
		f.Target, f.Met = want.text, want.met(value)
	}
	t.figures = append(t.figures, f)
}

// disturbed says how the machine, and not the set-up, shaped the figures, if it did.
func (t *trial) disturbed() string {
	if late, all := int(t.late.Load()), len(t.sent(0, t.now())); late > all/100 {
		return fmt.Sprintf("%s: %d of %d calls were over %v late. ", t.name, late, all, load.LateAfter)
	}
	return ""
}

// call is one attempt, as its client saw it.
type call struct {
	sent, ended time.Duration
	addr        string
	status      int
}

type calls []call

// log keeps a call that has just ended.
func (t *trial) log(addr string, sent time.Time, status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.calls = append(t.calls, call{sent.Sub(t.start), t.now(), addr, status})
}

// sent gives the ended calls that were sent in a span.
func (t *trial) sent(from, until time.Duration) calls {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.calls), func(c call) bool { return c.sent < from || c.sent >= until })
}

func (all calls) served() calls {
	return slices.DeleteFunc(slices.Clone(all), func(c call) bool { return c.status != http.StatusOK })
}

func (all calls) refused() int { return len(all) - len(all.served()) }

func (all calls) refusedPct() float64 {
	return 100 * float64(all.refused()) / float64(max(1, len(all)))
}

// usedPct is what was served, as a share of the room that there was.
func (all calls) usedPct(room int) float64 { return 100 * float64(len(all.served())) / float64(room) }

// busyPct is the share of a span in which so many slots, or agents, were in a served call.
func (t *trial) busyPct(slots int, from, until time.Duration) float64 {
	var busy time.Duration
	for _, c := range t.sent(0, until).served() {
		busy += max(0, min(c.ended, until)-max(c.sent, from))
	}
	return 100 * busy.Seconds() / (until - from).Seconds() / float64(slots)
}
