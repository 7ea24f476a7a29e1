package core_test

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
	"github.com/capsync/capsync/internal/granting"
	"github.com/capsync/capsync/internal/testbed"
)

// TestScenarios plays the files in testdata. Each "case" line starts a new rig. The other lines are:
//
//	policy KEY=VALUE…    unprobed    peers    alone N    tier NAME [standby] [cost= min=]
//	quota NAME [limit= window= limiter= unit=] [service]    unquota NAME    price UNIT=N…
//	add ID… [tier= priority= quota= copy= weight= url=]     down|up|remove|orphan|move ID    rename ID ID
//	override ID|* ROUTING DURATION    wait DURATION    restart    crash
//
//	read ID… [FIGURE…] [tier=] [for=SECONDS]    a probe that is served, once or every second
//	refuse ID… [FIGURE…] [reset= status=503]    fail ID…
//	report ID… [FIGURE…] [CALL]                 a call that had no grant
//	ask UNIT=N… [split waits urgent] [first_turn session= avoid= max_tier= wait= caller= priority= reserve= as=NAME] [-> ANSWER]
//	settle NAME [FIGURE…] [CALL]    release NAME    withdraw NAME
//
//	want ID… ROUTING [FIELD=VALUE]…    got NAME -> ANSWER|waiting    why NAME -> SENTENCE   writes N|any    saves N|any
//
// A FIGURE is REMAINING/LIMIT[,unit=,reset=,window=,other]. A CALL is [status= reset= age= times= open unsent inconclusive] and
// what it used, as UNIT=N. An ANSWER is ID:AMOUNTS… [FIELD=VALUE]…. A VALUE may be a range, such as 4..6 or 1s..2s.
// An ask with a name reserves its grants, and any other is a question. writes and saves count from their last line.
func TestScenarios(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("no scenario files")
	}
	for _, file := range files {
		at := 1
		for _, text := range strings.SplitAfter(string(testbed.Must(os.ReadFile(file))), "\n\n") {
			lines := strings.Split(text, "\n")
			if name, ok := strings.CutPrefix(lines[0], "case "); ok {
				t.Run(strings.TrimSuffix(filepath.Base(file), ".txt")+"/"+name, func(t *testing.T) {
					s := newScenario()
					for i, line := range lines[1:] {
						if err := s.play(line); err != nil {
							t.Fatalf("%s:%d: %s: %v", file, at+i+1, line, err)
						}
					}
				})
			} else if !strings.HasPrefix(text, "#") {
				t.Errorf("%s:%d: this is neither a case nor a comment", file, at)
			}
			at += len(lines) - 1
		}
	}
}

type scenario struct {
	*rig
	named map[string]*granting.Request
}

func newScenario() *scenario { return &scenario{rig: newRig(), named: map[string]*granting.Request{}} }

// fataler is a test, a benchmark or a property.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// script plays some lines of a scenario, which semicolons separate.
func script(t fataler, lines string) *scenario {
	t.Helper()
	s := newScenario()
	s.script(t, lines)
	return s
}

