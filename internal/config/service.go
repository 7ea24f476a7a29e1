package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // zones must load on a machine without a zone database

	"github.com/hashicorp/hcl/v2"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/probe"
)

// unprobedInterval stands in for the interval where there is no probe: a report counts for three times as long.
const unprobedInterval = 5 * time.Second

// Service is one service block.
type Service struct {
	// Name is a glob, in which * matches any text and ? one character.
	Name string
	// Tag, if set, narrows the block to the instances that carry it.
	Tag string
	// Observe makes a dry run of this service alone.
	Observe bool
	Policy  guard.Policy
	// Probed is false if there is no probe. Probe is then a headers probe that only reads reports.
	Probed bool
	Probe  probe.Config
	// Reports is true if the service takes reports of real traffic.
	Reports bool
	// ReservePriority is the least priority of a caller that may draw on min_headroom_pct.
	ReservePriority int
	// Endpoints, if there are any, are the service's only instances, and Name is plain.
	Endpoints []Endpoint
	// Quotas is those of the service block itself. QuotasOf gives an instance's.
	Quotas []guard.DeclaredQuota
	// instanceQuotas is Quotas as an instance block changes them, by its index in Probe.Instances.
	instanceQuotas map[int][]guard.DeclaredQuota
}

func newService(name, tag string) *Service {
	return &Service{Name: name, Tag: tag, Policy: guard.DefaultPolicy(), Probed: true, ReservePriority: 80, Probe: probe.Config{Kind: probe.KindHeaders}}
}

// String sums the block up in one line, with no secret.
func (s *Service) String() string {
	line := fmt.Sprintf("service %q", s.Name)
	if s.Tag != "" {
		line += fmt.Sprintf(" tagged %q", s.Tag)
	}
	if !s.inRegistry() {
		line += fmt.Sprintf(" (endpoints: %d)", len(s.Endpoints))
	}
	if s.Probed {
		line += fmt.Sprintf(": %s probe every %v", s.Probe.Kind, s.Policy.Interval)
	} else {
		line += ": no probe"
	}
	if s.Reports {
		line += ", takes reports"
	}
	if s.Policy.Weights {
		line += ", has weights"
	}
	line += fmt.Sprintf(", at least %v%% headroom", s.Policy.MinHeadroomPct)
	if s.Observe {
		line += ", observed only"
	}
	return line
}

func (s *Service) covers(service string, foldCase bool) bool {
	if !s.inRegistry() {
		return false
	}
	if foldCase {
		return setting.MatchService(strings.ToLower(s.Name), strings.ToLower(service))
	}
	return setting.MatchService(s.Name, service)
}

func (s *Service) matches(service string, tags []string, foldCase bool) bool {
	isOwnTag := func(tag string) bool { return tag == s.Tag || foldCase && strings.EqualFold(tag, s.Tag) }
	return s.covers(service, foldCase) && (s.Tag == "" || slices.ContainsFunc(tags, isOwnTag))
}

// shadows reports whether s, coming first, leaves nothing for later to match.
func (s *Service) shadows(later *Service) bool {
	if s.Tag != "" && s.Tag != later.Tag || !s.inRegistry() || !later.inRegistry() {
		return false
	}
	return hides(setting.MatchService, s.Name, later.Name)
}

// hides reports whether the glob first matches all that the glob later does.
func hides(match func(glob, name string) bool, first, later string) bool {
	// A ? would wrongly match the other glob's *.
	return match(first, later) && (first == later || !strings.Contains(first, "?") || !strings.Contains(later, "*"))
}

// draft is a service whose settings are read, but not yet checked against each other.
type draft struct {
	probeBlocks
	block *hcl.Block
	at    places
}

// serviceParts is what one body of a service leaves to be read once all its keys are known.
type serviceParts struct {
	probe                        *hcl.Block
	quotas, instances, endpoints hcl.Blocks
}

// readService fills s from the defaults block, which may be nil, and then from its own.
func (d *decoder) readService(block *hcl.Block, s *Service, shared *hcl.Block) draft {
	p := &s.Policy
	var reports *bool
	var own, inherited serviceParts
	probing := probeBlocks{decoder: d, service: s, spots: map[string]spot{}}
	k, at := policyKeys(s, &reports), places{}
	if shared != nil {
		at, _ = d.body(shared.Body, k, d.serviceBlocks(s, &inherited, func(b *hcl.Block) { inherited.probe = b }))
	}
	inner := d.serviceBlocks(s, &own, func(b *hcl.Block) { own.probe = b; probing.probe(b, &own.instances) })
	k["tag"], inner["endpoint"] = into(&s.Tag, str), later("id", &own.endpoints)
	ownAt, _ := d.body(block.Body, k, inner)
	maps.Copy(at, ownAt)

	// A probe of endpoints may be billed, and sends its headers to each, so it must be asked for by name.
	takesProbe := own.probe == nil && len(own.endpoints) == 0
	if takesProbe && inherited.probe != nil {
		probing.probe(inherited.probe, &inherited.instances)
	}
	s.Probed = s.Probed && (own.probe != nil || takesProbe)
	s.Reports = *cmp.Or(reports, new(!s.Probed))
	if !s.Probed {
		p.NoProbe, p.Interval = true, unprobedInterval
	}
	p.HoldAfterReset, p.OwnEvidence = at.has("hold"), s.Probe.Kind == probe.KindReceipt
	s.Quotas = d.quotas(block, own.quotas, d.quotas(block, inherited.quotas, nil, s.Probe), s.Probe)
	for _, b := range own.instances {
		probing.instance(b, probing.usable)
	}
	probing.inheritInstances(inherited, own.instances, takesProbe)
	d.endpoints(block, at, own.endpoints, s)
	return draft{probing, block, at}
}

