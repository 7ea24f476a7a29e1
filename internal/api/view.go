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
	"github.com/capsync/capsync/internal/text"
)

// How much the page is sent.
const (
	fewestRows, mostRows      = 120, 1920
	overridesShown            = 50
	servicesNamed             = 12
	queuesShown, callersNamed = 12, 8
)

// view is what the page shows, with all outside text cleaned. The typedefs in
// page/view.js mirror it.
type view struct {
	Version string `json:"version"`
	// Stuck is true when the loop doesn't answer, and so there are no figures.
	Stuck bool `json:"stuck"`
	// Scope is the service that was asked for, and then the instance.
	Scope []string `json:"scope,omitempty"`
	// Missing says that what was asked for isn't here.
	Missing string `json:"missing"`

	// These count every instance, whatever the filter. Troubled names the services of those that need Attention.
	Total     int    `json:"total"`
	All       tally  `json:"all"`
	Services  int    `json:"services"`
	Attention int    `json:"attention"`
	Troubled  string `json:"troubled"`
	// Waiting counts the requests that wait for room.
	Waiting int `json:"waiting"`

	Problems []string `json:"problems,omitempty"`
	Warnings []string `json:"warnings,omitempty"`

	Pools []poolView `json:"pools,omitempty"`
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
	Registries []systemView   `json:"registries,omitempty"`
	Peers      *systemView    `json:"peers,omitempty"`
	Reports    []string       `json:"reports,omitempty"`
	Queues     []QueueWords   `json:"queues,omitempty"`
}

type overrideView struct {
	Text  string    `json:"text"`
	Until time.Time `json:"until,omitzero"`
}

// systemView is a registry, or the peers.
type systemView struct {
	Name    string   `json:"name"`
	Ready   bool     `json:"ready"`
	Problem bool     `json:"problem"`
	Members []string `json:"members,omitempty"`
}

func newView(status client.Status, q viewQuery, now time.Time) view {
	v := view{Reports: DescribeReports(status.Reports), Warnings: ReportWarnings(status.Services)}
	v.addChanges(status, q)
	for _, r := range status.Registries {
		v.addRegistry(r, q)
	}
	if status.Peers != nil {
		v.addPeers(*status.Peers)
	}
	v.addTotals(status.Instances)
	v.addPools(status, q, now)
	v.addScope(status.Instances, q)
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
		v.Overrides = append(v.Overrides, overrideView{DescribeOverride(o, now), o.Until})
	}
	return v
}

func (v *view) addTotals(instances []client.Instance) {
	v.Total, v.All = len(instances), count(instances)
	var troubled, exhausted []string
	for _, pool := range pools(instances) {
		before, lastResort := v.Attention, false
		for i := range pool {
			if concern(&pool[i]) > noConcern {
				v.Attention++
			}
			lastResort = lastResort || !pool[i].Observe && pool[i].Reason == guard.ReasonLastResort
		}
		if v.Services++; v.Attention > before {
			troubled = append(troubled, pool[0].Service)
		}
		if lastResort {
			exhausted = append(exhausted, pool[0].Service)
		}
	}
	v.Troubled = text.Clean(listOf(troubled, servicesNamed))
	if len(exhausted) > 0 {
		v.Problems = append(v.Problems, text.Clean("too few instances have room in "+listOf(exhausted, servicesNamed)))
	}
}

func (v *view) addScope(instances []client.Instance, q viewQuery) {
	if q.service == "" {
		return
	}
	v.Scope = []string{text.Clean(q.service)}
	if q.instance == "" {
		return
	}
	v.Scope = append(v.Scope, text.Clean(q.instance))
	if v.Total > 0 && !slices.ContainsFunc(instances, func(in client.Instance) bool { return shownName(in.Key()) == q.instance }) {
		v.Missing = fmt.Sprintf("%s has no instance “%s”.", v.Scope[0], v.Scope[1])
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
