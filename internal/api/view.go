package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/journal"
	"github.com/capsync/capsync/internal/text"
)

// How much the page is sent.
const (
	fewestRows, mostRows             = 120, 1920
	overridesShown                   = 50
	servicesNamed                    = 12
	queuesShown, callersNamed        = 12, 8
	budgetsShown                     = 12
	instancesNamed, instancesCharted = 3, 8
)

// view is what the page shows, with all outside text cleaned. The typedefs in
// page/view.js mirror it.
type view struct {
	Version string `json:"version"`
	// Stuck is true when the loop doesn't answer, and so there are no figures.
	Stuck     bool      `json:"stuck"`
	StartedAt time.Time `json:"started_at,omitzero"`
	// Scope is the service that was asked for, which may be empty, and then the instance.
	Scope []string `json:"scope,omitempty"`
	// Missing says that what was asked for isn't here.
	Missing string `json:"missing"`

	// These count every instance in scope, whatever the filter. Troubled names the services of those that need Attention.
	Total     int    `json:"total"`
	All       tally  `json:"all"`
	Services  int    `json:"services"`
	Attention int    `json:"attention"`
	Troubled  string `json:"troubled"`
	// Withheld has the first few of those.
	Withheld []namedView `json:"withheld,omitempty"`
	// Waiting counts the requests that wait for room.
	Waiting int `json:"waiting"`

	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	Pools []poolView `json:"pools,omitempty"`
	// Timeline is only for a scope of one service. charted names its instances.
	Timeline journal.Timeline `json:"timeline,omitzero"`
	charted  []guard.Key
	// Matched counts the instances that pass the filter. Of those and their pools, some are left out for lack of room.
	Matched      int `json:"matched"`
	RowsLeftOut  int `json:"rows_left_out"`
	PoolsLeftOut int `json:"pools_left_out"`
	// NextRows is what to ask for to see more, 0 if there is no more to be had.
	NextRows int `json:"next_rows"`
	// Elsewhere says which services other daemons own.
	Elsewhere []string `json:"elsewhere,omitempty"`

	Changes []changesView `json:"changes,omitempty"`
	// ChangedLeftOut counts the services whose changes there is no room for.
	ChangedLeftOut int `json:"changed_left_out"`

	Overrides  []overrideView `json:"overrides,omitempty"`
	Budgets    []BudgetWords  `json:"budgets,omitempty"`
	Registries []systemView   `json:"registries,omitempty"`
	Peers      *systemView    `json:"peers,omitempty"`
	Reports    []string       `json:"reports,omitempty"`
	Queues     []QueueWords   `json:"queues,omitempty"`
}

