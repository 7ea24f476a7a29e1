package consul

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

func TestStoredNamesNeverChange(t *testing.T) {
	for got, want := range map[string]string{
		checkID("api-1.a_b"):         "capsync:api-1.a_b",
		checkID("a//b"):              "capsync:a__b:7a9acf331a5dc1e0",
		lockKey(".."):                "capsync/fleet/locks/..:5ec1f7e700f37c3d",
		overrideKey("api", ""):       "capsync/overrides/api",
		overrideKey("api", "n1/api"): "capsync/overrides/api/n1_api:b77c7ccc40903e57",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func sample() guard.Record {
	return guard.Record{
		V: 1, Service: "api", Node: "n1", ResourceID: "a", Routing: guard.Withhold, Seq: 7, Receipt: "jws",
		Manifest:          guard.Manifest{Verdict: guard.InsufficientHeadroom, Directive: "THROTTLE: 2.0% headroom < 10.0%."},
		Quotas:            []guard.Quota{{Name: "loose", Limit: 10, Remaining: 9}, {Name: "binding", Limit: 100, Remaining: 2}},
		CapacityDirective: guard.Directive{Action: guard.ActionUseBackup, Instances: []string{"n2/b"}},
	}
}

func TestALongRecordLosesTheLeastFirst(t *testing.T) {
	long := strings.Repeat("x", maxOutput)
	for want, grow := range map[string]func(*guard.Record){
		"[loose binding] 1 3 false": func(*guard.Record) {},
		"[binding] 1 3 true":        func(r *guard.Record) { r.Quotas[0].Name = long },
		"[binding] 0 3 true":        func(r *guard.Record) { r.CapacityDirective.Instances[0] = long },
		"[binding] 0 0 true":        func(r *guard.Record) { r.Receipt = long },
		"[] 0 0 true":               func(r *guard.Record) { r.ResourceID = long },
	} {
		r := sample()
		grow(&r)
		c, err := render(r)
		if err != nil || len(c.Output) > maxOutput {
			t.Fatalf("%d bytes, %v", len(c.Output), err)
		}
		back := c.record(r.Service, r.Key())
		var quotas []string
		for _, q := range back.Quotas {
			quotas = append(quotas, q.Name)
		}
		if got := fmt.Sprint(quotas, len(back.CapacityDirective.Instances), len(back.Receipt), back.Truncated); got != want || back.Seq != r.Seq {
			t.Errorf("quotas, instances, receipt and truncated are %s, want %s", got, want)
		}
	}
}

func TestTheStatusIsTheRouting(t *testing.T) {
	r := sample()
	r.Routing = guard.Advertise
	written, _ := render(r)
	for name, c := range map[string]struct {
		content
		routing guard.Routing
		seq     uint64
		leaving bool
	}{
		"as written":      {written, guard.Advertise, 7, false},
		"an expired TTL":  {content{Status: api.HealthCritical, Output: "TTL expired (last output before timeout follows): " + written.Output}, guard.Withhold, 7, false},
		"no output yet":   {content{Status: api.HealthWarning}, guard.Warn, 0, true},
		"a cut-off check": {content{Status: api.HealthCritical, Output: written.Output[:99]}, guard.Withhold, 0, false},
	} {
		if got := c.record("api", r.Key()); got.Routing != c.routing || got.Seq != c.seq || got.Leaving != c.leaving {
			t.Errorf("%s gives %+v", name, got)
		}
	}
}

func FuzzAnyTextFitsAndStaysText(f *testing.F) {
	f.Add("a\nb\x1b[2J", "\u202e<b>\u0085", 1)
	f.Add("\xff/..//", "\x00", 900)
	f.Add("サービス", "\"", 5000)
	safe := regexp.MustCompile(`^capsync:[\w.:-]{1,145}$`)
	f.Fuzz(func(t *testing.T, id, detail string, times int) {
		if times < 1 || times > 1<<20/(len(id)+len(detail)+1) {
			times = 1
		}
		r := sample()
		r.ResourceID, r.Detail = strings.Repeat(id, times), strings.Repeat(detail, times)
		r.Directive = "HALT: Resource " + r.ResourceID + " failed health check."
		if got := checkID(r.ResourceID); !safe.MatchString(got) || got == checkID(r.ResourceID+"/") {
			t.Errorf("the check's id is %q", got)
		}
		c, err := render(r)
		lines := strings.Split(c.Output, "\n")
		if err != nil || len(c.Output) > maxOutput || len(lines) != 2 || slices.ContainsFunc(lines, func(l string) bool { return text.Clean(l) != l }) {
			t.Fatalf("got %q, %v", c.Output, err)
		}
		back := c.record(r.Service, r.Key())
		if back.Seq != r.Seq || !back.Truncated && utf8.ValidString(r.ResourceID) && utf8.ValidString(r.Detail) && !reflect.DeepEqual(*back, r) {
			t.Errorf("%+v came back as %+v", r, *back)
		}
	})
}
