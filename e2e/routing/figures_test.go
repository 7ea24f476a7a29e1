package routing

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/e2e/routing/report"
	"github.com/capsync/capsync/internal/testbed/load"
)

// comparison is one case under each of its set-ups.
type comparison []*trial

func (c comparison) under(s setup) *trial {
	return c[slices.IndexFunc(c, func(t *trial) bool { return t.setup == s })]
}

// disturbed says how the machine, and not the routing, shaped the figures, if it did.
func (c comparison) disturbed() string {
	var causes []string
	for _, t := range c {
		sent := t.client.Sent() + t.batch.Sent()
		if late := t.client.Late + t.batch.Late; late > sent/100 {
			causes = append(causes, fmt.Sprintf("%s: %d of %d requests were sent over %v late", t.name, late, sent, load.LateAfter))
		}
		if failed := t.client.Errors + t.batch.Errors; failed > sent/1000 {
			causes = append(causes, fmt.Sprintf("%s: %d of %d requests ended in an error, such as %s", t.name, failed, sent, t.client.FirstError+t.batch.FirstError))
		}
	}
	return strings.Join(causes, "; ")
}

// measure is one figure of each set-up.
type measure []report.Figure

func (c comparison) measure(name string, decimals int, of func(*trial) float64) (m measure) {
	for _, t := range c {
		m = append(m, report.Figure{Setup: t.name, Name: name, Decimals: decimals, Value: of(t)})
	}
	return m
}

func (c comparison) count(name string, of func(*trial) int) measure {
	return c.measure(name, 0, func(t *trial) float64 { return float64(of(t)) })
}

func (c comparison) failedPct() measure {
	return c.measure(report.Failed, 2, func(t *trial) float64 { return t.client.FailedPct() })
}

func (c comparison) served() measure {
	return c.count("Served", func(t *trial) int { return t.upstream.Served })
}

// refused leaves out the batch job, which has a figure of its own.
func (c comparison) refused() measure {
	return c.count(report.Refused, func(t *trial) int { return t.upstream.Refused - t.batch.Throttled })
}

func (c comparison) changes() measure {
	return c.count("Routing changes", func(t *trial) int { return t.changes })
}

func (c comparison) writes() measure {
	return c.count("Registry writes", func(t *trial) int { return t.writes })
}

func (m measure) under(s setup) *report.Figure {
	return &m[slices.IndexFunc(m, func(f report.Figure) bool { return f.Setup == s.name })]
}

// want gives one set-up's figure a target.
func (m measure) want(s setup, target string, met func(float64) bool) measure {
	f := m.under(s)
	f.Target, f.Met = target, met(f.Value)
	return m
}

func (m measure) exactly(s setup, want float64) measure {
	return m.want(s, fmt.Sprint(want), func(v float64) bool { return v == want })
}

func (m measure) atMost(s setup, most float64) measure {
	return m.want(s, fmt.Sprintf("≤ %.4g", most), func(v float64) bool { return v <= most })
}

func (m measure) some(s setup) measure {
	return m.want(s, "some", func(v float64) bool { return v > 0 })
}

// minor keeps a figure off the page, unless it misses its target.
func (m measure) minor() measure {
	for i := range m {
		m[i].Minor = true
	}
	return m
}

// catalogIndex is the Raft index of the last write to Consul's catalog.
func (t *trial) catalogIndex() int {
	index, err := t.Consul.CatalogIndex()
	if err != nil {
		t.Fatal(err)
	}
	return int(index)
}

// watchChanges counts each time that an instance's health changes in Consul.
// That can miss one which is undone at once, so capsync's own count stands if it is higher.
func (t *trial) watchChanges() (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	own, seen := t.ownChanges(), make(chan int, 1)
	go func() {
		changes, last := 0, map[string]string{}
		defer func() { seen <- changes }()
		for query := new(api.QueryOptions).WithContext(ctx); ; {
			entries, meta, err := t.Consul.Client.Health().Service(service, "", false, query)
			if err != nil {
				if ctx.Err() == nil {
					t.Error(err)
				}
				return
			}
			query.WaitIndex = meta.LastIndex
			for _, e := range entries {
				now := e.Checks.AggregatedStatus()
				if was, known := last[e.Service.ID]; known && was != now {
					changes++
				}
				last[e.Service.ID] = now
			}
		}
	}()
	return func() int {
		cancel()
		return max(<-seen, t.ownChanges()-own)
	}
}

var changesMetric = regexp.MustCompile(`(?m)^capsync_routing_changes_total\{.*\} (\d+)$`)

func (t *trial) ownChanges() (n int) {
	if t.Daemon == nil {
		return 0
	}
	metrics, err := t.Daemon.Get("/metrics")
	if err != nil {
		t.Fatal(err)
	}
	for _, series := range changesMetric.FindAllSubmatch(metrics, -1) {
		count, _ := strconv.Atoi(string(series[1])) // it is digits
		n += count
	}
	return n
}
