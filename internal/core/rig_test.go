package core_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/core"
	"github.com/capsync/capsync/internal/counts"
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/schedule"
	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/timetable"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// rig is a core with one pool, a clock, a store, and a registry that shows each record at once.
// Each of its events is followed by all the work that it makes due.
type rig struct {
	*core.Core
	pool      *core.Pool
	policy    *guard.Policy
	view      []guard.Instance
	overrides []guard.Override
	now       time.Time

	// stored is a counts.State. With peers it has the open grants too.
	stored []byte
	peers  bool
	// saves counts the writes to the store, and written holds those to the registry.
	saves   int
	written []guard.Record
	// answered holds the requests that have been answered, for a test to take.
	answered []*granting.Request
	asked    int
}

// newRig has the default policy, but for probes that are free and come every second.
func newRig() *rig {
	r := &rig{policy: new(guard.DefaultPolicy()), now: epoch, stored: []byte("{}")}
	r.policy.Interval, r.policy.MaxQuotaPct = time.Second, 100
	r.crash()
	return r
}

// crash starts a new core from what is stored, a millisecond later.
func (r *rig) crash() {
	if r.Core != nil {
		r.now = r.now.Add(time.Millisecond)
	}
	var state counts.State
	testbed.Must(0, json.Unmarshal(r.stored, &state))
	r.Core = core.New(r.now)
	r.Book.Restore(state.Counts, state.Promises, r.now)
	r.Granter.Restore(state.Settled)
	r.pool = r.NewPool("", "api", time.Time{})
	r.pool.SetOverrides(r.overrides, r.now)
	r.sync()
}

func (r *rig) restart() {
	r.save(true)
	r.crash()
}

func (r *rig) save(final bool) {
	state := counts.State{Counts: r.Book.ToStore(final, r.now), Settled: r.Granter.Settled(final)}
	state.Promises = r.Book.Promised(r.now)
	r.Granter.AddPromises(state.Promises, !r.peers)
	r.stored = testbed.Must(json.Marshal(state))
	r.saves++
}

func key(id string) guard.Key { return guard.Key{ID: id} }

// add registers live instances that are like another.
func (r *rig) add(like guard.Instance, ids ...string) {
	for _, id := range ids {
		like.Key, like.Live, like.Owned, like.Policy = key(id), true, true, r.policy
		r.view = append(r.view, like)
	}
	r.sync()
}

// entry is what the registry has of an instance.
func (r *rig) entry(id string) *guard.Instance {
	return &r.view[slices.IndexFunc(r.view, func(in guard.Instance) bool { return in.ID == id })]
}

func (r *rig) sync() {
	r.pool.Sync(r.view, r.now)
	r.work()
}

// reload gives every instance an edited copy of the policy.
func (r *rig) reload(edit func(*guard.Policy)) {
	r.policy = new(*r.policy)
	r.policy.Quotas = slices.Clone(r.policy.Quotas)
	edit(r.policy)
	for i := range r.view {
		r.view[i].Policy = r.policy
	}
	r.sync()
}

func (r *rig) override(o guard.Override) {
	r.overrides = append([]guard.Override{o}, r.overrides...)
	r.pool.SetOverrides(r.overrides, r.now)
	r.work()
}

// work does all that is due.
func (r *rig) work() {
	for round := 0; ; round++ {
		if r.Book.Unsaved() {
			r.save(false)
		}
		if due := r.Due(r.now); due.IsZero() || due.After(r.now) {
			return
		}
		if round == 100 {
			panic(fmt.Sprintf("the core does not come to rest: %s", testbed.Must(json.Marshal(r.written[max(0, len(r.written)-2):]))))
		}
		work, writes := r.Tick(r.now), len(r.written)
		r.answered = append(r.answered, work.Answered...)
		for _, d := range work.Decisions {
			for _, c := range d.Changes {
				if in := r.entry(c.Record.ResourceID); !c.Observe && (in.Record == nil || in.Record.Seq != c.Record.Seq) {
					in.Record, r.written = &c.Record, append(r.written, c.Record)
				}
			}
		}
		if len(r.written) > writes {
			r.pool.Sync(r.view, r.now)
		}
	}
}

