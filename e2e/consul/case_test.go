package consul

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/capsync/capsync/internal/testbed"
	"github.com/capsync/capsync/internal/testbed/capsyncbed"
	"github.com/capsync/capsync/internal/testbed/consulbed"
	"github.com/capsync/capsync/internal/testbed/limited"
	"github.com/capsync/capsync/internal/testbed/rig"
)

func TestLetterCaseMakesNoDifference(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		// The file's block is "api*".
		p := rig.Pair{Short: s.Add("API-orders", "upper", limited.Config{}), Fine: s.Add("Api-Orders", "mixed", limited.Config{})}
		p.Short.SetHeadroom(2)
		s.noteRegistrations()
		s.IssueToken(consulbed.Policy(s, "override"))
		d := s.Start()
		s.awaitRecovery(d, &p)

		var names []string
		for _, in := range testbed.Must(d.Status()).Instances {
			names = append(names, in.Service)
		}
		if len(names) != 2 || len(slices.Compact(names)) != 1 {
			s.Errorf("the status has instances of %q, want two of one service", names)
		}
		run := func(want string, args ...string) {
			s.Helper()
			if result := capsyncbed.Run(s, append(args, "--config", d.Config)...); result.Code != 0 || !strings.Contains(result.Stdout, want) {
				s.Fatalf("%q gave %+v, want %q", args, result, want)
			}
		}
		run(p.Short.ID, "status", "api-ORDERS")
		run(p.Fine.ID, "route", "api-ORDERS", "--need", "requests=1")
		run("", "override", "api-ORDERS", p.Short.ID, "advertise", "--for", "10m")
		testbed.Eventually(s, "the override is obeyed", s.Consul.Serves("api-orders", p.Short.Addr(), p.Fine.Addr()))
		run("", "override", "API-orders", p.Short.ID, "clear")
		s.awaitRight(p)
	})
}

func TestEachSpellingKeepsTheBlockThatNamesIt(t *testing.T) {
	inBothModes(t, consulbed.Options{}, func(s *scene) {
		p := rig.Pair{Short: s.Add("Orders", "strict", limited.Config{}), Fine: s.Add("orders", "lenient", limited.Config{})}
		p.Short.SetHeadroom(40)
		p.Fine.SetHeadroom(40)
		block := func(name string, minHeadroom int) string {
			return strings.Replace(serviceBlock, `"api*" {`, fmt.Sprintf("%q {\n  min_headroom_pct = %d", name, minHeadroom), 1)
		}
		capsyncbed.StartReady(s, s.Config()+block("Orders", 50)+block("orders", 10))
		s.awaitRight(p)
	})
}
