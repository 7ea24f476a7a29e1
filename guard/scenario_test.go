package guard_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/capsync/capsync/guard"
)

// TestScenarios plays the files in testdata/scenarios. Each "case" line starts
// a new pool, with the default policy but for a 1 s interval and no budget:
//
//	policy KEY=VALUE…                  tier NAME [standby] [cost=N] [min=N]
//	add ID… [tier= priority= quota= copy= weight=]
//	down ID, up ID, remove ID, orphan ID (another daemon's, which is dead), restart, wait DURATION
//	move ID (to another address)       reload KEY=VALUE… (as for policy)
//	read ID… REMAINING/LIMIT[,unit=,reset=,window=]… [tier=]
//	hold SECONDS ID… REMAINING/LIMIT
//	refuse ID… [reset=S] [status=503]  silent ID… (served with no figure), fail ID…
//	report read|refuse|silent … [age=S]  unprobed, spend ID UNIT=N…, crash (a restart from the stored counts)
//	release (the oldest hold)
//	quota NAME [limit= window= limiter= unit=] [budget]
//	override ID|* ROUTING DURATION     reserve ID UNIT=N
//	want ID… ROUTING [FIELD=VALUE]…    writes N (records since the last such line)
//	route UNIT=N… [split] [waits] [urgent] [hold] [max_tier=] -> ID:AMOUNTS… [FIELD=VALUE]…
func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/scenarios/*.txt")
	if len(files) == 0 {
		t.Fatal("no scenario files")
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		var s *scenario
		for i, line := range strings.Split(string(data), "\n") {
			line, _, _ = strings.Cut(line, "#")
			words := strings.Fields(line)
			if len(words) > 0 && words[0] == "case" {
				s = newScenario(strings.Join(words[1:], " "))
			} else if len(words) > 0 {
				if err := s.do(words[0], words[1:]); err != nil {
					t.Errorf("%s:%d: %s: %v", file, i+1, s.name, err)
				}
			}
		}
	}
}

type scenario struct {
	name      string
	policy    guard.Policy
	accounts  *guard.Accounts
	stored    map[string]guard.Count
	pool      *guard.Pool
	view      []guard.Instance
	overrides []guard.Override
	reserved  map[string]guard.Amounts
	now       time.Time
	holds     []guard.Hold
	writes    int
}

func newScenario(name string) *scenario {
	s := &scenario{name: name, policy: guard.DefaultPolicy(), accounts: &guard.Accounts{}, now: epoch, reserved: map[string]guard.Amounts{}}
	s.pool = s.accounts.NewPool("", "api")
	s.policy.Interval, s.policy.MaxQuotaPct = time.Second, 100
	return s
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func number(s string) float64 { return must(strconv.ParseFloat(s, 64)) }

func optional(s string) *float64 {
	if s == "" {
		return nil
	}
	return new(number(s))
}

// split sorts words into plain ones and KEY=VALUE pairs.
func split(words []string) (plain []string, pairs map[string]string) {
	pairs = map[string]string{}
	for _, w := range words {
		if k, v, ok := strings.Cut(w, "="); ok && !strings.ContainsAny(k, "/:") {
			pairs[k] = v
		} else {
			plain = append(plain, w)
		}
	}
	return plain, pairs
}

func (s *scenario) do(verb string, words []string) error {
	args, pairs := split(words)
	switch verb {
	case "policy":
		s.setPolicy(pairs)
	case "tier":
		tier := s.policy.Tiers[args[0]]
		tier.Standby, tier.MinHeadroomPct = slices.Contains(args, "standby"), optional(pairs["min"])
		tier.Cost = number(cmp.Or(pairs["cost"], fmt.Sprint(tier.Cost)))
		s.policy.Tiers[args[0]] = tier
	case "add":
		for _, id := range args {
			s.view = append(s.view, guard.Instance{
				Key: guard.Key{ID: id}, Live: true, Owned: true, Policy: &s.policy,
				CopyOf: guard.Key{ID: pairs["copy"]}, Weight: number(cmp.Or(pairs["weight"], "1")),
				Tier: pairs["tier"], SharedQuota: pairs["quota"], Priority: int(number(cmp.Or(pairs["priority"], "0"))),
			})
		}
		s.pool.Sync(s.view, s.now)
	case "down", "up", "remove", "orphan":
		i := slices.IndexFunc(s.view, func(in guard.Instance) bool { return in.ID == args[0] })
		s.view[i].Live, s.view[i].Orphaned, s.view[i].Owned = verb != "down", verb == "orphan", verb != "orphan"
		if verb == "remove" {
			s.view = slices.Delete(s.view, i, i+1)
		}
		s.pool.Sync(s.view, s.now)
	case "move":
		s.view[slices.IndexFunc(s.view, func(in guard.Instance) bool { return in.ID == args[0] })].Address += "'"
		s.pool.Sync(s.view, s.now)
	case "reload":
		s.setPolicy(pairs)
		for i := range s.view {
			s.view[i].Policy = new(s.policy)
		}
		s.pool.Sync(s.view, s.now)
	case "unprobed":
		s.policy.NoProbe, s.policy.Interval = true, 5*time.Second
	case "quota":
		s.policy.Quotas = append(s.policy.Quotas, guard.DeclaredQuota{
			Name: args[0], Unit: cmp.Or(pairs["unit"], args[0]), Limit: number(cmp.Or(pairs["limit"], "0")), Budget: slices.Contains(args, "budget"),
			Window: must(time.ParseDuration(cmp.Or(pairs["window"], "0s"))), Limiter: guard.LimiterKind(pairs["limiter"]),
		})
	case "release":
		s.holds[0].End(s.now)
		s.holds = s.holds[1:]
	case "spend":
		s.pool.Spend(guard.Key{ID: args[0]}, amounts(pairs), s.now, s.now)
	case "restart", "crash":
		if verb == "restart" {
			s.stored = s.accounts.Counts(s.now, true)
		}
		s.accounts = &guard.Accounts{}
		s.accounts.Restore(maps.Clone(s.stored))
		s.pool = s.accounts.NewPool("", "api")
		s.pool.Sync(s.view, s.now)
		s.pool.SetOverrides(s.overrides)
	case "wait":
		until := s.now.Add(must(time.ParseDuration(args[0])))
		for due := s.pool.Due(s.now); !due.IsZero() && due.Before(until); due = s.pool.Due(s.now) {
			s.now = due
			s.settle()
		}
		s.now = until
	case "read", "refuse", "silent", "fail":
		s.read(verb, args, pairs)
	case "report":
		pairs["reported"] = "yes"
		s.read(args[0], args[1:], pairs)
	case "hold": // the same reading every second
		for range int(number(args[0])) {
			s.now = s.now.Add(time.Second)
			s.read("read", args[1:], pairs)
			s.settle()
		}
	case "override":
		s.overrides = append(s.overrides, guard.Override{
			Instance: strings.Trim(args[0], "*"), Routing: guard.Routing(args[1]), Until: s.now.Add(must(time.ParseDuration(args[2]))),
		})
		s.pool.SetOverrides(s.overrides)
	case "reserve":
		s.reserved[args[0]] = amounts(pairs)
	case "want":
		return s.want(args[:len(args)-1], args[len(args)-1], pairs)
	case "writes":
		got := s.writes
		if s.writes = 0; args[0] != "any" && args[0] != strconv.Itoa(got) {
			return fmt.Errorf("%d records were written, want %s", got, args[0])
		}
	case "route":
		at := slices.Index(words, "->")
		return s.route(words[:at], words[at+1:])
	default:
		return fmt.Errorf("unknown verb %q", verb)
	}
	s.settle()
	return nil
}

func (s *scenario) settle() {
	if s.accounts.Unsaved() {
		s.stored = s.accounts.Counts(s.now, false)
	}
	before := slices.Clone(s.view)
	for _, c := range settle(s.pool, s.view, s.now) {
		was := before[slices.IndexFunc(before, func(in guard.Instance) bool { return in.Key == c.Record.Key() })].Record
		if was == nil || was.Seq != c.Record.Seq {
			s.writes++
		}
	}
}

func (s *scenario) setPolicy(pairs map[string]string) {
	p := &s.policy
	durations := map[string]*time.Duration{"hold": &p.Hold, "client_lag": &p.ClientLag, "interval": &p.Interval, "max_cooldown": &p.MaxCooldown}
	numbers := map[string]*float64{"min": &p.MinHeadroomPct, "margin": &p.RecoverMarginPct, "max_quota_pct": &p.MaxQuotaPct}
	for key, value := range pairs {
		switch key {
		case "min_available":
			p.MinAvailable = must(guard.ParseMinAvailable(value))
		case "weights":
			p.Weights = value == "on"
		case "on_unknown":
			p.OnUnknown = guard.Routing(value)
		case "when_exhausted":
			p.WhenExhausted = guard.Routing(value)
		case "accept_risk_priority":
			p.AcceptRiskPriority = new(int(number(value)))
		case "off_peak":
			p.OffPeak = must(guard.ParseOffPeak(value, time.LoadLocation))
		case "min", "margin", "max_quota_pct":
			*numbers[key] = number(value)
		default:
			p.HoldAfterReset = p.HoldAfterReset || key == "hold"
			*durations[key] = must(time.ParseDuration(value))
		}
	}
}

func (s *scenario) read(verb string, args []string, pairs map[string]string) {
	r := guard.Reading{State: guard.Unknown, At: s.now, Answered: verb != "fail", Reason: "scripted"}
	switch verb {
	case "read":
		r.State = guard.Measured
	case "refuse":
		r = guard.Reading{State: guard.Throttled, At: s.now, ResetS: optional(pairs["reset"]), Unavailable: pairs["status"] == "503"}
	}
	if r.Reported = pairs["reported"] != ""; pairs["age"] != "" {
		r.SentAt = s.now.Add(-time.Duration(number(pairs["age"]) * float64(time.Second)))
	}
	if r.Tier = pairs["tier"]; r.Tier != "" {
		r.Receipt = "a.b.c"
	}
	for _, arg := range args {
		plain, opts := split(strings.Split(arg, ","))
		if remaining, limit, ok := strings.Cut(plain[0], "/"); ok {
			unit := cmp.Or(opts["unit"], guard.UnitRequests)
			r.Quotas = append(r.Quotas, guard.Quota{
				Name: unit, Unit: unit, Remaining: number(remaining), Limit: number(limit),
				ResetS: optional(opts["reset"]), WindowS: optional(opts["window"]),
			})
		}
	}
	for _, id := range args {
		s.pool.Observe(guard.Key{ID: id}, r)
	}
}

func (s *scenario) want(ids []string, routing string, fields map[string]string) error {
	fields["routing"] = routing
	for _, id := range ids {
		key := guard.Key{ID: id}
		record, _ := s.pool.Record(key, s.now)
		schedule := s.pool.Schedule(key)
		_, asked, _ := s.pool.Account(key).Asked()
		if err := s.match(struct {
			guard.Record
			Next     string `json:"next"`
			Interval string `json:"interval"`
			Capped   bool   `json:"capped"`
			Asked    string `json:"asked"`
		}{record, schedule.Next.Sub(s.now).Round(time.Millisecond).String(), schedule.Interval.String(), s.pool.ThresholdCapped(key), asked.ID}, fields); err != nil {
			return err
		}
	}
	return nil
}

func amounts(pairs map[string]string) guard.Amounts {
	a := guard.Amounts{}
	for unit, n := range pairs {
		a[unit] = number(n)
	}
	return a
}

func (s *scenario) route(ask, want []string) error {
	flags, pairs := split(ask)
	task := guard.Task{MaxTier: pairs["max_tier"], Split: slices.Contains(flags, "split")}
	task.Waits, task.UseReserve = slices.Contains(flags, "waits"), slices.Contains(flags, "urgent")
	delete(pairs, "max_tier")
	task.Need = amounts(pairs)
	if err := task.Validate(s.policy); err != nil {
		return err
	}
	placement := s.pool.Place(task, func(k guard.Key) guard.Amounts { return s.reserved[k.ID] }, s.now)
	var got []string
	for _, g := range placement.Grants {
		if slices.Contains(flags, "hold") {
			s.holds = append(s.holds, s.pool.Reserve(g, s.now, s.now.Add(time.Hour)))
		}
		text := g.ResourceID
		for _, unit := range slices.Sorted(maps.Keys(g.Amount)) {
			text += fmt.Sprintf(":%v", g.Amount[unit])
		}
		got = append(got, text)
	}
	grants, fields := split(want)
	if !slices.Equal(got, grants) {
		return fmt.Errorf("granted %q, want %q", got, grants)
	}
	return s.match(placement, fields)
}

// match compares fields of v's JSON, by path or by a short name. Numbers match to one decimal.
func (s *scenario) match(v any, fields map[string]string) error {
	short := map[string]string{
		"headroom": "headroom_pct", "threshold": "threshold_pct", "estimate": "current_traffic_estimate_pct",
		"signature": "discovery_health_check_type_signature", "tier": "endpoint_capacity_tier",
	}
	for _, name := range []string{"action", "instances", "max_per_s", "until"} {
		short[name] = "discovery_capacity_directive." + name
	}
	data := must(json.Marshal(v))
	for name, want := range fields {
		value := gjson.GetBytes(data, cmp.Or(short[name], name))
		got := strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(value.String())
		if value.Type == gjson.Number {
			got = strings.TrimSuffix(strconv.FormatFloat(value.Num, 'f', 1, 64), ".0")
		} else if name == "until" {
			got = value.Time().Sub(s.now).String()
		}
		if got != want {
			return fmt.Errorf("%s is %q, want %q, in %s", name, got, want, data)
		}
	}
	return nil
}