// policyKeys is the keys that a service and the defaults both take. The default of reports depends on the probe.
func policyKeys(s *Service, reports **bool) keys {
	p := &s.Policy
	routing := oneOf(guard.Advertise, guard.Warn, guard.Withhold)
	return keys{
		"reports":              into(reports, optional(boolean)),
		"observe":              into(&s.Observe, boolean),
		"weights":              into(&p.Weights, boolean),
		"min_headroom_pct":     into(&p.MinHeadroomPct, percent),
		"recover_margin_pct":   into(&p.RecoverMarginPct, percent),
		"hold":                 into(&p.Hold, duration(0)),
		"client_lag":           into(&p.ClientLag, duration(0)),
		"max_cooldown":         into(&p.MaxCooldown, duration(time.Millisecond)),
		"min_available":        into(&p.MinAvailable, parsed(guard.ParseMinAvailable)),
		"on_unknown":           into(&p.OnUnknown, routing),
		"when_exhausted":       into(&p.WhenExhausted, routing),
		"reserve_priority":     into(&s.ReservePriority, whole(0, 100)),
		"accept_risk_priority": into(&p.AcceptRiskPriority, optional(whole(0, 100))),
		"price_per_million":    pricesOver(&p.PricePerMillion),
		"off_peak": into(&p.OffPeak, parsed(func(period string) (*guard.OffPeak, error) {
			return guard.ParseOffPeak(period, time.LoadLocation)
		})),
	}
}

func (d *decoder) serviceBlocks(s *Service, parts *serviceParts, onProbe func(*hcl.Block)) blocks {
	tiers := places{}
	return blocks{
		"tier": {label: "name", repeats: true, decode: func(b *hcl.Block) {
			if d.unique(b, b.Labels[0], tiers) {
				d.tier(b, s.Policy.Tiers)
			}
		}},
		"probe":    {label: "kind", decode: onProbe},
		"quota":    later("name", &parts.quotas),
		"instance": later("id", &parts.instances),
	}
}

// verify checks the service as a whole, and completes it.
func (r draft) verify() {
	s := r.service
	r.check(r.block, r.at, s.Policy.Validate())
	r.checkEvidence(r.at, s)
	r.validate(r.block)
	if !s.inRegistry() {
		s.aimProbe()
	}
}

func (d *decoder) checkEvidence(at places, s *Service) {
	switch {
	case s.Reports && s.Probe.Kind == probe.KindReceipt:
		d.failf(at["reports"], "reports: they are not signed, so they can't stand beside a receipt probe")
	case !s.Reports && !s.Probed && !s.CountsQuotas():
		d.warnf(at["reports"], "service %q has no probe, no reports and no quota with a limit, so its capacity stays unknown", s.Name)
	}
}

// add puts a service after those that the config has had so far, whose places are in seen by name and tag.
func (d *decoder) add(block *hcl.Block, s *Service, all []*Service, seen map[[2]string]hcl.Range) []*Service {
	id := [2]string{s.Name, s.Tag}
	if first, ok := seen[id]; ok {
		d.failf(block.DefRange, "service %q is there twice: merge this block with the one on %s, or give each its own tag", s.Name, lineOf(first, block.DefRange))
		return all
	}
	seen[id] = block.DefRange
	if i := slices.IndexFunc(all, func(earlier *Service) bool { return earlier.shadows(s) }); i >= 0 {
		d.warnf(block.DefRange, "service %q never applies: service %q comes before it, and the first match wins", s.Name, all[i].Name)
	}
	return append(all, s)
}

// unique reports whether a block's name is new among those seen, and fails if not.
func (d *decoder) unique(block *hcl.Block, name string, seen places) bool {
	if first, ok := seen[name]; ok {
		d.failf(block.DefRange, "%s %q is already on line %d", block.Type, block.Labels[0], first.Start.Line)
		return false
	}
	seen[name] = block.DefRange
	return true
}

func (d *decoder) tier(block *hcl.Block, tiers map[string]guard.Tier) {
	name, builtIn := block.Labels[0], guard.DefaultPolicy().Tiers
	tier, known := tiers[name]
	if !known {
		tier = builtIn[guard.TierStandard]
	}
	at, _ := d.body(block.Body, keys{
		"standby":          into(&tier.Standby, boolean),
		"min_headroom_pct": into(&tier.MinHeadroomPct, optional(percent)),
		"cost":             into(&tier.Cost, notNegative),
	}, nil)
	if near, ok := closest(name, slices.Sorted(maps.Keys(builtIn))); ok && !known && !at.has("cost") {
		d.warnf(block.DefRange, "tier %q is new. Did you mean %q? If not, give it a cost", name, near)
	}
	tiers[name] = tier
}

// LimitsOf gives the probe's limit, with that of an instance's own block laid over it.
func (s *Service) LimitsOf(id string) map[string]float64 {
	limits := map[string]float64{}
	maps.Copy(limits, s.Probe.Limit)
	if i := s.instanceBlock(id); i >= 0 {
		maps.Copy(limits, s.Probe.Instances[i].Limit)
	}
	return limits
}
