package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// unsettledFor is how long an instance keeps its row, and its pool its place, after it was withheld or warned.
// One that flaps would otherwise move all that is below it.
const unsettledFor = 2 * time.Minute

// tally counts the instances in each state.
type tally map[state]int

type poolView struct {
	// Service is the name to ask for, and Name the one to show.
	Service string `json:"service"`
	Name    string `json:"name"`
	Total   int    `json:"total"`
	All     tally  `json:"all"`
	Serving int    `json:"serving"`
	// Elsewhere counts those that serve, and are not this daemon's.
	Elsewhere int `json:"elsewhere"`
	// Lowest is the least headroom of those that serve.
	Lowest *float64 `json:"lowest,omitempty"`
	// Traffic is empty for a service that has had no reports.
	Traffic string `json:"traffic"`
	// Waiting counts the requests that wait for room.
	Waiting int `json:"waiting"`
	// Foldable counts the healthy instances that are listed only while the pool is Open.
	Foldable int       `json:"foldable"`
	Open     bool      `json:"open"`
	Rows     []rowView `json:"rows,omitempty"`
	LeftOut  int       `json:"left_out"`
}

type rowView struct {
	Name      string    `json:"name"`
	Registry  string    `json:"registry"`
	Where     string    `json:"where"`
	State     state     `json:"state"`
	Label     string    `json:"label"`
	Since     time.Time `json:"since,omitzero"`
	Attention bool      `json:"attention"`
	Headroom  *float64  `json:"headroom,omitempty"`
	Threshold float64   `json:"threshold"`
	Quota     string    `json:"quota"`
	History   []int8    `json:"history,omitempty"`
	Reason    string    `json:"reason"`
	Until     time.Time `json:"until,omitzero"`
	Notes     string    `json:"notes"`
	Verdict   string    `json:"verdict"`
	Weight    string    `json:"weight"`
	// Words is what the filter searches.
	Words string `json:"words"`
}

// listing is a pool with the instances of it that pass the filter, in the order of their rows.
type listing struct {
	pool    []client.Instance
	matched []match
	// folded is how many at the end of matched are listed only if the pool is open.
	folded int
	// lately is the highest of its instances'.
	lately int
}

// match is an instance with what decides its place. lately is the gravest that its concern has been for unsettledFor.
type match struct {
	*client.Instance
	exactness, concern, lately int
}

// instanceName is unique among all services.
type instanceName struct {
	service string
	key     guard.Key
}

func recentConcerns(changes []client.Change, now time.Time) map[instanceName]int {
	concerns := map[instanceName]int{}
	of := map[guard.Routing]int{guard.Warn: concernWarned, guard.Withhold: concernWithheld}
	for _, c := range changes {
		if name := (instanceName{c.Service, c.Key()}); now.Sub(c.At) < unsettledFor && c.Reason != guard.ReasonStandbyIdle {
			concerns[name] = max(concerns[name], of[c.From], of[c.To])
		}
	}
	return concerns
}

// addPools lists the pools that most need a look first. Healthy instances are folded away, so that none stands
// above another pool's trouble, unless a filter asks for them or there is no other pool.
func (v *view) addPools(status client.Status, q viewQuery, now time.Time) {
	var listings []listing
	recent := recentConcerns(status.Changes, now)
	for _, pool := range pools(status.Instances) {
		if l := newListing(pool, q, v.Services > 1 && !q.narrows(), recent, now); len(l.matched) > 0 {
			listings, v.Matched = append(listings, l), v.Matched+len(l.matched)
		}
	}
	slices.SortFunc(listings, func(a, b listing) int {
		return cmp.Or(b.matched[0].exactness-a.matched[0].exactness, b.lately-a.lately, byName(&a.pool[0], &b.pool[0]))
	})
	if len(listings) == 1 && v.Scope != nil {
		// By name, so that each keeps its colour.
		charted := slices.Clone(listings[0].matched[:min(v.Matched, instancesCharted)])
		slices.SortFunc(charted, func(a, b match) int { return byName(a.Instance, b.Instance) })
		for _, m := range charted {
			v.charted = append(v.charted, m.Key())
		}
	}
	v.PoolsLeftOut = max(len(listings)-q.rows, 0)
	listings = listings[:len(listings)-v.PoolsLeftOut]

	for i, share := range shareRows(listings, q.rows) {
		l := listings[i]
		p := newPoolView(l.pool, status)
		p.Foldable, p.Open = l.folded, l.folded > 0 && slices.Contains(q.open, p.Service)
		wanted := len(l.matched) - l.folded
		if p.Open {
			wanted, share = len(l.matched), min(len(l.matched), q.rows)
		}
		for _, m := range l.matched[:share] {
			p.Rows = append(p.Rows, newRowView(m.Instance, now))
		}
		p.LeftOut = wanted - share
		v.Pools, v.RowsLeftOut = append(v.Pools, p), v.RowsLeftOut+p.LeftOut
	}
	if v.RowsLeftOut+v.PoolsLeftOut > 0 && q.rows < mostRows {
		v.NextRows = min(2*q.rows, mostRows)
	}
}

