package daemon

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/report"
	"github.com/capsync/capsync/probe"
)

// addressee is an instance as reports see it, outside the loop. It never changes.
type addressee struct {
	instance *instance
	address  string
	endpoint *probe.Endpoint
	prices   guard.Amounts
	// job is only compared: instances with the same one have the same quotas.
	job *job
	// outcome is what becomes of a report that names it.
	outcome report.Outcome
	// contested is true in the stand-in for a name that several instances of other daemons have.
	contested bool
}

// name is one way for a report to name an instance. Parts that it leaves out are empty.
type name struct {
	service, address string
	guard.Key
}

// directory finds the instance that a report names. It never changes.
type directory map[name]*addressee

// readdress has the next report that needs a directory make a new one.
func (d *Daemon) readdress() {
	d.directory.Store(new(sync.OnceValue(func() directory {
		var all []*addressee
		_ = d.call(context.Background(), func(time.Time) { // a daemon that has stopped knows no instance
			for _, p := range d.pools {
				for _, in := range p.instances {
					all = append(all, in.addressee())
				}
			}
		})
		return newDirectory(all)
	})))
}

func (in *instance) addressee() *addressee {
	a := &addressee{instance: in, address: in.address, endpoint: in.endpoint, prices: in.policy.PricePerMillion, job: in.job, outcome: report.Accepted}
	if !in.block.Reports {
		a.outcome = report.ReportsOff
	} else if !in.owned {
		a.outcome = report.OtherDaemon
	}
	return a
}

func newDirectory(all []*addressee) directory {
	// Where a name fits several, one that takes the report comes first.
	preference := map[report.Outcome]int{report.OtherDaemon: 1, report.Accepted: 2, report.AmbiguousInstance: 2}
	dir, ambiguous := directory{}, &addressee{outcome: report.AmbiguousInstance}
	contested := &addressee{outcome: report.OtherDaemon, contested: true}
	for _, a := range all {
		p, key := a.instance.pool, a.instance.Key
		service, address := p.registry.fold(p.Service), strings.ToLower(a.address)
		for _, n := range []name{{address: address}, {service: service, address: address}, {service: service, Key: key}, {service: service, Key: guard.Key{ID: key.ID}}} {
			switch rival := dir[n]; {
			case rival == nil || preference[a.outcome] > preference[rival.outcome]:
				dir[n] = a
			case a.outcome == report.Accepted && a.job != rival.job:
				dir[n] = ambiguous
			case a.outcome == report.OtherDaemon && rival.outcome == report.OtherDaemon && a.job != rival.job:
				dir[n] = contested
			}
		}
	}
	return dir
}

// find gives the instance that a report names, and what becomes of the report. It must not be called on the loop.
func (d *Daemon) find(r report.Report) (*addressee, report.Outcome) {
	dir, n := (*d.directory.Load())(), name{service: r.Service, Key: r.Key}
	if r.ID == "" {
		n = name{service: r.Service, address: strings.ToLower(r.Address)}
	}
	a := dir[n]
	if a == nil {
		n.service = strings.ToLower(n.service)
		a = dir[n]
	}
	if a == nil {
		return nil, report.UnknownInstance
	}
	return a, a.outcome
}
