package guard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// cluster is one daemon per instance around a registry. Each daemon's writes
// land in order but at any time, or are replaced by a later one before they
// do, and each daemon sees the registry whenever it happens to.
type cluster struct {
	pools   []*Pool
	stored  []*Record
	pending [][]*Record
	// script holds each instance's readings to come: g for good, s for short, t for throttled.
	script  []string
	tiers   []string
	policy  *Policy
	oneStep bool
}

func (c *cluster) clone() *cluster {
	n := *c
	n.pools, n.stored, n.pending, n.script = slices.Clone(c.pools), slices.Clone(c.stored), slices.Clone(c.pending), slices.Clone(c.script)
	return &n
}

// own gives daemon i's pool as a copy that may be changed.
func (c *cluster) own(i int) *Pool {
	p := *c.pools[i]
	p.accounts, p.byKey, p.members, p.backups, p.flows = &Accounts{}, map[Key]*member{}, nil, nil, nil
	for _, m := range c.pools[i].members {
		twin, account := *m, *m.account
		twin.pool, twin.account = &p, &account
		account.ledger = p.accounts.ledger(m.account.ledger.name)
		account.ledger.accounts = []*Account{&account}
		account.members, account.asked, account.quotas = []*member{&twin}, &twin, nil
		for _, q := range m.account.quotas {
			account.quotas = append(account.quotas, new(*q))
		}
		p.byKey[m.Key], p.members = &twin, append(p.members, &twin)
	}
	c.pools[i] = &p
	return &p
}

var modelTime = time.Unix(1e9, 0)

func (c *cluster) decide(i int) {
	for p := c.pools[i]; p.dirty; {
		for _, change := range p.Decide(modelTime) {
			if c.oneStep && change.Record.Leaving {
				change.Record.Routing, change.Record.Leaving = Withhold, false
				p.members[i].published = publishedStateOf(&change.Record)
			}
			c.pending[i] = append(slices.Clip(c.pending[i]), &change.Record)
		}
	}
}

func (c *cluster) see(i int) {
	view := make([]Instance, len(c.stored))
	for j, r := range c.stored {
		view[j] = Instance{Key: Key{Node: fmt.Sprint(j)}, Live: true, Owned: i == j, Policy: c.policy, Tier: c.tiers[j], Record: r}
	}
	c.own(i).Sync(view, modelTime)
	c.decide(i)
}

func (c *cluster) read(i int) {
	// A level has no burn, so the state that matters is in the records.
	r := Reading{State: Measured, At: modelTime, Quotas: []Quota{{Unit: UnitUtilization, Limit: 100, Remaining: 100}}}
	switch c.script[i][0] {
	case 's':
		r.Quotas[0].Remaining = 2
	case 't':
		r = Reading{State: Throttled, At: modelTime}
	}
	c.script[i] = c.script[i][1:]
	c.own(i).Observe(Key{Node: fmt.Sprint(i)}, r)
	c.decide(i)
}

func (c *cluster) behind(i int) bool {
	if len(c.pools[i].members) == 0 {
		return true
	}
	for j, m := range c.pools[i].members {
		if brief(m.Record) != brief(c.stored[j]) {
			return true
		}
	}
	return false
}

// next gives every state that one step can lead to.
func (c *cluster) next() (states []*cluster) {
	step := func(f func(n *cluster)) {
		n := c.clone()
		f(n)
		states = append(states, n)
	}
	for i, queue := range c.pending {
		if len(queue) > 0 {
			step(func(n *cluster) { n.stored[i], n.pending[i] = queue[0], queue[1:] })
		}
		if len(queue) > 1 {
			step(func(n *cluster) { n.pending[i] = queue[1:] })
		}
		if c.behind(i) {
			step(func(n *cluster) { n.see(i) })
		}
		if c.script[i] != "" && len(c.pools[i].members) > 0 {
			step(func(n *cluster) { n.read(i) })
		}
	}
	return states
}

func brief(r *Record) [4]byte {
	if r == nil {
		return [4]byte{}
	}
	b := [4]byte{byte(r.Seq), byte(r.Rank), r.Routing[1], 0}
	if r.Leaving {
		b[3] = 1
	}
	return b
}