func (r *rig) wait(d time.Duration) {
	until := r.now.Add(d)
	for due := r.Due(r.now); !due.IsZero() && due.Before(until); due = r.Due(r.now) {
		r.now = due
		r.work()
	}
	r.now = until
	r.work()
}

func (r *rig) pacer(id string) *schedule.Pacer { return r.Pacer(r.pool.Instance(key(id)).Account) }

func (r *rig) probed(id string, reading guard.Reading) {
	r.pool.Probed(key(id), reading)
	r.work()
}

// report tells of a call that had no grant.
func (r *rig) report(id string, call granting.Call) {
	var calls core.Calls
	calls.Add(call, r.policy.PricePerMillion)
	r.pool.Reported(key(id), &calls, r.now)
	r.work()
}

// ask gives back the request, which has its answer unless it waits.
func (r *rig) ask(request granting.Request) *granting.Request {
	r.asked++
	request.ID = "r-" + strconv.Itoa(r.asked)
	if request.Waits = request.Waits || !request.Deadline.IsZero(); request.Deadline.IsZero() {
		request.Deadline = r.now
	}
	request.Err = r.pool.Grants.Ask(&request, r.now)
	r.work()
	return &request
}

// inherit reports whether a reservation is from before a restart, and was still open.
func (r *rig) inherit(reservation string) bool {
	ticket, inherits := r.Granter.Inherits(reservation)
	if inherits {
		r.pool.Grants.Inherit(reservation, ticket, r.now)
	}
	return inherits
}

// settle tells of the call that a reservation was for. It reports whether that was known.
func (r *rig) settle(reservation string, call granting.Call) bool {
	r.inherit(reservation)
	_, _, grantedAt, _, known := r.Granter.Reserved(reservation)
	if known {
		call.Reading.SentAt = timetable.Latest(call.Reading.SentAt, grantedAt)
		r.Settle(reservation, call, r.now)
		r.work()
	}
	return known
}

func (r *rig) release(reservation string) bool {
	defer r.work()
	return r.inherit(reservation) || r.Granter.Release(reservation, r.now)
}

// record is the live record, as status shows it.
func (r *rig) record(id string) guard.Record {
	record, _ := r.pool.Routing.Record(key(id), r.now)
	record.Seal()
	return record
}

// serves reports whether the registry sends clients to an instance.
func (r *rig) serves(id string) bool {
	in := r.entry(id)
	return in.Live && (in.Record == nil || in.Record.Routing != guard.Withhold)
}

// requests is a quota of requests. A reset of 0 is not stated.
func requests(remaining, limit, resetS float64) guard.Quota {
	q := guard.Quota{Name: guard.UnitRequests, Unit: guard.UnitRequests, Limit: limit, Remaining: remaining}
	if resetS > 0 {
		q.ResetS = &resetS
	}
	return q
}

// answer is what a probe reads now of an instance that serves it.
func (r *rig) answer(quotas ...guard.Quota) guard.Reading {
	if len(quotas) == 0 {
		return guard.Reading{State: guard.Unknown, At: r.now, Answered: true, Reason: "no_figure"}
	}
	return guard.Reading{State: guard.Measured, At: r.now, Answered: true, Quotas: quotas}
}

// call is a request that was sent at some time, and has just ended.
func (r *rig) call(status int, sentAt time.Time, quotas ...guard.Quota) granting.Call {
	reading := r.answer(quotas...)
	reading.Reported, reading.SentAt, reading.Answered = true, sentAt, status >= 200 && status < 400
	if status == 429 || status == 503 {
		reading.State, reading.Unavailable = guard.Throttled, status == 503
	}
	return granting.Call{Status: status, Reading: reading}
}
