package worlds

import (
	"fmt"
	"io"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/capsync/capsync/guard"
)

const (
	never = time.Duration(math.MaxInt64)
	// registryLag is how long a record takes to reach clients, and to come back in a view.
	registryLag = 3 * time.Millisecond
	// maxSteps ends a run whose subject is always due.
	maxSteps = 1_000_000
	// startsAt is 08:00 UTC on some day, as a Unix time, so that no run sees a budget renew.
	startsAt = 1767254400
)

// run is one pass through a world. Its times count from the start.
type run struct {
	w *World
	// subject is nil in the twin.
	subject        Subject
	withoutStandby bool
	trace          io.Writer

	now   time.Duration
	steps int
	// events is sorted with the next one last.
	events []event
	tickAt time.Duration
	// probeAt is never for an instance that is probing.
	probeAt []time.Duration
	probing []bool

	servers []*server
	clients []client
	view    []Instance
	indexOf map[guard.Key]int
	// front is the live records as the DNS front last read them.
	front        []guard.Record
	frontReadsAt time.Duration

	// asked holds every request for room, by its ticket less one. onAnswer, if set, hears of each answer.
	asked    []asker
	onAnswer func(granted bool)
	// onEnd, if set, hears of each call that was sent, when it has ended.
	onEnd func(sentAt time.Duration, status int)
	// pending counts the calls that have arrived and not ended.
	pending int

	tally Tally
	watch
}

type event struct {
	at time.Duration
	do func()
}

// Tally is what became of a run's calls.
type Tally struct {
	// Calls and Failed include the batch job's.
	Calls, Failed, BatchFailed int
	// TurnedAway is the failures that were never sent: an empty answer, or no grant.
	TurnedAway int
	// ProbesSpent is what probes took of the limits, in calls.
	ProbesSpent float64
}

func newRun(w *World, subject Subject) *run {
	n := len(w.pool)
	r := &run{
		w: w, subject: subject, tickAt: never, probeAt: slices.Repeat([]time.Duration{never}, n), probing: make([]bool, n),
		indexOf: map[guard.Key]int{}, front: make([]guard.Record, n), watch: newWatch(w),
	}
	for i, m := range w.pool {
		in := Instance{Key: guard.Key{ID: fmt.Sprintf("i%d", i)}, Weight: m.weight, Policy: w.policy(m), Reports: w.reports}
		if m.standby {
			in.Tier = guard.TierPremium
		}
		r.servers, r.view, r.indexOf[in.Key] = append(r.servers, w.newServer(i)), append(r.view, in), i
	}
	return r
}

func clockAt(t time.Duration) time.Time { return time.Unix(startsAt, 0).UTC().Add(t) }

func (r *run) clock() time.Time { return clockAt(r.now) }

// when turns a time of the subject's, which is zero for never, into one of the run's.
func (r *run) when(t time.Time) time.Duration {
	if t.IsZero() {
		return never
	}
	return max(r.now, t.Sub(clockAt(0)))
}

// after has something done later. Events of one time keep their order.
func (r *run) after(d time.Duration, do func()) {
	at := r.now + d
	i := sort.Search(len(r.events), func(i int) bool { return r.events[i].at <= at })
	r.events = slices.Insert(r.events, i, event{at, do})
}

// every has something done again and again, up to some time.
func (r *run) every(period, until time.Duration, do func()) {
	if r.now+period <= until {
		r.after(period, func() {
			do()
			r.every(period, until, do)
		})
	}
}

func (r *run) start() {
	r.clients = r.newClients()
	if r.subject == nil {
		return
	}
	r.sync()
	r.every(time.Second, r.w.length, r.inspect)
	if r.w.restartAt > 0 {
		r.after(r.w.restartAt, r.restart)
	}
}

// play runs the world until its last call has ended.
func (r *run) play(calls []call) *run {
	r.start()
	for _, c := range calls {
		r.advance(c.at)
		r.arrive(c)
	}
	r.advance(r.w.length)
	for r.pending > 0 {
		r.advance(r.now + time.Second)
	}
	return r
}

// advance does all that is due up to some time: the world's events first, then the subject's tick, then its probes.
func (r *run) advance(to time.Duration) {
	for {
		eventAt, probeAt := never, slices.Min(r.probeAt)
		if len(r.events) > 0 {
			eventAt = r.events[len(r.events)-1].at
		}
		next := min(eventAt, r.tickAt, probeAt)
		r.now = min(next, to)
		if next > to {
			return
		}
		if r.steps++; r.steps > maxSteps {
			panic(fmt.Sprintf("still busy at %v, after %d steps", r.now, maxSteps))
		}
		switch next {
		case eventAt:
			do := r.events[len(r.events)-1].do
			r.events = r.events[:len(r.events)-1]
			do()
		case r.tickAt:
			r.tick()
		default:
			r.probe(slices.Index(r.probeAt, next))
		}
	}
}

// replan asks the subject what it wants next.
func (r *run) replan() {
	now := r.clock()
	r.tickAt = r.when(r.subject.Due(now))
	for i, in := range r.view {
		if r.w.probe != noProbe && !r.probing[i] {
			r.probeAt[i] = r.when(r.subject.NextProbe(in.Key, now))
		}
	}
}

func (r *run) sync() {
	r.subject.Sync(slices.Clone(r.view), r.clock())
	r.replan()
}

func (r *run) tick() {
	records, answers := r.subject.Tick(r.clock())
	if records = slices.Clone(records); len(records) > 0 {
		for _, record := range records {
			r.sawRecord(record)
		}
		r.after(registryLag, func() {
			for i, record := range records {
				r.view[r.indexOf[record.Key()]].Record = &records[i]
			}
			r.checkNotEmpty()
			r.sync()
		})
	}
	r.hear(answers)
	r.replan()
}

// routing is what the registry shows. An instance with no record is advertised.
func (r *run) routing(i int) guard.Routing {
	if record := r.view[i].Record; record != nil {
		return record.Routing
	}
	return guard.Advertise
}

func (r *run) probe(i int) {
	sentAt, answer := r.clock(), r.servers[i].answerProbe(r.now)
	r.probeAt[i], r.probing[i] = never, true
	r.sawProbe(i, answer)
	r.after(answer.takes, func() {
		answer.reading.SentAt, answer.reading.At = sentAt, r.clock()
		r.probing[i] = false
		r.sawReading(i, answer.reading)
		r.subject.Observe(r.view[i].Key, answer.reading)
		r.replan()
	})
}

func (r *run) restart() {
	r.traceLine("restart")
	r.subject.Restart(!r.w.crashes, r.clock())
	r.sync()
	for i, a := range r.asked {
		if a.waiting {
			r.asked[i].waiting = false
			r.ask(a.call)
		}
	}
}