func (c *cluster) key() string {
	var b []byte
	add := func(r *Record) { four := brief(r); b = append(b, four[:]...) }
	for i, p := range c.pools {
		add(c.stored[i])
		for _, r := range c.pending[i] {
			add(r)
		}
		b = append(b, 0xff, byte(len(c.script[i])))
		for _, m := range p.members {
			add(m.Record)
		}
	}
	return string(b)
}

func (c *cluster) routings() string {
	var words []string
	for _, r := range c.stored {
		switch {
		case r == nil:
			words = append(words, string(Advertise))
		case r.Leaving:
			words = append(words, "leaving")
		default:
			words = append(words, string(r.Routing))
		}
	}
	return strings.Join(words, " ")
}

// explore visits every reachable state. Each record has a new seq, so daemons
// that kept answering each other would never run out of states: the bound on
// seq is the check for livelock.
func explore(t *testing.T, start *cluster) (states int, empty bool, ends []string) {
	seen := map[string]bool{}
	for stack := []*cluster{start}; len(stack) > 0; {
		c := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		empty = empty || strings.Count(c.routings(), string(Withhold)) == len(c.stored)
		if slices.ContainsFunc(c.stored, func(r *Record) bool { return r != nil && r.Seq > 20 }) {
			t.Fatalf("livelock in %s", c.routings())
		}
		next := c.next()
		if len(next) == 0 && !slices.Contains(ends, c.routings()) {
			ends = append(ends, c.routings())
		}
		for _, n := range next {
			if key := n.key(); !seen[key] {
				seen[key], stack = true, append(stack, n)
			}
		}
	}
	return len(seen), empty, ends
}

// newCluster plays the first reading of each script to rest, if settled is
// set, so that exploring starts from a running pool. A script that begins with + is a standby's.
func newCluster(scripts string, settled bool) *cluster {
	policy := DefaultPolicy()
	policy.WhenExhausted = Warn // tells a last resort from an instance with room
	policy.Hold, policy.Tiers[TierPremium] = 0, Tier{Standby: true}
	c := &cluster{policy: &policy}
	for _, script := range strings.Fields(scripts) {
		tier := TierStandard
		if script[0] == '+' {
			tier, script = TierPremium, script[1:]
		}
		c.pools, c.script, c.tiers = append(c.pools, NewPool("api")), append(c.script, script), append(c.tiers, tier)
	}
	c.stored, c.pending = make([]*Record, len(c.pools)), make([][]*Record, len(c.pools))
	if !settled {
		return c
	}
	for i := range c.pools {
		c.see(i)
		c.read(i)
	}
	rest := c.script
	c.script = make([]string, len(rest))
	for next := c.next(); len(next) > 0; next = c.next() {
		c = next[0]
	}
	c.script = rest
	return c
}

func TestNoInterleavingEmptiesThePoolOrLivelocks(t *testing.T) {
	for _, c := range []struct {
		scripts string
		settled bool
		end     string
	}{
		{"s s", false, "warn warn"},
		{"gs gs", true, "warn warn"},
		{"gs gt", true, "warn withhold"},
		{"gsg gts", true, "advertise withhold"},
		{"sg gs", true, "advertise withhold"},
		{"sgs gsg", true, "withhold advertise"},
		{"ts st", true, "warn withhold"},
		{"gs +gs", true, "warn withhold"},
		{"gsg +gs", true, "advertise withhold"},
		{"+g +g", false, "advertise withhold"},
		{"gs gs gs", true, "warn warn warn"},
		{"gs gt s", true, "warn withhold warn"},
		{"gt +s +g", true, "withhold withhold advertise"},
		{"t +gs +g", true, "withhold withhold advertise"},
	} {
		t.Run(c.scripts, func(t *testing.T) {
			t.Parallel()
			states, empty, ends := explore(t, newCluster(c.scripts, c.settled))
			t.Logf("%d states", states)
			if empty {
				t.Error("some interleaving withholds every instance")
			}
			if !slices.Equal(ends, []string{c.end}) {
				t.Errorf("it comes to rest as %q, want %q alone", ends, c.end)
			}
		})
	}
}

func TestLeavingInOneStepWouldEmptyThePool(t *testing.T) {
	c := newCluster("gs gs", true)
	c.oneStep = true
	if _, empty, _ := explore(t, c); !empty {
		t.Error("the model finds no fault in a rule that is known to have one")
	}
}
