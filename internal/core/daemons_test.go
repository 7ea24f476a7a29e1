//go:build !race

package core_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/core"
)

// fleet is one daemon for each instance, around a registry. Each daemon's writes land in order but at any
// time, or are replaced by a later one before they do, and each daemon sees the registry whenever it happens to.
type fleet struct {
	daemons []*daemon
	stored  []*guard.Record
	pending [][]*guard.Record
	// oneStep is the control: a daemon that says it is leaving is taken to have left.
	oneStep bool
}

// daemon is a core after some events. It never changes, so that the fleets of a search can share it.
type daemon struct {
	// view is the last that it saw. script holds its readings to come: g for good, s for short, t for throttled.
	view    []guard.Instance
	script  string
	events  []func(*core.Pool)
	written []*guard.Record
	after   map[string]*daemon
}

// then gives the daemon after one more event, with what that has it write. A core can't be copied, so it plays all of them again.
func (d *daemon) then(name string, view []guard.Instance, script string, event func(*core.Pool)) *daemon {
	if d.after[name] == nil {
		next := &daemon{view: view, script: script, events: append(slices.Clip(d.events), event), after: map[string]*daemon{}}
		c := core.New(epoch)
		pool := c.NewPool("", "api", epoch)
		for _, event := range next.events {
			event(pool)
			next.written = nil
			for _, decision := range c.Tick(epoch).Decisions {
				for _, change := range decision.Changes {
					next.written = append(next.written, &change.Record)
				}
			}
		}
		d.after[name] = next
	}
	return d.after[name]
}

func brief(records ...*guard.Record) string {
	var b []byte
	for _, r := range records {
		if r == nil {
			b = append(b, '-')
		} else if b = append(b, byte(r.Seq), byte(r.Rank), r.Routing[1], r.Verdict[0]); r.Leaving {
			b = append(b, 'L')
		}
	}
	return string(b) + "|"
}

func (d *daemon) seen() string {
	records := make([]*guard.Record, len(d.view))
	for i, in := range d.view {
		records[i] = in.Record
	}
	return brief(records...)
}

// with gives a copy, in which one daemon has moved on and the writes that it has pending are others.
func (f fleet) with(i int, d *daemon, pending []*guard.Record) fleet {
	f.daemons, f.stored, f.pending = slices.Clone(f.daemons), slices.Clone(f.stored), slices.Clone(f.pending)
	f.daemons[i], f.pending[i] = d, pending
	return f
}

func (f fleet) moved(i int, d *daemon) fleet {
	return f.with(i, d, slices.Concat(f.pending[i], d.written))
}

func (f fleet) see(i int) fleet {
	d := f.daemons[i]
	view := slices.Clone(d.view)
	for j := range view {
		view[j].Record = f.stored[j]
	}
	return f.moved(i, d.then(brief(f.stored...), view, d.script, func(p *core.Pool) { p.Sync(view, epoch) }))
}

func (f fleet) read(i int) fleet {
	// Time stands still, so there is no burn, so the state that matters is in the records.
	d, left := f.daemons[i], map[byte]float64{'g': 100, 's': 2}
	r := guard.Reading{State: guard.Throttled, At: epoch, ResetS: new(60.0)}
	if remaining, measured := left[d.script[0]]; measured {
		r.State, r.ResetS, r.Quotas = guard.Measured, nil, []guard.Quota{{Unit: guard.UnitRequests, Limit: 100, Remaining: remaining}}
	}
	return f.moved(i, d.then("read", d.view, d.script[1:], func(p *core.Pool) { p.Probed(d.view[i].Key, r) }))
}

// next gives every fleet that one step can lead to.
func (f fleet) next() (all []fleet) {
	for i, d := range f.daemons {
		if queue := f.pending[i]; len(queue) > 0 {
			landed := f.with(i, d, queue[1:])
			landed.stored[i], all = queue[0], append(all, landed)
			if len(queue) > 1 {
				all = append(all, f.with(i, d, queue[1:]))
			}
		}
		if d.seen() != brief(f.stored...) {
			all = append(all, f.see(i))
		}
		if d.script != "" {
			all = append(all, f.read(i))
		}
	}
	return all
}