func (s *scenario) script(t fataler, lines string) {
	t.Helper()
	for line := range strings.SplitSeq(lines, ";") {
		if err := s.play(line); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
}

// words is a part of a line, sorted into plain words, figures and KEY=VALUE pairs.
type words struct {
	plain   []string
	figures []guard.Quota
	pairs   map[string]string
}

func parse(all []string) words {
	w := words{pairs: map[string]string{}}
	for _, word := range all {
		first, options, _ := strings.Cut(word, ",")
		if remaining, limit, ok := strings.Cut(first, "/"); ok {
			o := parse(strings.Split(options, ","))
			unit := cmp.Or(o.take("unit"), guard.UnitRequests)
			w.figures = append(w.figures, guard.Quota{
				Name: unit, Unit: unit, Remaining: number(remaining), Limit: number(limit), ResetS: o.optional("reset"), WindowS: o.optional("window"),
				OtherResource: o.flag("other"),
			})
		} else if k, v, ok := strings.Cut(word, "="); ok {
			w.pairs[k] = v
		} else {
			w.plain = append(w.plain, word)
		}
	}
	return w
}

func number(s string) float64         { return testbed.Must(strconv.ParseFloat(cmp.Or(s, "0"), 64)) }
func duration(s string) time.Duration { return testbed.Must(time.ParseDuration(cmp.Or(s, "0"))) }

func (w *words) take(name string) string {
	defer delete(w.pairs, name)
	return w.pairs[name]
}

func (w *words) optional(name string) *float64 {
	if value := w.take(name); value != "" {
		return new(number(value))
	}
	return nil
}

func (w *words) flag(name string) bool {
	had := slices.Contains(w.plain, name)
	w.plain = slices.DeleteFunc(w.plain, func(word string) bool { return word == name })
	return had
}

// amounts is the pairs that have not been taken.
func (w *words) amounts() guard.Amounts {
	a := guard.Amounts{}
	for unit, n := range w.pairs {
		a[unit] = number(n)
	}
	return a
}

func (s *scenario) play(line string) error {
	line, _, _ = strings.Cut(line, "#")
	line, answer, hasAnswer := strings.Cut(line, "->")
	all := strings.Fields(line)
	if len(all) == 0 {
		return nil
	}
	switch verb, w := all[0], parse(all[1:]); verb {
	case "want":
		return s.want(w)
	case "ask":
		if request := s.request(w); hasAnswer {
			return s.got(request, answer)
		}
	case "got":
		return s.got(s.named[w.plain[0]], answer)
	case "why":
		if why := s.named[w.plain[0]].Answer.Directive.Why; why != strings.TrimSpace(answer) {
			return fmt.Errorf("it says %q", why)
		}
	case "writes", "saves":
		got := len(s.written)
		if verb == "saves" {
			got, s.saves = s.saves, 0
		} else {
			s.written = nil
		}
		if w.plain[0] != "any" && !matches(strconv.Itoa(got), w.plain[0]) {
			return fmt.Errorf("there were %d", got)
		}
	case "settle":
		if call := s.scriptedCall(&w); !s.settle(s.named[w.plain[0]].Answer.Reservation, call) {
			return fmt.Errorf("%s is not reserved", w.plain[0])
		}
	case "release":
		if !s.release(s.named[w.plain[0]].Answer.Reservation) {
			return fmt.Errorf("%s is not open", w.plain[0])
		}
	case "withdraw":
		s.named[w.plain[0]].Withdraw(s.now)
		s.work()
	case "read", "refuse", "fail":
		s.probe(verb, w)
	case "report":
		times, call := number(cmp.Or(w.take("times"), "1")), s.scriptedCall(&w)
		for range int(times) {
			for _, id := range w.plain {
				s.report(id, call)
			}
		}
	case "policy", "unprobed", "tier", "quota", "unquota", "price":
		s.reload(func(p *guard.Policy) { configure(p, verb, w) })
	default:
		return s.change(verb, w)
	}
	return nil
}

func configure(p *guard.Policy, verb string, w words) {
	switch verb {
	case "unprobed":
		p.NoProbe, p.Interval = true, 5*time.Second
	case "price":
		p.PricePerMillion = w.amounts()
		return
	case "tier":
		cost := cmp.Or(w.optional("cost"), new(p.Tiers[w.plain[0]].Cost))
		p.Tiers[w.plain[0]] = guard.Tier{Cost: *cost, Standby: w.flag("standby"), MinHeadroomPct: w.optional("min")}
	case "quota", "unquota":
		if p.Quotas = slices.DeleteFunc(p.Quotas, func(d guard.DeclaredQuota) bool { return d.Name == w.plain[0] }); verb == "quota" {
			p.Quotas = append(p.Quotas, guard.DeclaredQuota{
				Name: w.plain[0], Unit: cmp.Or(w.take("unit"), w.plain[0]), Limit: number(w.take("limit")), Budget: w.flag("service"),
				Window: duration(w.take("window")), Limiter: guard.LimiterKind(w.take("limiter")),
			})
		}
	}
	durations := map[string]*time.Duration{"hold": &p.Hold, "client_lag": &p.ClientLag, "interval": &p.Interval, "max_cooldown": &p.MaxCooldown}
	numbers := map[string]*float64{"min": &p.MinHeadroomPct, "margin": &p.RecoverMarginPct, "max_quota_pct": &p.MaxQuotaPct}
	for name, value := range w.pairs {
		switch name {
		case "min_available":
			p.MinAvailable = testbed.Must(guard.ParseMinAvailable(value))
		case "weights":
			p.Weights = value == "on"
		case "on_unknown":
			p.OnUnknown = guard.Routing(value)
		case "when_exhausted":
			p.WhenExhausted = guard.Routing(value)
		case "accept_risk_priority":
			p.AcceptRiskPriority = new(int(number(value)))
		case "off_peak":
			p.OffPeak = testbed.Must(guard.ParseOffPeak(value, time.LoadLocation))
		case "min", "margin", "max_quota_pct":
			*numbers[name] = number(value)
		default:
			p.HoldAfterReset = p.HoldAfterReset || name == "hold"
			*durations[name] = duration(value)
		}
	}
}

// change plays what happens to the registry, the daemon and the clock.
func (s *scenario) change(verb string, w words) error {
	switch verb {
	case "add":
		s.add(guard.Instance{
			CopyOf: key(w.take("copy")), Weight: number(cmp.Or(w.take("weight"), "1")), URL: w.take("url"),
			Tier: w.take("tier"), SharedQuota: w.take("quota"), Priority: int(number(w.take("priority"))),
		}, w.plain...)
	case "down", "up":
		s.entry(w.plain[0]).Live = verb == "up"
	case "orphan":
		s.entry(w.plain[0]).Owned, s.entry(w.plain[0]).Orphaned = false, true
	case "move":
		s.entry(w.plain[0]).Address += "'"
	case "rename":
		in := s.entry(w.plain[0])
		in.ID, in.Record = w.plain[1], nil
	case "remove":
		s.view = slices.DeleteFunc(s.view, func(in guard.Instance) bool { return in.ID == w.plain[0] })
	case "override":
		s.override(guard.Override{Instance: strings.Trim(w.plain[0], "*"), Routing: guard.Routing(w.plain[1]), Until: s.now.Add(duration(w.plain[2]))})
	case "peers":
		s.peers = true
	case "alone":
		s.Book.Sharers = int(number(w.plain[0]))
	case "restart":
		s.restart()
	case "crash":
		s.crash()
	case "wait":
		s.wait(duration(w.plain[0]))
		return nil
	default:
		return fmt.Errorf("unknown verb %q", verb)
	}
	s.sync()
	return nil
}

func (s *scenario) probe(verb string, w words) {
	r, seconds := s.answer(w.figures...), int(number(w.take("for")))
	switch r.Tier = w.take("tier"); {
	case verb == "refuse":
		r.State, r.Answered, r.ResetS, r.Unavailable = guard.Throttled, false, w.optional("reset"), w.take("status") == "503"
	case verb == "fail":
		r.Answered, r.Reason = false, "timeout"
	case r.Tier != "":
		r.Receipt = "a.b.c"
	}
	for range max(1, seconds) {
		if seconds > 0 {
			s.wait(time.Second)
		}
		r.At = s.now
		for _, id := range w.plain {
			s.pool.Probed(key(id), r)
		}
		s.work()
	}
}

func (s *scenario) scriptedCall(w *words) granting.Call {
	var sentAt time.Time
	if age := w.take("age"); age != "" {
		sentAt = s.now.Add(-duration(age))
	}
	call := s.call(int(number(cmp.Or(w.take("status"), "200"))), sentAt, w.figures...)
	call.Reading.ResetS, call.Unsent, call.Inconclusive = w.optional("reset"), w.flag("unsent"), w.flag("inconclusive")
	call.Open, call.Used = w.flag("open"), w.amounts()
	return call
}

func (s *scenario) request(w words) *granting.Request {
	r := granting.Request{Caller: w.take("caller"), Priority: int(number(w.take("priority")))}
	r.Task = guard.Task{MaxTier: w.take("max_tier"), Split: w.flag("split"), Waits: w.flag("waits"), UseReserve: w.flag("urgent")}
	r.Session, r.FirstTurn, r.Avoid = w.take("session"), w.flag("first_turn"), strings.Fields(w.take("avoid"))
	if wait := w.take("wait"); wait != "" {
		r.Deadline = s.now.Add(duration(wait))
	}
	name := w.take("as")
	if name != "" {
		r.Reserve = duration(cmp.Or(w.take("reserve"), "30s"))
	}
	r.Need = w.amounts()
	s.named[name] = s.ask(r)
	return s.named[name]
}

func (s *scenario) got(r *granting.Request, answer string) error {
	got, want := []string{}, parse(strings.Fields(answer))
	for _, g := range r.Answer.Grants {
		text := g.ResourceID
		for _, unit := range slices.Sorted(maps.Keys(g.Amount)) {
			text += fmt.Sprintf(":%.7g", g.Amount[unit])
		}
		got = append(got, text)
	}
	if !slices.Contains(s.answered, r) {
		got = append(got, "waiting")
	}
	if !slices.Equal(got, want.plain) {
		return fmt.Errorf("got %q in %s", got, testbed.Must(json.Marshal(r.Answer.Placement)))
	}
	return s.match(string(testbed.Must(json.Marshal(r.Answer))), want.pairs)
}

func (s *scenario) want(w words) error {
	last := len(w.plain) - 1
	w.pairs["routing"] = w.plain[last]
	for _, id := range w.plain[:last] {
		pacer := s.pacer(id)
		shown := struct {
			guard.Record
			Next     string `json:"next"`
			Interval string `json:"interval"`
			Asked    string `json:"asked"`
			Capped   bool   `json:"capped"`
			Failing  bool   `json:"failing"`
		}{
			Record: s.record(id), Next: pacer.Plan().Next.Sub(s.now).String(), Interval: pacer.Plan().Interval.String(),
			Capped: s.pool.Routing.ThresholdCapped(key(id)), Failing: s.pool.Grants.Failing(key(id)),
		}
		if pacer.Asked != nil {
			shown.Asked = pacer.Asked.ID
		}
		if err := s.match(string(testbed.Must(json.Marshal(shown))), w.pairs); err != nil {
			return err
		}
	}
	return nil
}

// match compares fields of some JSON, by path or by a short name.
func (s *scenario) match(data string, fields map[string]string) error {
	short := map[string]string{
		"headroom": "headroom_pct", "threshold": "threshold_pct", "estimate": "current_traffic_estimate_pct",
		"signature": "discovery_health_check_type_signature", "tier": "endpoint_capacity_tier",
	}
	for _, name := range []string{"action", "instances", "max_per_s", "until"} {
		short[name] = "discovery_capacity_directive." + name
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		value := gjson.Get(data, cmp.Or(short[name], name))
		got := strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(value.String())
		if value.Type == gjson.Number {
			got = strings.TrimSuffix(strconv.FormatFloat(value.Num, 'f', 1, 64), ".0")
		} else if name == "until" {
			got = value.Time().Sub(s.now).String()
		}
		if !matches(got, fields[name]) {
			return fmt.Errorf("%s is %q in %s", name, got, data)
		}
	}
	return nil
}

func matches(got, want string) bool {
	least, most, isRange := strings.Cut(want, "..")
	switch _, err := strconv.ParseFloat(most, 64); {
	case !isRange || got == "":
		return got == want
	case err != nil:
		return duration(least) <= duration(got) && duration(got) <= duration(most)
	}
	return number(least) <= number(got) && number(got) <= number(most)
}