type overrideView struct {
	Text  string    `json:"text"`
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// namedView is an instance to link to. Service is the name to ask for, and Of the one to show.
type namedView struct {
	Name    string `json:"name"`
	Service string `json:"service"`
	Of      string `json:"of"`
}

// systemView is a registry, or the peers.
type systemView struct {
	Name    string   `json:"name"`
	Ready   bool     `json:"ready"`
	Problem bool     `json:"problem"`
	Members []string `json:"members,omitempty"`
}

func newView(status client.Status, q viewQuery, now time.Time) view {
	v := view{Reports: DescribeReports(status.Reports), Warnings: Warnings(status), Problems: Shortages(status.Instances), StartedAt: status.StartedAt}
	v.addChanges(status, q)
	for _, r := range status.Registries {
		v.addRegistry(r, q)
	}
	if status.Peers != nil {
		v.addPeers(*status.Peers)
	}
	v.addScope(status.Instances, q)
	v.addPools(status, q, now)
	v.Budgets = DescribeBudgets(status.Budgets, budgetsShown, now)
	if more := len(status.Budgets) - len(v.Budgets); more > 0 {
		v.Budgets = append(v.Budgets, BudgetWords{Renews: fmt.Sprintf("and %d more, with more left", more)})
	}
	for _, queue := range status.Queues {
		v.Waiting += queue.Waiting
	}
	for _, queue := range BusiestQueues(status.Queues, queuesShown) {
		v.Queues = append(v.Queues, DescribeQueue(queue, callersNamed, now))
	}
	for i, o := range status.Overrides {
		if i == overridesShown {
			v.Overrides = append(v.Overrides, overrideView{Text: fmt.Sprintf("and %d more", len(status.Overrides)-i)})
			break
		}
		v.Overrides = append(v.Overrides, overrideView{DescribeOverride(o, now), o.Since, o.Until})
	}
	return v
}

func (v *view) addTotals(instances []client.Instance) {
	v.Total, v.All = len(instances), count(instances)
	var troubled []string
	var out []*client.Instance
	for _, pool := range pools(instances) {
		before := v.Attention
		for i := range pool {
			if concern(&pool[i]) > noConcern {
				v.Attention++
			}
			if stateOf(&pool[i]) == withheld {
				out = append(out, &pool[i])
			}
		}
		if v.Services++; v.Attention > before {
			troubled = append(troubled, pool[0].Service)
		}
	}
	v.Troubled = text.Clean(listOf(troubled, servicesNamed))
	slices.SortFunc(out, byName)
	for _, in := range out[:min(len(out), instancesNamed)] {
		v.Withheld = append(v.Withheld, namedView{shownName(in.Key()), in.Service, text.Clean(in.Service)})
	}
}

func (v *view) addScope(instances []client.Instance, q viewQuery) {
	if q.service != "" {
		v.Scope = []string{text.Clean(q.service)}
	}
	if q.instance == "" {
		v.addTotals(instances)
		return
	}
	v.Scope = []string{text.Clean(q.service), text.Clean(q.instance)}
	v.addTotals(slices.DeleteFunc(slices.Clone(instances), func(in client.Instance) bool { return !q.covers(in.Key()) }))
	if v.Total == 0 && len(instances) > 0 {
		v.Missing = fmt.Sprintf("%s has no instance “%s”.", cmp.Or(v.Scope[0], "This daemon"), v.Scope[1])
	}
}

func describeUnknownService(service string, instances []client.Instance) string {
	var guarded []string
	for _, pool := range pools(instances) {
		guarded = append(guarded, pool[0].Service)
	}
	return text.Clean(fmt.Sprintf("This daemon guards no service “%s”. It guards %s.", service, cmp.Or(listOf(guarded, servicesNamed), "none")))
}

func (v *view) addRegistry(r client.Registry, q viewQuery) {
	v.Registries = append(v.Registries, systemView{text.Clean(r.Name), r.Ready, r.Problem != "", DescribeOwners(r, servicesNamed)})
	switch {
	case !r.Ready:
		v.Problems = append(v.Problems, text.Clean(r.Name+" is not ready: "+cmp.Or(r.Problem, "starting")))
	case r.Problem != "":
		v.Problems = append(v.Problems, text.Clean(r.Name+": "+r.Problem))
	}
	owned := servicesByOwner(r)
	delete(owned, r.Member)
	for _, member := range slices.Sorted(maps.Keys(owned)) {
		services := slices.DeleteFunc(owned[member], func(service string) bool {
			return q.service != "" && !strings.EqualFold(service, q.service) || !q.finds(searchable(text.Clean(service)))
		})
		if len(services) > 0 {
			v.Elsewhere = append(v.Elsewhere, text.Clean("Another daemon, "+member+", owns "+listOf(services, servicesNamed)+"."))
		}
	}
}

func (v *view) addPeers(p client.Peers) {
	name := func(member string) string {
		if member == p.Self {
			member += " (this daemon)"
		}
		return text.Clean(member)
	}
	v.Peers = &systemView{Name: name(p.Granter) + " grants", Ready: p.Granter != "", Problem: p.Problem != ""}
	for _, member := range p.Members {
		if member != p.Granter {
			v.Peers.Members = append(v.Peers.Members, name(member))
		}
	}
	if p.Granter == "" {
		v.Peers.Name = "No granter"
		v.Problems = append(v.Problems, "this daemon reaches no granter: "+text.Clean(cmp.Or(p.Problem, "callers wait until one takes over")))
	} else if p.Problem != "" {
		v.Problems = append(v.Problems, "peers: "+text.Clean(p.Problem))
	}
}