func (f fleet) routings() string {
	var words []string
	for _, r := range f.stored {
		switch {
		case r == nil:
			words = append(words, string(guard.Advertise))
		case r.Leaving && f.oneStep:
			words = append(words, string(guard.Withhold))
		case r.Leaving:
			words = append(words, "leaving")
		default:
			words = append(words, string(r.Routing))
		}
	}
	return strings.Join(words, " ")
}

// explore visits every state that can be reached. Each record has a new seq, so daemons that kept
// answering each other would never run out of states: the bound on seq is the check for that.
func explore(t *testing.T, start fleet) (empty bool, ends []string) {
	seen := map[string]bool{}
	for stack := []fleet{start}; len(stack) > 0; {
		f := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		empty = empty || strings.Count(f.routings(), string(guard.Withhold)) == len(f.stored)
		if slices.ContainsFunc(f.stored, func(r *guard.Record) bool { return r != nil && r.Seq > 20 }) {
			t.Fatalf("the daemons never come to rest, in %s", f.routings())
		}
		next := f.next()
		if len(next) == 0 && !slices.Contains(ends, f.routings()) {
			ends = append(ends, f.routings())
		}
		for _, n := range next {
			state := brief(n.stored...)
			for i, d := range n.daemons {
				state += brief(n.pending[i]...) + d.script + d.seen()
			}
			if !seen[state] {
				seen[state], stack = true, append(stack, n)
			}
		}
	}
	return empty, ends
}

// newFleet plays to rest the readings before the colon of each script. One that begins with + is a standby's.
func newFleet(scripts string) fleet {
	policy := guard.DefaultPolicy()
	policy.WhenExhausted = guard.Warn // tells a last resort from an instance with room
	policy.Hold, policy.Tiers[guard.TierPremium] = 0, guard.Tier{Standby: true}
	all := strings.Fields(scripts)
	f := fleet{stored: make([]*guard.Record, len(all)), pending: make([][]*guard.Record, len(all))}
	for i := range all {
		view := make([]guard.Instance, len(all))
		for j, script := range all {
			if view[j] = (guard.Instance{Key: key(fmt.Sprint(j)), Live: true, Owned: i == j, Policy: &policy}); script[0] == '+' {
				view[j].Tier = guard.TierPremium
			}
		}
		before, _, _ := strings.Cut(strings.TrimPrefix(all[i], "+"), ":")
		f.daemons = append(f.daemons, &daemon{view: view, script: before, after: map[string]*daemon{}})
		f = f.see(i)
	}
	for next := f.next(); len(next) > 0; next = f.next() {
		f = next[0]
	}
	for i, d := range f.daemons {
		_, d.script, _ = strings.Cut(all[i], ":")
	}
	return f
}

func TestNoOrderOfSeveralDaemonsEmptiesThePool(t *testing.T) {
	t.Parallel()
	for scripts, end := range map[string]string{
		":s :s":       "warn warn",
		"g:s g:s":     "warn warn",
		"g:s g:t":     "warn withhold",
		"g:sg g:ts":   "advertise withhold",
		"s:g g:s":     "advertise withhold",
		"s:gs g:sg":   "withhold advertise",
		"t:s s:t":     "warn withhold",
		"g:s +g:s":    "warn warn",
		"g:sg +g:s":   "advertise withhold",
		"+:g +:g":     "advertise withhold",
		"g:s g:s g:s": "warn warn warn",
		"g:s g:t s":   "warn withhold warn",
		"g:t +s +g":   "withhold withhold advertise",
		"t +g:s +g":   "withhold withhold advertise",
	} {
		t.Run(scripts, func(t *testing.T) {
			if empty, ends := explore(t, newFleet(scripts)); empty || !slices.Equal(ends, []string{end}) {
				t.Errorf("empty at some point is %v, and it comes to rest as %q, want %q alone", empty, ends, end)
			}
		})
	}
	control := newFleet("g:s g:s")
	control.oneStep = true
	if empty, _ := explore(t, control); !empty {
		t.Error("the search finds no fault in leaving in one step, which is known to have one")
	}
}
