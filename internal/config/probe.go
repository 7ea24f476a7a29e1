package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/setting"
	"github.com/capsync/capsync/probe"
)

// noProbe is the label of a probe block that only says how to read reports.
const noProbe = "none"

// probeBlocks reads a service's probe and instance blocks. It remembers where
// each stood, so that the probe package's own checks get a line number.
type probeBlocks struct {
	*decoder
	service *Service
	// spots is by the name that a setting.Error gives a block.
	spots map[string]spot
}

type spot struct {
	header hcl.Range
	keys   places
}

// of gives the place of a key, or else of its block.
func (s spot) of(key string) hcl.Range { return s.keys.of(key, s.header) }

func (d *decoder) probeKeys(s *Service) keys {
	p := &s.Probe
	return keys{
		"interval": into(&s.Policy.Interval, duration(time.Millisecond)),
		"max_quota_pct": into(&s.Policy.MaxQuotaPct, number("a number above 0 and at most 100", func(n float64) bool {
			return n > 0 && n <= 100
		})),
		"scheme":           into(&p.Scheme, oneOf("http", "https")),
		"port":             into(&p.Port, port),
		"method":           into(&p.Method, str),
		"path":             into(&p.Path, str),
		"body":             into(&p.Body, str),
		"timeout":          into(&p.Timeout, duration(time.Millisecond)),
		"headers":          into(&p.Headers, mapOf(str)),
		"allowed_hosts":    into(&p.AllowedHosts, listOf(str)),
		"allow_link_local": into(&p.AllowLinkLocal, boolean),
		"proxy":            into(&p.Proxy, str),
		"throttled_status": into(&p.ThrottledStatus, listOf(whole(200, 599))),
		"throttled_body":   into(&p.ThrottledBody, str),
		"limit":            into(&p.Limit, mapOf(positive)),
		"jwks_file":        into(&p.JWKSFile, d.path),
	}
}

// probe adds the instance blocks within it to instances: they are read last.
func (b probeBlocks) probe(block *hcl.Block, instances *hcl.Blocks) {
	s := b.service
	kind, err := choose(block.Labels[0], probe.KindHeaders, probe.KindJSON, probe.KindPrometheus, probe.KindReceipt, noProbe)
	if err != nil {
		b.failf(block.LabelRanges[0], "probe: %v", err)
	}
	inner := blocks{"instance": later("id", instances)}
	if s.Probed = kind != noProbe; s.Probed {
		s.Probe.Kind = kind
		inner["tls"], inner["quota"] = nested{decode: b.tls}, nested{label: "name", repeats: true, decode: b.quota}
	}
	if !s.Probe.SpendsQuota() {
		s.Policy.MaxQuotaPct = 100
	}
	at, sound := b.body(block.Body, b.usable(b.probeKeys(s)), inner)
	b.spots[""] = spot{header: block.DefRange, keys: at}
	if sound && s.Probe.MayBeBilled() && !at.has("interval") {
		b.failf(at["method"], `method: a %s probe may be billed, so say how often to send it, such as interval = "1m"`, strings.ToUpper(s.Probe.Method))
	}
}

// usable refuses, in a service with no probe, all keys but those that say how to read a report.
func (b probeBlocks) usable(k keys) keys {
	for name := range k {
		if !b.uses(name) {
			k[name] = func(cty.Value) error { return errors.New("this is for a probe, and the service has none") }
		}
	}
	return k
}

func (b probeBlocks) uses(key string) bool {
	return b.service.Probed || key == "limit" || key == "throttled_status"
}

// inner reads a block within the probe.
func (b probeBlocks) inner(block *hcl.Block, k keys, nested blocks) spot {
	name := block.Type
	if len(block.Labels) > 0 {
		name = setting.BlockName(name, block.Labels[0])
	}
	at, _ := b.body(block.Body, k, nested)
	b.spots[name] = spot{header: block.DefRange, keys: at}
	return b.spots[name]
}

func (b probeBlocks) tls(block *hcl.Block) {
	b.inner(block, b.clientTLSKeys(&b.service.Probe.TLS), nil)
}

func (b probeBlocks) quota(block *hcl.Block) {
	q := probe.QuotaSpec{Name: block.Labels[0]}
	own := b.inner(block, keys{
		"unit":      into(&q.Unit, parsed(parseUnit)),
		"limit":     into(&q.Limit, str),
		"remaining": into(&q.Remaining, str),
		"used":      into(&q.Used, str),
		"reset":     into(&q.Reset, str),
		"aggregate": into(&q.Aggregate, oneOf("sum", "min", "max", "worst")),
	}, nil)
	if q.Aggregate == "max" && q.Used == "" || q.Aggregate == "min" && q.Remaining == "" {
		b.warnf(own.of("aggregate"), `aggregate: %q picks the series with the most left, and hides one that is running out: use "worst"`, q.Aggregate)
	}
	b.service.Probe.Quotas = append(b.service.Probe.Quotas, q)
}

func (b probeBlocks) instance(block *hcl.Block, narrow func(keys) keys) {
	s, in := b.service, probe.Instance{ID: block.Labels[0]}
	var quotas hcl.Blocks
	b.inner(block, narrow(keys{
		"port":          into(&in.Port, port),
		"path":          into(&in.Path, str),
		"body":          into(&in.Body, str),
		"headers":       into(&in.Headers, mapOf(str)),
		"limit":         into(&in.Limit, mapOf(positive)),
		"allowed_hosts": into(&in.AllowedHosts, listOf(str)),
	}), blocks{"quota": later("name", &quotas)})
	if len(quotas) > 0 {
		if s.instanceQuotas == nil {
			s.instanceQuotas = map[int][]guard.DeclaredQuota{}
		}
		s.instanceQuotas[len(s.Probe.Instances)] = b.quotas(block, quotas, s.Quotas, s.Probe)
	}
	s.Probe.Instances = append(s.Probe.Instances, in)
}

// instanceBlock gives the index of the first instance block that matches an id, or -1.
func (s *Service) instanceBlock(id string) int {
	return slices.IndexFunc(s.Probe.Instances, func(in probe.Instance) bool { return setting.MatchInstance(in.ID, id) })
}

// validate places each of the probe package's complaints in the file.
func (b probeBlocks) validate(service *hcl.Block) {
	for _, err := range split(b.service.probeAsWritten().Validate()) {
		where := cmp.Or(b.spots[""].header, service.DefRange)
		if fault, ok := errors.AsType[*setting.Error](err); ok {
			where = cmp.Or(b.spots[fault.Block].of(fault.Key), where)
		}
		b.failf(where, "probe: %s", hide(err.Error(), b.fetched))
	}
	b.warnOfUnusedLimits()
}