func newListing(pool []client.Instance, q viewQuery, fold bool, recent map[instanceName]int, now time.Time) listing {
	l := listing{pool: pool}
	for i := range pool {
		in := &pool[i]
		m := match{in, q.exactness(in), concern(in), concern(in)}
		if !in.Observe {
			m.lately = max(m.concern, recent[instanceName{in.Service, in.Key()}])
		}
		switch {
		case q.attention && m.concern == noConcern, q.state != "" && stateOf(in) != q.state, !q.covers(in.Key()),
			len(q.words) > 0 && !q.finds(newRowView(in, now).Words):
			continue
		case fold && m.lately == noConcern:
			l.folded++
		}
		l.matched, l.lately = append(l.matched, m), max(l.lately, m.lately)
	}
	slices.SortFunc(l.matched, func(a, b match) int {
		if by := cmp.Or(b.exactness-a.exactness, b.concern-a.concern, b.lately-a.lately); by != 0 {
			return by
		}
		return byName(a.Instance, b.Instance)
	})
	return l
}

// shareRows says how many of so many rows each listing gets. The gravest instances get them, and among
// equals the pools take turns, so that a large one doesn't hide the others.
func shareRows(listings []listing, rows int) []int {
	type claim struct{ listing, score int }
	var claims []claim
	for i, l := range listings {
		for turn, m := range l.matched[:min(len(l.matched)-l.folded, rows)] {
			claims = append(claims, claim{i, (m.exactness*(concernUnpublished+1)+m.concern)*rows - turn})
		}
	}
	shares := make([]int, len(listings))
	for _, c := range gravest(claims, rows, func(c claim) int { return c.score }) {
		shares[c.listing]++
	}
	return shares
}

func newPoolView(pool []client.Instance, status client.Status) poolView {
	p := poolView{Service: pool[0].Service, Name: text.Clean(pool[0].Service), Total: len(pool), All: count(pool), Elsewhere: pool[0].ServingElsewhere}
	for i := range pool {
		if in := &pool[i]; serves(in) {
			if p.Serving++; in.HeadroomPct != nil && (p.Lowest == nil || *in.HeadroomPct < *p.Lowest) {
				p.Lowest = in.HeadroomPct
			}
		}
	}
	if at := slices.IndexFunc(status.Services, func(s client.Service) bool { return s.Service == p.Service && s.Requests > 0 }); at >= 0 {
		p.Traffic = DescribeTraffic(status.Services[at])
	}
	for _, queue := range status.Queues {
		if queue.Service == p.Service {
			p.Waiting += queue.Waiting
		}
	}
	return p
}

func newRowView(in *client.Instance, now time.Time) rowView {
	reason, notes := Explain(in, now)
	row := rowView{
		Name: shownName(in.Key()), Registry: text.Clean(in.Registry), Where: text.Clean(in.Address + " · " + in.Tier),
		State: stateOf(in), Since: in.Since, Attention: concern(in) > noConcern,
		Headroom: in.HeadroomPct, Threshold: in.ThresholdPct, History: in.History,
		Reason: reason, Until: in.OverrideUntil, Notes: strings.Join(notes, "; "), Weight: describeWeight(in.Record),
		Verdict: strings.ToLower(strings.ReplaceAll(string(in.Verdict), "_", " ")),
	}
	row.Label = row.State.label(stateFor(in.Routing, in.Reason))
	if in.Evidence != "" {
		row.Verdict += ", by " + string(in.Evidence)
	}
	if i := guard.Binding(in.Quotas); i >= 0 {
		q := in.Quotas[i]
		row.Quota = fmt.Sprintf("%s of %s %s", figure(q.Remaining), figure(q.Limit), text.Clean(q.Name))
	}
	// The codes are there for those who come from a log or an alert.
	row.Words = searchable(text.Clean(in.Service), row.Name, row.Where, string(row.State), row.Label, row.Quota, row.Reason, row.Notes, row.Verdict, row.Weight,
		string(in.Routing), string(in.Verdict), string(in.Reason), string(in.UnknownReason))
	return row
}

// describeWeight names the full weight too while the weight is cut. It is empty for a service without weights.
func describeWeight(r guard.Record) string {
	now, full := figure(r.Weight), figure(max(r.Weight, r.FullWeight))
	switch {
	case r.Weight == 0 && r.FullWeight == 0:
		return ""
	case now == full:
		return "weight " + now + " req/s"
	}
	return "weight " + now + " of " + full + " req/s"
}

func shownName(key guard.Key) string { return text.Clean(key.String()) }

// figure is a number in three digits and a suffix.
func figure(n float64) string {
	for _, suffix := range []string{"", "k", "M", "G"} {
		if n < 999.5 {
			return fmt.Sprintf("%.3g%s", n, suffix)
		}
		n /= 1000
	}
	return fmt.Sprintf("%.3gT", n)
}

func count(instances []client.Instance) tally {
	t := tally{}
	for i := range instances {
		t[stateOf(&instances[i])]++
	}
	return t
}
