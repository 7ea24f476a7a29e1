package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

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

// PolicyOf gives the policy with one instance's quotas and prices. The caller must not change it.
func (s *Service) PolicyOf(id string) *guard.Policy {
	quotas, e := s.QuotasOf(id), s.Endpoint(id)
	if len(quotas) == 0 && e == nil {
		return &s.Policy
	}
	p := s.Policy
	if p.Quotas = quotas; e != nil {
		p.PricePerMillion = e.PricePerMillion
	}
	return &p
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
		"limit":     into(&q.Limit, positive),
		"window":    func(v cty.Value) error { return readWindow(v, q) },
		"limiter":   into(&q.Limiter, oneOf(guard.FixedWindow, guard.SlidingWindow, guard.TokenBucket)),
		"time_zone": into(&q.Zone, parsed(parseZone)),
		"scope":     into(&scope, oneOf("instance", "service")),
		"unit":      into(&q.Unit, parsed(parseUnit)),
	}, nil)
	if q.Budget = scope == "service"; isCounted(*q) {
		q.Unit = cmp.Or(q.Unit, defaultUnit)
	}
	// A key that is inherited has no place in this block.
	place := func(key string) hcl.Range { return at.of(key, block.DefRange) }
	slots := isCounted(*q) && q.Unit == guard.UnitConcurrency
	switch {
	case !sound:
	case q.Budget && !inService:
		d.failf(at["scope"], "scope: a budget is for the whole service, so move this quota block there")
	case q.Budget && !isCounted(*q):
		d.failf(at["scope"], "scope: a budget needs a limit")
	case isCounted(*q) && q.Unit == guard.UnitUtilization:
		d.failf(place("limit"), "limit: utilization is a level, which can be measured but not counted")
	case slots && (q.Window > 0 || q.Limiter != "" || q.Zone != nil):
		d.failf(at.of("window", at.of("limiter", place("time_zone"))), "concurrency takes no window, limiter or time_zone: a slot comes back when its call ends")
	case slots && q.Limit != math.Trunc(q.Limit):
		d.failf(place("limit"), "limit: concurrency needs a whole number of calls")
	case isCounted(*q) && !slots && q.Window == 0:
		d.failf(place("limit"), `limit needs a window, such as window = "1m"`)
	case q.Zone != nil && q.Limiter != guard.FixedWindow:
		d.failf(place("time_zone"), `time_zone says when a fixed window starts: set limiter = "fixed"`)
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

// readWindow takes a duration, whole days, or whole months that fit into a year.
func readWindow(v cty.Value, q *guard.DeclaredQuota) error {
	const day = 24 * time.Hour
	word, err := str(v)
	if err != nil {
		return err
	}
	word = strings.TrimSpace(word)
	unit := strings.TrimLeft(word, "0123456789")
	n, _ := strconv.Atoi(strings.TrimSuffix(word, unit)) // too large a number is out of range below
	q.Months = 0
	switch {
	case unit == "d" && n >= 1 && n <= 366:
		q.Window = time.Duration(n) * day
	case unit == "mo" && n >= 1 && 12%n == 0:
		q.Window, q.Months = time.Duration(n)*31*day, n
	default:
		q.Window, err = time.ParseDuration(word)
	}
	if err != nil || q.Window < time.Millisecond || q.Window > 12*31*day {
		return fmt.Errorf(`%q is not a duration from "1ms" to a year, such as "10s", "1m" or "24h", whole days as in "30d", or 1, 2, 3, 4, 6 or 12 months as in "1mo"`, word)
	}
	return nil
}

// parseZone refuses Local, since peers and restarts must agree on when a window starts.
func parseZone(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, fmt.Errorf(`%q is not the name of a time zone, such as "America/Los_Angeles" or "UTC"`, name)
	}
	return zone, nil
}

// pricesOver lays prices over those that are inherited, so that a unit which is left out doesn't become free.
func pricesOver(prices *guard.Amounts) setter {
	return func(v cty.Value) error {
		given, err := mapOf(notNegative)(v)
		if err != nil {
			return err
		}
		own := guard.Amounts(given).Spelled()
		for _, unit := range []string{"", "usd", guard.UnitConcurrency} {
			if _, priced := own[unit]; priced {
				return fmt.Errorf("%q is no unit that can have a price: write { input_tokens = 2.5, output_tokens = 10 }", unit)
			}
		}
		if len(own) < len(given) {
			return errors.New("names one unit twice")
		}
		all := guard.Amounts{}.Plus(*prices, 1)
		maps.Copy(all, own)
		*prices = all
		return nil
	}
}
