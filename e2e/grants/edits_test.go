package grants

import (
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/capsync/capsync/internal/testbed/rig"
)

func inBothWays(t *testing.T, test func(t *testing.T, apply func(*caller, string))) {
	t.Helper()
	for name, apply := range map[string]func(*caller, string){"reload": (*caller).reload, "restart": (*caller).restart} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, apply)
		})
	}
}

func TestAnEditKeepsWhatWasSpent(t *testing.T) {
	t.Parallel()
	own, daily := quota("usd", 100, "24h"), quota("daily", 100, "24h", wholeService, `unit = "usd"`)
	for name, configs := range map[string][2]string{
		"a renamed quota":              {llm(endpoint("a"), budget(100)), llm(endpoint("a"), daily)},
		"a renamed endpoint":           {llm(endpoint("a", own)), llm(endpoint("b", own))},
		"one renamed of two":           {llm(endpoint("a", own), endpoint("z", quota("usd", 1, "24h"))), llm(endpoint("b", own), endpoint("z", quota("usd", 1, "24h")))},
		"a renamed quota and endpoint": {llm(endpoint("a", own)), llm(endpoint("b", quota("usd_per_day", 100, "24h")))},
		"a changed window":             {llm(endpoint("a"), budget(100)), llm(endpoint("a"), quota("usd", 100, "720h", wholeService))},
		"a changed name and window":    {llm(endpoint("a"), daily), llm(endpoint("a"), quota("usd", 100, "720h", wholeService))},
		"a changed limiter":            {llm(endpoint("a"), budget(100)), llm(endpoint("a"), quota("usd", 100, "720h", wholeService, `limiter = "fixed"`))},
		"a changed scope":              {llm(endpoint("a"), own), llm(endpoint("a"), budget(100))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inBothWays(t, func(t *testing.T, apply func(*caller, string)) {
				c := start(t, configs[0])
				c.spend(30)
				apply(c, configs[1])
				c.wantLeft("usd", 70)
				c.spend(10)
				apply(c, configs[0])
				c.wantLeft("usd", 60)
			})
		})
	}
}

func TestAnEditKeepsTheCostOfACallInFlight(t *testing.T) {
	t.Parallel()
	own := quota("usd", 100, "24h")
	for name, configs := range map[string][2]string{
		"a renamed quota":                {llm(endpoint("a"), own), llm(endpoint("a"), quota("usd_per_day", 100, "24h"))},
		"a renamed endpoint":             {llm(endpoint("a"), own), llm(endpoint("b"), own)},
		"a renamed endpoint of a budget": {llm(endpoint("a"), budget(100)), llm(endpoint("b"), budget(100))},
		"a changed scope":                {llm(endpoint("a"), own), llm(endpoint("a"), budget(100))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inBothWays(t, func(t *testing.T, apply func(*caller, string)) {
				c := start(t, configs[0])
				c.spend(30)
				granted := c.grant(usd(1))
				apply(c, configs[1])
				c.wantLeft("usd", 69)
				c.done(granted, costing(29))
				c.wantLeft("usd", 41)
			})
		})
	}
}

func TestAWiderScopeAddsUpWhatTheEndpointsSpent(t *testing.T) {
	t.Parallel()
	inBothWays(t, func(t *testing.T, apply func(*caller, string)) {
		c := start(t, llm(endpoint("a"), endpoint("b"), quota("usd", 100, "24h")))
		c.tell("a", costing(30))
		c.tell("b", costing(20))
		apply(c, llm(endpoint("a"), endpoint("b"), budget(100)))
		c.wantLeft("usd", 50)
	})
}

func TestACountDoesNotPassToAnotherUnitOrAnAddedEndpoint(t *testing.T) {
	t.Parallel()
	inBothWays(t, func(t *testing.T, apply func(*caller, string)) {
		c := start(t, llm(endpoint("a"), quota("daily", 100, "24h", `unit = "usd"`)))
		c.spend(30)
		apply(c, llm(endpoint("a"), endpoint("b"), quota("daily", 100, "24h", `unit = "usd"`)))
		c.wantLeft("usd", 100)
		apply(c, llm(endpoint("a"), quota("daily", 100, "24h", `unit = "tokens"`)))
		c.wantLeft("tokens", 100)
	})
}

func TestANewServiceNameIsANewBudgetAndTheLogNamesWhatIsLeftBehind(t *testing.T) {
	t.Parallel()
	inBothWays(t, func(t *testing.T, apply func(*caller, string)) {
		old := rig.Service("old", endpoint("a"), budget(100))
		c := start(t, old)
		r := request(usd(37))
		r.Service = "old"
		c.done(c.route(r), served)
		apply(c, llm(endpoint("a"), budget(100)))
		c.wantLeft("usd", 100)
		c.awaitLog("WARN", "left behind", "service=old", "usd", "37")
	})
}

// writeUnlabelledCount stores $40 of the service's budget as releases did before a count had its unit and window.
func writeUnlabelledCount(t *testing.T, dir, label string) {
	t.Helper()
	now := time.Now().UTC()
	counts := fmt.Sprintf(`{%q:{"spent":[{"at":%q,"amount":40}],"until":%q}}`,
		fmt.Sprintf(`"endpoints" "llm" "" %q`, label), now.Format(time.RFC3339), now.Add(25*time.Hour).Format(time.RFC3339))
	file := fmt.Appendf(nil, `{"v":1,"crc32":%d,"counts":%s}`, crc32.ChecksumIEEE([]byte(counts)), counts)
	if err := os.WriteFile(filepath.Join(dir, "counts.json"), file, 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestACountWithNoUnitIsMatchedByItsNameInAnySpelling(t *testing.T) {
	t.Parallel()
	for stored, declared := range map[string]string{"usd": "usd", "USD": "usd", "Daily-Spend": "daily_spend"} {
		t.Run(stored, func(t *testing.T) {
			t.Parallel()
			c := &caller{Rig: rig.New(t, rig.Endpoints)}
			writeUnlabelledCount(t, c.DataDir, stored)
			c.launch(llm(endpoint("a"), quota(declared, 100, "24h", wholeService, `unit = "usd"`)))
			c.wantLeft("usd", 60)
		})
	}
}
