package config

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/probe"
)

// QuotasOf gives the declared quotas of one instance, budgets included: the
// service's, with the first matching instance block's and then the endpoint's
// laid over them key by key. The caller must not change them.
func (s *Service) QuotasOf(id string) []guard.DeclaredQuota {
	if e := s.Endpoint(id); e != nil {
		return e.Quotas
	}
	if quotas, ok := s.instanceQuotas[s.instanceBlock(id)]; ok {
		return quotas
	}
	return s.Quotas
}

// CountsQuotas reports whether some quota has a limit, and so a count to keep.
func (s *Service) CountsQuotas() bool { return s.declares(isCounted) }

// HasBudget reports whether some quota, of the service or of an instance, is a budget.
func (s *Service) HasBudget() bool { return s.declares(guard.DeclaredQuota.IsBudget) }

func (s *Service) declares(such func(guard.DeclaredQuota) bool) bool {
	found := slices.ContainsFunc(s.Quotas, such)
	for _, quotas := range s.instanceQuotas {
		found = found || slices.ContainsFunc(quotas, such)
	}
	for _, e := range s.Endpoints {
		found = found || slices.ContainsFunc(e.Quotas, such)
	}
	return found
}

func isCounted(q guard.DeclaredQuota) bool { return q.Limit > 0 }

// later keeps a body's blocks of one kind, to be read once those that they build on have been.
func later(label string, kept *hcl.Blocks) nested {
	return nested{label: label, repeats: true, decode: func(b *hcl.Block) { *kept = append(*kept, b) }}
}

// quotas lays the quota blocks of a service, an instance block or an endpoint over those that it inherits.
func (d *decoder) quotas(owner *hcl.Block, own hcl.Blocks, inherited []guard.DeclaredQuota, p probe.Config) []guard.DeclaredQuota {
	all, seen := slices.Clone(inherited), places{}
	for _, block := range own {
		name, unit := quotaName(block.Labels[0], p)
		if name == "" {
			d.failf(block.LabelRanges[0], "quota: the name needs a letter from a to z or a digit, as in requests or usd")
			continue
		}
		if !d.unique(block, name, seen) {
			continue
		}
		i := slices.IndexFunc(all, func(q guard.DeclaredQuota) bool { return q.Name == name })
		if i < 0 {
			i, all = len(all), append(all, guard.DeclaredQuota{Name: name})
		}
		if all[i].Budget && owner.Type != "service" {
			d.failf(block.DefRange, "quota %q is the whole service's budget: give this one another name, and unit = %q", name, all[i].Unit)
			continue
		}
		d.quota(block, &all[i], unit, owner.Type == "service")
	}
	if len(all) > guard.MaxQuotas && len(own) > 0 {
		d.failf(owner.DefRange, "%d quotas are more than the limit of %d", len(all), guard.MaxQuotas)
	}
	return all
}

// quotaName gives the name that a reading has for a quota, and its unit by default.
func quotaName(label string, p probe.Config) (name, unit string) {
	name, unit = probe.NameQuota(label)
	for _, measured := range p.Quotas {
		if same, _ := probe.NameQuota(measured.Name); same == name {
			return measured.Name, cmp.Or(measured.Unit, unit)
		}
	}
	return name, unit
}

func (d *decoder) quota(block *hcl.Block, q *guard.DeclaredQuota, defaultUnit string, inService bool) {
	scope := "instance"
	if q.Budget {
		scope = "service"
	}
	at, sound := d.body(block.Body, keys{
		"limit":   into(&q.Limit, positive),
		"window":  into(&q.Window, duration(time.Millisecond)),
		"limiter": into(&q.Limiter, oneOf(guard.FixedWindow, guard.SlidingWindow, guard.TokenBucket)),
		"scope":   into(&scope, oneOf("instance", "service")),
		"unit":    into(&q.Unit, parsed(parseUnit)),
	}, nil)
	if q.Budget = scope == "service"; isCounted(*q) {
		q.Unit = cmp.Or(q.Unit, defaultUnit)
	}
	switch {
	case !sound:
	case q.Budget && !inService:
		d.failf(at["scope"], "scope: a budget is for the whole service, so move this quota block there")
	case q.Budget && !isCounted(*q):
		d.failf(at["scope"], "scope: a budget needs a limit")
	case isCounted(*q) && (q.Unit == guard.UnitConcurrency || q.Unit == guard.UnitUtilization):
		d.failf(at.of("limit", block.DefRange), "limit: %s is a level, which can be measured but not counted over a window", q.Unit)
	case isCounted(*q) && q.Window == 0:
		d.failf(at["limit"], `limit needs a window, such as window = "1m"`)
	case len(at) == 0:
		d.warnf(block.DefRange, "quota %q says nothing: give it a limit and a window", q.Name)
	}
}

func parseUnit(word string) (string, error) {
	if unit, _ := probe.NameQuota(word); unit != "" {
		return unit, nil
	}
	return "", errors.New("must be a word such as requests, input_tokens or usd")
}
