package worlds

import (
	"time"

	"github.com/capsync/capsync/guard"
)

// fake is a subject that does nothing, but for what a test gives it to do.
type fake struct {
	// describe changes an instance's record from the plain one. It is called once a second, and a change is published.
	describe func(f *fake, i int, r *guard.Record)
	// grants reports whether a caller may have an instance. With none, callers are told to go ahead by themselves.
	grants     func(f *fake, i int, ask Ask) bool
	probeEvery time.Duration
	savesOften bool

	view      []Instance
	now, due  time.Time
	published map[int]guard.Record
	probedAt  map[guard.Key]time.Time
	// heard is the last reading of each instance.
	heard            map[guard.Key]guard.Reading
	granted          map[int][]time.Time
	questions, saves int
}

// maker gives a function that makes copies of f.
func (f fake) maker() func() Subject {
	return func() Subject {
		made := f
		made.published, made.probedAt = map[int]guard.Record{}, map[guard.Key]time.Time{}
		made.heard, made.granted = map[guard.Key]guard.Reading{}, map[int][]time.Time{}
		return &made
	}
}

func (f *fake) Sync(view []Instance, now time.Time) {
	if f.view == nil && (f.describe != nil || f.savesOften) {
		f.due = now
	}
	f.view = view
}

func (f *fake) Due(time.Time) time.Time { return f.due }

func (f *fake) Tick(now time.Time) (records []guard.Record, _ []Answer) {
	f.now, f.due = now, now.Add(time.Second)
	if f.savesOften {
		f.saves++
		return nil, nil
	}
	for i, in := range f.view {
		r := guard.Record{ResourceID: in.Key.ID, Routing: guard.Advertise, Manifest: guard.Manifest{Verdict: guard.LivenessOnly}}
		f.describe(f, i, &r)
		if was := f.published[i]; was.Routing != r.Routing || was.Verdict != r.Verdict {
			records = append(records, r)
		}
		f.published[i] = r
	}
	return records, nil
}

func (f *fake) NextProbe(key guard.Key, _ time.Time) time.Time {
	if f.probeEvery == 0 {
		return time.Time{}
	}
	return f.probedAt[key].Add(f.probeEvery)
}

func (f *fake) Observe(key guard.Key, r guard.Reading) { f.heard[key], f.probedAt[key] = r, r.At }
func (f *fake) Report(o Outcome, _ time.Time)          { f.heard[o.Key] = o.Reading }
func (f *fake) Restart(bool, time.Time)                {}
func (f *fake) Saves() int                             { return f.saves }

func (f *fake) Ask(ask Ask, now time.Time) []Answer {
	f.now = now
	if ask.Reserve == 0 {
		f.questions++
	}
	if f.grants == nil || ask.Reserve == 0 {
		return []Answer{{ask.Ticket, guard.Placement{Directive: guard.Directive{Action: guard.ActionProceed}}}}
	}
	for i, in := range f.view {
		if f.grants(f, i, ask) {
			f.granted[i] = append(f.granted[i], now)
			return []Answer{{ask.Ticket, guard.Placement{Grants: []guard.Grant{{ResourceID: in.Key.ID}}}}}
		}
	}
	return []Answer{{ask.Ticket, guard.Placement{Directive: guard.Directive{Action: guard.ActionDefer}}}}
}

func (f *fake) Record(key guard.Key, _ time.Time) (guard.Record, bool) {
	for _, r := range f.published {
		if r.Key() == key {
			return r, true
		}
	}
	return guard.Record{}, false
}

// headroom is that of an instance's last reading, and -1 if that had none.
func (f *fake) headroom(i int) float64 {
	if pct := f.heard[f.view[i].Key].HeadroomPct(); pct != nil {
		return *pct
	}
	return -1
}
